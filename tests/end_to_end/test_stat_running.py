"""`stat` on real clusters, with real processes that are slowed, frozen and killed."""

import contextlib
import json
import os
import signal
import threading
import time

import pytest

from pdtrain.telemetry.timers import RECENT_SECONDS
from tests.support.findings import ENDLESS, await_training, look, provokes
from tests.support.site import Site, is_gone, until


def slow(report):
    return {each.node: each.cause for each in report.findings if each.kind == "slow_node"}


@contextlib.contextmanager
def slowed(pid):
    done = threading.Event()

    def cycle():
        while not done.wait(0.02):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.06)
            os.kill(pid, signal.SIGCONT)

    thread = threading.Thread(target=cycle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def frozen(job, name):
    [pid] = job.signal(name, number=signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def begin(site, **settings):
    job, launcher = site.begin(**ENDLESS | settings)
    job.at_step(21)
    await_training(job)
    return job, launcher


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("name", ["trainer-1", "pserver-0"])
@provokes("slow_node", "paused")
@pytest.mark.slow
def test_a_slowed_process_is_named_and_those_who_wait_for_it_are_not(tmp_path, mode, name):
    with Site(tmp_path, rows=50_000) as site:
        job, _ = begin(site, train__mode=mode)
        with slowed(job.pid(name)):
            look(job, lambda report: slow(report).get(name) == "paused", "a slow node")
            findings = site.json("stat")["findings"]
            assert [each["node"] for each in findings if each["kind"] == "slow_node"] == [name]


def test_a_healthy_job_has_no_slow_node_and_can_be_traced(tmp_path):
    with Site(tmp_path, rows=50_000) as site:
        job, _ = begin(site, cluster__trainers=3)
        tracing = site.start("stat", "--trace", "trace.json", "--seconds", 0.5)

        def has_run_a_while(report):
            assert not slow(report)
            return report.nodes[-1].uptime_s > RECENT_SECONDS

        look(job, has_run_a_while, "a full window")
        assert "6 nodes" in tracing.finish()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    nodes = {e["args"]["name"]: e["pid"] for e in events if e["name"] == "process_name"}
    for node, timer in (("trainer-2", "backward"), ("pserver-1", "optimize"), ("master", "idle")):
        spans = [e for e in events if e["ph"] == "X" and e["pid"] == nodes[node]]
        assert timer in {each["name"] for each in spans}
        assert all(0 <= each["ts"] <= each["ts"] + each["dur"] <= 500_000 for each in spans)
    assert not list((job.path / "run").glob("trace-*"))


@provokes("slow_node", "frozen")
@provokes("stalled")
@provokes("crashed")
def test_frozen_and_killed_nodes_are_named_and_never_shown_as_running(tmp_path):
    with Site(tmp_path, rows=200_000) as site:
        job, launcher = begin(site)
        with frozen(job, "trainer-1"):
            # By the master's clock, which a busy test machine does not stretch.
            job.when(lambda status: status.nodes[-1].silent_s > 3.5, "silence")
            report = look(job, slow, "a slow node")
            assert slow(report) == {"trainer-1": "frozen"}
            [stall] = [each for each in report.findings if each.kind == "stalled"]
            assert stall.node == "trainer-1"
            assert "trainer-0 waits for an answer from pserver-" in stall.text
            assert report.nodes[1].waiting.nodes == ("trainer-1",)

        with frozen(job, "master"):
            report = look(job, lambda report: report.state != "running", "the master's silence")
            assert report.state == "unresponsive"
            assert slow(report) == {"master": "frozen"}
            assert "running" not in {node.state for node in report.nodes}

        pids = [node.identity.pid for node in job.status.nodes]
        launcher.process.kill()  # its nodes die with it
        launcher.process.wait()
        until(lambda: all(map(is_gone, pids)), "the nodes' end")
        look(job, lambda report: report.is_over, "the end")
        assert job.status.state == "running"
        stat = site.json("stat")
        assert (stat["state"], stat["findings"][0]["kind"]) == ("crashed", "crashed")
        assert {node["state"] for node in stat["nodes"]} == {"dead"}
        assert "running" not in site.run("stat", "--watch").stdout


def test_a_prepared_job_shows_the_nodes_that_have_not_joined(site):
    site.run(*site.launching(cluster__launcher="manual"))
    stat = site.json("stat")
    assert stat["state"] == "prepared"
    assert [node["state"] for node in stat["nodes"]] == ["absent"] * 5
    assert "prepared" in site.run("stat").stdout
    assert "only a running job" in site.run("stat", "--trace", "t.json", expect=2).stderr

    site.start("master", site.job())
    report = look(site.job(), lambda report: report.waiting_for, "the master")
    assert [node.state for node in report.nodes] == ["running"] + ["absent"] * 4
    assert "not yet joined: pserver-0" in report.findings[0].text
