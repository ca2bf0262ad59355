"""Files by path or URL. A file that is written here appears whole and durable, or not at all.

A location is a local path, or a URL such as `s3://bucket/key`, which goes through fsspec.
"""

import contextlib
import errno
import glob
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from pdtrain.core.errors import InputError, PdtrainError, import_extra
from pdtrain.storage.guards import check_guards
from pdtrain.storage.hard_links import NoHardLinks, link

Location = str | Path
_BLOCK_BYTES = 16 << 20  # of a remote file, read at once


def is_url(location: Location) -> bool:
    return "://" in str(location)


def join(location: Location, *names: str) -> str:
    return "/".join([str(location).rstrip("/"), *names])


def filesystem(url: Location) -> tuple[Any, str]:
    """Return a URL's fsspec file system, and its path there."""
    import fsspec

    if str(url).startswith("kafka://"):
        raise InputError("only data.train can be a Kafka topic; here, name a file of its messages")
    if str(url).startswith("s3://"):
        import_extra("s3fs", "s3", str(url))
    try:
        # A cached listing would hide what other nodes wrote.
        system, path = fsspec.core.url_to_fs(str(url), use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise InputError(f"cannot open {url}: {error}") from None
    return system, path


@contextlib.contextmanager
def remote(url: Location) -> Iterator[tuple[Any, str]]:
    """Like `filesystem`, and whatever the store's client raises inside becomes an OSError."""
    opened = filesystem(url)
    try:
        yield opened
    except (OSError, PdtrainError):
        raise
    except Exception as error:
        raise OSError(f"{url}: {error}") from error


def read(location: Location) -> bytes:
    if not is_url(location):
        return Path(location).read_bytes()
    with remote(location) as (system, path):
        return bytes(system.cat_file(path))


@contextlib.contextmanager
def open_to_read(location: Location) -> Iterator[IO[bytes]]:
    """Open a file that is too large to hold in memory."""
    if not is_url(location):
        with open(location, "rb") as file:
            yield file
        return
    with remote(location) as (system, path):
        file = system.open(path, "rb", block_size=_BLOCK_BYTES)
    with file:
        yield file


@contextlib.contextmanager
def open_to_write(location: Location) -> Iterator[IO[bytes]]:
    """Stream a new file, durably. It may be left in part, so something else must commit it."""
    check_guards()
    if is_url(location):
        with remote(location) as (system, path), system.open(path, "wb") as file:
            yield file
        return
    with open(location, "xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    sync_folder(Path(location).parent)


def write(
    location: Location,
    content: bytes | Iterable[bytes | memoryview],
    *,
    durable: bool = True,
    mode: int = 0o666,
    overwrite: bool = True,
) -> None:
    """Without `overwrite`, a file that exists raises FileExistsError, and stays as it is."""
    check_guards()
    pieces = [content] if isinstance(content, bytes) else content
    if is_url(location):
        _put(location, b"".join(pieces), overwrite)
        return
    path = Path(location)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.writelines(pieces)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if overwrite:
            partial.replace(path)
        else:
            _rename_if_free(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    if durable:
        sync_folder(path.parent)


def create(location: Location, content: bytes) -> bool:
    """Make a file unless it exists. Of those who try at once, one succeeds."""
    try:
        write(location, content, overwrite=False)
    except FileExistsError:
        return False
    return True


def _put(url: Location, content: bytes, overwrite: bool) -> None:
    with remote(url) as (system, path):
        try:
            system.pipe_file(path, content, mode="overwrite" if overwrite else "create")
        except FileExistsError:
            # A client repeats a request whose answer was lost, and then meets its own object.
            if system.cat_file(path) != content:
                raise _exists_error(url) from None


def _rename_if_free(source: Path, target: Path) -> None:
    try:
        link(source, target)
    except NoHardLinks:  # two writers at the same instant can then both succeed
        if target.exists():
            raise _exists_error(target) from None
        source.replace(target)
    else:
        source.unlink()


def _exists_error(location: Location) -> FileExistsError:
    return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(location))


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(location: Location) -> None:
    check_guards()
    if not is_url(location):
        Path(location).mkdir(parents=True, exist_ok=True)
        sync_folder(Path(location).parent)


def exists(location: Location) -> bool:
    if not is_url(location):
        return os.path.exists(location)
    with remote(location) as (system, path):
        return bool(system.exists(path))


def names_in(folder: Location) -> list[str]:
    """List a folder; one that does not exist is empty."""
    try:
        if not is_url(folder):
            return sorted(os.listdir(folder))
        with remote(folder) as (system, path):
            paths = {each.rstrip("/") for each in system.ls(path, False)}
            # A console makes an empty folder as an object with the folder's own name.
            return sorted(each.rsplit("/")[-1] for each in paths - {path.rstrip("/")})
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove(location: Location) -> None:
    """Remove a file, or a folder with all in it, if it exists."""
    check_guards()
    with contextlib.suppress(FileNotFoundError):
        if is_url(location):
            with remote(location) as (system, path):
                if not glob.has_magic(path):  # `rm` would take it for a pattern
                    system.rm(path, recursive=True)
                for name in system.find(path):  # S3's bulk delete does not raise what it refuses
                    system.rm_file(name)
        elif os.path.isdir(location):
            shutil.rmtree(location)
        else:
            os.unlink(location)


@contextlib.contextmanager
def new_folder(folder: Path, last: str = "manifest.json") -> Iterator[Path]:
    """Yield a folder to fill, which then takes the place of `folder` (absent or empty) at once.

    A mount point or the working folder cannot be replaced. There the entries appear one by one,
    and the one named `last` after all others.
    """
    folder = Path(os.path.realpath(folder))
    taken = InputError(f"{folder} already exists and is not an empty folder; choose another")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise taken
    is_fixed = folder.is_mount() or folder == Path.cwd()
    partial = (folder if is_fixed else folder.parent) / f".{secrets.token_hex(4)}.partial"
    partial.mkdir(parents=True)
    try:
        yield partial
        if is_fixed:
            if os.listdir(folder) != [partial.name]:
                raise taken
            for name in sorted(os.listdir(partial), key=lambda name: name == last):
                (partial / name).rename(folder / name)
        else:
            try:
                partial.rename(folder)
            except OSError:
                raise taken from None
        sync_folder(partial.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
