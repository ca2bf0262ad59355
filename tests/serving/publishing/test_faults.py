"""A kill, another publisher or a reader, at every operation on a folder and on S3."""

import asyncio
import builtins
import contextlib
import io
import itertools
import os
import random
import subprocess
import sys
import time
from unittest import mock

import pytest

from pdtrain.checkpoint.published_folder import PublishedFolder
from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.cli.views.scoring_progress import ScoringProgress
from pdtrain.core.errors import PdtrainError
from pdtrain.serving.analysis.same_rows import EvalRows
from pdtrain.serving.predictor import Predictor
from pdtrain.serving.publishing.gate import Gate
from pdtrain.serving.publishing.publish import publish, roll_back
from pdtrain.serving.saved_model import read_model
from pdtrain.storage import files
from tests.storage.test_s3 import start_s3
from tests.support.sandbox import sandboxed
from tests.support.site import until


class Killed(BaseException):
    pass


def kill():
    raise Killed


@contextlib.contextmanager
def before_operations(root, hook, *, reads):
    """Call `hook(number)` before each operation on storage, but for those of the hook itself."""
    numbers, is_inside = itertools.count(), []

    def call():
        if not is_inside:
            is_inside.append(True)
            try:
                hook(next(numbers))
            finally:
                is_inside.pop()

    def hooked(function):
        return lambda *arguments, **options: (call(), function(*arguments, **options))[1]

    with contextlib.ExitStack() as stack:
        if files.is_url(root):
            system = type(files.filesystem(root)[0])
            request = system._call_s3

            async def hooked_request(self, method, *arguments, **options):
                if reads or not method.startswith(("get", "head", "list")):
                    await asyncio.to_thread(call)
                return await request(self, method, *arguments, **options)

            stack.enter_context(mock.patch.object(system, "_call_s3", hooked_request))
        else:
            targets = [(os, name) for name in ("mkdir", "link", "replace", "unlink", "rmdir")]
            targets += (
                [(os, "listdir"), (builtins, "open"), (io, "open")] if reads else [(os, "fsync")]
            )
            for owner, name in targets:
                stack.enter_context(mock.patch.object(owner, name, hooked(getattr(owner, name))))
        yield


class Stage:
    """Fresh published folders under a root, each with one model in it."""

    def __init__(self, root, models):
        self.root, self._numbers = str(root), itertools.count()
        named = {name: getattr(models, name) for name in ("first", "second", "weak")}
        self._checkpoints = {name: open_checkpoint(each.checkpoint) for name, each in named.items()}
        self._rows = models.first.eval_rows[:20]
        self._names = {self._bits(each): name for name, each in self._checkpoints.items()}
        assert len(self._names) == 3

    def fresh(self, *names):
        self.folder = PublishedFolder(files.join(self.root, f"live{next(self._numbers)}"))
        for name in names:
            self.publish(name)

    def publish(self, name, keep=2, paths=()):
        gate = Gate(rows=EvalRows(paths=paths, listener=ScoringProgress("", bar=False)))
        model = self._checkpoints[name]
        return publish(model, self.folder, gate, keep=keep, force=False, say=lambda _: None).state

    def current(self):
        """A mixture would predict what none of the models does."""
        return self._names[read_model(self.folder.location, self._bits)]

    def is_tidy(self):
        version, stored = self.folder.read(), files.names_in(f"{self.folder.location}/models")
        return {f"models/{name}" for name in stored} == {each.path for each in version.models}

    def _bits(self, saved):
        return Predictor(saved).predict(self._rows).tobytes()

    def at_each_operation(self, start, action, fault, *, reads=False, lasting=False):
        """Yield what `action` returned, with the fault before its first operation, its second…"""
        for point in itertools.count():
            self.fresh(*start)
            fired, result = [], None

            def hook(number, point=point, fired=fired):
                if number == point or (lasting and number > point):
                    fired.append(number)
                    fault()

            with before_operations(self.root, hook, reads=reads), contextlib.suppress(Killed):
                result = action()
            if not fired:
                assert point >= 3
                return
            yield result


def check_kills(stage, kill=kill):
    """After its kill a process does nothing more, so every later operation fails too."""

    def publish_second():
        with contextlib.suppress(PdtrainError):
            stage.publish("second", keep=1)

    found = []
    for _ in stage.at_each_operation(["first"], publish_second, kill, lasting=True):
        found.append(stage.current())
        stage.publish("second", keep=1)
        assert stage.current() == "second" and stage.is_tidy()
    assert found == sorted(found) and set(found) == {"first", "second"}


def check_two_at_once(stage):
    orders = set()
    for state in stage.at_each_operation(
        ["second", "first"], lambda: stage.publish("second"), lambda: stage.publish("weak")
    ):
        assert state == "published" and stage.is_tidy()
        current = stage.current()
        roll_back(stage.folder, print)
        orders.add((stage.current(), current))
    assert orders == {("weak", "second"), ("second", "weak")}


def check_readers(stage):
    replace = lambda: stage.publish("second", keep=1)  # noqa: E731
    assert "second" in set(stage.at_each_operation(["first"], stage.current, replace, reads=True))


@pytest.fixture
def stage(models, tmp_path):
    return Stage(tmp_path, models)


def test_a_kill_at_any_point_leaves_a_whole_model_and_a_retry_finishes(stage):
    check_kills(stage)


def test_a_first_publication_that_was_killed_can_be_retried(stage):
    for _ in stage.at_each_operation([], lambda: stage.publish("weak"), kill, lasting=True):
        stage.publish("weak")
        assert stage.is_tidy()


def test_of_two_at_once_both_are_published_whole_one_after_the_other(stage):
    check_two_at_once(stage)


def test_a_reader_gets_a_whole_model_even_if_its_own_is_removed_under_it(stage):
    check_readers(stage)


def test_the_loser_of_a_race_is_judged_against_the_winner(stage, models):
    stage.fresh()
    switch, won = stage.folder.switch, []

    def switch_after_another(version):
        if not won:
            won.append(True)
            stage.publish("first")
        return switch(version)

    stage.folder.switch = switch_after_another
    assert stage.publish("weak", paths=[str(models.rows)]) == "refused"
    assert won and stage.current() == "first" and stage.is_tidy()


def test_a_rollback_does_not_undo_a_publication_that_overtakes_it(stage):
    stage.fresh("first", "second")
    with (
        before_operations(stage.root, lambda n: n or stage.publish("weak"), reads=False),
        pytest.raises(PdtrainError, match="nothing was rolled back"),
    ):
        roll_back(stage.folder, print)
    assert stage.current() == "weak"


@sandboxed(modules=["moto", "s3fs"])
def test_on_s3_kills_races_and_readers_all_leave_a_whole_model(models):
    def cut_off():
        raise PermissionError("this process is gone")

    start_s3()
    stage = Stage("s3://bucket/my models", models)
    check_kills(stage, cut_off)
    check_two_at_once(stage)
    check_readers(stage)


_PUBLISHERS = """
import itertools, os, sys
from pdtrain.cli.main import app
import pdtrain.serving.publishing.publish
live, *models = sys.argv[1:]
for _ in sys.stdin:
    if (pid := os.fork()) == 0:
        sys.stdout = sys.stderr = open(os.devnull, "w")
        for model in itertools.cycle(models):
            app(["publish", model, live, "--keep", "2"], standalone_mode=False)
    print(pid, flush=True)
    print(os.waitpid(pid, 0)[1], flush=True)
"""


@pytest.mark.slow
def test_real_processes_publish_at_once_and_are_killed_while_a_reader_loads(stage, models):
    stage.fresh("first")
    draw, seen = random.Random(0), set()
    with contextlib.ExitStack() as stack:
        parents = []
        for other in (models.second, models.weak):
            arguments = (stage.folder.location, other.checkpoint, models.first.checkpoint)
            command = [sys.executable, "-c", _PUBLISHERS, *map(str, arguments)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            parents.append(stack.enter_context(subprocess.Popen(command, text=True, **pipes)))
        for _ in range(6):
            for parent in parents:
                print(file=parent.stdin, flush=True)
            pids = [int(parent.stdout.readline()) for parent in parents]
            try:
                goal = stage.folder.newest_number() + 3
                until(lambda: seen.add(stage.current()) or stage.folder.newest_number() >= goal)  # noqa: B023
                time.sleep(draw.random() / 50)  # only to vary the moment
            finally:
                for pid in pids:
                    os.kill(pid, 9)
            assert [int(parent.stdout.readline()) for parent in parents] == [9, 9]
            seen.add(stage.current())
    assert len(seen) > 1
