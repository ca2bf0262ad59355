"""Beginning a stream, and going on with one.

Its first files may be long gone, so its recipe is not resolved again. It is compared with
the recipe of the first launch, as that was written.
"""

from pdtrain.check.recipe import check_resolved
from pdtrain.check.stream import as_stream
from pdtrain.checkpoint.manifest import Manifest
from pdtrain.core.errors import RecipeError
from pdtrain.data.input.direct.estimate import changed_since, resized_or_gone
from pdtrain.data.input.direct.files import skip_override
from pdtrain.data.input.stream.arrivals import skipped_by
from pdtrain.data.input.stream.entries import Entry
from pdtrain.data.input.stream.first_entry import on_first_entry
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


def await_first_entry(asked: Recipe, say: Say) -> None:
    on_first_entry(as_stream(asked)[0], say)


def check_logged_files(job: JobDir, recipe: Recipe, head: CatalogEntry | None, again: str) -> None:
    """Refuse to go on from a checkpoint if files that follow it are gone or have changed.

    `again` is how the advice names a restore of that checkpoint.
    """
    log, start = StreamLog(job), head.stream.entries if head and head.stream else 0
    _refuse_changed(recipe, log.entries[max(0, start - log.start) :], again)


def check_forked_files(recipe: Recipe, manifest: Manifest, again: str, say: Say) -> None:
    _refuse_changed(recipe, list(manifest.stream.entries if manifest.stream else ()), again)
    if not recipe.data.is_kafka:
        say("the new job goes on with the files that the checkpoint had not learnt")


def _refuse_changed(recipe: Recipe, entries: list[Entry], again: str) -> None:
    data, is_skipped = recipe.data, skipped_by(recipe.data)
    stamps = [stamp for entry in entries if entry.arrival.files for stamp in entry.stamps]
    stamps = [each for each in stamps if not is_skipped(each.path)]
    if not (changed := changed_since(stamps, data)):
        return
    lost = resized_or_gone(stamps, data)
    what = f"{name_files(lost or changed)} changed or was deleted"
    what += ", and the stream has yet to learn it"
    skip = f"`pdtrain checkpoint restore {again} --set {skip_override(data, lost or changed)}`"
    if lost:
        raise JobChanged(
            what,
            f"{what}. Its size differs, or it is gone, so go on without that name: {skip}. To "
            "learn a repaired file, from its first row, give it a new name before that",
        )
    raise JobChanged(
        what,
        f"{what}. If it was only touched or copied again, add --set data.accept_touched=true. "
        f"Or go on without it: {skip}",
    )
