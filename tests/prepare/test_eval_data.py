"""A run evaluates on the eval data that it began with, and early stopping on one data set."""

import os
import signal

import pytest

from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.job.directory import JobDir
from pdtrain.job.lifecycle import begin_run
from pdtrain.job.recipe import read_recipe
from pdtrain.job.record import read_record
from pdtrain.trainer.datasets import open_datasets
from pdtrain.trainer.events import LoadWindow, WindowId
from tests.compatibility.stored import copy_site, relocate
from tests.prepare.launching import prepare, restore, small_site, spec_of
from tests.support.inspection import contents
from tests.support.site import write_clicks

ENDLESS = {"train__epochs": 10_000}
PATIENT = ENDLESS | {"train__early_stopping__patience": 10_000}


@pytest.fixture
def site(tmp_path):
    with small_site(tmp_path) as made:
        yield made


def replace_eval(site, rows, name="eval.csv"):
    write_clicks(site.path / "next.csv", rows, seed=1)
    (site.path / "next.csv").replace(site.path / name)


def new_trainer(job):
    return open_datasets(JobDir.at(job), spec_of(job), read_recipe(JobDir.at(job)), None)


def eval_rows(read, generation=1):
    return len(read(LoadWindow(WindowId(generation, "eval", 0, 0))))


def test_a_trainer_that_starts_late_names_the_eval_file_that_was_replaced(site):
    replace_eval(site, 100, "same.csv")
    both = {"data__eval": ["eval.csv", "same.csv"]}
    prepare(site, **both)
    replace_eval(site, 700)
    with pytest.raises(PdtrainError, match=r"^\S*/eval\.csv changed since this run began\. Run"):
        eval_rows(new_trainer(site.job()))
    assert prepare(site, **both)[0].how == "resuming"
    assert eval_rows(new_trainer(site.job())) == 800


def test_a_requeued_run_keeps_the_eval_data_that_it_began_with(site):
    prepared, _ = prepare(site)
    replace_eval(site, 700)
    record = read_record(prepared.job.record_file())
    begin_run(prepared.job, prepared.recipe, record.for_new_run(record.eval_tasks))
    with pytest.raises(PdtrainError, match=r"eval\.csv changed"):
        eval_rows(new_trainer(site.job()))
    replace_eval(site, 500)
    assert eval_rows(new_trainer(site.job())) == 500


def test_a_run_that_0_1_0_began_has_no_stamps_and_its_next_run_has(tmp_path):
    with relocate(copy_site(tmp_path)) as site:
        job = site.job("sync")
        [path] = read_recipe(JobDir.at(job)).data.eval
        rows = eval_rows(new_trainer(job))

        def drop_a_row():
            content = (site.path / path).read_text()
            (site.path / path).write_text("".join(content.splitlines(keepends=True)[:-1]))

        drop_a_row()
        assert eval_rows(new_trainer(job)) == rows - 1
        assert prepare(site, "sync")[0].how == "resuming"
        drop_a_row()
        with pytest.raises(PdtrainError, match="changed since this run began"):
            eval_rows(new_trainer(job))


@pytest.mark.slow
def test_a_restore_of_a_running_job_pins_the_new_file_and_a_restarted_trainer_checks_it(site):
    job, launcher = site.begin(cluster__failure_timeout="5m", **ENDLESS)
    job.when(lambda status: status.history, "an epoch")
    site.run("checkpoint", "save", job)
    [frozen] = job.signal("trainer-0", number=signal.SIGSTOP)  # it keeps the old file's index
    replace_eval(site, 700)
    assert restore(site, job).how == "rolled back"
    os.kill(frozen, signal.SIGCONT)
    job.when(lambda status: status.history[-1].metrics["rows"] == 700, "the new eval data")
    assert job.pid("trainer-0") == frozen

    job.signal("trainer-0", number=signal.SIGSTOP)
    replace_eval(site, 900)
    job.signal("trainer-0")
    assert "eval.csv changed since this run began" in launcher.finish(1)
    assert {epoch.metrics["rows"] for epoch in job.status.history} == {500, 700}
    with pytest.raises(InputError, match=r"eval\.csv changed.*new --job-dir"):
        restore(site, job, train__early_stopping__patience=3)
    assert prepare(site, **ENDLESS)[0].how == "resuming"


@pytest.mark.slow
def test_with_early_stopping_other_content_is_refused_between_runs(site):
    job, launcher = site.begin(**PATIENT)
    job.when(lambda status: len(status.history) > 1, "two epochs")
    launcher.process.terminate()
    launcher.finish(128 + signal.SIGTERM)
    replace_eval(site, 700)
    before, refusal = contents(job.path), r"eval\.csv changed .* Put the old content back, or"
    with pytest.raises(InputError, match=refusal):
        prepare(site, **PATIENT)
    for fork in (None, "fork"):
        with pytest.raises(InputError, match=refusal):
            restore(site, job, fork)
    assert contents(job.path) == before
    replace_eval(site, 500)
    assert prepare(site, **PATIENT)[0].how == "resuming"
    replace_eval(site, 700)
    assert restore(site, job, train__early_stopping__patience=0).how == "restored"
    assert eval_rows(new_trainer(job)) == 700
