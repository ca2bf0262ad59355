"""Attention and `two_tower` with real processes: faults, modes, and quality on real data."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from pdtrain.checkpoint.reader import open_checkpoint
from tests.end_to_end.histories.logs import RECIPES, site_with_log
from tests.end_to_end.test_recovery import kill_and_recover, restarts
from tests.support.site import settings

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("model", RECIPES)
def test_killing_a_trainer_and_a_pserver_changes_no_bit(tmp_path, model):
    with site_with_log(tmp_path, model, 24_000) as site:
        calm = site.train("calm", cluster__pservers=1, cluster__trainers=1, train__lanes=2)
        job, launcher = site.begin(checkpoint__every=40)
        job.at_step(1)
        for name in ("trainer-1", "pserver-0"):
            kill_and_recover(job, name)
        launcher.finish()
        assert restarts(job) == {"pserver-0": 1, "trainer-1": 1}
        assert (job.digest, job.result["eval"]) == (calm.digest, calm.result["eval"])


@pytest.mark.parametrize(("mode", "reader"), [("async", "direct"), ("geo", "indexed")])
def test_two_tower_learns_and_counts_each_target_once_outside_sync(tmp_path, mode, reader):
    with site_with_log(tmp_path, "two_tower", 6000) as site:
        job = site.train(
            train__mode=mode, train__local_steps=2, data__reader=reader, train__optimizer__lr=0.01
        )
        assert job.result["eval"]["recall@20"] > 0.6
        assert sum(chunk["click"].sum() for chunk in open_checkpoint(job).rows("ids")) == 12_000


@pytest.mark.parametrize("mode", ["ssp", "geo"])
def test_attention_learns_outside_sync(tmp_path, mode):
    with site_with_log(tmp_path, "attention", 6000) as site:
        job = site.train(train__mode=mode, train__local_steps=2, train__optimizer__lr=0.01)
        assert job.result["eval"]["auc"] > 0.75


@pytest.mark.parametrize(
    ("recipe", "files", "metric", "least"),
    [("history", "rank", "auc", 0.69), ("two_tower", "next", "recall@20", 0.24)],
)
def test_the_shipped_recipes_reach_their_figures(site, shared_data, recipe, files, metric, least):
    train, test = (f"{shared_data}/movietweetings/{files}-{x}.csv.gz" for x in ("train", "test"))
    values = {"data__train": train, "data__eval": test}
    values |= {"data__items": [train, test]} if recipe == "two_tower" else {}
    site.run(
        "launch", ROOT / f"recipes/{recipe}.toml", "--job-dir", site.job(), *settings(**values)
    )
    assert site.job().result["eval"][metric] >= least


def test_the_shipped_script_gives_each_event_its_past_and_hides_the_test_rows(tmp_path):
    films = {user: [f"0{(user * 3 + at) % 40}" for at in range(5)] for user in range(12)}
    events = [
        f"{u}::{film}::8::{at}" for u in films for at, film in enumerate([*films[u], f"9{u}"])
    ]
    (tmp_path / "log.dat").write_text("\n".join(reversed(events)))
    script = ROOT / "recipes" / "movietweetings.py"
    subprocess.run([sys.executable, script, "log.dat", "."], cwd=tmp_path, check=True)
    test, train = (pd.read_csv(tmp_path / f"rank-{x}.csv", dtype=str) for x in ("test", "train"))
    expected = [[str(user), "|".join(own), f"9{user}", "1"] for user, own in films.items()]
    assert test[::2].to_numpy().tolist() == expected
    assert len(train) == 2 * 4 * 12 and not train["item"].str.startswith("9").any()
    others = train[train["watched"] == "0"]
    assert not any(row.item in films[int(row.user)] for row in others.itertuples())
