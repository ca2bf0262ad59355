"""`pdtrain eval`: a model's metrics on files, and what else is asked for, in one pass."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pdtrain.core.arrays import F32x2
from pdtrain.core.batch import Batch
from pdtrain.core.errors import InputError
from pdtrain.data.input.sequential import FileBatch, NoColumnToKeep
from pdtrain.data.io.paths import as_list
from pdtrain.models.objectives.tally import Tally
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import require_towers
from pdtrain.serving.analysis.importance import Importance
from pdtrain.serving.analysis.labels import Metrics, require_label_names
from pdtrain.serving.analysis.parts import TallyByPart
from pdtrain.serving.analysis.reliability import Reliability
from pdtrain.serving.predictor import Predictor
from pdtrain.serving.retrieval.ranker import Ranker
from pdtrain.serving.saved_model import SavedModel
from pdtrain.serving.scoring import ScoringListener, read_pieces

MOST_SEGMENTS = 1000


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    """What `eval` is asked for beside the metrics."""

    by: str | None = None
    group: str | None = None
    calibration: bool = False
    importance: bool = False
    max_bad_rows: int | None = None


def load_to_evaluate(
    saved: SavedModel, model_file: Path | None, items: Sequence[str] | None, exclude: str | None
) -> Predictor:
    """Without `items`, a `two_tower` model ranks as its job did."""
    if items or exclude:
        require_towers(saved.recipe, "--items" if items else "--exclude")
    if not saved.recipe.model.item or model_file:
        return Predictor(saved, model_file)
    if items:
        return Ranker(saved, items, exclude)
    if not (data := saved.recipe.data).items:
        raise InputError("a two_tower model is evaluated by ranking items; name them with --items")
    return Ranker(saved, as_list(data.items), exclude or data.exclude)


def evaluate_files(
    predictor: Predictor, paths: Sequence[str], options: EvalOptions, listener: ScoringListener
) -> Metrics:
    """Return what `eval --json` prints."""
    require_label_names(predictor.recipe, predictor.saved.location)
    if options.calibration and not predictor.recipe.target.kind.label:
        raise InputError("--calibration compares predictions with a label, and this model has none")
    recipe = _with_group(predictor.recipe, options.group)
    tally, comparison = Tally(recipe), predictor.comparison()
    segments = None if options.by is None else _Segments(recipe, options.by)
    importance = Importance(recipe) if options.importance else None
    reliabilities = {
        target.label or "": Reliability(recipe, number)
        for number, target in enumerate(recipe.targets)
        if options.calibration
    }
    pieces = read_pieces(
        importance.recipe if importance else recipe,
        predictor.scaling,
        paths,
        labels=True,
        keep=[] if options.by is None else [options.by],
        max_bad_rows=options.max_bad_rows,
        listener=listener,
    )
    try:
        for piece in pieces:
            batch = piece.batch
            if importance:
                importance.add(batch)
                batch = importance.crossed(batch)
            predictions = predictor.predict_batch(batch, comparison)
            comparison.add_rows(batch, labels=True)
            tally.add(predictions, batch)
            for reliability in reliabilities.values():
                reliability.add(predictions, batch)
            if segments:
                segments.add(predictions, batch, piece)
    except NoColumnToKeep as error:
        raise InputError(f"{error.file}: --by: {error.reason}") from None
    comparison.warn()
    result: Metrics = {**tally.result(), "unseen": comparison.unseen()}
    if segments:
        result["by"] = segments.metrics()
    _add_by_label(result, "reliability", {n: each.table() for n, each in reliabilities.items()})
    if importance:
        listener.begin("importance")
        falls, result["importance_rows"] = importance.measure(predictor, result, listener.shuffled)
        _add_by_label(result, "importance", falls)
    return result


def _with_group(recipe: Recipe, group: str | None) -> Recipe:
    if group is None:
        return recipe
    if not any("group_auc" in target.kind.metrics for target in recipe.targets):
        raise InputError(
            f"--group is for group AUC, which a {recipe.target.objective} model does not have; "
            "`eval --by` gives its metrics by segment"
        )
    return replace(recipe, data=replace(recipe.data, group=group))


def _add_by_label(result: Metrics, key: str, values: Mapping[str, object]) -> None:
    """Like the metrics: the first label's at the top and, where there are several, all by name."""
    for label, value in values.items():
        result.setdefault(key, value)
        if "labels" in result:
            result["labels"][label][key] = value


class _Segments:
    """The rows by their text in one column."""

    def __init__(self, recipe: Recipe, column: str) -> None:
        self._column, self._tally = column, TallyByPart(recipe)
        self._numbers: dict[str, int] = {}

    def add(self, predictions: F32x2, batch: Batch, piece: FileBatch) -> None:
        texts, numbers = itertools.compress(piece.kept[0], piece.good), self._numbers
        parts = np.array([numbers.setdefault(text, len(numbers)) for text in texts], np.int64)
        if len(numbers) > MOST_SEGMENTS:
            raise InputError(
                f"--by {self._column}: it has over {MOST_SEGMENTS:,} values. Choose a coarser "
                f"column, or get one AUC within its values with --group {self._column}"
            )
        self._tally.add(predictions, batch, parts)

    def metrics(self) -> dict[str, Metrics]:
        """The largest segment first."""
        texts = list(self._numbers)
        found = {texts[number]: each.result() for number, each in self._tally.tallies().items()}
        return dict(sorted(found.items(), key=lambda each: (-(each[1]["rows"] or 0), each[0])))
