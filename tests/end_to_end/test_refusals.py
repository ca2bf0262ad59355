"""Mistakes are found before a node starts, and a failure leaves nothing behind."""

import signal
import subprocess

import pytest

from pdtrain.checkpoint.reader import Checkpoint
from tests.support.inspection import contents, processes_of
from tests.support.site import COMMAND, is_gone, until, write_clicks


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("train.epoch=3", 'train.epoch: unknown key (did you mean "epochs"?)'),
        ("train.epochs=many", 'train.epochs: expected an integer ≥ 1 and ≤ 10000, got "many"'),
        ("data.train=nothing-*.csv", "nothing-*.csv"),
        ("data.dense=['prize']", 'did you mean "price"'),
        ("tables.featurs.dim=4", 'did you mean "features"'),
    ],
)
def test_a_mistake_in_the_recipe_exits_2_and_writes_nothing(site, override, words):
    assert words in site.run("launch", "recipe.toml", "--set", override, expect=2).stderr
    assert not (site.path / "jobs").exists()


def test_check_reports_independent_problems_together(site):
    mistakes = ["train.mode=geo", "cluster.wire=fp16", "tables.spare.dim=4", "data.label=clik"]
    done = site.run("check", "recipe.toml", *(f"--set={each}" for each in mistakes), expect=2)
    assert "cluster.wire" in done.stderr
    assert "tables.spare" in done.stderr
    assert "data.label" in done.stderr


def test_check_shows_what_it_filled_in_and_estimates_the_keys(site):
    checked = site.json("check", "recipe.toml")
    assert checked["data"]["sparse"] == ["item", "site", "user"]
    assert checked["tables"]["features"]["accessor"] == "DownpourCtrAccessor"
    rows = [line.split(",") for line in (site.path / "train.csv").read_text().split()[1:]]
    assert checked["estimate"]["keys"]["features"] == len({cell for r in rows for cell in r[2:]})
    assert "memory per pserver" in site.run("check", "recipe.toml").stdout


def test_a_dry_run_prints_the_resolved_recipe_and_writes_nothing(site):
    before = contents(site.path)
    assert "lanes = 2" in site.run("launch", "recipe.toml", "--dry-run").stdout
    assert contents(site.path) == before


def test_a_folder_that_is_no_job_is_left_alone(site):
    (site.path / "mine").mkdir()
    (site.path / "mine" / "recipe.toml").write_text("precious")
    assert (
        "nothing is overwritten"
        in site.run("launch", "recipe.toml", "--job-dir", "mine", expect=2).stderr
    )
    assert list(contents(site.path / "mine").values()) == [b"precious"]


def spoil(path, *lines):
    rows = path.read_text().splitlines()
    for line in lines:
        rows[line - 1] = "1,oops,s,u1,i1"
    path.write_text("\n".join(rows) + "\n")


def test_a_malformed_row_is_named_and_may_be_allowed(site):
    write_clicks(site.path / "train.csv", 60_000)
    spoil(site.path / "train.csv", 41_234, 59_000)
    wide = {"train__batch_size": 1024, "train__epochs": 2}
    assert "train.csv:" in site.run("check", "recipe.toml", expect=2).stderr  # it reads further
    failed = site.run(*site.launching(**wide), expect=1).stderr
    assert "train.csv:41234" in failed or "train.csv:59000" in failed
    site.run(*site.launching(data__max_bad_rows=1, **wide), expect=1)
    job = site.train(data__max_bad_rows=2, **wide)
    assert (job.result["bad_rows"], job.result["examples"]) == (2, 2 * 59_998)
    listed = (job.path / "bad_rows.txt").read_text().splitlines()
    assert sorted(line.split(":")[1] for line in listed) == ["41234", "59000"]


def test_a_malformed_row_in_the_sample_stops_the_launch(site):
    spoil(site.path / "train.csv", 7)
    assert "train.csv:7" in site.run(*site.launching(), expect=2).stderr


def test_a_diverging_job_fails_with_advice_and_saves_only_finite_values(site):
    wild = {"train__optimizer__name": "sgd", "train__optimizer__lr": 300, "checkpoint__every": 1}
    done = site.run(*site.launching(checkpoint__keep=100, **wild), expect=1)
    assert "not finite" in done.stderr
    assert "train.optimizer.lr" in done.stderr
    job = site.job()
    assert job.result["state"] == "failed"
    assert processes_of(job) == []
    listed = site.json("checkpoint", "list", job)
    assert listed
    for each in listed:
        assert abs(Checkpoint(each["path"]).dense()).max() < float("inf")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_launcher_saves_and_leaves_no_node(site, number):
    job, launcher = site.begin(train__epochs=10_000)
    job.at_step(1)
    launcher.process.send_signal(number)
    launcher.finish(128 + number)
    assert processes_of(job) == []
    assert job.result["state"] == "stopped"
    assert (
        Checkpoint(str(job.path / job.result["checkpoint"])).manifest.step
        == job.result["steps"]
        > 0
    )


def test_killing_the_launcher_ends_every_node_even_a_frozen_one(site):
    job, launcher = site.begin(train__epochs=10_000)
    pids = [node.identity.pid for node in job.when(lambda s: len(s.nodes) == 5).nodes]
    job.signal("trainer-1", number=signal.SIGSTOP)
    launcher.process.kill()
    until(lambda: all(map(is_gone, pids)), "the nodes to end", timeout=10)
    assert "has no result" in site.run("wait", job, expect=1).stderr


def test_past_its_restart_budget_a_node_fails_the_job_by_name_with_its_log(site):
    job, launcher = site.begin(train__epochs=10_000, cluster__max_restarts=1)
    job.at_step(1)
    [first] = job.signal("pserver-1")
    job.when(lambda _: job.pid("pserver-1") != first, "the restart")
    [second] = job.signal("pserver-1")
    output = launcher.finish(1)
    assert "pserver-1 was killed by SIGKILL" in job.result["error"]
    assert "cluster.max_restarts = 1" in output
    assert f"pserver-1 starts as pid {second}" in output
    assert processes_of(job) == []


@pytest.mark.slow
def test_a_node_that_never_joins_is_named(site):
    site.run(*site.launching(cluster__launcher="manual", cluster__join_timeout="3s"))
    site.start("master", site.job()).finish(1)
    assert "pserver-1 has not joined" in site.job().result["error"]


def test_a_job_still_saves_on_ctrl_c_when_nobody_reads_its_output(site):
    command = [*COMMAND, *map(str, site.launching(train__epochs=10_000))]
    with subprocess.Popen(
        command, cwd=site.path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as launcher:
        try:
            site.job().at_step(1)
            launcher.stdout.close()  # as when Ctrl-C has ended `tee` too
            launcher.send_signal(signal.SIGINT)
            launcher.wait(60)
        finally:
            launcher.kill()
    result = site.job().result
    assert (result["state"], "error" in result, result["steps"] > 0) == ("stopped", False, True)


def test_the_working_folder_can_be_the_job_directory(site):
    (folder := site.path / "here").mkdir()
    inode, command = folder.stat().st_ino, [*COMMAND, "launch", "../recipe.toml", "--job-dir", "."]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    assert folder.stat().st_ino == inode
    assert (folder / "result.json").exists()
