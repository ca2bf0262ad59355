"""When a checkpoint is due, where its cut lies, and what its manifest says.

Pservers never pass through a common state by themselves. So each holds back new pushes and
sends its watermarks, applies up to the highest of each lane, and takes its snapshot there.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from pdtrain.checkpoint.commit import new_manifest
from pdtrain.checkpoint.manifest import Manifest
from pdtrain.core.progress import Epoch, Position, step_of
from pdtrain.job.catalog import CatalogEntry, SaveReason
from pdtrain.master.evaluation import best_epoch
from pdtrain.master.state import MasterState, SaveInProgress
from pdtrain.master.stream import policy as stream
from pdtrain.protocol.messages import PserverState, SaveOrder, SaveResult
from pdtrain.recipe.units import seconds

# After these the generation or the job ends, so there is no point in training on.
_HALTING: tuple[SaveReason, ...] = ("final", "stop", "scale", "failure")
# These can be a job's result, which should not depend on other folders.
_NEVER_DELTAS: tuple[SaveReason, ...] = ("final", "best")
# A run's result depends on these. One that fails is tried again after each of these delays.
REQUIRED: tuple[SaveReason, ...] = ("final", "best", "stop")
RETRY_SECONDS = (1.0, 2.0, 4.0)


def due_reason(state: MasterState, pservers: Sequence[PserverState]) -> SaveReason | None:
    """Return the most pressing reason to save."""
    if state.failure:
        return "failure"
    if state.now < state.generation.retry_save_at:
        return None
    if state.awaits_best:
        return "best"
    if state.save_requesters:
        return "requeue" if set(state.save_requesters) <= state.rotating_requesters else "manual"
    if state.is_trained:
        return "final"
    if state.stop_by is not None:
        return "stop"
    if state.scale_to is not None:
        return "scale"
    every = state.recipe.checkpoint.every
    if isinstance(every, str):
        is_due = 0 < seconds(every) <= state.now - state.generation.saved_at
        return "periodic" if is_due and not state.head_is_current else None
    pause = pause_at(state)
    is_paused = pause is not None and any(step_of(each.lanes) >= pause for each in pservers)
    return "periodic" if is_paused else None


def delta_base(state: MasterState, reason: SaveReason) -> CatalogEntry | None:
    """Return the head, if this save may be a delta on it."""
    catalog = state.record.catalog
    chain_has_room = catalog.deltas_in_chain() < state.recipe.checkpoint.max_deltas
    if state.recipe.data.follow:
        chain_has_room = stream.chain_has_room(catalog, state.recipe.checkpoint.delta_share)
    return catalog.head_entry if chain_has_room and reason not in _NEVER_DELTAS else None


def new_save(state: MasterState, reason: SaveReason, *, delta: bool) -> SaveInProgress:
    requesters = state.save_requesters if reason in ("manual", "requeue") else []
    number = state.record.catalog.issued + 1
    return SaveInProgress(number, reason, delta, list(requesters), state.now)


def save_order(state: MasterState) -> SaveOrder | None:
    if (save := state.generation.save) is None:
        return None
    cut = tuple(lane.pushes for lane in save.position.lanes) if save.position else None
    return SaveOrder(save.number, save.delta, cut, resume=save.reason not in _HALTING)


def pause_at(state: MasterState) -> int | None:
    """Pservers pause by themselves at the step of a periodic save, so that it is exact."""
    every = state.recipe.checkpoint.every
    if isinstance(every, str) or every == 0:
        return None
    return (state.generation.cut_step // every + 1) * every


def position_at_cut(
    state: MasterState, save: SaveInProgress, pservers: Sequence[PserverState]
) -> Position:
    """Return the first position that every pserver can still reach."""
    by_lane = zip(*(pserver.lanes for pserver in pservers), strict=True)
    lanes = tuple(max(lane, key=lambda progress: progress.pushes) for lane in by_lane)
    history = state.record.history
    history = with_best_saved(history) if save.reason == "best" else history
    return Position(lanes, history, state.record.queue, state.train_seconds)


def with_best_saved(history: tuple[Epoch, ...]) -> tuple[Epoch, ...]:
    return (*history[:-1], replace(history[-1], awaits_best=False))


def manifest_of(state: MasterState, save: SaveInProgress, results: list[SaveResult]) -> Manifest:
    assert save.position is not None
    head, lanes = state.record.catalog.head_entry, save.position.lanes
    loss, weight = head.loss_sums if head else (0.0, 0.0)
    loss = sum(lane.loss for lane in lanes) - loss
    weight = sum(lane.weight for lane in lanes) - weight
    return new_manifest(
        spec=state.spec,
        job_dir=state.job_dir,
        recipe=state.recipe,
        position=replace(save.position, progressive=results[0].progressive),
        unix_time=state.wall,
        number=save.number,
        kind="delta" if save.delta else "full",
        parent=state.record.catalog.head,
        reason=save.reason,
        loss=loss / weight if weight > 0 else (head.loss if head else None),
        tables={name: sum(each.tables[name] for each in results) for name in results[0].tables},
        files=tuple(file for each in results for file in each.files),
    )


def result_checkpoints(state: MasterState) -> list[CatalogEntry]:
    """Return those that a trained job could end with: the best epoch's, then a final one."""
    history, catalog, candidates = state.record.history, state.record.catalog, []
    if (best := best_epoch(history, state.recipe)) is not None:
        # Outside `sync` a few more batches need not make a step, but they need a grant.
        wanted = (best + 1, history[best].step, 0)
        candidates = [e for e in catalog.lineage() if (e.epochs, e.step, e.queue.issued) == wanted]
    if (head := catalog.head_entry) and head.reason == "final" and state.head_is_current:
        candidates.append(head)
    return candidates
