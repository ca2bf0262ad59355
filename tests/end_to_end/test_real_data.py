"""Quality on the flights data: 3 epochs on 2 pservers and 2 trainers, with default settings."""

import gzip
import itertools
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.support.site import Site, settings, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def flights(shared_data, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("flights")) as site:
        folder = shared_data / "flights"
        site.data = {
            "data__train": str(folder / "train.csv.gz"),
            "data__eval": str(folder / "test.csv.gz"),
        }
        (site.path / "recipe.toml").write_text(
            '[data]\nlabel = "late"\ndense = ["distance"]\n[train]\nepochs = 3\n'
        )
        yield site


@pytest.fixture(scope="module")
def baseline(flights):
    return flights.train("sync", **flights.data)


def auc_of(job):
    return job.result["eval"]["auc"]


def date_of(line):
    return line.split(",")[1]


def trainer_total(job, figure):
    trainers = [node for node in job.status.nodes if node.identity.role == "trainer"]
    return sum(map(figure, (node.vitals for node in trainers)))


def test_deepfm_is_good_and_its_auc_is_that_of_its_predictions(flights, baseline):
    assert auc_of(baseline) >= 0.795
    path = flights.data["data__eval"]
    scores = np.array(flights.run("predict", baseline, path).stdout.split(), float)
    with gzip.open(path, "rt") as file:
        late = np.array([line[0] == "1" for line in list(file)[1:]])
    negatives = np.sort(scores[~late])
    below = sum(np.searchsorted(negatives, scores[late], side).sum() for side in ("left", "right"))
    assert auc_of(baseline) == pytest.approx(below / 2 / late.sum() / (~late).sum(), abs=1e-4)


def test_the_direct_reader_mixes_twelve_sorted_months_well_enough(flights):
    with gzip.open(flights.data["data__train"], "rt") as file:
        header, *lines = file
    (months := flights.path / "months").mkdir()
    for month, rows in itertools.groupby(sorted(lines, key=date_of), lambda row: date_of(row)[:7]):
        (months / f"{month}.csv.gz").write_bytes(gzip.compress("".join([header, *rows]).encode()))
    assert len(list(months.iterdir())) == 12
    job = flights.train("direct", **flights.data | {"data__train": "months"}, data__reader="direct")
    assert job.result["examples"] == 3 * len(lines)
    assert auc_of(job) >= 0.795


def test_async_is_good_and_four_trainers_lose_little(flights):
    one, two, four = (
        auc_of(flights.train(f"async{n}", train__mode="async", cluster__trainers=n, **flights.data))
        for n in (1, 2, 4)
    )
    assert two >= 0.790
    assert four >= one - 0.005


@pytest.mark.parametrize("wire", ["fp16", "bf16"])
def test_half_width_costs_no_quality_and_saves_bytes(flights, baseline, wire):
    job = flights.train(wire, cluster__wire=wire, **flights.data)
    assert auc_of(job) == pytest.approx(auc_of(baseline), abs=0.002)
    half, full = (
        trainer_total(each, lambda v: v.bytes_in + v.bytes_out) for each in (job, baseline)
    )
    assert half <= 0.6 * full


def test_ssp_is_as_good_as_sync(flights, baseline):
    job = flights.train("ssp", train__mode="ssp", **flights.data)
    assert auc_of(job) == pytest.approx(auc_of(baseline), abs=0.005)


def test_geo_is_nearly_as_good_with_a_tenth_of_the_round_trips(flights, baseline):
    job = flights.train("geo", train__mode="geo", **flights.data)
    assert auc_of(job) == pytest.approx(auc_of(baseline), abs=0.01)
    few, many = (trainer_total(each, lambda v: v.requests) for each in (job, baseline))
    assert few <= 0.1 * many


@pytest.mark.parametrize(("kind", "least"), [("dcn_v2", 0.785), ("dlrm", 0.780)])
def test_the_larger_models_are_good(flights, kind, least):
    assert auc_of(flights.train(kind, model__kind=kind, **flights.data)) >= least


def test_the_shipped_flights_recipe_beats_the_defaults(flights):
    shutil.copy(Path(__file__).parents[2] / "recipes" / "flights.toml", flights.path)
    flights.run("launch", "flights.toml", *settings(**flights.data))
    assert auc_of(flights.job("flights")) >= 0.805


def test_adding_the_date_by_from_gains_in_one_epoch_and_kills_change_no_bit(flights):
    one_epoch = flights.data | {"train__epochs": 1}
    source = flights.train("dateless", **one_epoch, data__ignore=["date"])
    said = flights.run(*flights.launching("dated", **one_epoch), "--from", source).stderr
    result = flights.job("dated").result
    assert "added: slot date" in said
    assert result["source_eval"] == pytest.approx(source.result["eval"])
    assert result["eval"]["auc"] >= result["source_eval"]["auc"] + 0.03

    job = flights.job("dated and killed")
    command = [
        *flights.launching(job.path.name, **one_epoch, checkpoint__every=100),
        "--from",
        source,
    ]
    launcher = flights.start(*command)
    until(lambda: "scoring the source" in launcher.output, "the carrying to begin")
    launcher.process.kill()
    launcher.finish(-signal.SIGKILL)
    assert not job.path.exists()
    launcher, first = flights.start(*command), source.result["steps"]
    for step, node in ((1, "pserver-0"), (60, "trainer-1"), (130, "pserver-1")):
        job.at_step(first + step)
        job.signal(node)
    launcher.finish()
    assert job.result["recoveries"] == 3
    assert job.digest == flights.job("dated").digest
