import json
import math
import shutil
from statistics import NormalDist

import numpy as np
import pytest

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.cli.views.job_list import jobs_table
from pdtrain.cli.views.output import out
from pdtrain.core.errors import InputError
from pdtrain.data.input.batches import empty_batch
from pdtrain.models.objectives.tally import Tally
from pdtrain.monitor.job_list import JobSummary
from pdtrain.serving.analysis.intervals import Estimate, estimates_of, folds_of
from pdtrain.serving.analysis.parts import TallyByPart
from tests.serving.saved import make_rows, save_trained, train_and_save, write_csv


def estimate(recipe, scores, labels, units):
    batch, predictions = empty_batch(0), (1 / (1 + np.exp(-scores[:, None]))).astype(np.float32)
    batch.labels, batch.dense = labels.astype(np.float32), np.empty((len(labels), 0), np.float32)
    whole, folds = Tally(recipe), TallyByPart(recipe)
    whole.add(predictions, batch)
    folds.add(predictions, batch, folds_of(units.astype(np.uint64)))
    return estimates_of(recipe, whole, list(folds.tallies().values()))["label", "auc"]


def difference_in_a_trial(recipe, seed, copies):
    """Two scores of unit variance, correlated at 0.8, and 1.2 and 1.0 higher for a positive."""
    random, units = np.random.default_rng(seed), np.arange(800).repeat(copies)
    labels, (own, other) = random.random(800) < 0.3, random.normal(size=(2, 800))
    scores = (1.2 * labels + own, 1.0 * labels + 0.8 * own + 0.6 * other)
    first, second = (estimate(recipe, each[units], labels[units], units) for each in scores)
    return first - second, first


TRUE_DIFFERENCE = NormalDist().cdf(1.2 / math.sqrt(2)) - NormalDist().cdf(1 / math.sqrt(2))


@pytest.mark.slow
def test_the_interval_covers_the_true_difference_in_about_95_percent_of_trials(saved):
    recipe = open_checkpoint(saved.checkpoint).recipe
    trials = [difference_in_a_trial(recipe, seed, 1)[0] for seed in range(200)]
    covered = np.mean([abs(each.value - TRUE_DIFFERENCE) <= each.margin for each in trials])
    assert 0.92 <= covered <= 0.98


def test_pairing_narrows_the_interval_and_a_groups_repeated_rows_do_not(saved):
    recipe = open_checkpoint(saved.checkpoint).recipe
    (difference, alone), (repeated, _) = (difference_in_a_trial(recipe, 0, n) for n in (1, 4))
    assert difference.margin < 0.8 * math.hypot(alone.margin, alone.margin)
    assert repeated.margin == pytest.approx(difference.margin)


def test_the_margin_of_a_mean_is_students():
    values = np.random.default_rng(0).normal(size=32)
    mean = Estimate(values.mean(), (values.sum() - values) / 31)
    assert mean.margin == pytest.approx(2.0395 * values.std(ddof=1) / math.sqrt(32), rel=1e-4)
    assert math.isnan(Estimate(0.0, values[:4]).margin)


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    """A model that reads neither `user` nor `price`."""
    folder = tmp_path_factory.mktemp("blind")
    file = str(write_csv(folder / "rows.csv", make_rows(500, 0)))
    data = {"train": file, "eval": file, "label": "label", "sparse": ["item"], "dense": ["age"]}
    return save_trained(folder, {"data": data, "model": {"kind": "lr"}})[1]


def test_models_come_best_first_with_their_differences_from_the_first_named(
    run, saved, blind, tmp_path
):
    rows = make_rows(1000, 2)
    clean = write_csv(tmp_path / "clean.csv", rows)
    file = write_csv(tmp_path / "rows.csv", [rows[0] | {"price": "dear"}, *rows])
    run("export", saved.checkpoint, "--format", "parquet", "--output", export := tmp_path / "x")
    arguments = ("compare", blind, saved.checkpoint, export, "--eval", file, "--max-bad-rows", 1)
    best, same, baseline = json.loads(run(*arguments, "--json").stdout)["models"]
    assert [best["model"], baseline["model"]] == [str(saved.checkpoint), str(blind)]
    for model in (best, baseline):  # the row that one cannot read is left out for both
        alone = json.loads(run("evaluate", model["model"], clean, "--json").stdout)
        assert model["eval"] == pytest.approx({n: alone.get(n, 1) for n in model["eval"]})
    auc = best["differences"][0]
    assert auc["difference"] == pytest.approx(best["eval"]["auc"] - baseline["eval"]["auc"])
    assert 0.2 < auc["low"] < auc["difference"] < auc["high"] < 0.5
    assert same["differences"] == best["differences"] and not baseline["differences"]
    assert (best["settings"]["model.kind"], baseline["settings"]["model.kind"]) == ("deepfm", "lr")
    assert "data.train" in best["settings"] and "data.train" not in same["settings"]
    assert "train.batch_size" not in best["settings"]
    shown = run(*arguments)
    assert "paired 95% interval" in shown.stdout and shown.stderr.count("bad row") == 1
    assert max(len(line) for line in shown.stdout.splitlines() if str(blind) not in line) <= 80


def test_an_embedding_that_only_one_model_has_is_named_and_its_keys_are_not_listed(
    run, saved, blind
):
    models = json.loads(run("compare", blind, saved.checkpoint, "--json").stdout)["models"]
    settings = {each["model"]: each["settings"] for each in models}[str(saved.checkpoint)]
    assert settings["model.embeddings"] == ["users", "items", "histories"]
    assert not [key for key in settings if key.startswith(("tables.", "model.embeddings."))]


def test_models_of_different_labels_are_compared_only_if_asked(run, saved, tmp_path):
    models = (saved.checkpoint, train_and_save(tmp_path, task="regression").checkpoint)
    with pytest.raises(InputError, match=r"label \(binary\).*label \(regression\).*--any-label"):
        run("compare", *models)
    shown = run("compare", *models, "--any-label", "--eval", saved.eval_file).stdout
    assert "AUC" in shown and "RMSE" in shown and "interval" not in shown


def test_long_names_stay_whole_in_80_columns(monkeypatch):
    name, source = "2026-03-05-with-city", "2026-03-04-baseline"
    job = JobSummary(
        name=name,
        path=f"/jobs/{name}",
        state="running",
        age_s=5,
        model="deepfm",
        progressive={"rows": 9, "auc": 0.75},
        source=f"/jobs/{source}",
    )
    for width, lines in ((80, 4), (120, 3)):
        monkeypatch.setattr(out, "_width", width)
        with out.capture() as shown:
            out.print(jobs_table([job]))
        assert all(text in shown.get() for text in (name, source, "AUC 0.7500"))
        assert len(shown.get().splitlines()) == lines


def test_a_damaged_job_has_its_line_and_hides_no_other(run, saved, tmp_path):
    shutil.copytree(saved.job.path, tmp_path / "[red]")
    (tmp_path / "[red]" / "job.json").write_text("{")
    shown = run("jobs", tmp_path)
    assert "[red]  damaged" in shown.stdout and "job.json" in shown.stderr
    with pytest.raises(InputError, match="is not a folder"):
        run("jobs", tmp_path / "absent")
