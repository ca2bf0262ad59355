"""Jobs with several labels, from the launch to predictions and exports."""

import json
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
from typer.testing import CliRunner

import pdtrain
from pdtrain.cli.main import app
from tests.end_to_end.test_recovery import kill_and_recover, restarts
from tests.labels.funnel import funnel
from tests.support.site import Site, settings

RECIPE = """
[data]
train = "train.csv"
eval = "eval.csv"
label = ["click", "buy"]
dense = ["price"]
sparse = ["user", "item"]

[model]
kind = "esmm"
hidden = [32, 16]

[tables.features]
embedx_threshold = 0

[train]
batch_size = 128
epochs = 4
optimizer = { lr = 0.003 }
schedule = { decay = "cosine" }
"""
MIXED = {
    "model__kind": "mmoe",
    "data__label": ["click", "buy", "spent"],
    "model__labels__buy__given": "click",
    "model__labels__spent__task": "regression",
    "model__labels__spent__given": "buy",
}
TEST, CLICKS, BUYS = funnel(8000, seed=1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("labels")) as made:
        pyarrow.csv.write_csv(funnel(40_000)[0], made.path / "train.csv")
        pyarrow.csv.write_csv(TEST, made.path / "eval.csv")
        (made.path / "recipe.toml").write_text(RECIPE)
        yield made


@pytest.fixture(scope="module")
def mixed(site):
    return site.train("mixed", **MIXED)


@pytest.fixture(scope="module")
def esmm(site):
    return site.train("esmm", model__labels__buy__given="click")


def test_each_label_is_learnt_and_evaluated_on_its_own_rows(mixed):
    result = mixed.result["eval"]
    click, buy, spent = result.pop("labels").values()
    assert result == click and click["auc"] > 0.75 and buy["auc"] > 0.7 and spent["rmse"] < 50
    counts = [len(TEST), *(TEST[name].to_numpy().sum() for name in ("click", "buy"))]
    assert [each["rows"] for each in (click, buy, spent)] == counts
    points = map(json.loads, (mixed.path / "metrics.jsonl").read_text().splitlines())
    *_, last = (point for point in points if point["event"] == "epoch")
    assert last["eval"]["spent.rmse"] == spent["rmse"]


def test_check_shows_how_each_label_is_learnt_and_each_list_pooled(site):
    values = settings(**MIXED, model__embeddings__features__max_length=3)
    shown = CliRunner().invoke(app, ["check", str(site.path / "recipe.toml"), *values]).stdout
    assert "spent (regression, weight 1, given buy)" in shown and "sum of the last 3" in shown


def test_esmms_conversion_rate_is_calibrated_over_all_rows(esmm):
    click, buy = pdtrain.load(esmm).predict(TEST).T
    # The rate among the clicks, which is all that the data shows, would miss by far.
    assert np.average(BUYS, weights=CLICKS) > 1.2 * BUYS.mean()
    assert buy.mean() == pytest.approx(BUYS.mean(), rel=0.04)
    assert (click * buy).mean() == pytest.approx((CLICKS * BUYS).mean(), rel=0.04)
    for fifth in np.array_split(np.argsort(buy), 5):
        assert buy[fifth].mean() == pytest.approx(BUYS[fifth].mean(), abs=0.025)


def test_predict_eval_and_stat_go_by_label(site, mixed):
    lines = site.run("predict", mixed, "eval.csv", "--header", "--keep", "buy").stdout.splitlines()
    assert lines[0].split("\t") == ["buy", "click", "buy_predicted", "spent"]
    written = np.array([line.split("\t")[1:] for line in lines[1:]], np.float32)
    assert np.array_equal(written, pdtrain.load(mixed).predict(TEST))
    evaluated, expected = site.json("eval", mixed, "eval.csv"), mixed.result["eval"]
    for name, figures in expected["labels"].items():
        assert evaluated["labels"][name] == pytest.approx(figures)
    assert site.json("stat", mixed)["eval"] == expected
    assert (
        f"spent: RMSE {expected['labels']['spent']['rmse']:.4f}" in site.run("stat", mixed).stdout
    )


@pytest.mark.slow
def test_an_export_predicts_every_label_as_its_job_does(site, mixed):
    site.run("export", mixed, "--format", "parquet", "--output", "export")
    exported = pdtrain.load(site.path / "export").predict(TEST)
    assert np.array_equal(exported, pdtrain.load(mixed).predict(TEST))
    manifest = json.loads((site.path / "export/manifest.json").read_text())
    assert manifest["network"]["predictions"] == MIXED["data__label"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mixed", "esmm"])
def test_killing_a_trainer_and_a_pserver_changes_no_bit(site, request, kind):
    values = MIXED if kind == "mixed" else {"model__labels__buy__given": "click"}
    job, launcher = site.begin(f"killed-{kind}", checkpoint__every=40, **values)
    job.at_step(1)
    for name in ("trainer-1", "pserver-0"):
        kill_and_recover(job, name)
    launcher.finish()
    assert restarts(job) == {"pserver-0": 1, "trainer-1": 1}
    calm = request.getfixturevalue(kind)
    assert (job.digest, job.result["eval"]) == (calm.digest, calm.result["eval"])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["async", "ssp", "geo"])
def test_every_mode_learns_every_label(site, mode):
    job = site.train(mode, train__mode=mode, train__local_steps=2, data__reader="direct", **MIXED)
    click, buy, spent = job.result["eval"]["labels"].values()
    assert click["auc"] > 0.75 and buy["auc"] > 0.7 and spent["rmse"] < 100


@pytest.mark.slow
def test_the_shipped_mmoe_is_as_good_on_each_label_as_a_dnn_of_its_own(site, shared_data):
    def evaluated(name, **values):
        files = {"train": "train", "eval": "test"}
        values |= {f"data__{k}": f"{shared_data}/kuairand/{v}.parquet" for k, v in files.items()}
        recipe = Path(__file__).parents[2] / "recipes" / "labels.toml"
        site.run("launch", recipe, "--job-dir", site.job(name), *settings(**values))
        return site.job(name).result["eval"]

    together = evaluated("together")["labels"]
    assert list(together) == ["is_click", "long_view", "is_like"]
    for label, figures in together.items():
        alone = evaluated(label, model__kind="dnn", data__label=label)
        assert figures["auc"] > alone["auc"] - 0.003 > 0.66
