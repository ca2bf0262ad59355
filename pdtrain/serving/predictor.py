"""A saved model in one process: its predictions, and its move to a newer version."""

import os
import threading
import warnings
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.arrays import F32, U64, F32x2
from pdtrain.core.batch import Batch
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.dense_layout import DenseLayout
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.data.input.frames import batch_from_python
from pdtrain.data.input.tower_inputs import tower_inputs
from pdtrain.data.profile.compare import Comparison
from pdtrain.models.lookup import Lookup
from pdtrain.models.network import Network, PulledParameters
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import TOWERS, Tower, require_towers
from pdtrain.serving.loaded.newer import predicts_alike, successor, tells_changes, versions_between
from pdtrain.serving.loaded.pacer import Pacer
from pdtrain.serving.loaded.weights import ModelWeights
from pdtrain.serving.saved_model import SavedModel
from pdtrain.serving.unseen import KeyTally, UnseenCounter
from pdtrain.telemetry.timers import Timers

# `predict` compares its first large calls with the training data.
_COMPARED_CALLS, _LEAST_COMPARED_ROWS = 20, 100
_TRIES = 3  # a running job may remove the checkpoint that is being read


class Predictor:
    """A saved model, loaded into this process to predict. Threads may share one."""

    def __init__(
        self,
        saved: SavedModel,
        model_file: str | os.PathLike[str] | None = None,
        threads: int = 1,
        only_keys: U64 | None = None,
    ) -> None:
        if not isinstance(threads, int) or threads < 1:
            raise InputError(f"threads must be a whole number of at least 1, not {threads!r}")
        self.recipe = with_model_file(saved.recipe, model_file)
        described = saved.manifest if isinstance(saved, Checkpoint) else saved
        self.scaling, self.profile = described.scaling, described.profile
        self._network = Network(self.recipe, Timers(enabled=False), threads)
        self._dense = dense_parameters(saved, self._network.layout)
        self._weights = ModelWeights(self.recipe, saved, only_keys)
        self.saved, self.step = saved, described.step
        self._options = model_file and self.recipe.model.file, threads
        self.lock = threading.RLock()  # the version does not change while it is held
        self._refreshing = threading.Lock()
        self._unseen = UnseenCounter(self.recipe)
        self._comparisons_left = _COMPARED_CALLS if self.profile else 0
        # Above the lambda are the log's `add`, `predict`, and then the user's line.
        self._warnings = WarningLog(lambda each: warnings.warn(each.text, stacklevel=4))

    def predict(self, rows: object, *, shared: Mapping[str, object] | None = None) -> F32:
        """Return a prediction for each row: [rows], or else [rows, labels] or [rows, classes].

        `rows` is a pandas or Polars frame, an Arrow table, a dict of columns, or mappings from
        column names to values. The `shared` values hold for every row.
        """
        with self.lock, WarningLog() as found:
            batch = batch_from_python(self.recipe, self.scaling, rows, shared)
            # With shared values, the rows are one request's, and no sample of the data.
            if self._comparisons_left > 0 and len(batch) >= _LEAST_COMPARED_ROWS and not shared:
                self._comparisons_left -= 1
                predictions = self.predict_batch(batch, comparison := self.comparison())
                comparison.add_rows(batch, labels=False)
                comparison.warn()
            else:
                predictions = self.predict_batch(batch)
        for warning in found.warnings:
            self._warnings.add(warning)
        return predictions if predictions.shape[1] > 1 else predictions[:, 0]

    def embed(self, rows: object, tower: Tower) -> F32x2:
        """Return the unit vectors that a `two_tower` model's "query" or "item" tower gives rows.

        `rows` is as for `predict`, and needs only that tower's columns.
        """
        if tower not in TOWERS:
            raise InputError(f'the tower is "query" or "item", not {tower!r}')
        with self.lock:
            require_towers(self.recipe, "embed")
            inputs = tower_inputs(self.recipe, self.scaling, tower)
            batch = batch_from_python(inputs.recipe, inputs.scaling, rows)
            return self.embed_batch(inputs.widen(batch), tower)

    def refresh(self) -> bool:
        """Take up the job's head, or the published folder's model. Say whether it was another.

        Other threads predict meanwhile, each call with one version. If something cannot be read,
        this raises an error, and the last good version stays.
        """
        with self._refreshing:
            self._weights.merge_changes(self.lock)  # of a call that was interrupted
            pacer, newest, tries = Pacer(), successor(self.saved), 1
            while newest:
                try:
                    for saved in pacer.over(versions_between(self.saved, newest)):
                        self._move_to(saved, pacer)
                except PdtrainError:
                    if tries == _TRIES or not (newest := successor(newest)):
                        raise
                    tries += 1
                else:
                    return True
            return False

    def _move_to(self, saved: SavedModel, pacer: Pacer) -> None:
        if not predicts_alike(self.saved, saved):
            fresh = Predictor(saved, *self._options)
            fresh.lock, fresh._refreshing = self.lock, self._refreshing
            with self.lock:
                vars(self).update(vars(fresh))
            return
        dense = dense_parameters(saved, self._network.layout)
        changes = self._weights.changes_to(saved, pacer, by_delta=tells_changes(self.saved, saved))
        step = saved.manifest.step if isinstance(saved, Checkpoint) else saved.step
        with self.lock:
            self.saved, self.step, self._dense, self._weights.changes = saved, step, dense, changes
        self._weights.merge_changes(self.lock)

    def comparison(self) -> Comparison:
        return Comparison(self.recipe, self.profile, self.scaling)

    def predict_batch(self, batch: Batch, comparison: KeyTally | None = None) -> F32x2:
        """The comparison is told how many keys are unseen."""
        with self.lock:
            return self._network.predict(batch, *self._pull(batch, comparison))

    def embed_batch(self, batch: Batch, tower: Tower, comparison: KeyTally | None = None) -> F32x2:
        with self.lock:
            return self._network.output(tower, batch, *self._pull(batch, comparison))

    def _pull(self, batch: Batch, comparison: KeyTally | None) -> tuple[Lookup, PulledParameters]:
        lookup = self._network.lookup(batch, 1)
        rows, counts, places = self._weights.pull([each.keys for each in lookup.tables])
        if comparison:
            comparison.add_keys(*self._unseen.count(batch, lookup, places))
        return lookup, PulledParameters(rows, counts, self._dense)


def with_model_file(recipe: Recipe, model_file: str | os.PathLike[str] | None) -> Recipe:
    """Point a torch model at the file that the user names, never at the one in the checkpoint."""
    model = recipe.model
    if model.kind != "torch":
        if model_file is not None:
            raise InputError(f"this is a built-in {model.kind} model; it takes no model file")
        return recipe
    if model_file is None:
        raise InputError(
            f"this model is the torch module {model.module}, and pdtrain runs no code that "
            "you have not named. Name its Python file with --model-file (in Python: "
            f"model_file=); it was trained with {model.file}"
        )
    if not os.path.isfile(model_file):
        raise InputError(f"there is no model file {model_file}")
    return replace(recipe, model=replace(model, file=os.path.abspath(model_file), device="cpu"))


def dense_parameters(saved: SavedModel, built: DenseLayout) -> F32:
    has = {each.name: list(each.shape) for each in built.tensors}
    if isinstance(saved, Checkpoint):
        if saved.manifest.layout == built:
            return np.array(saved.dense()[0])
        had = {each.name: list(each.shape) for each in saved.manifest.layout.tensors}
    else:
        tensors, dense = saved.tensors(), np.zeros(built.size, np.float32)
        if (had := {name: list(each.shape) for name, each in tensors.items()}) == has:
            for name, view in built.views(dense).items():
                view[...] = tensors[name]
            return dense
    differences = [
        f"{name} is {had.get(name, 'absent')} there and {has.get(name, 'absent')} here"
        for name in had | has
        if had.get(name) != has.get(name)
    ]
    raise InputError(
        "the model does not have the checkpoint's tensors: "
        + ("; ".join(differences[:5]) or "their order differs, or which of them are trained")
    )
