"""`pdtrain publish`: pass the gate, write the export, and switch to it; or switch back."""

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from pdtrain.checkpoint.published_folder import (
    MODELS,
    VERSIONS,
    Publication,
    PublishedFolder,
    Version,
)
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.serving.export import require_finished, write_export
from pdtrain.serving.exported_model import ExportedModel, exported_recipe
from pdtrain.serving.publishing.gate import Gate, Verdict
from pdtrain.serving.saved_model import SavedModel, open_current, scaling_of
from pdtrain.storage import files
from pdtrain.storage.hard_links import NoHardLinks, require_hard_links

Say = Callable[[str], None]


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    """How a publication ended, and the folder's state afterwards."""

    state: Literal["published", "unchanged", "refused"]
    gate: Verdict | None  # None if it was the current model already
    version: Version | None


def publish(
    model: SavedModel, folder: PublishedFolder, gate: Gate, *, keep: int, force: bool, say: Say
) -> Outcome:
    """Whatever happens to this process, the folder is as it was, or has the whole new model."""
    if isinstance(model, Checkpoint):
        require_finished(model, "publish")
    gate.check_options(model)
    with _writing(folder):
        _require_fit(folder)
        gate.rows.listener.begin("checking the model")
        if isinstance(model, ExportedModel):
            model.verify()
        attempt = _Attempt(model, model.digest(), folder, gate, keep, force, say)
        while True:
            version = folder.read()
            try:
                if outcome := attempt.replace(version):
                    break
            except (PdtrainError, OSError):
                # The other's clean-up may have removed what this one read or wrote.
                if folder.newest_number() == (version.number if version else 0):
                    raise
            say(f"{folder.location} has changed meanwhile; checking against its current model")
    if outcome.state != "refused":
        _clean_up(folder, say)
    return outcome


def roll_back(folder: PublishedFolder, say: Say) -> Version:
    """Make the model before the current one current again."""
    version = read_published(folder)
    if len(version.models) < 2:
        raise PdtrainError(f"{folder.location} has no earlier model to go back to")
    earlier = Version(
        number=version.number + 1,
        action="rollback",
        time=_now(),
        models=version.models[1:],
        withdrawn=(version.current, *version.withdrawn),
    )
    open_current(folder, earlier).verify()
    with _writing(folder):
        if not folder.switch(earlier):
            raise PdtrainError(
                f"{folder.location} has changed meanwhile, so nothing was rolled back. See "
                f"`pdtrain publish --history {folder.location}`"
            )
    _clean_up(folder, say)
    return earlier


def read_published(folder: PublishedFolder) -> Version:
    if (version := folder.read()) is None:
        raise InputError(f"nothing has been published in {folder.location}")
    return version


@dataclass(frozen=True)
class _Attempt:
    model: SavedModel
    digest: str
    folder: PublishedFolder
    gate: Gate
    keep: int
    force: bool
    say: Say

    def replace(self, version: Version | None) -> Outcome | None:
        """Return None if the version is no longer the newest."""
        current = self._open_current(version)
        earlier = version.models if version else ()
        if version and current and self._is_same(current):
            try:
                current.verify()
            except PdtrainError:
                current = None  # it is damaged, which publishing it again mends
            else:
                if len(earlier) + len(version.withdrawn) <= self.keep:
                    return Outcome(state="unchanged", gate=None, version=version)
            earlier = earlier[1:]
        if current and not self.force:
            self.gate.check_labels(self.model, current)
        verdict = self._judge(current, version)
        if verdict.failures and not self.force:
            return Outcome(state="refused", gate=verdict, version=version)
        number = version.number + 1 if version else 1
        path, model = self.folder.new_model_path(number), self.model
        self._write(files.join(self.folder.location, path))
        publication = Publication(
            path=path,
            digest=self.digest,
            step=model.manifest.step if isinstance(model, Checkpoint) else model.step,
            source=_source_of(model),
            time=_now(),
            eval=verdict.eval,
            forced=bool(verdict.failures),
        )
        models = (publication, *earlier)[: self.keep]
        newer = Version(number=number, action="publish", time=publication.time, models=models)
        # Even after an error the switch may have happened, so the export stays for the clean-up.
        if not self.folder.switch(newer):
            return None
        return Outcome(state="published", gate=verdict, version=newer)

    def _open_current(self, version: Version | None) -> ExportedModel | None:
        try:
            return open_current(self.folder, version) if version else None
        except PdtrainError as error:
            if self.force:
                return None
            raise PdtrainError(f"{error}. To replace the current model, add --force") from None

    def _is_same(self, current: ExportedModel) -> bool:
        min_score = self.model.min_score if isinstance(self.model, ExportedModel) else None
        is_alike = (current.digest(), current.min_score) == (self.digest, min_score)
        return is_alike and _reading(current) == _reading(self.model)

    def _judge(self, current: ExportedModel | None, version: Version | None) -> Verdict:
        published_with = version.current.eval if version else None
        try:
            return self.gate.judge(self.model, current, published_with)
        except PdtrainError as error:
            if not self.force or current is None:
                raise
            self.say(f"not compared with the current model: {error}")
            return self.gate.judge(self.model, None, None)

    def _write(self, location: str) -> None:
        self.gate.rows.listener.begin("writing the model")
        with contextlib.ExitStack() as on_error:
            on_error.callback(_remove_if_possible, location)
            for each in (self.folder.location, location.rpartition("/")[0], location):
                files.make_folder(each)
            if isinstance(self.model, Checkpoint):
                write_export(location, self.model, digest=self.digest)
            else:
                self.model.copy_to(location)
            on_error.pop_all()


def _reading(model: SavedModel) -> tuple[object, ...]:
    """Return all but the weights that a prediction depends on."""
    return exported_recipe(model.recipe), scaling_of(model)


def _source_of(model: SavedModel) -> str:
    """A model that has been published keeps its first source, from which training can go on."""
    folder, parent, _ = ["", "", *model.location.rsplit("/", 2)][-3:]
    if isinstance(model, ExportedModel) and parent == MODELS:
        published = PublishedFolder(folder)
        version = published.read()
        for each in (*version.models, *version.withdrawn) if version else ():
            if published.path_of(each) == model.location:
                return each.source
    return model.location


def _require_fit(folder: PublishedFolder) -> None:
    """Refuse a folder that has another use, or on which two writers could both succeed."""
    location = folder.location
    if not files.is_url(location) and os.path.exists(location) and not os.path.isdir(location):
        raise InputError(f"{location} is a file; name a folder to publish in")
    names = set(files.names_in(location)) - {MODELS, VERSIONS, "lost+found"}
    others = sorted(name for name in names if not name.startswith("."))
    if others and not folder.newest_number():
        raise InputError(
            f"{location} is not a published folder, and holds {others[0]}; name a new or empty "
            "folder. The order is: pdtrain publish MODEL FOLDER"
        )
    if not files.is_url(location):
        try:
            require_hard_links(Path(location))
        except NoHardLinks:
            raise InputError(
                f"the file system of {location} has no hard links, which the switch needs. "
                "Publish on a local disk, on NFS or to an s3:// URL"
            ) from None


@contextlib.contextmanager
def _writing(folder: PublishedFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = error.strerror or error
        raise PdtrainError(f"cannot publish in {folder.location}: {why}") from None


def _clean_up(folder: PublishedFolder, say: Say) -> None:
    try:
        folder.remove_unused()
    except (OSError, PdtrainError) as error:
        say(f"some old models are left until the next publication: {error}")


def _remove_if_possible(location: str) -> None:
    with contextlib.suppress(OSError):
        files.remove(location)


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
