import csv
import json

import numpy as np
import pytest

import pdtrain
from pdtrain.core.errors import InputError
from pdtrain.serving.analysis import evaluate, importance, parts, reliability
from tests.serving.saved import make_rows, save_trained, train_and_save, write_csv

EFFECTS = {"strong": 2.0, "amount": 1.4, "tags": 0.9, "weak": 0.45, "noise": 0, "static": 0}


def evaluation(run, model, file, *options):
    return json.loads(run("evaluate", model, file, "--json", *options).stdout)


def write_planted(path, rows, seed):
    """Each column adds ±its effect to the logit. The rows are sorted by the strongest."""
    random = np.random.default_rng(seed)
    ids = {name: random.integers(10, size=rows) for name in EFFECTS}
    ids["strong"].sort()
    signs = {name: np.where(each < 5, -1, 1) for name, each in ids.items()}
    logits = sum(EFFECTS[name] * signs[name] for name in EFFECTS)
    columns = ids | {
        "amount": signs["amount"] + random.normal(size=rows) / 10,
        "static": random.normal(size=rows),
        "tags": [f"{each}|t" if each % 2 else each for each in ids["tags"]],
        "label": (random.random(rows) < 1 / (1 + np.exp(-logits))).astype(int),
    }
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return str(path)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    data = {
        "train": write_planted(folder / "train.csv", 12_000, 0),
        "eval": write_planted(folder / "eval.csv", 10_000, 1),
        "label": "label",
        "dense": ["amount", "static"],
        "lists": {"tags": "|"},
    }
    return save_trained(folder, {"data": data, "model": {"hidden": [8]}})[1], data["eval"]


@pytest.mark.parametrize("most_rows", [500_000, 3000])
def test_importance_ranks_planted_features_in_their_order_and_gives_noise_about_zero(
    run, planted, most_rows, monkeypatch
):
    monkeypatch.setattr(importance, "MOST_ROWS", most_rows)
    result = evaluation(run, *planted, "--importance")
    falls = result["importance"]
    assert list(falls)[:4] == ["strong", "amount", "tags", "weak"] and falls["weak"] > 0.006
    assert abs(falls["noise"]) < 0.003 and abs(falls["static"]) < 0.003
    assert result["importance_rows"] == min(most_rows, 10_000) and result["rows"] == 10_000


def test_a_columns_importance_is_that_of_a_file_in_which_it_is_shuffled(run, saved, tmp_path):
    """The model has bins of `age`, a cross of `user` and `item`, and lists in `history`."""
    result, rows = (
        evaluation(run, saved.checkpoint, saved.eval_file, "--importance"),
        saved.eval_rows,
    )
    assert result["auc"] == evaluation(run, saved.checkpoint, saved.eval_file)["auc"]
    assert set(result["importance"]) == {"age", "price", "user", "item", "history"}
    random = np.random.default_rng(0)
    random.random(len(rows))
    order = random.permutation(len(rows))
    for column, fall in result["importance"].items():
        shuffled = [row | {column: rows[at][column]} for row, at in zip(rows, order, strict=True)]
        after = evaluation(run, saved.checkpoint, write_csv(tmp_path / f"{column}.csv", shuffled))
        assert fall == pytest.approx(result["auc"] - after["auc"], abs=1e-12) and fall != 0


def test_a_segment_has_the_metrics_of_a_file_of_its_rows(run, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_BUFFERED_ROWS", 1)
    rows = [
        row | {"id": ["[b]x[/b]", "", "x", "x"][n % 4]} for n, row in enumerate(make_rows(5000, 3))
    ]
    file = write_csv(tmp_path / "all.csv", [rows[0] | {"price": "dear"}, *rows])
    options = ("--by", "id", "--group", "user", "--max-bad-rows", 1)
    segments = evaluation(run, saved.checkpoint, file, *options)["by"]
    assert list(segments) == ["x", "", "[b]x[/b]"]
    for number, (text, metrics) in enumerate(segments.items()):
        own = write_csv(tmp_path / f"{number}.csv", [row for row in rows if row["id"] == text])
        alone = evaluation(run, saved.checkpoint, own, "--group", "user")
        assert "group_auc" in metrics and metrics == pytest.approx({n: alone[n] for n in metrics})
    shown = run(
        "evaluate", saved.checkpoint, file, *options, "--calibration", "--importance"
    ).stdout
    assert "[b]x[/b]" in shown and "(empty)" in shown and "fall of AUC" in shown
    assert max(map(len, shown.splitlines()[1:])) <= 80


def test_a_column_that_cannot_part_the_rows_is_named(run, saved, monkeypatch):
    monkeypatch.setattr(evaluate, "MOST_SEGMENTS", 100)
    for option, column, why in [
        ("--by", "usr", r'--by: .*did you mean "user"'),
        ("--by", "id", "over 100 values.*--group id"),
        ("--group", "usr", "usr"),
    ]:
        with pytest.raises(InputError, match=why):
            run("evaluate", saved.checkpoint, saved.eval_file, option, column)


@pytest.mark.parametrize("pending", [1 << 18, 100])
def test_the_reliability_table_has_the_deciles_of_the_predictions(
    run, planted, pending, monkeypatch
):
    monkeypatch.setattr(reliability, "_MOST_PENDING", pending)
    with open(planted[1]) as file:
        rows = list(csv.DictReader(file))
    predictions = pdtrain.load(planted[0]).predict(rows)
    labels = np.array([int(row["label"]) for row in rows])
    deciles = np.split(np.argsort(predictions), 10)
    bins = evaluation(run, *planted, "--calibration")["reliability"]
    assert sum(each["rows"] for each in bins) == len(rows)
    for found, decile in zip(bins, deciles, strict=True):
        assert found["predicted"] == pytest.approx(predictions[decile].mean(), abs=0.003)
        assert found["observed"] == pytest.approx(labels[decile].mean(), abs=0.003)


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_the_other_tasks_are_examined_by_their_own_metrics(run, task, tmp_path):
    saved = train_and_save(tmp_path, task=task)
    arguments = (saved.checkpoint, saved.eval_file, "--by", "item", "--calibration", "--importance")
    result = evaluation(run, *arguments)
    assert next(iter(result["importance"])) == "user" and result["importance"]["user"] > 0.05
    observed = sum(each["observed"] * each["rows"] for each in result["reliability"]) / 300
    mean_label = np.mean([row["label"] for row in saved.eval_rows])
    assert observed == pytest.approx(result.get("accuracy", mean_label))
    header = "rise of RMSE" if task == "regression" else "fall of accuracy"
    shown = run("evaluate", *arguments).stdout
    assert header in shown and "importance: each column shuffled over 300 rows" in shown
    with pytest.raises(InputError, match="--group is for group AUC"):
        run("evaluate", saved.checkpoint, saved.eval_file, "--group", "user")


def test_a_file_without_rows_has_empty_tables(run, saved, tmp_path):
    arguments = (saved.checkpoint, write_csv(tmp_path / "empty.csv", []), "--by", "item")
    result = evaluation(run, *arguments, "--calibration", "--importance")
    assert (result["rows"], result["by"], result["reliability"]) == (0, {}, [])
    run("evaluate", *arguments, "--calibration", "--importance")
