"""A real server that follows a real job."""

import collections
import contextlib
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import pdtrain
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.job.catalog import read_catalog
from pdtrain.job.directory import JobDir
from pdtrain.serving.loaded.pacer import Pacer
from tests.end_to_end.stream.streaming import STREAM, arrive, has_learnt, stop
from tests.serving.replay import move_head
from tests.serving.server.client import Served
from tests.storage.test_s3 import start_s3
from tests.support.sandbox import sandboxed
from tests.support.site import settings, until

ROWS = [{"price": 0.5, "site": "s", "user": f"u{n}", "item": f"i{n % 40}"} for n in range(500)]
# Ageing evicts the rare users, and small deltas soon outweigh the full checkpoint.
AGEING = {"data__age_every": "5s", "tables__features__delete_threshold": 0.5}


@contextlib.contextmanager
def asking_all_the_time(served):
    """Yield the distinct answers so far, by step. A request that fails fails the test."""
    answers, done = collections.defaultdict(set), threading.Event()

    def ask():
        while not done.wait(0.01):
            answer = served.predict(rows=ROWS)
            answers[answer["step"]].add(tuple(answer["predictions"]))

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask)
        try:
            yield answers
        finally:
            done.set()
            asking.result()


@pytest.mark.slow
def test_every_answer_is_that_of_the_checkpoint_of_its_step(site):
    arrive(site, 0)
    job, launcher = site.begin(checkpoint__delta_share=2, **STREAM | AGEING)
    directory, archive = JobDir.at(job.path), site.path / "archive"
    until(directory.exists)
    served = Served(site, job, "--follow")

    def head():
        """Also keep the checkpoints, which rotation is about to remove."""
        catalog = read_catalog(directory)
        for name in (f"{number:06d}" for number in catalog.entries):
            if not (archive / name).exists():
                shutil.copytree(directory.checkpoints / name, archive / name, copy_function=os.link)
        return catalog.head_entry

    def is_served(examples=0, days=0):
        entry = head()
        return entry.examples >= examples and entry.stream.days >= days and entry.step in answers

    with asking_all_the_time(served) as answers:
        for number in range(1, 10):
            arrive(site, number)
            until(lambda number=number: is_served(300 * (number + 1)))
        days = head().stream.days
        until(lambda: is_served(days=days + 1))
        assert not (directory.checkpoints / "000001").exists()
        arrive(site, 10)
        until(lambda: is_served(3300))
        stop(job, launcher)
        until(is_served)

        earlier = next(each for each in read_catalog(directory).lineage() if each.examples < 3300)
        changes = settings(train__optimizer__lr=0.1, checkpoint__every="1h", data__age_every="0s")
        site.start(
            "checkpoint", "restore", directory.checkpoints / f"{earlier.number:06d}", *changes
        )
        until(lambda: served.predict(rows=ROWS)["step"] == earlier.step)
        job.when(lambda status: status.state == "running" and status.examples == 3300)
        site.run("checkpoint", "save", job)
        until(lambda: served.predict(rows=ROWS)["step"] == head().step > earlier.step)
        until(lambda: tuple(served.predict(rows=ROWS)["predictions"]) in answers[head().step])

    expected, seen = collections.defaultdict(set), []
    for path in sorted(archive.iterdir()):
        model = pdtrain.load(path)
        expected[model.step].add(tuple(model.predict(ROWS, shared={"site": "s"}).tolist()))
        seen += [model.saved.manifest] * (model.step in answers)
    assert len(answers) >= 11 and {each.kind for each in seen} == {"full", "delta"}
    sizes = [each.tables["features"] for each in seen]
    assert sizes != sorted(sizes), "ageing evicted nothing"
    assert [step for step in answers if not answers[step] <= expected[step]] == []
    assert served.metrics()["failed_updates_total", "0"] == 0
    assert_that_unchanged_rows_are_not_read(archive)


def assert_that_unchanged_rows_are_not_read(archive):
    """Those of a full checkpoint, unless the tables have aged since its parent."""
    have_aged = set()
    for path in sorted(archive.iterdir(), reverse=True):
        full, expected = Checkpoint(str(path)), pdtrain.load(path).predict(ROWS)
        parent = archive / f"{full.manifest.parent or 0:06d}"
        if (unchanged := [n.name for n in full.manifest.files if n.unchanged]) and parent.exists():
            model = pdtrain.load(parent)
            days = {each.manifest.catalog_entry().stream.days for each in (full, model.saved)}
            have_aged.add(len(days) > 1)
            for name in unchanged * (len(days) == 1):
                (path / name).unlink()
            model._move_to(full, Pacer())
            assert model.predict(ROWS).tobytes() == expected.tobytes()
    assert have_aged == {False, True}


@sandboxed(modules=["moto", "s3fs"])
def test_workers_follow_checkpoints_on_s3_and_serve_on_while_it_hangs(site):
    start_s3()
    (s3,) = psutil.Process().children()
    arrive(site, 0)
    job, launcher = site.begin(checkpoint__dir="s3://bucket/models", checkpoint__keep=9, **STREAM)
    until(JobDir.at(job.path).exists)
    served = Served(site, job, "--follow", "--workers", 2)
    arrive(site, 1)
    has_learnt(job, 600)
    stop(job, launcher)
    step = job.result["steps"]
    until(lambda: served.metrics().items() >= {("model_step", w): step for w in "01"}.items())
    expected = served.predict(rows=ROWS)

    s3.suspend()
    move_head(job.path, 1)
    for worker in psutil.Process(served.command.process.pid).children():
        until(lambda w=worker: any(each.raddr[1:] == (5000,) for each in w.net_connections()))
    for _ in range(20):
        assert served.predict(rows=ROWS) == expected
    served.command.process.terminate()
    served.command.finish()
