"""Checks of a recipe and its data that new, resumed and restored jobs share."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pdtrain.check.recipe import check_recipe
from pdtrain.core.errors import InputError, RecipeError
from pdtrain.core.progress import Epoch
from pdtrain.data.input.direct.estimate import changed_since, resized_or_gone
from pdtrain.data.input.direct.files import skip_override
from pdtrain.data.input.readers import AnyDataset, open_data
from pdtrain.data.io.stamp import FileStamp, changed_files, name_files
from pdtrain.job.directory import JobDir
from pdtrain.job.eval_stamps import changed_eval_files, store_eval_stamps
from pdtrain.job.record import Record
from pdtrain.prepare.prepared import Say
from pdtrain.recipe.changes import differences
from pdtrain.recipe.schema import Recipe

_WITHOUT_EARLY_STOPPING = (
    "go on without early stopping: `pdtrain checkpoint restore JOB --set "
    "train.early_stopping.patience=0`"
)


class JobChanged(InputError):
    """The recipe, a file or the source is not what a job can go on with."""

    def __init__(self, what: str, refusal: str | RecipeError) -> None:
        super().__init__(str(refusal))
        self.what = what  # without the advice
        self.refusal = self if isinstance(refusal, str) else refusal


@dataclass(frozen=True)
class EvalData:
    """The eval data as it is when a run begins."""

    tasks: int
    stamps: Sequence[FileStamp]

    @classmethod
    def of(cls, dataset: AnyDataset) -> "EvalData":
        return cls(dataset.plan.tasks if dataset.plan.rows else 0, dataset.stamps)

    def stored_in(self, job: JobDir, record: Record) -> Record:
        """Return a record under which trainers evaluate on this content, and on no other."""
        digest = store_eval_stamps(job, self.stamps)
        return replace(record, eval_tasks=self.tasks, eval_digest=digest)


def checked_recipe(recipe: Recipe, earlier: Recipe | None, say: Say) -> Recipe:
    checked = check_recipe(recipe, earlier)
    for notice in checked.notices:
        say(notice)
    return checked.recipe


def refuse_changed_eval_keys(old: Recipe, new: Recipe) -> None:
    """For a job that has a history."""
    changed = [
        each.key
        for each in differences(old, new)
        if each.key in ("data.eval", "data.group", "data.items", "data.exclude")
    ]
    if changed and new.train.early_stopping.patience:
        raise JobChanged(
            f"{changed[0]} has changed",
            f"{changed[0]}: early stopping would compare epochs that were evaluated on different "
            f"data. Use `pdtrain eval` for other data, or {_WITHOUT_EARLY_STOPPING}",
        )


def refuse_changed_eval_files(
    job: JobDir | None, recipe: Recipe, history: Sequence[Epoch], now: EvalData
) -> None:
    digests = {epoch.eval_digest for epoch in history} - {""}
    if not (digests and recipe.train.early_stopping.patience):
        return
    changed = {
        path
        for each in digests
        for path in changed_eval_files(
            job, each, now.stamps, accept_touched=recipe.data.accept_touched
        )
    }
    if changed:
        what = f"{name_files(sorted(changed))} changed since an earlier epoch was evaluated"
        fix = "Put the old content back" if len(digests) == 1 else "Launch in a new --job-dir"
        raise JobChanged(
            what,
            f"{what}, and early stopping cannot compare epochs on different data. {fix}, or "
            f"{_WITHOUT_EARLY_STOPPING}",
        )


def check_data_unchanged(recipe: Recipe, stamps: Sequence[FileStamp], say: Say) -> EvalData:
    """Refuse training files that have changed. A stream's are checked against its log."""
    if recipe.data.follow:
        return EvalData(0, ())
    if recipe.data.reader == "direct" and (changed := changed_since(stamps, recipe.data)):
        if lost := resized_or_gone(stamps, recipe.data):
            what = f"{name_files(lost)} changed since the job was launched"
            raise JobChanged(
                what,
                f"{what}: its size differs, or it is gone. Go on without it: `pdtrain checkpoint "
                f"restore JOB --set {skip_override(recipe.data, lost)}`. Or train the model on the "
                "files as they are now, with `pdtrain launch --from` and a new --job-dir",
            )
        what = f"{name_files(changed)} changed since the job was launched"
        raise JobChanged(
            what,
            f"{what}, by its size or its modification time. If it was only touched or copied "
            "again, add --set data.accept_touched=true. Or go on without it: `pdtrain checkpoint "
            f"restore JOB --set {skip_override(recipe.data, changed)}`",
        )
    train, evaluation = open_data(recipe, say, stamps)
    if changed := changed_files(train.stamps, stamps):
        what = f"{name_files(changed)} changed since the job was launched"
        raise JobChanged(
            what,
            f"{what}, so the job cannot find where it had stopped. Put the old content back, "
            "or train "
            "the model on the new files with `pdtrain launch --from` and a new --job-dir",
        )
    return EvalData.of(evaluation)
