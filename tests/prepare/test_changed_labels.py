"""`launch --from` across a change of labels."""

import numpy as np
import pandas as pd
import pytest

import pdtrain
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import RecipeError
from tests.prepare.launching import as_if_trained, prepare, rows_of, small_site, spec_of

INPUTS = {"data__sparse": ["user", "item"], "data__days": 0}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with small_site(tmp_path_factory.mktemp("labels"), rows=300) as site:
        rows = pd.read_csv(site.path / "train.csv")
        rows["buy"] = rows["click"] * (rows.index % 2)
        site.rows = rows.assign(again=rows["buy"] * (rows.index % 3 > 0), paid=rows.index % 9 * 1.5)
        site.rows.to_csv(site.path / "train.csv", index=False)
        site.rows[::2].to_csv(site.path / "eval.csv", index=False)
        yield site


def predictions(site, name, labels):
    predicted = pdtrain.load(site.job(name)).predict(site.rows[:50]).reshape(50, -1)
    return dict(zip(labels, predicted.T, strict=True))


@pytest.mark.parametrize(
    ("model", "before", "after"),
    [
        ({"kind": "dnn"}, ["click"], ["buy", "click"]),
        ({"kind": "dnn"}, ["click", "buy"], ["buy"]),
        ({"kind": "lr"}, ["click"], ["click", "buy"]),
        ({"kind": "deepfm"}, ["click"], ["buy", "click"]),
        ({"kind": "deepfm"}, ["click", "buy"], ["again", "buy", "click"]),
        ({"kind": "dcn_v2", "cross_structure": "parallel"}, ["click", "buy"], ["buy", "again"]),
        ({"kind": "mmoe", "batch_norm": True}, ["click", "buy"], ["again", "buy", "click"]),
        ({"kind": "mmoe", "tower": []}, ["click", "buy", "again"], ["again", "click"]),
        ({"kind": "esmm", "hidden": [8, 4]}, ["click", "buy"], ["click", "buy", "again"]),
    ],
    ids=str,
)
def test_a_label_that_stays_keeps_its_predictions_beside_new_labels_and_inputs(
    site, model, before, after
):
    name = f"{model['kind']} {len(model)} {' '.join(before)} to {len(after)}"
    values = INPUTS | {f"model__{key}": value for key, value in model.items()}
    source = as_if_trained(site, name, **values, data__label=before)
    values |= {"data__label": after, "data__sparse": ["site", "user", "item"]}
    _, said = prepare(site, f"{name} next", source, **values)
    old, new = predictions(site, name, before), predictions(site, f"{name} next", after)
    for label in (kept := [label for label in after if label in before]):
        assert np.ptp(old[label]) > 0.001
        assert new[label] == pytest.approx(old[label], abs=1e-6)
    assert f"label{'s' * (len(kept) > 1)} {', '.join(kept)}; the layers" in said
    assert prepare(site, f"{name} next", source, **values)[0].how == "resuming"


def test_the_source_is_scored_on_the_labels_that_it_has(site):
    source = as_if_trained(site, "two", **INPUTS, data__label=["click", "buy"])
    prepare(site, "same", source, **INPUTS, data__label=["click", "buy"])
    site.rows.drop(columns="click")[::2].to_csv(site.path / "later.csv", index=False)
    files = {"data__train": "later.csv", "data__eval": "later.csv"}
    prepare(site, "other", source, **INPUTS, **files, data__label=["again", "buy"])
    prepare(site, "one", source, **INPUTS, **files, data__label="buy")
    same, other, one = (spec_of(site.job(name)).source.eval for name in ("same", "other", "one"))
    assert one == same["labels"]["buy"] != same["labels"]["click"]
    undefined = dict.fromkeys(["auc", "logloss", "calibration"])
    assert other == {"rows": 150, **undefined, "labels": {"buy": one}}


def test_an_unscaled_regression_stays_so_beside_a_new_label(site):
    source = as_if_trained(site, "amount", **INPUTS, data__label="paid", model__task="regression")
    more = {"data__label": ["click", "paid"], "model__labels__paid__task": "regression"}
    prepare(site, "amount and click", source, **INPUTS, **more)
    expected = predictions(site, "amount", ["paid"])["paid"]
    now = predictions(site, "amount and click", more["data__label"])["paid"]
    assert now == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model__labels__buy__given": "click"}, "labels.buy.given: .*--only-tables"),
        ({"data__label": ["buy", "again"]}, "only the last ones .*--only-tables"),
    ],
)
def test_a_label_that_would_mean_something_else_is_refused(site, change, message):
    values = INPUTS | {"model__kind": "esmm", "data__label": ["click", "buy"]}
    if not site.job("funnel").path.exists():
        as_if_trained(site, "funnel", **values)
    with pytest.raises(RecipeError, match=message):
        prepare(site, "refused", "funnel", **values | change)
    prepare(site, "refused", "funnel", dry_run=True, only_tables=True, **values | change)


def test_a_dropped_label_does_not_become_an_input_unasked(site):
    ignored = ["again", "paid"]
    source = as_if_trained(site, "both", data__label=["click", "buy"], data__ignore=ignored)
    with pytest.raises(RecipeError, match=r'data.ignore: "buy" was a label'):
        prepare(site, "leaky", source, data__ignore=ignored)
    with WarningLog() as log:
        _, said = prepare(site, "sound", source, data__ignore=[*ignored, "buy"])
    assert "added: nothing\n  dropped: label buy" in said
    assert "sole_label" in [each.kind for each in log.warnings]


def test_only_tables_leaves_the_labels_behind_for_a_model_that_has_none(site):
    source = as_if_trained(site, "ranking", **INPUTS, data__label=["click", "buy"])
    towers = {"model__kind": "two_tower", "model__item": ["item"], "data__label": None}
    prepared, _ = prepare(site, "retrieval", source, only_tables=True, **INPUTS, **towers)
    assert not prepared.recipe.data.labels
    assert rows_of(site.job("retrieval")) == rows_of(source)
