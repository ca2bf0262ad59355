import copy
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pdtrain
from pdtrain.control.train import _as_toml
from pdtrain.job.result import Result
from pdtrain.recipe.load import load_overrides
from tests.support.site import is_gone, until

ENDLESS = {"train.epochs": 10_000}


def train(site, **options):
    return pdtrain.train(site.path / "recipe.toml", job_dir=site.job().path, **options)


def test_a_thread_trains_and_gets_the_result_that_launch_prints(site, capsys):
    def in_a_worker():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
        return train(site, set={"train.epochs": np.int64(2), "data.eval": site.path / "eval.csv"})

    with ThreadPoolExecutor() as pool:
        result = pool.submit(in_a_worker).result()
    assert result == site.job().result and result["examples"] == 4000
    printed = capsys.readouterr()
    assert "epoch 2/2 done" in printed.err and not printed.out
    assert site.json("wait", site.job()) == result


def test_the_results_type_has_the_fields_of_result_json():
    assert set(pdtrain.TrainResult.__annotations__) >= set(Result.__struct_fields__)


def test_mistakes_in_the_recipe_are_raised_with_their_keys(site, capsys):
    with pytest.raises(pdtrain.RecipeError) as raised:
        train(site, set={"train.epoch": 2, "train.batch_size": "7"}, quiet=True)
    for error in (raised.value, copy.copy(raised.value)):
        assert [each.where for each in error.problems] == ["train.epoch", "train.batch_size"]
    assert not capsys.readouterr().err and not site.job().path.exists()
    with pytest.raises(pdtrain.InputError, match="cannot read the recipe -absent"):
        pdtrain.train("-absent.toml")
    with pytest.raises(pdtrain.RecipeError, match=r"data\.eval: expected .* got None"):
        train(site, set={"data.eval": None})


@pytest.mark.parametrize(
    "value", ["007", "true", 'a "b"\n\\ é 😀 \x7f', 1e-9, False, [[1], ["a"]], {"a.b": {"c": 1}}]
)
def test_a_value_reaches_the_recipe_as_it_was_given(value):
    assert load_overrides([f"x={_as_toml('x', value)}"]) == {"x": value}


@pytest.mark.slow
def test_a_job_that_fails_raises_with_its_result(site):
    with pytest.raises(pdtrain.JobFailed, match="diverged") as raised:
        train(site, set={"train.optimizer": {"name": "sgd", "lr": 1e30}})
    assert copy.copy(raised.value).result == site.job().result


@pytest.mark.slow
def test_an_exception_from_the_callers_own_handler_stops_the_job_after_a_checkpoint(site):
    def time_out(*_):
        raise TimeoutError

    def interrupt():
        site.job().at_step(5)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with ThreadPoolExecutor() as pool, pytest.raises(TimeoutError):
            pool.submit(interrupt)
            train(site, set=ENDLESS)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert site.job().result["state"] == "stopped" and site.job().result["checkpoint"]

    with ThreadPoolExecutor() as pool:
        stopped_at, resumed = site.job().result["steps"], pool.submit(train, site, set=ENDLESS)
        until(lambda: not (site.job().path / "result.json").exists())
        site.job().at_step(stopped_at + 5)
        site.run("stop", site.job())
        assert isinstance(resumed.exception(), pdtrain.JobStopped)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a parent's death")
def test_a_job_stops_when_its_caller_is_killed(site):
    code = f"import pdtrain; pdtrain.train('recipe.toml', job_dir='jobs/job', set={ENDLESS})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=site.path) as caller:
        try:
            pids = [node.identity.pid for node in site.job().at_step(5).nodes]
        finally:
            caller.kill()
    until(lambda: all(map(is_gone, pids)))
    assert json.loads(Path(site.job(), "result.json").read_text())["state"] == "stopped"


def test_json_is_refused_where_a_launch_has_no_result(site):
    assert "wait --json" in site.run(*site.launching(), "--json", "--detach", expect=2).stderr
