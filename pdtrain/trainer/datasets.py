"""Reading a job's data on a trainer, by either reader."""

import functools
import shlex
from collections.abc import Callable, Sequence

from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import PdtrainError, TransientError
from pdtrain.data.input.direct.estimate import estimated_stamps
from pdtrain.data.input.direct.files import UnusableFile, skip_override
from pdtrain.data.input.direct.planner import plan_evaluation
from pdtrain.data.input.direct.windows import WindowReader
from pdtrain.data.input.indexed.dataset import IndexedDataset
from pdtrain.data.input.items import ItemRows
from pdtrain.data.input.stream.kafka.topic import Topic
from pdtrain.data.input.stream.reader import EntryReader
from pdtrain.data.input.window_rows import WindowRows
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.stamp import FileStamp, changed_files, name_files
from pdtrain.data.profile.stream_watch import StreamWatch
from pdtrain.job.bad_rows import append_missed
from pdtrain.job.directory import JobDir
from pdtrain.job.eval_stamps import changed_eval_files, stored_eval_stamps
from pdtrain.job.record import read_record
from pdtrain.job.spec import JobSpec
from pdtrain.job.stream.log import read_stream_entry
from pdtrain.job.task_log import read_entry
from pdtrain.recipe.schema import Recipe
from pdtrain.trainer.events import LoadWindow

ReadWindow = Callable[[LoadWindow], WindowRows]


def open_datasets(
    job: JobDir, spec: JobSpec, recipe: Recipe, watch: StreamWatch | None
) -> ReadWindow:
    """Open the training data that the job was launched with, and the eval data of its run."""
    if watch:
        return _Stream(job, spec, recipe, watch).read
    datasets = (_Direct if recipe.data.reader == "direct" else _Indexed)(job, spec, recipe)

    items = functools.cache(functools.partial(ItemRows, recipe, spec.scaling))

    def read(load: LoadWindow) -> WindowRows:
        if load.window.part == "items":
            return items()
        rows, (_, part, epoch, task, _) = datasets.read(load), load.window
        if rows.missed and epoch == 0:
            digest = _pinned_digest(job) if part == "eval" else None
            window = rows.window.number if rows.window else 0
            append_missed(job, digest, task, window, recipe.data.first_label, rows.missed)
        return rows

    return read


class _Indexed:
    def __init__(self, job: JobDir, spec: JobSpec, recipe: Recipe) -> None:
        self._job, self._scaling, self._recipe = job, spec.scaling, recipe
        self._train = IndexedDataset(recipe, "train", spec.scaling, None, spec.files)
        if changed := changed_files(self._train.stamps, spec.files):
            raise PdtrainError(
                f"{name_files(changed)} changed since the job was launched. Put the old content "
                "back and run `pdtrain launch` again, or launch in a new --job-dir"
            )
        self._eval = IndexedDataset(recipe, "eval", spec.scaling, None, spec.files)
        self._checked_generation: int | None = None

    def read(self, load: LoadWindow) -> WindowRows:
        generation, part, epoch, task, _ = load.window
        if part == "train":
            return self._train.read(epoch, task)
        self._train.release_memory()
        if generation != self._checked_generation:  # a restore may have pinned other content
            digest = _pinned_digest(self._job)
            if changed_eval_files(self._job, digest, self._eval.stamps):
                self._eval = IndexedDataset(
                    self._recipe, "eval", self._scaling, None, self._train.stamps
                )
            _require_pinned(self._job, self._recipe, digest, self._eval.stamps)
            self._checked_generation = generation
        return self._eval.read(epoch, task)


class _Direct:
    def __init__(self, job: JobDir, spec: JobSpec, recipe: Recipe) -> None:
        self._job, self._spec, self._recipe = job, spec, recipe
        self._train = WindowReader(recipe, "train", spec.files, spec.scaling)
        self._tasks_of = functools.lru_cache(1)(functools.partial(read_entry, job))
        self._checked_generation: int | None = None

    def read(self, load: LoadWindow) -> WindowRows:
        (generation, part, epoch, task, window), recipe = load.window, self._recipe
        try:
            if part == "train":
                seed = [recipe.job.seed, epoch, task] if recipe.data.order == "shuffle" else None
                return self._train.read(self._tasks_of(epoch)[task], window, load.previous, seed)
            if generation != self._checked_generation:
                self._open_pinned_eval_data()
                self._checked_generation = generation
            return self._eval.read(self._eval_tasks[task], window, load.previous, None)
        except UnusableFile as error:
            raise PdtrainError(f"{error}\n{self._advice(error.path)}") from None

    def _open_pinned_eval_data(self) -> None:
        recipe, digest = self._recipe, _pinned_digest(self._job)
        is_held_out = bool(recipe.data.eval_fraction)
        stamps = self._spec.files if is_held_out else stored_eval_stamps(self._job, digest)
        if stamps is None:
            stamps = estimated_stamps(as_list(recipe.data.eval), recipe)
            _require_pinned(self._job, recipe, digest, stamps)
        self._eval = WindowReader(recipe, "eval", stamps, self._spec.scaling)
        self._eval_tasks = plan_evaluation(stamps, recipe)

    def _advice(self, path: str) -> str:
        if path not in self._recipe.data.train:
            return "Fix or remove this eval file, and run `pdtrain launch` again"
        return _how_to_skip(self._job, self._recipe, path)


class _Stream:
    def __init__(self, job: JobDir, spec: JobSpec, recipe: Recipe, watch: StreamWatch) -> None:
        self._job, self._spec, self._recipe, self._watch = job, spec, recipe, watch
        self._topic = Topic(recipe.data) if recipe.data.is_kafka else None
        # Lanes load the next entry at different steps.
        self._reader_of = functools.lru_cache(4)(self._open)

    def read(self, load: LoadWindow) -> WindowRows:
        _, _, number, task, window = load.window
        reader = self._reader_of(number)
        try:
            with WarningLog(self._watch.add):
                rows = reader.read(task, window, load.previous)
        except UnusableFile as error:
            if self._topic:  # it has no file to skip
                raise PdtrainError(str(error)) from None
            advice = _how_to_skip(self._job, self._recipe, error.path)
            raise PdtrainError(
                f"{error}\n{advice}. A stream learns each name once, so give a repaired copy a "
                "new name, and go on without this one"
            ) from None
        if rows.missed:
            self._watch.add_missed(rows.missed, reader.name)
        if task == 0 and len(rows):
            self._watch.compare(rows.take(0, len(rows)), reader.name)
        return rows

    def _open(self, number: int) -> EntryReader:
        entry = read_stream_entry(self._job, number)
        return EntryReader(self._recipe, self._spec.scaling, number, entry, self._topic)


def _how_to_skip(job: JobDir, recipe: Recipe, path: str) -> str:
    return (
        "To go on without this file, run `pdtrain checkpoint restore "
        f"{shlex.quote(str(job))} --set {skip_override(recipe.data, [path])}`; "
        "if the job has no checkpoint, give `pdtrain launch` that --set. If its old content "
        "is back, launch with --set data.accept_touched=true"
    )


def _pinned_digest(job: JobDir) -> str:
    try:
        return read_record(job.record_file()).eval_digest
    except OSError as error:
        raise TransientError(f"cannot read the job {job}: {error.strerror}") from None


def _require_pinned(job: JobDir, recipe: Recipe, digest: str, now: Sequence[FileStamp]) -> None:
    if changed := changed_eval_files(job, digest, now):
        put_back = recipe.train.early_stopping.patience
        raise PdtrainError(
            f"{name_files(changed)} changed since this run began. "
            f"{'Put the old content back and run' if put_back else 'Run'} `pdtrain launch` again"
        )
