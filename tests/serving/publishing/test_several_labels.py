"""The gate, `compare` and `eval` on a model of a click, a purchase given it, and an amount."""

import json

import pyarrow as pa
import pyarrow.csv
import pytest
from msgspec.structs import replace

from pdtrain.checkpoint import reader
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.core.progress import Epoch
from pdtrain.serving.analysis.labels import other_labels
from pdtrain.serving.saved_model import recorded_metrics
from tests.labels.funnel import funnel
from tests.serving.saved import save_trained

LABELS = {"buy": {"given": "click"}, "price": {"task": "regression"}}


def write(path, table):
    pyarrow.csv.write_csv(table, path)
    return str(path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The second model has learnt the purchases the wrong way round, and the rest as well."""
    folder, table = tmp_path_factory.mktemp("labels"), funnel(8000)[0]
    flipped = pa.array(table["click"].to_numpy() - table["buy"].to_numpy())
    rows, checkpoints = write(folder / "rows.csv", funnel(3000, seed=1)[0]), []
    for name, own in (("good", table), ("bad", table.set_column(4, "buy", flipped))):
        (folder / name).mkdir()
        data = {"train": write(folder / name / "train.csv", own), "eval": rows}
        data |= {"label": ["click", "buy", "price"], "sparse": ["user", "item"], "dense": []}
        model = {"kind": "dnn", "hidden": [16], "labels": LABELS}
        checkpoints.append(save_trained(folder / name, {"data": data, "model": model})[1])
    return *checkpoints, rows


def test_each_label_must_pass_the_gate(trained, models, publish):
    good, bad, rows = trained
    publish(good, "--eval", rows)
    with pytest.raises(PdtrainError, match=r"its AUC of buy is .* against") as raised:
        publish(bad, "--eval", rows, "--max-drop", "click.auc=0.05", "--max-drop", "auc=0.001")
    assert "of click" not in str(raised.value) and "where 0.001 is allowed" in str(raised.value)
    with pytest.raises(InputError, match=r"buy \(binary, given click\)"):
        publish(models.first)


def test_a_later_label_without_positives_is_refused_unless_chance_explains_it(
    trained, publish, tmp_path
):
    good, bad, rows = trained
    publish(good, "--eval", rows)
    table = pyarrow.csv.read_csv(rows)
    none = table.set_column(4, "buy", pa.array([0] * len(table)))
    for count, is_refused in ((len(table), True), (4, False)):
        on_rows = ("--eval", write(tmp_path / f"{count}.csv", none[:count]))
        failures = publish(bad, *on_rows, "--force")["gate"]["failures"]
        assert any('lost positives of "buy": they have none' in x for x in failures) == is_refused
        publish(good, "--eval", rows, "--force")


def test_the_same_labels_in_another_order_are_compared(trained, run, tmp_path):
    good, _, rows = trained
    data = {"train": rows, "label": ["price", "click", "buy"], "sparse": ["user"], "dense": []}
    data["eval"] = rows
    other = save_trained(tmp_path, {"data": data, "model": {"kind": "dnn", "labels": LABELS}})[1]
    assert "metrics of buy" in run("compare", good, other, "--eval", rows).stdout


def test_compare_and_eval_speak_of_each_label_on_its_own_rows(trained, run):
    good, bad, rows = trained
    arguments = ("compare", good, bad, "--eval", rows)
    compared = json.loads(run(*arguments, "--json").stdout)["models"]
    found = {(d["label"], d["metric"]): d for each in compared for d in each["differences"]}
    assert found["buy", "auc"]["high"] < -0.1 and abs(found["click", "auc"]["difference"]) < 0.05
    assert ("price", "rmse") in found and "metrics of price" in run(*arguments).stdout

    arguments = ("evaluate", good, rows, "--by", "item", "--calibration", "--importance")
    result = json.loads(run(*arguments, "--json").stdout)
    click, buy, _ = result["labels"].values()
    assert result["importance"] == click["importance"] != buy["importance"]
    assert sum(each["rows"] for each in buy["reliability"]) == buy["rows"] < 2000
    assert sum(each["labels"]["buy"]["rows"] for each in result["by"].values()) == buy["rows"]
    assert "importance of price" in run(*arguments).stdout


def test_what_a_job_recorded_is_read_by_label_and_judged_without_rows(
    trained, publish, monkeypatch
):
    figures = {"rows": 900, "auc": 0.8, "click.auc": 0.8, "buy.auc": 0.3, "price.rmse": 1.0}
    manifest = reader.read_manifest(str(trained[1]))
    history = (Epoch(step=manifest.step, loss=None, metrics=figures),)
    manifest = replace(manifest, position=replace(manifest.position, history=history))
    monkeypatch.setattr(reader, "read_manifest", lambda _: manifest)
    with pytest.raises(PdtrainError, match=r"AUC of buy is 0\.3000, which is worse than guessing"):
        publish(trained[1])
    (later := reader.open_checkpoint(trained[1])).manifest = replace(manifest, step=10**6)
    assert recorded_metrics(later) is None


def test_another_positive_of_any_label_makes_another_model(trained):
    recipe = reader.open_checkpoint(trained[0]).recipe

    def with_positive(positive):
        labels = recipe.model.labels | {
            "buy": replace(recipe.model.labels["buy"], positive=positive)
        }
        return replace(recipe, model=replace(recipe.model, labels=labels))

    assert other_labels(recipe, with_positive("yes")) is None
    assert other_labels(recipe, with_positive(0)) == ("whether buy is 1", "whether it is 0")
