import json
import os
import random

import numpy as np
import pytest

import pdtrain
from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import InputError, RecipeError
from pdtrain.data.input.stream.entries import name_hash
from pdtrain.job.directory import JobDir
from pdtrain.job.stream.log import StreamLog
from pdtrain.storage import files
from tests.end_to_end.stream.streaming import (
    ROWS,
    STREAM,
    arrive,
    has_learnt,
    has_saved,
    kill,
    stop,
)
from tests.end_to_end.test_exporters import scrape
from tests.models.objectives.test_progressive import exact_auc
from tests.prepare.launching import as_if_trained, prepare, restore, rows_of
from tests.storage.test_s3 import start_s3
from tests.support.sandbox import sandboxed
from tests.support.site import Site, until

FILES = 10
SMALL = STREAM | {"cluster__pservers": 1, "cluster__trainers": 1}


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    """A stopped stream whose files were all there from the start."""
    with Site(tmp_path_factory.mktemp("calm")) as site:
        for number in range(FILES):
            arrive(site, number)
        job, launcher = site.begin(**SMALL)
        has_learnt(job, FILES * ROWS)
        stop(job, launcher)
        yield job


@pytest.fixture
def copied(site, calm):
    """A fork of that stream."""
    restore(site, calm, "job")
    return site.job()


def test_a_stream_scores_and_learns_every_row_once(calm):
    result = calm.result
    assert (result["state"], result["examples"]) == ("stopped", FILES * ROWS)
    assert result["progressive"]["rows"] == FILES * ROWS > result["progressive"]["recent"]["rows"]
    assert 0.5 < result["progressive"]["auc"] < result["progressive"]["recent"]["auc"]


def test_a_stream_resumes_under_its_recipe_and_refuses_what_a_batch_job_would(site, calm, copied):
    values = SMALL | {"data__train": str(calm.path.parents[1] / "in")}
    prepared, said = prepare(site, **values | {"data__max_bad_share": 0.5})
    assert (prepared.how, prepared.recipe.data.max_bad_share) == ("resuming", 0.5)
    assert len(StreamLog(JobDir.at(copied)).trimmed_files) == FILES
    assert said == "data.max_bad_share: it was 0.0 and is now 0.5"
    for change in ({"data__dense": []}, {"data__follow": False}, {"tables__features__dim": 3}):
        with pytest.raises(RecipeError, match=next(iter(change)).split("__")[0]):
            prepare(site, **values | change)


def test_a_stream_from_a_model_that_has_learnt_its_files_says_how_to_leave_them_out(site, calm):
    folder = calm.path.parents[1] / "in"
    with WarningLog() as log:
        prepare(site, source=calm, **SMALL | {"data__train": str(folder)})
    assert "--set data.skip_learnt=true" in log.warnings[0].text
    prepare(site, "new", calm, **SMALL | {"data__train": str(folder), "data__skip_learnt": True})
    assert len(StreamLog(JobDir.at(site.job("new"))).trimmed_files) == FILES


def test_a_stream_leaves_out_a_batch_models_files_in_every_folder_also_once_it_starts_afresh(site):
    learnt = [arrive(site, 1, folder) for folder in ("eu", "us")]
    source = as_if_trained(site, "batch", data__train=["eu", "us"])
    arrive(site, 0, "eu")
    values = SMALL | {"data__train": ["eu", "us"], "data__skip_learnt": True}
    for how, size in (("new", 16), ("afresh", 8)):
        assert prepare(site, source=source, **values, train__batch_size=size)[0].how == how
        known = StreamLog(JobDir.at(site.job())).trimmed_files
        assert known == {name_hash(str(path)): path.stat().st_size for path in learnt}


def test_a_batch_recipes_epochs_and_decay_draw_notices(site):
    arrive(site, 0)
    values = {
        "train__epochs": 3,
        "train__schedule__decay": "linear",
        "train__schedule__end_step": 80,
    }
    said = prepare(site, dry_run=True, **SMALL | values)[1]
    assert "ignoring data.eval, train.epochs" in said and "fall to 10% by step 80" in said


def test_mistakes_in_a_streams_recipe_are_named(site):
    for values, text in [
        ({"data__train": "train.csv"}, "needs a folder or a glob"),
        ({"train__schedule__decay": "cosine"}, "no last step"),
        ({"data__follow": False, "data__done_file": "DONE"}, "only a stream has this"),
        ({}, "has no complete file with rows yet"),
    ]:
        with pytest.raises(RecipeError, match=text):
            prepare(site, dry_run=True, **SMALL | values)


@pytest.mark.slow
def test_files_that_arrive_at_random_amid_kills_and_a_stop_give_the_calm_model(site, calm):
    draw, values = random.Random(1), STREAM | {"cluster__pservers": 2, "cluster__trainers": 2}
    job, launcher = site.begin(**values)
    until(lambda: "waiting for the first file" in launcher.output)
    victims = ["trainer-0", "pserver-1", "master", "pserver-0", "trainer-1", "master"]
    for number, victim in enumerate(victims):
        arrive(site, number)
        job.at_step(5 * number + draw.randrange(2))
        kill(job, victim)
    stop(job, launcher)
    assert job.result["recoveries"] >= len(victims)

    for number in range(len(victims), FILES):
        arrive(site, number)
    _, launcher = site.begin(**values)
    until(lambda: "resuming" in launcher.output)
    has_learnt(job, FILES * ROWS)
    stop(job, launcher)
    assert (job.result["examples"], job.digest) == (FILES * ROWS, calm.digest)
    ours, theirs = (each.result["progressive"] for each in (job, calm))
    assert ours.pop("recent") == pytest.approx(theirs.pop("recent"), abs=1e-5)
    assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.mark.slow
def test_the_auc_of_a_stream_from_a_batch_model_is_that_of_predicting_each_file_first(site):
    source = site.train("batch", cluster__pservers=1, cluster__trainers=1)
    values = SMALL | {"train__batch_size": ROWS, "metrics__prometheus_port": 0}
    values |= {"metrics__every": "0s", "metrics__tensorboard": True, "cluster__stall_timeout": "3s"}
    path = arrive(site, 0)
    job, launcher = site.job(), site.start(*site.launching(**values), "--from", source)
    has_saved(job, ROWS)
    model, chances, labels = pdtrain.load(job.path / "checkpoints/000001"), [], []
    for number in range(1, 6):  # each file is one step
        names, *rows = (line.split(",") for line in path.read_text().splitlines())
        chances += list(model.predict([dict(zip(names, row, strict=True)) for row in rows]))
        labels += [int(row[0]) for row in rows]
        status, model = has_saved(job, number * ROWS), pdtrain.load(job)
        path = arrive(site, number) if number < 5 else None
    auc = exact_auc(np.ravel(chances), np.array(labels), 1)

    job.when(lambda s: s.time > status.time + 4, "longer than the stall timeout")
    report, samples = site.json("stat", job), scrape(status.prometheus)
    assert (report["state"], report["lag"]["files"]) == ("running", 0)
    assert "stalled" not in [finding["kind"] for finding in report["findings"]]
    point = json.loads((job.path / "metrics.jsonl").read_text().splitlines()[-1])
    figures = [each["progressive"]["auc"] for each in (report, point)]
    assert [*figures, samples["pdtrain_progressive", "auc", "all"]] == pytest.approx([auc] * 3)

    (draft := site.path / "odd").write_text(
        "click,price,site,user,item\n" + "".join(f"0,900,s,,item {n}\n" for n in range(ROWS))
    )
    draft.rename(site.path / "in/part-5.csv")
    job.when(lambda s: len(s.warnings) >= 4, "the warnings")
    assert scrape(status.prometheus)["pdtrain_data_warning", "user", "empty_column"] == 1
    shown = " ".join(site.run("stat", job).stdout.split())
    assert "recent AUC" in shown and "lag none" in shown and '"user" is empty' in shown
    stop(job, launcher)
    kinds = {each["kind"] for each in job.result["warnings"]}
    assert kinds >= {"empty_column", "rescaled_column", "one_label", "unseen_keys"}


@pytest.mark.slow
def test_a_stream_goes_on_without_its_deletable_files_and_names_those_that_it_needs(site):
    values = SMALL | {"checkpoint__keep": 2, "checkpoint__delta_share": 0}
    arrive(site, 0)
    job, launcher = site.begin(**values)
    has_saved(job, ROWS)
    manual = site.run("checkpoint", "save", job).stdout.split()[-1]
    for number in range(1, 4):
        arrive(site, number)
        has_saved(job, (number + 1) * ROWS)
    deletable = job.when(lambda s: s.stream.deletable.files == 3).stream.deletable
    paths = site.run("stat", job, "--deletable").stdout.split()
    assert [os.path.basename(path) for path in paths] == [f"part-{n}.csv" for n in range(3)]
    assert deletable.through == paths[-1]
    for path in paths:
        os.remove(path)
    lines = arrive(site, 4, "out").read_text().replace("\n0,", "\nx,", 11)
    files.write(site.path / "in/part-4.csv", lines.encode())
    launcher.finish(1)
    assert "part-4.csv" in job.result["error"] and "rows are bad" in job.result["error"]

    with pytest.raises(InputError, match="needs input from before entry"):
        restore(site, manual)
    before = [each["path"] for each in site.json("checkpoint", "list", job)][-2]
    (site.path / "in/part-4.csv").unlink()
    with pytest.raises(InputError, match=r"part-4.csv changed or was deleted.*data.skip"):
        restore(site, before)
    restore(site, before, data__skip="in/part-4.csv")
    arrive(site, 5)
    _, launcher = site.begin(**values)
    has_learnt(job, 5 * ROWS)
    stop(job, launcher)
    assert (job.result["examples"], job.result["bad_rows"]) == (5 * ROWS, 0)


@pytest.mark.slow
def test_tables_age_by_the_clock_and_a_replay_follows_the_log(site):
    values = STREAM | {"data__age_every": "500ms", "checkpoint__keep": 100}
    values |= {"tables__features__delete_after_unseen_days": 2, "cluster__trainers": 1}
    arrive(site, 0)
    job, launcher = site.begin(**values)
    first = job.when(lambda s: s.checkpoint, "a checkpoint").checkpoint
    job.when(lambda s: s.stream.days >= 4)
    arrive(site, 1, rows=10)
    has_learnt(job, ROWS + 10)
    stop(job, launcher)
    digest, manifest = job.digest, open_checkpoint(job).manifest
    assert 0 < len(rows_of(job)) < 25 < len(rows_of(job.path / f"checkpoints/{first:06d}"))

    restore(site, job.path / f"checkpoints/{first:06d}")
    _, launcher = site.begin(
        **values | {"data__age_every": "0s", "checkpoint__every": manifest.step}
    )
    job.when(lambda s: s.checkpoint_step == manifest.step, "the same step")
    assert (job.digest, open_checkpoint(job).manifest.number > manifest.number) == (digest, True)
    stop(job, launcher)


@sandboxed(modules=["moto", "s3fs"])
def test_objects_on_s3_are_learnt_as_they_appear_with_done_files_and_without(site):
    start_s3()
    digests, contents = set(), [arrive(site, number).read_bytes() for number in range(3)]
    for name, values in {"plain": {}, "closed": {"data__done_file": "_SUCCESS"}}.items():
        if values:
            files.write(f"s3://bucket/{name}/unfinished/part.csv", contents[0])
        values |= {"data__train": f"s3://bucket/{name}"}
        job, launcher = site.begin(name, **SMALL | values)
        for number, content in enumerate(contents):
            files.write(f"s3://bucket/{name}/{number}/part.csv", content)
            files.write(f"s3://bucket/{name}/{number}/_SUCCESS", b"")
            has_learnt(job, (number + 1) * ROWS)
        stop(job, launcher)
        digests.add((job.result["examples"], job.digest))
    assert [examples for examples, _ in digests] == [3 * ROWS]
