"""A published folder: a few whole exports, and numbered versions that say which one is current.

    FOLDER/versions/000007.json        the highest number counts
    FOLDER/models/000007-5f3a9c1e/     an export, written for version 7

Nothing in it is ever rewritten. A version's file can be created only once, on S3 too, so of two
writers that saw the same version one succeeds. That takes no lock, and a kill leaves none behind.
"""

import contextlib
import os
import re
import secrets
from typing import Any, Literal

import msgspec

from pdtrain.core.errors import PdtrainError
from pdtrain.storage import files

PUBLISHED_FORMAT_VERSION = 1
VERSIONS, MODELS = "versions", "models"
_KEPT_VERSIONS = 100
_VERSION_NAME = re.compile(r"(\d{6,})\.json", re.ASCII)
_MODEL_NAME = re.compile(r"(\d{6,})-[0-9a-f]{8}", re.ASCII)


class Publication(msgspec.Struct, frozen=True, kw_only=True):
    """One model of a published folder."""

    path: str  # of its export, relative to the folder
    digest: str
    step: int
    source: str  # where it was published from
    time: str  # ISO 8601
    eval: dict[str, Any] | None = None  # the metrics by which the gate judged it
    forced: bool = False  # the gate would have refused it


class Version(msgspec.Struct, frozen=True, kw_only=True):
    """The whole state of a published folder after one publication or rollback."""

    format_version: int = PUBLISHED_FORMAT_VERSION
    number: int
    action: Literal["publish", "rollback"]
    time: str  # ISO 8601
    models: tuple[Publication, ...]  # the current one, then those that a rollback goes back to
    withdrawn: tuple[Publication, ...] = ()  # rolled back, and kept until the next publication

    @property
    def current(self) -> Publication:
        return self.models[0]


class PublishedFolder:
    """Reads and switches the versions of a folder that `pdtrain publish` fills."""

    def __init__(self, location: str) -> None:
        self.location = (
            location.rstrip("/") if files.is_url(location) else os.path.abspath(location)
        )

    def newest_number(self) -> int:
        """Return a number that grows at each switch, or 0 before the first. It is one listing."""
        return max(self._numbered(VERSIONS, _VERSION_NAME).values(), default=0)

    def read(self) -> Version | None:
        """Return the newest version, or None if nothing has been published here."""
        while number := self.newest_number():
            path = self._version_path(number)
            try:
                return _decode(path, files.read(path), number)
            except OSError as error:
                if self.newest_number() == number:
                    raise PdtrainError(f"cannot read {path}: {error.strerror or error}") from None
        return None

    def path_of(self, model: Publication) -> str:
        return files.join(self.location, model.path)

    def new_model_path(self, number: int) -> str:
        """Return a relative path, of this writer's own, for the export of a version to come."""
        return f"{MODELS}/{number:06d}-{secrets.token_hex(4)}"

    def switch(self, version: Version) -> bool:
        """Make a version the newest, unless another writer has taken its number."""
        files.make_folder(files.join(self.location, VERSIONS))
        content = msgspec.json.format(msgspec.json.encode(version), indent=2) + b"\n"
        is_created = files.create(self._version_path(version.number), content)
        # A writer far behind finds its number free again, since old versions are removed.
        return is_created and self.newest_number() < version.number + _KEPT_VERSIONS

    def remove_unused(self) -> None:
        """Remove the exports that no version can name any more, and the oldest versions.

        An export that is still being written has a higher number, unless its writer has lost.
        """
        if (version := self.read()) is None:
            return
        used = {model.path for model in (*version.models, *version.withdrawn)}
        for name, number in self._numbered(MODELS, _MODEL_NAME).items():
            if number <= version.number and f"{MODELS}/{name}" not in used:
                files.remove(files.join(self.location, MODELS, name))
        for name, number in self._numbered(VERSIONS, _VERSION_NAME).items():
            if number <= version.number - _KEPT_VERSIONS:
                files.remove(files.join(self.location, VERSIONS, name))

    def _version_path(self, number: int) -> str:
        return files.join(self.location, VERSIONS, f"{number:06d}.json")

    def _numbered(self, folder: str, pattern: re.Pattern[str]) -> dict[str, int]:
        try:
            names = files.names_in(files.join(self.location, folder))
        except OSError as error:
            raise PdtrainError(f"cannot read {self.location}: {error.strerror or error}") from None
        return {name: int(found[1]) for name in names if (found := pattern.fullmatch(name))}


def _decode(path: str, raw: bytes, number: int) -> Version:
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, KeyError, TypeError):
        if msgspec.json.decode(raw)["format_version"] > PUBLISHED_FORMAT_VERSION:
            raise PdtrainError(f"{path} was written by a newer pdtrain; upgrade pdtrain")
        version = msgspec.json.decode(raw, type=Version)
        paths = [model.path for model in (*version.models, *version.withdrawn)]
        are_inside = all(_MODEL_NAME.fullmatch(path.removeprefix(f"{MODELS}/")) for path in paths)
        if version.number == number and version.models and are_inside:
            return version
    raise PdtrainError(f"{path} is damaged; remove it to go back to the version before")
