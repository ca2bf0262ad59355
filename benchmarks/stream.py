"""A stream: its speed on a backlog, and its memory and job directory over 10,000 files.

The backlog is the standard workload in files of 50,000 rows, several times over. A batch job reads
the same files with the `direct` reader. The 10,000 files have 200 rows each and repeat, so the
model stops growing. They arrive 400 at a time, and are either kept or deleted as `stat` allows.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from harness import (
    Figures,
    launching,
    pdtrain,
    running,
    side_by_side,
    status_when,
    train,
    workload,
)
from large_model import large_model

from pdtrain.job.directory import JobDir
from pdtrain.job.status import Status
from pdtrain.monitor.deletable import deletable_files

# By name: the number of files, and the settings of both jobs.
BACKLOGS = {
    "lr": (70, {"model__kind": "lr"}),
    "dnn": (24, {}),
    "saving dnn": (24, {"checkpoint__every": "1s"}),
    "large dnn": (24, {"checkpoint__every": "1s"}),  # which starts from a model of `LARGE_ROWS`
}
LARGE_ROWS = 10_000_000
BACKLOG_ROWS = 50_000
FILES, ROWS, BURST = 10_000, 200, 400
DISTINCT_FILES = 20
SMALL_JOB = {"model__kind": "lr", "cluster__trainers": 1, "cluster__pservers": 1}
SMALL_JOB |= {"checkpoint__every": "1s"}


def _pieces(work: Path, rows: int) -> list[Path]:
    folder = work / f"pieces-{rows}"
    if not folder.exists():
        parts = sorted((workload(work) / "train").iterdir())
        lines = [line for part in parts for line in part.read_bytes().splitlines(keepends=True)]
        (partial := work / "partial").mkdir(exist_ok=True)
        for number in range(DISTINCT_FILES):
            (partial / str(number)).write_bytes(b"".join(lines[number * rows :][:rows]))
        partial.rename(folder)
    return sorted(folder.iterdir())


def _empty_folder(work: Path) -> Path:
    shutil.rmtree(folder := work / "incoming", ignore_errors=True)
    folder.mkdir()
    return folder


def _arrive(folder: Path, pieces: list[Path], numbers: range) -> None:
    for number in numbers:
        os.link(pieces[number % len(pieces)], folder / f"part-{number}.tsv")


@contextlib.contextmanager
def _stream(work: Path, folder: Path, **settings: object) -> Iterator[JobDir]:
    settings |= {"data__train": str(folder), "data__eval": [], "data__follow": True}
    command, job = launching(work, work, data__settle="0s", **settings)
    with open(work / "launch.log", "w") as log, running(command, stderr=log) as launcher:
        yield job
        pdtrain("stop", job.path)
        assert launcher.wait() == 3


def _has_learnt(job: JobDir, examples: int) -> Status:
    return status_when(job, lambda status: status.examples >= examples)


def _backlog(work: Path, kind: str, follow: bool) -> Callable[[], Figures]:
    def once() -> Figures:
        folder, (files, common) = _empty_folder(work), BACKLOGS[kind]
        if kind == "large dnn":
            common = common | {"source": large_model(work, LARGE_ROWS)}
        _arrive(folder, _pieces(work, BACKLOG_ROWS), range(files))
        if not follow:
            settings = {"data__train": str(folder), "data__eval": [], "data__reader": "direct"}
            return train(work, work, **common, **settings)
        with _stream(work, folder, **common) as job:
            _has_learnt(job, files * BACKLOG_ROWS)
        result = json.loads(job.result.read_text())
        return {"samples_per_s": result["examples_per_s"], "steps": result["steps"]}

    return once


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.stat(os.path.join(parent, name)).st_size
    return total


def _growth(work: Path, deletes: bool) -> Figures:
    """Compare the peaks of the two halves: the directory rises and falls with each chain."""
    folder, pieces, samples = _empty_folder(work), _pieces(work, ROWS), []
    with _stream(work, folder, **SMALL_JOB) as job:
        for count in range(BURST, FILES + 1, BURST):
            _arrive(folder, pieces, range(count - BURST, count))
            _has_learnt(job, count * ROWS)
            status = status_when(job, lambda now: now.checkpoint_step == now.step)
            nodes = {n.identity.name: psutil.Process(n.identity.pid) for n in status.nodes}
            sample = {f"{name} MiB": each.memory_info().rss for name, each in nodes.items()}
            sample["job directory MiB"] = _bytes_in(job.path)
            samples.append({name: size / 2**20 for name, size in sample.items()})
            for path in deletable_files(job) if deletes else ():
                os.remove(path)
    assert status.stream.files == FILES and not status.recoveries
    series = {name: [round(each[name], 2) for each in samples] for name in samples[0]}
    half = len(samples) // 2
    early = {name: max(each[:half]) for name, each in series.items()}
    late = {name: max(each[half:]) for name, each in series.items()}
    growth = {name: late[name] / early[name] for name in early}
    directory = growth.pop("job directory MiB")
    return {
        "series": series,
        "early": early,
        "late": late,
        "memory": max(growth.values()),
        "job directory": directory,
    }


def run(work: Path) -> Figures:
    contenders = {
        f"{kind} {'stream' if follow else 'batch'}": _backlog(work, kind, follow)
        for kind in BACKLOGS
        for follow in (False, True)
    }
    speeds = side_by_side(contenders, runs=7)
    return speeds | {"deleted": _growth(work, True), "kept": _growth(work, False)}
