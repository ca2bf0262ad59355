import numpy as np
import pytest

from pdtrain.data.input.batches import empty_batch
from pdtrain.models.objectives.progressive import ProgressiveTally, scored_rows
from pdtrain.recipe.load import from_tree


def exact_auc(chances, labels, weights):
    _, ranks = np.unique(chances, return_inverse=True)
    positive, negative = (np.bincount(ranks, weights * (labels == each)) for each in (1, 0))
    won = positive * (np.cumsum(negative) - negative / 2)
    return won.sum() / positive.sum() / negative.sum()


@pytest.mark.parametrize(("spread", "negative_rate"), [(1.0, 1.0), (0.001, 0.25)])
def test_the_figures_are_those_of_all_rows_and_of_the_last_across_restarts(spread, negative_rate):
    random, rows = np.random.default_rng(0), 400_000
    signal = random.normal(size=rows)
    labels = (random.random(rows) < 1 / (1 + np.exp(2 - signal))).astype(np.float32)
    logits = spread * (signal + random.normal(size=rows) * np.linspace(3, 0, rows)) - 2
    chances, weights = np.float32(1 / (1 + np.exp(-logits))), np.float32(random.random(rows))
    recipe = from_tree({"data": {"train": "in", "label": "y", "negative_rate": negative_rate}})
    tally, batch = ProgressiveTally(recipe, None), empty_batch(0)
    for start in range(0, rows, 500):
        batch.labels, batch.weights = labels[start : start + 500], weights[start : start + 500]
        tally.add(scored_rows(chances[start : start + 500, None], batch), 500)
        if start % 20_000 == 0:
            assert len(tally.to_bytes()) < 100_000
            tally = ProgressiveTally(recipe, tally.to_bytes())

    figures, weights = tally.metrics(), weights * np.where(labels, 1, 1 / negative_rate)
    assert figures["rows"] == rows
    assert rows // 12 < figures["recent"]["rows"] < rows // 5
    for each in (figures, figures["recent"]):
        own = [array[-each["rows"] :] for array in (chances, labels, weights)]
        losses = -np.log(np.where(own[1], own[0], 1 - own[0].astype(np.float64)))
        assert each["auc"] == pytest.approx(exact_auc(*own), abs=2e-5)
        assert each["logloss"] == pytest.approx(np.average(losses, weights=own[2]))
    assert figures["recent"]["auc"] > figures["auc"] + 0.05
