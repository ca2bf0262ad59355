"""A save from its beginning, through the cut and the manifest, until it is the head."""

from collections.abc import Sequence

from msgspec.structs import replace

from pdtrain.checkpoint.manifest import Manifest
from pdtrain.core.progress import days_of, examples_of, step_of
from pdtrain.job.catalog import CatalogEntry
from pdtrain.master import commands, saving
from pdtrain.master.evaluation import best_epoch
from pdtrain.master.events import (
    ChainChecked,
    CheckChain,
    RemoveCheckpoint,
    WriteManifest,
)
from pdtrain.master.machine.changes import Changes
from pdtrain.master.state import SaveInProgress
from pdtrain.master.stream import policy as stream
from pdtrain.node.machine import Log
from pdtrain.protocol.messages import (
    PserverState,
    Reply,
)


class Saver:
    """The part of the machine that takes checkpoints, and finishes a job whose result is saved."""

    def __init__(self, changes: Changes) -> None:
        self.awaits_outcome = False  # of an instruction; the machine decides nothing until then
        self._changes, self._state = changes, changes.state
        self._missing: dict[int, str | None] = {}  # what each check of a chain has just found

    def take_chain_check(self, check: ChainChecked) -> None:
        self.awaits_outcome, self._missing[check.number] = False, check.missing

    def end_decision(self) -> None:
        """A check of a chain holds only for the decision that asked for it."""
        if not self.awaits_outcome:
            self._missing.clear()

    def advance(self, pservers: Sequence[PserverState]) -> None:
        state, save = self._state, self._state.generation.save
        if save is None:
            self._begin_save(pservers)
        elif save.position is None:
            if all(pserver.holding == save.number for pserver in pservers):
                save.position = saving.position_at_cut(state, save, pservers)
                state.generation.cut_step = step_of(save.position.lanes)
                if (head := state.record.catalog.head_entry) and head.stream:
                    save.delta &= head.stream.days == days_of(save.position.lanes)  # all rows age
                counts = (state.generation.cut_step, examples_of(save.position.lanes))
                if save.reason == "failure" and counts == state.record.catalog.head_counts:
                    self._changes.end("failed")
        else:
            results = [p.saved for p in pservers if p.saved and p.saved.number == save.number]
            if len(results) < len(pservers):
                return
            if errors := [f"pserver-{n} {r.error}" for n, r in enumerate(results) if r.error]:
                self.fail(errors[0])
            else:
                self.awaits_outcome = True
                self._changes.after_record.append(
                    WriteManifest(saving.manifest_of(state, save, results))
                )

    def _begin_save(self, pservers: Sequence[PserverState]) -> None:
        state = self._state
        if (reason := saving.due_reason(state, pservers)) is None:
            return
        for entry in saving.result_checkpoints(state) if reason == "final" else ():
            if self._is_there(entry.number):
                self._finish(entry)
            if state.record.ending or self.awaits_outcome:
                return
        base = saving.delta_base(state, reason)
        delta = base is not None and self._is_there(base.number)
        if self.awaits_outcome:
            return
        for missing in filter(None, self._missing.values()):
            self._changes.note(f"{missing}, so the next checkpoint is a full one")
        save = state.generation.save = saving.new_save(state, reason, delta=delta)
        self._changes.update(catalog=replace(state.record.catalog, issued=save.number))
        if save.requesters:
            state.save_requesters.clear()

    def _is_there(self, number: int) -> bool:
        """Whether a checkpoint's chain is. Unless that was just checked, it awaits the outcome."""
        if number not in self._missing:
            self._changes.after_record.append(CheckChain(number))
            self.awaits_outcome = True
        return self._missing.get(number, "unknown") is None

    def make_head(self, manifest: Manifest) -> None:
        """Its manifest is written, so the record can make it the head."""
        state, save = self._state, self._close_save()
        catalog = state.record.catalog.with_head(manifest.catalog_entry())
        self._changes.set_catalog(catalog.rotated(state.recipe.checkpoint.keep))
        self._changes.update(train_seconds=state.train_seconds)
        state.generation.failed_saves, state.generation.save_error = 0, None
        if state.recipe.data.follow:
            share = state.recipe.checkpoint.delta_share
            state.generation.saved_at = stream.interval_start(catalog, share, save.began_at)
        if save.reason == "best":
            self._changes.update(history=saving.with_best_saved(state.record.history))
        saved = f"saved checkpoint {save.number:06d} at step {manifest.step:,} ({save.reason})"
        if state.recipe.data.follow and save.reason == "periodic":  # they would crowd out all news
            self._changes.after_record.append(Log(saved))
        else:
            self._changes.note(saved)
        self._changes.reply(save.requesters, Reply(checkpoint=save.number))
        if save.reason in ("stop", "failure"):
            self._changes.end("stopped" if save.reason == "stop" else "failed")
        elif save.reason == "scale":
            assert state.scale_to is not None
            self._changes.adopt(*commands.with_pservers(state, state.scale_to))
            self._changes.end_scale(Reply())

    def fail(self, why: str) -> None:
        generation, save = self._state.generation, self._close_save()
        error = f"checkpoint {save.number:06d} ({save.reason}) failed: {why}"
        # Before the record is written, since a full disk needs the room.
        self._changes.before_record.append(RemoveCheckpoint(save.number, was_listed=False))
        self._changes.reply(save.requesters, Reply(error=error, status=1))
        if save.reason == "failure":
            self._changes.end("failed", f"The model could not be saved first: {error}")
        elif save.reason in saving.REQUIRED:
            generation.save_error = f"{error}. Fix that, then run `pdtrain launch` again to resume"
            generation.failed_saves += 1
            if generation.failed_saves > len(saving.RETRY_SECONDS):
                self._changes.end("failed", generation.save_error)
            else:
                delay = saving.RETRY_SECONDS[generation.failed_saves - 1]
                generation.retry_save_at = self._state.now + delay
                self._changes.note(f"{error}; trying again in {delay:g} s")
        else:
            self._changes.note(f"{error}; training goes on")
            if save.reason == "scale":
                self._changes.end_scale(Reply(error=error, status=1))

    def _close_save(self) -> SaveInProgress:
        generation, save = self._state.generation, self._state.generation.save
        assert save is not None
        self.awaits_outcome = False
        generation.save, generation.saved_at = None, self._state.now
        return save

    def _finish(self, result: CatalogEntry) -> None:
        state = self._state
        best = best_epoch(state.record.history, state.recipe)
        is_best = best is not None and result.epochs == best + 1
        if best is not None and not is_best:
            self._changes.note(
                f"epoch {best + 1} was the best, but this job has no checkpoint of it"
            )
        self._changes.update(catalog=state.record.catalog.with_head(result))
        self._changes.end("finished", best_epoch=result.epochs if is_best else None)
