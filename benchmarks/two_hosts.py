"""A job whose pservers and trainers are in two network namespaces, joined by a veth pair."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import PDTRAIN, Figures, launching, output_of, running

SERVERS, TRAINERS = "10.77.0.1", "10.77.0.2"


@contextlib.contextmanager
def namespace(*command: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the process that keeps a new namespace, and the prefix that runs a command in it."""
    keeper = [*command, "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
    with subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            raise RuntimeError("cannot make a network namespace")
        enter = ["nsenter", f"--target={process.pid}", "--user", "--preserve-credentials", "--net"]
        yield process.pid, enter


def train_on_two_hosts(work: Path, data: Path, env: dict[str, str]) -> Figures:
    """Run the default job, whose traffic is encrypted with CURVE."""
    command, job = launching(work, data, cluster__launcher="manual")
    env = os.environ | env
    output_of(*command, env=env)
    with contextlib.ExitStack() as stack:
        _, servers = stack.enter_context(namespace("unshare", "--map-root-user"))
        pid, trainers = stack.enter_context(namespace(*servers, "unshare"))
        output_of(*servers, *f"ip link add eth0 type veth peer eth0 netns {pid}".split())
        nodes = []
        for host, address, roles in (
            (servers, SERVERS, ("master", "pserver", "pserver")),
            (trainers, TRAINERS, ("trainer", "trainer")),
        ):
            output_of(*host, "sh", "-ec", f"ip addr add {address}/24 dev eth0; ip link set eth0 up")
            for role in roles:
                node = [*host, *PDTRAIN, role, str(job.path), "--bind", address]
                nodes.append(stack.enter_context(running(node, env=env, stderr=subprocess.DEVNULL)))
        if nodes[0].wait():
            raise RuntimeError(f"the job failed; its logs are in {job.logs}")
    result = json.loads(job.result.read_text())
    return {"samples_per_s": result["examples_per_s"], "auc": result["eval"]["auc"]}
