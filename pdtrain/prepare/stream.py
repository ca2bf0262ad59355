"""Beginning a stream, and going on with one.

Its first files may be long gone, so its recipe is not resolved again. It is compared with
the recipe of the first launch, as that was written.
"""

import shlex

from pdtrain.check.recipe import check_resolved
from pdtrain.check.stream import as_stream
from pdtrain.checkpoint.manifest import Manifest
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.data_warning import warn
from pdtrain.core.errors import RecipeError
from pdtrain.data.input.direct.estimate import changed_since
from pdtrain.data.input.direct.files import skip_override
from pdtrain.data.input.stream.arrivals import skipped_by
from pdtrain.data.input.stream.entries import Entry
from pdtrain.data.input.stream.first_entry import on_first_entry
from pdtrain.data.io.natural_sort import natural_order
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.stamp import name_files
from pdtrain.job.catalog import CatalogEntry
from pdtrain.job.directory import JobDir
from pdtrain.job.spec import JobSpec
from pdtrain.job.stream.log import StreamLog
from pdtrain.prepare.checks import JobChanged
from pdtrain.prepare.prepared import Say
from pdtrain.recipe.changes import Difference, differences, with_changes
from pdtrain.recipe.load import from_tree
from pdtrain.recipe.schema import Recipe


def allowed_stream_changes(
    asked: Recipe, job: JobDir, spec: JobSpec, stored: Recipe
) -> list[Difference]:
    """Return the free keys in which the recipe differs from the job's, and refuse other edits."""
    asked = as_stream(asked)[0] if asked.data.follow else asked
    first = as_stream(from_tree(spec.asked or spec.launched))[0]
    edits, changes = differences(first, asked), differences(stored, asked)
    refused = [edit for edit in edits if any(_lies_in(edit, change) for change in changes)]
    # The recipe may now name a table that it had left to the defaults.
    refused += [
        change
        for change in changes
        if change.new is not None
        and any(_lies_in(change, n) and change.path != n.path for n in edits)
    ]
    if refused := [each for each in refused if each.change != "free"]:
        refusal = RecipeError([each.as_problem(f"the job {job}") for each in refused])
        raise JobChanged("; ".join(f"{each.key}: {each}" for each in refused[:3]), refusal)
    # What was left out may have been filled in from the first entry.
    inferred = {each.path for each in differences(first, from_tree(spec.launched))}
    inferred -= {each.path for each in edits}
    changes = [each for each in changes if each.change == "free" and each.path not in inferred]
    check_resolved(with_changes(stored, changes))
    return changes


def _lies_in(inner: Difference, outer: Difference) -> bool:
    return inner.path[: len(outer.path)] == outer.path


def await_first_entry(asked: Recipe, source: Checkpoint | None, say: Say) -> None:
    """Wait until a new stream has input, and warn if the model of `--from` has learnt that."""
    first = as_list(on_first_entry(as_stream(asked)[0], say).data.train)[0]
    if source is None or asked.data.is_kafka:
        return
    learnt = [stamp.path for stamp in source.manifest.data]
    if (log := source.manifest.stream) and source.recipe.data.train == as_list(asked.data.train):
        learnt = [min(first, log.after.last, key=natural_order), log.after.last]
    if first in learnt:
        fix = shlex.quote(f"data.start_after={max(learnt, key=natural_order)}")
        text = f"the stream begins with {first}, which the model of --from has learnt already"
        warn("learnt_again", None, f"{text}. To leave its files out, add --set {fix}")


def check_logged_files(job: JobDir, recipe: Recipe, head: CatalogEntry | None) -> None:
    """Refuse to go on from a checkpoint if files that follow it are gone or have changed."""
    log, start = StreamLog(job), head.stream.entries if head and head.stream else 0
    _refuse_changed(recipe, log.entries[max(0, start - log.start) :])


def check_forked_files(recipe: Recipe, manifest: Manifest, say: Say) -> None:
    excerpt = manifest.stream
    _refuse_changed(recipe, list(excerpt.entries if excerpt else ()))
    if excerpt and excerpt.after.last:
        say(f"the new job goes on with the files after {excerpt.after.last}, and no earlier ones")


def _refuse_changed(recipe: Recipe, entries: list[Entry]) -> None:
    is_skipped = skipped_by(recipe.data)
    stamps = [stamp for entry in entries if entry.arrival.files for stamp in entry.stamps]
    if changed := changed_since(
        [each for each in stamps if not is_skipped(each.path)], recipe.data
    ):
        what = f"{name_files(changed)} changed or was deleted, and the stream has yet to learn it"
        raise JobChanged(
            what,
            f"{what}. If it was only touched or copied again, add --set data.accept_touched=true. "
            "Or go on without it: `pdtrain checkpoint restore CHECKPOINT --set "
            f"{skip_override(recipe.data, changed)}`",
        )
