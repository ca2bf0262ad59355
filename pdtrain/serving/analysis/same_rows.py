"""Scoring several models on the same rows, one model at a time.

The files are read twice for each model. The first pass finds the keys, so that only their rows of
the tables are loaded, and the rows that some model cannot read, which all of them then leave out.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from pdtrain.core.arrays import U64
from pdtrain.core.data_warning import warn
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import DataWithAbsentColumns
from pdtrain.data.input.batches import reorder
from pdtrain.data.input.sequential import FileBatch
from pdtrain.data.io.paths import as_list
from pdtrain.models.objectives.tally import Tally
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.analysis.common_reading import for_same_rows, with_labels_of
from pdtrain.serving.analysis.intervals import Estimate, estimates_of, folds_of
from pdtrain.serving.analysis.labels import (
    Figure,
    Metrics,
    other_labels,
    require_label_names,
    shared_labels,
    targets_by_name,
)
from pdtrain.serving.analysis.parts import TallyByPart, without_inputs
from pdtrain.serving.analysis.reliability import Bias, Reliability
from pdtrain.serving.loaded.distinct_keys import DistinctKeys
from pdtrain.serving.predictor import Predictor
from pdtrain.serving.retrieval.ranker import Ranker, ranking_recipe
from pdtrain.serving.saved_model import SavedModel, scaling_of
from pdtrain.serving.scoring import ScoringListener, read_pieces

_LEFT_OUT = -1


@dataclass(frozen=True, kw_only=True)
class EvalRows:
    """The labelled files that models are scored on, and how they are read and run."""

    paths: Sequence[str]
    listener: ScoringListener
    max_bad_rows: int | None = None
    model_files: Sequence[Path] = ()  # each torch module takes the next, or else the last


@dataclass(frozen=True)
class Score:
    """How one model did on the rows."""

    metrics: Metrics
    estimates: dict[Figure, Estimate]
    biases: dict[str, Bias | None]  # by label


def score_on_same_rows(
    models: Mapping[str, SavedModel],
    rows: EvalRows,
    may_lack_inputs: Container[str],
    *,
    only_labels_of_first: bool = False,
) -> dict[str, Score]:
    """The models in `may_lack_inputs` read a column that has gone as missing, with a warning.

    With `only_labels_of_first`, the others are scored on the labels that they share with it.
    """
    recipes = for_same_rows({name: saved.recipe for name, saved in models.items()}, rows.paths)
    first, scorers, model_files = next(iter(recipes.values())), [], iter(rows.model_files)
    last_file = rows.model_files[-1] if rows.model_files else None
    for name, saved in models.items():
        require_label_names(recipe := recipes[name], name)
        if only_labels_of_first and other_labels(first, recipe):
            recipe = with_labels_of(recipe, first)
        file = next(model_files, last_file) if saved.recipe.model.kind == "torch" else None
        scorers.append(_Scorer(name, saved, recipe, rows, file))
    folds = scorers[0].find_keys(may_lack_inputs=scorers[0].name in may_lack_inputs)
    for scorer in scorers[1:]:
        own = scorer.find_keys(may_lack_inputs=scorer.name in may_lack_inputs)
        if len(own) != len(folds):
            raise InputError(
                f"{scorers[0].name} reads {len(folds):,} rows in these files, and {scorer.name} "
                f"{len(own):,}; compare their recipes' data.format, data.header and data.quote"
            )
        folds[own == _LEFT_OUT] = _LEFT_OUT
    if not (folds != _LEFT_OUT).any():
        raise InputError(f"--eval {' '.join(rows.paths)}: there are no rows to score")
    return {scorer.name: scorer.score(folds) for scorer in scorers}


class _Scorer:
    def __init__(
        self, name: str, saved: SavedModel, recipe: Recipe, rows: EvalRows, model_file: Path | None
    ) -> None:
        """The rows are read by `recipe`. A label of it that the model lacks gets no estimates."""
        if recipe.model.item:
            recipe = ranking_recipe(recipe, as_list(recipe.data.items), recipe.data.exclude)
        self.name, self._saved, self._recipe, self._rows = name, saved, recipe, rows
        self._keys: U64 = np.empty(0, np.uint64)
        self._model_file, self._labels = model_file, shared_labels(recipe, saved.recipe)

    def find_keys(self, *, may_lack_inputs: bool) -> NDArray[np.int8]:
        """Return each row's fold. A group stays in one, since its rows are not independent."""
        try:
            return self._first_pass()
        except InputError as error:
            if not may_lack_inputs:
                raise
            data = DataWithAbsentColumns(**asdict(self._recipe.data))
            self._recipe = replace(self._recipe, data=data)
            folds = self._first_pass()
            text = f"{self.name} reads an input that is not there as missing: {error.__cause__}"
            warn("absent_column", None, text)
            return folds

    def _first_pass(self) -> NDArray[np.int8]:
        folds, keys, start = [np.empty(0, np.int8)], DistinctKeys(), 0
        for piece in self._pieces("reading"):
            numbers = (start + np.flatnonzero(piece.good)).astype(np.uint64)
            units = piece.batch.groups if self._recipe.data.group else numbers
            folds.append(np.full(len(piece.good), _LEFT_OUT, np.int8))
            folds[-1][piece.good] = folds_of(units)
            start += len(piece.good)
            keys.add(piece.batch.keys)
        self._keys = keys.sorted()
        return np.concatenate(folds)

    def score(self, folds: NDArray[np.int8]) -> Score:
        recipe, start = self._recipe, 0
        predictor, predicted = self._load(), list(targets_by_name(self._saved.recipe))
        asked = list(targets_by_name(recipe))
        columns = [predicted.index(each) if each in self._labels else 0 for each in asked]
        whole, by_fold, comparison = Tally(recipe), TallyByPart(recipe), predictor.comparison()
        reliabilities = [
            Reliability(recipe, number)
            for number, each in enumerate(recipe.targets)
            if each.kind.label
        ]
        changed = InputError(f"--eval {' '.join(self._rows.paths)} changed while it was read")
        for piece in self._pieces("scoring"):
            own, start = folds[start : start + len(piece.good)], start + len(piece.good)
            if len(own) != len(piece.good):
                raise changed
            counted = np.flatnonzero((own := own[piece.good]) != _LEFT_OUT)
            predictions = predictor.predict_batch(piece.batch, comparison)[counted]
            comparison.add_rows(piece.batch, labels=asked == predicted == self._labels)
            if asked != predicted:
                predictions = predictions[:, columns]
            batch = reorder(without_inputs(piece.batch), counted, 0)
            by_fold.add(predictions, batch, own[counted].astype(np.int64))
            whole.add(predictions, batch)
            for each in reliabilities:
                each.add(predictions, batch)
        if start != len(folds):
            raise changed
        comparison.warn()
        bad_rows = int(np.count_nonzero(folds == _LEFT_OUT))
        estimates = estimates_of(recipe, whole, list(by_fold.tallies().values()))
        return Score(
            whole.result() | ({"bad_rows": bad_rows} if bad_rows else {}),
            {figure: each for figure, each in estimates.items() if figure[0] in self._labels},
            {
                target.label or "": each.bias()
                for target, each in zip(recipe.targets, reliabilities, strict=False)
            },
        )

    def _load(self) -> Predictor:
        self._rows.listener.begin(f"loading {self.name}")
        data = self._recipe.data
        try:
            if self._recipe.model.item:
                return Ranker(self._saved, as_list(data.items), data.exclude, self._keys)
            return Predictor(self._saved, self._model_file, only_keys=self._keys)
        except InputError as error:
            hint = ". Repeat --model-file to give each model its own" * bool(self._model_file)
            raise InputError(f"cannot score {self.name}: {error}{hint}") from None

    def _pieces(self, verb: str) -> Iterator[FileBatch]:
        saved, rows = self._saved, self._rows
        rows.listener.begin(f"{verb} the rows for {self.name}")
        try:
            yield from read_pieces(
                self._recipe,
                scaling_of(saved),
                rows.paths,
                labels=True,
                max_bad_rows=rows.max_bad_rows,
                listener=rows.listener,
            )
        except InputError as error:
            raise InputError(f"cannot score {self.name}: {error}") from error
