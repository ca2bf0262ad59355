"""Each built-in model beside release 0.1.0, a trainer's threads, two hosts, the first launch."""

import functools
import shutil
from pathlib import Path

from harness import Figures, side_by_side, train, workload
from release import RELEASE, ROOT, Tree, check_out
from two_hosts import train_on_two_hosts

RUNS = 5
CASES: dict[str, Figures] = {
    **{kind: {"model__kind": kind} for kind in ("lr", "dnn", "deepfm", "dcn_v2", "dlrm")},
    "wide dnn": {"model__hidden": [1024, 1024, 512]},
}
FEW_ROWS = {"wide dnn": 200_000}  # it takes twenty times as long for each


def first_launch(work: Path) -> Figures:
    """A small job whose kernels all have to be compiled."""
    shutil.rmtree(empty := work / "no-kernels", ignore_errors=True)
    return train(work, workload(work, 10_000), env={"NUMBA_CACHE_DIR": str(empty)})


def run(work: Path) -> Figures:
    folder = work / "release"
    trees = {", 0.1.0": Tree(check_out(RELEASE, folder), folder / "old")}
    trees[""] = Tree(ROOT, folder / "new")
    for tree in trees.values():
        tree.prepare()
        train(tree.work, workload(work, 10_000), env=tree.env)  # compiles the kernels
    contenders = {}
    for name, settings in CASES.items():
        data = workload(work, FEW_ROWS[name]) if name in FEW_ROWS else workload(work)
        for suffix, tree in trees.items():
            job = functools.partial(train, tree.work, data, env=tree.env, **settings)
            contenders[name + suffix] = job
    for suffix, tree in trees.items():
        job = functools.partial(train_on_two_hosts, tree.work, workload(work), tree.env)
        contenders["two hosts" + suffix] = job
    one_lane = functools.partial(contenders["dnn"], cluster__trainers=1)
    contenders["1 thread"] = functools.partial(one_lane, cluster__trainer_threads=1)
    contenders["2 threads"] = functools.partial(one_lane, cluster__trainer_threads=2)
    return side_by_side(contenders, RUNS) | {"first launch": first_launch(work)}
