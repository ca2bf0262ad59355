"""Stopping, resuming, restoring and the daily retrain, through the commands."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from pdtrain.checkpoint.reader import Checkpoint, open_checkpoint
from tests.support.inspection import contents, flip_a_byte, processes_of, shows_of
from tests.support.requirements import require
from tests.support.site import Site, settings, until, write_clicks

SAVING = {"train__epochs": 2, "checkpoint__every": 10, "checkpoint__keep": 100}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A finished job of 64 steps, with a checkpoint every 10."""
    with Site(tmp_path_factory.mktemp("trained")) as site:
        site.train(**SAVING)
        yield site


@pytest.fixture
def copy(trained, site):
    """That job, copied to where a test may change it."""
    shutil.copytree(trained.job(), site.job())
    site.same = {"data__train": str(trained.path / "train.csv"), **SAVING}
    site.same |= {"data__eval": str(trained.path / "eval.csv")}
    return site


def number(job, n):
    return job.path / "checkpoints" / f"{n:06d}"


def test_periodic_checkpoints_fall_on_their_steps_in_bounded_chains(trained):
    listed = trained.json("checkpoint", "list")
    assert [each["step"] for each in listed] == [10, 20, 30, 40, 50, 60, 64]
    assert [each["kind"] for each in listed] == ["full", *["delta"] * 4, "full", "full"]
    assert [each["reason"] for each in listed] == [*["periodic"] * 6, "final"]
    assert [each["head"] for each in listed] == [*[False] * 6, True]
    assert all(os.path.isabs(each["path"]) and 0 < each["loss"] < 1 for each in listed)
    assert "sound" in trained.run("checkpoint", "verify", listed[4]["path"]).stdout


@pytest.mark.parametrize("pservers", [1, 2, 5])
def test_a_delta_restores_into_a_new_job_on_any_layout(trained, site, pservers):
    layout = settings(cluster__pservers=pservers, cluster__trainers=1)
    site.run("checkpoint", "restore", number(trained.job(), 3), "--job-dir", site.job(), *layout)
    assert site.job().digest == trained.job().digest
    assert site.job().result["eval"] == trained.job().result["eval"]
    assert site.job().result["examples"] == 4000


def test_keep_leaves_the_newest_and_what_they_need(site):
    job = site.train(
        checkpoint__every=4, checkpoint__keep=1, checkpoint__max_deltas=3, train__batch_size=33
    )
    listed = site.json("checkpoint", "list", job)
    assert [(each["step"], each["kind"]) for each in listed] == [
        (20, "full"),
        (24, "delta"),
        (28, "delta"),
        (31, "full"),
    ]
    assert len(list((job.path / "checkpoints").iterdir())) == 4


def test_a_restore_sticks_and_may_lower_the_rate(copy, trained):
    job, lower = copy.job(), settings(train__optimizer__lr=1e-4, checkpoint__every=0)
    copy.run("checkpoint", "restore", number(job, 2), *lower, "--set=cluster.launcher=manual")
    assert open_checkpoint(job).manifest.number == 2
    resumed = copy.run(*copy.launching(**copy.same))  # the first recipe, with the first rate
    assert "resuming at step 20" in resumed.stderr
    assert open_checkpoint(job).recipe.train.optimizer.lr == 1e-4
    assert job.digest != trained.job().digest
    abandoned = [each["abandoned"] for each in copy.json("checkpoint", "list", job)]
    assert abandoned[:8] == [False, False, *[True] * 5, False]


def test_with_nothing_left_to_train_a_restore_only_evaluates(copy, trained):
    write_clicks(copy.path / "other.csv", 123, seed=5)
    copy.run("checkpoint", "restore", copy.job(), "--set=data.eval=other.csv")
    assert copy.job().digest == trained.job().digest
    assert (copy.job().result["steps"], copy.job().result["eval"]["rows"]) == (64, 123)
    copy.run("checkpoint", "restore", copy.job(), "--set=train.epochs=3")
    assert copy.job().result["examples"] == 6000


def test_a_restore_can_skip_the_rest_of_a_file(site):
    write_clicks(site.path / "later.csv", 1000, seed=2)
    in_order = {
        "data__train": ["train.csv", "later.csv"],
        "data__order": "files",
        "train__lanes": 1,
    }
    job = site.train(checkpoint__every=10, checkpoint__keep=100, **in_order)
    site.run("checkpoint", "restore", number(job, 1), "--set=data.skip=train.csv")
    assert job.result["examples"] == shows_of(job, "site", "s") == 320 + 1000


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.hidden=[8]", "model.hidden"),
        ("train.lanes=3", "--from"),
        ("train.epochs=1", "epoch 2"),
    ],
)
def test_settings_that_do_not_fit_a_checkpoint_are_refused(trained, override, words):
    before = contents(trained.job().path)
    done = trained.run("checkpoint", "restore", trained.job(), "--set", override, expect=2)
    assert words in done.stderr
    assert contents(trained.job().path) == before


def make_newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("000001/table0-1-00000.safetensors", flip_a_byte),
        ("000002/dense-0.safetensors", lambda path: os.truncate(path, 100)),
        ("000002/table0-0-00000.safetensors", Path.unlink),
        ("000002/manifest.json", make_newer),
    ],
)
def test_damage_is_named_and_changes_nothing(copy, name, damage):
    job = copy.job()
    damage(job.path / "checkpoints" / name)
    before = contents(job.path)
    for command in ("verify", "restore"):
        assert name in copy.run("checkpoint", command, number(job, 2), expect=1).stderr
    assert contents(job.path) == before


def test_a_resume_falls_back_to_the_last_intact_checkpoint(copy, trained):
    job = copy.job()
    copy.run("checkpoint", "restore", number(job, 4), "--set=cluster.launcher=manual")
    flip_a_byte(number(job, 3) / "table0-0-00000.safetensors")  # which the delta 4 needs too
    output = copy.run(*copy.launching(**copy.same)).stderr
    assert "000003/table0-0-00000.safetensors is damaged" in output
    assert "falling back to checkpoint 000002" in output
    assert job.digest == trained.job().digest


def test_a_resume_while_the_storage_is_away_abandons_nothing(copy):
    job = copy.job()
    copy.run("checkpoint", "restore", number(job, 6), "--set=cluster.launcher=manual")
    (job.path / "checkpoints").rename(copy.path / "away")
    assert "is its storage mounted?" in copy.run(*copy.launching(**copy.same), expect=1).stderr
    (copy.path / "away").rename(job.path / "checkpoints")
    assert open_checkpoint(job).manifest.number == 6


def test_delete_removes_only_what_nothing_needs(copy):
    job = copy.job()
    assert "head" in copy.run("checkpoint", "delete", number(job, 7), expect=2).stderr
    assert "000005" in copy.run("checkpoint", "delete", number(job, 4), expect=2).stderr
    copy.run("checkpoint", "delete", number(job, 5))
    assert not number(job, 5).exists()
    listed = copy.json("checkpoint", "list", job)
    assert [(each["step"], each["abandoned"]) for each in listed[3:5]] == [(40, False), (60, False)]


def test_launching_a_finished_job_prints_its_result_and_names_changes(trained):
    before = contents(trained.job().path)
    assert "AUC" in trained.run(*trained.launching(**SAVING)).stdout
    changed = trained.run(*trained.launching(**SAVING, job__seed=5), expect=2).stderr
    assert "job.seed" in changed
    assert "it was 0 and is now 5" in changed
    assert contents(trained.job().path) == before


def test_stop_and_resume_change_no_bit_and_changed_files_are_refused(long_site, undisturbed):
    site, job, many = long_site, long_site.job(), {"train__epochs": 12}
    site.run(*site.launching(**many), "--detach")
    job.at_step(1)
    job.signal("trainer-0", number=signal.SIGSTOP)  # holds the job while commands are tried
    assert "already running" in site.run(*site.launching(**many), expect=2).stderr
    waiting = site.start("wait", job)
    job.signal("trainer-0", number=signal.SIGCONT)
    site.run("stop")
    waiting.finish(3)
    assert job.result["state"] == "stopped"
    assert 0 < job.result["steps"] == open_checkpoint(job).manifest.step < 6000
    until(lambda: not processes_of(job), "the launcher to end")

    data = (site.path / "train.csv").read_text()
    (site.path / "train.csv").write_text(data.replace("i1\n", "i2\n", 1))
    assert "train.csv changed" in site.run(*site.launching(**many), expect=2).stderr
    (site.path / "train.csv").write_text(data)
    site.run(*site.launching(**many, cluster__pservers=1, cluster__trainers=1))
    assert job.digest == undisturbed(**many).digest


def test_a_running_job_saves_and_rolls_back_on_request(site):
    job, launcher = site.begin(train__epochs=10_000)
    job.at_step(1)
    first, second, third = (site.run("checkpoint", "save").stdout.strip() for _ in range(3))
    assert Checkpoint(second).manifest.kind == "delta"
    assert (
        "rolled back" in site.run("checkpoint", "restore", first, "--set=cluster.pservers=3").stdout
    )
    job.when(lambda status: status.state == "running" and len(status.nodes) == 6)
    site.run("checkpoint", "delete", third)
    site.run("stop", job, "--no-checkpoint")
    launcher.finish(3)
    listed = site.json("checkpoint", "list", job)
    assert [(each["path"], each["head"], each["abandoned"]) for each in listed] == [
        (first, True, False),
        (second, False, True),
    ]


@pytest.mark.slow
def test_the_daily_retrain_carries_the_model_over_and_is_safe_to_retry(copy):
    write_clicks(copy.path / "train.csv", 1000, seed=9)
    decay = {"tables__features__show_click_decay_rate": 0.5}
    today = [*copy.launching("today", cluster__trainers=1, **decay), "--from", copy.job()]
    copy.run(*today, "--set=cluster.launcher=manual")  # as if the first try died at once
    shutil.rmtree(copy.job())
    copy.run(*today)
    job = copy.job("today")
    assert (job.result["steps"], job.result["examples"]) == (64 + 32, 1000)
    assert shows_of(job, "site", "s") == 4000 * 0.5 + 1000
    before = contents(job.path)
    assert "already finished" in copy.run(*today).stderr
    assert contents(job.path) == before
    misfit = [*copy.launching("tomorrow", model__hidden=[4]), "--from", job]
    assert "model.hidden" in copy.run(*misfit, expect=2).stderr
    assert "another --job-dir" in copy.run(*copy.launching("today"), "--from", job, expect=2).stderr


def test_a_full_disk_fails_a_save_and_training_goes_on(site):
    disk = site.path / "jobs"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(disk)]
    can_mount = shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode
    require(can_mount, "a small file system cannot be mounted here")
    wide = {"model__hidden": [256, 128], "checkpoint__keep": 1, "checkpoint__max_deltas": 0}
    launcher = site.start(
        *site.launching(train__epochs=10_000, checkpoint__every=50, **wide), prefix=prefix
    )
    inside = Path(f"/proc/{launcher.process.pid}/root{disk}")
    job = type(site.job())(inside / "job")
    job.at_step(60)
    with (
        open(inside / "filler", "wb", buffering=0) as filler,
        pytest.raises(OSError, match="space"),
    ):
        while True:
            filler.write(bytes(4096))
    until(lambda: launcher.output.count("No space left on device; training goes on") >= 2)
    head = job.status.checkpoint
    (inside / "filler").unlink()
    job.when(lambda status: status.checkpoint > head, "a save once there is room")
    launcher.process.terminate()
    assert "recoveries" not in launcher.finish(128 + signal.SIGTERM)
