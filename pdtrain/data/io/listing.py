"""From files, folders, globs and URLs to data files with their sizes and versions."""

import collections
import contextlib
import glob
import os
from collections.abc import Collection, Iterable, Iterator

from pdtrain.core.data_warning import warn
from pdtrain.core.errors import InputError, UnreadableInput, did_you_mean
from pdtrain.core.host.reads import reading
from pdtrain.data.io.natural_sort import natural_sorted
from pdtrain.data.io.stores import http, local
from pdtrain.data.io.stores.known_stores import Listing, is_remote, one_listing
from pdtrain.data.io.stores.pattern import Pattern
from pdtrain.data.io.stores.store import DataFile
from pdtrain.data.io.warehouse.tables import Tables
from pdtrain.recipe.data import Paths

__all__ = [
    "DataFile",
    "existing_files",
    "full_path",
    "is_glob",
    "list_files",
    "one_listing",
    "pattern_of",
    "select_files",
    "selected_by",
]


def list_files(paths: Paths) -> list[DataFile]:
    """Return the files that some paths stand for, each once."""
    with one_listing() as listing:
        names = select_files([paths] if isinstance(paths, str) else paths, Tables())
        return [listing.files[name] for name in names]


def select_files(paths: list[str], tables: Tables, skip: Collection[str] = ()) -> list[str]:
    """Return the names of the files that some paths stand for, each once.

    A file in `skip` is not looked up. Where a path stands for it, it is there even if it is gone.
    """
    names, skip = [], set(skip)
    with one_listing() as listing:
        plain = (path for path in paths if not ("*" in path and is_glob(path)))
        named = existing_files(path for path in plain if path not in skip)
        for path in paths:
            if path in named or path in listing.files:  # a wildcard may be part of a name
                names.append((named.get(path) or listing.files[path]).path)
            elif path in skip and _is_file_name(path):
                names.append(path)
            else:
                with _listing_of(path):
                    names += _search(path, listing, tables, skip)
    return list(dict.fromkeys(names))


def existing_files(paths: Iterable[str]) -> dict[str, DataFile]:
    """Look up single files, all together. Those that are gone, or are not files, are left out."""
    full = {path: full_path(path) for path in paths}
    with one_listing() as listing:
        by_store = collections.defaultdict(list)
        for path in full.values():
            if path not in listing.files and path not in listing.searches:
                by_store[listing.store_of(path)].append(path)
        for store, asked in by_store.items():
            with _listing_of(asked[0]):
                listing.files |= {file.path: file for file in store.describe(asked)}
        return {path: listing.files[name] for path, name in full.items() if name in listing.files}


def full_path(path: str) -> str:
    return path if is_remote(path) else local.absolute(path)


def is_glob(path: str) -> bool:
    if path.startswith(http.SCHEMES):
        return glob.has_magic(path.partition("?")[0])
    return glob.has_magic(path) and (is_remote(path) or not os.path.exists(local.on_disk(path)))


def selected_by(path: str, files: Iterable[str]) -> list[str]:
    """Return those of some files that a folder or a glob selects, whether or not they exist."""
    with one_listing() as listing:
        return list(filter(pattern_of(path, listing).selects, files))


def pattern_of(path: str, listing: Listing) -> Pattern:
    pattern = Pattern(path, literal=not is_glob(path))
    pattern.folder = listing.store_of(path).spelled(pattern.folder)
    return pattern


def _is_file_name(path: str) -> bool:
    """Tell a file from a folder or a glob without a request."""
    if is_remote(path):
        return not is_glob(path) and "." in path.rpartition("/")[2].rpartition("=")[2]
    return not is_glob(path) and not os.path.isdir(local.on_disk(path))


def _search(path: str, listing: Listing, tables: Tables, skip: Collection[str]) -> list[str]:
    pattern = pattern_of(path, listing)
    if path not in listing.searches:
        found = listing.store_of(path).search(pattern)
        listing.searches[path] = [file.path for file in found]
        for file in found:
            if file.size >= 0:
                listing.files.setdefault(file.path, file)
        _warn_of_underscored(pattern, listing.searches[path])
    names = set(tables.select(listing, pattern, listing.searches[path]))
    # A table's log may name files that were written after the listing, or that are gone.
    unlisted = {name for name in names if name not in listing.files and name not in skip}
    if gone := unlisted - existing_files(unlisted).keys():
        raise InputError(_gone_message(min(gone)))
    for name in filter(pattern.selects, set(skip) - names):
        if not is_glob(name) and not any(each.startswith(f"{name}/") for each in names):
            names.add(name)
    if not names and path in skip:
        return [path]
    if not names:
        raise InputError(_not_found_message(path))
    return natural_sorted(names)


def _warn_of_underscored(pattern: Pattern, found: list[str]) -> None:
    """Markers such as `_SUCCESS` do not end as the data files do."""
    endings = {os.path.splitext(name)[1] for name in found} - {""}
    if names := natural_sorted(n for n in pattern.underscored if os.path.splitext(n)[1] in endings):
        more = f" and {len(names) - 1:,} more" * (len(names) > 1)
        warn(
            "file_left_out",
            None,
            f"{pattern.text} leaves out {names[0]}{more}: a name that starts with `_` is taken for "
            "a writer's marker. To read such a file, rename it or name it beside the others",
        )


@contextlib.contextmanager
def _listing_of(path: str) -> Iterator[None]:
    try:
        with reading(path):
            yield
    except OSError as error:
        raise UnreadableInput(error.filename or path, error) from None


def _gone_message(path: str) -> str:
    if os.path.islink(path):
        return f"{path} is a link to {os.readlink(path)}, which does not exist"
    return (
        f"{path} belongs to the chosen version of its Delta table, but is gone. If VACUUM has "
        "removed it, choose a later version in a new job, or name the file in data.skip"
    )


def _not_found_message(path: str) -> str:
    folder, name = os.path.split(path)
    if os.path.isdir(path):
        return f"the folder {path} has no data files"
    if is_glob(path):
        return f"no file matches {path}"
    return f"{path} does not exist" + (
        did_you_mean(name, os.listdir(folder)) if os.path.isdir(folder) else ""
    )
