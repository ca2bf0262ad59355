import numpy as np
import pytest

from pdtrain.core.batch import Batch
from pdtrain.models.objectives import metrics
from pdtrain.models.objectives.tally import Tally
from tests.models.cases import make_recipe

NO_WEIGHTS, NO_GROUPS = np.empty(0, np.float32), np.empty(0, np.uint64)


def empty_tally(task):
    return Tally(make_recipe("dnn", task=task))


def tally_of(task, predictions, labels, weights=NO_WEIGHTS, groups=NO_GROUPS, bad_rows=0):
    tally = empty_tally(task)
    predictions = np.array(predictions, np.float32)
    labels, weights = np.array(labels, np.float32), np.array(weights, np.float32)
    batch = Batch(labels, weights, None, None, None, None, groups, [None] * bad_rows)
    tally.add(predictions if predictions.ndim == 2 else predictions[:, None], batch)
    return tally


def sent(tally, task="binary"):
    received = empty_tally(task)
    received.merge(tally.to_bytes())
    return received


def in_parts(parts, *columns):
    """Tally parts on their own, and merge them through bytes."""
    total = empty_tally("binary")
    for part in zip(*(np.array_split(column, parts) for column in columns), strict=True):
        total.merge(tally_of("binary", *part).to_bytes())
    return sent(total)


def exact_auc(scores, labels, weights):
    _, ranks = np.unique(scores, return_inverse=True)
    positive, negative = (np.bincount(ranks, weights * (labels == label)) for label in (1, 0))
    won = positive * (np.cumsum(negative) - negative / 2)
    return won.sum() / positive.sum() / negative.sum()


SHAPES = {
    "wide": lambda chance: chance,
    "narrow": lambda chance: 0.3 + 1e-4 * chance,
    "tiny": lambda chance: 1e-9 * chance,
    "narrow among outliers": lambda chance: np.where(
        abs(chance - 0.5) < 0.3, 0.5 + 1e-5 * (chance - 0.5), chance
    ),
    "a heavy tie": lambda chance: np.where(abs(chance - 0.5) < 0.2, 0.5, chance),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_merged_auc_is_within_1e_5_of_the_exact_one_in_bounded_bytes(shape):
    random = np.random.default_rng(0)
    chance = random.random(1_000_000)
    labels, weights = random.random(len(chance)) < chance**2, random.uniform(0, 2, len(chance))
    scores = SHAPES[shape](chance).astype(np.float32)
    tally = in_parts(9, scores, labels, weights)
    assert tally.result()["auc"] == pytest.approx(exact_auc(scores, labels, weights), abs=1e-5)
    assert len(tally.to_bytes()) < 1_100_000


def test_binary_metrics_by_hand():
    tally = tally_of("binary", [0.8, 0.5, 0.5, 0.2], [1, 1, 0, 0], [1, 2, 1, 4], bad_rows=3)
    assert tally.result() == pytest.approx(
        {
            "rows": 4,
            "auc": (5 + 2 * 4.5) / 15,
            "logloss": -(5 * np.log(0.8) + 3 * np.log(0.5)) / 8,
            "calibration": 3.1 / 3,
            "bad_rows": 3,
        }
    )


def test_regression_and_multiclass_metrics_by_hand():
    errors = tally_of("regression", [1, 5], [2, 2], [3, 1])
    assert sent(errors, "regression").result() == pytest.approx(
        {"rows": 2, "rmse": 3**0.5, "mae": 1.5}
    )
    classes = tally_of("multiclass", [[0.5, 0.25, 0.25], [0.125, 0.75, 0.125]], [0, 2]).result()
    assert classes == pytest.approx({"rows": 2, "accuracy": 0.5, "logloss": np.log(16) / 2})


def test_what_is_undefined_is_none():
    assert empty_tally("regression").result() == {"rows": 0, "rmse": None, "mae": None}
    assert set(in_parts(2, [], []).result().values()) == {0, None}
    assert set(tally_of("binary", [np.nan, 0.5], [0, 1]).result().values()) == {2, None}
    one_label = tally_of("binary", [1, 0.5], [0, 0], groups=np.ones(2, np.uint64)).result()
    assert one_label["auc"] is one_label["calibration"] is one_label["group_auc"] is None
    assert 8 < one_label["logloss"] < 9


def grouped_rows(rows, groups):
    random = np.random.default_rng(0)
    scores = random.random(rows).round(2).astype(np.float32)
    weights = random.integers(1, 4, rows).astype(np.float32)
    return (
        scores,
        random.random(rows) < scores,
        weights,
        random.integers(0, groups, rows, np.uint64),
    )


def test_group_auc_is_the_weighted_mean_over_groups_with_both_labels():
    columns = scores, labels, weights, groups = grouped_rows(2000, 400)
    mixed = [rows for group in range(400) if len(set(labels[rows := groups == group])) == 2]
    aucs = [exact_auc(scores[rows], labels[rows], weights[rows]) for rows in mixed]
    expected = np.average(aucs, weights=[weights[rows].sum() for rows in mixed])
    assert in_parts(7, *columns).result()["group_auc"] == pytest.approx(expected)


def test_past_its_limit_group_auc_samples_the_same_whole_groups_however_rows_arrive(monkeypatch):
    columns = grouped_rows(40_000, 2000)
    exact = in_parts(1, *columns)
    monkeypatch.setattr(metrics, "MAX_GROUPED_ROWS", 8000)
    sampled = [in_parts(parts, *columns) for parts in (1, 3, 20)]
    (value,) = {each.result()["group_auc"] for each in sampled}
    assert value == pytest.approx(exact.result()["group_auc"], abs=0.02)
    assert len(sampled[0].to_bytes()) < len(exact.to_bytes()) / 4
