"""What the benchmarks share: the standard workload, and running and measuring a command."""

import contextlib
import datetime
import json
import os
import select
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from pdtrain.job.directory import JobDir
from pdtrain.job.status import Status, read_status

PDTRAIN = [sys.executable, "-m", "pdtrain"]
RECIPES = Path(__file__).resolve().parents[1] / "recipes"
ROWS = 1_000_000
RUNS = 3
Figures = dict[str, Any]
# Runs get a PDTRAIN_CACHE_DIR of their own for indexes, and must not compile their kernels anew.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parent / "__pycache__"))


def output_of(*command: object, **options: Any) -> str:
    """Run a command to its end, and return what it printed. Options go to `subprocess.run`."""
    arguments = list(map(str, command))
    done = subprocess.run(arguments, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr}")
    return done.stdout


def pdtrain(*arguments: object, **options: Any) -> str:
    return output_of(*PDTRAIN, *arguments, **options)


def overrides(**settings: object) -> list[str]:
    """Spell `a__b=1` as `--set=a.b=1`."""
    return [f"--set={key.replace('__', '.')}={json.dumps(v)}" for key, v in settings.items()]


def workload(work: Path, rows: int = ROWS) -> Path:
    """Return a folder of Criteo-shaped text: `rows` in train/, and 100,000 in eval/."""
    folder = work / ("data" if rows == ROWS else f"data-{rows}")
    if not (folder / "eval").exists():
        command = [*PDTRAIN, "synth", folder, "--rows", str(rows), "--seed", "1"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        if rows == ROWS:
            (folder / "eval").mkdir()
            (folder / "eval.tsv").rename(folder / "eval" / "part-000.tsv")
        else:
            (folder / "eval").symlink_to(workload(work) / "eval")
    return folder


def data_set(name: str) -> Path:
    if not (root := os.environ.get("PDTRAIN_TEST_DATA")):
        raise SystemExit(f"set PDTRAIN_TEST_DATA to a folder that has {name}")
    return Path(root).resolve() / name


def result_of(work: Path, recipe: Path, **settings: object) -> Figures:
    """Run a recipe as a fresh job."""
    shutil.rmtree(job := work / "job", ignore_errors=True)
    return json.loads(pdtrain("launch", recipe, "--job-dir", job, "--json", *overrides(**settings)))


def launching(
    work: Path, data: Path, source: object = None, **settings: object
) -> tuple[list[str], JobDir]:
    """Return the command for a fresh job with default settings. `a__b=1` is `--set a.b=1`."""
    job, recipe = JobDir.at(work / "job"), work / "standard.toml"
    shutil.rmtree(job.path, ignore_errors=True)
    recipe.write_text('[data]\nformat = "criteo"\n\n[model]\nkind = "dnn"\n')
    settings = {"data__train": str(data / "train"), "data__eval": str(data / "eval"), **settings}
    command = [*PDTRAIN, "launch", str(recipe), "--job-dir", str(job.path)]
    return command + overrides(**settings) + ([f"--from={source}"] if source else []), job


@dataclass
class Metered:
    began: float  # Unix time
    wall_s: float
    peak_rss_mb: int  # summed over all processes every 0.2 s, as the peers' scripts do


@contextlib.contextmanager
def running(command: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def meter(command: list[str], log: Path, env: dict[str, str] | None = None) -> Metered:
    began, peak = time.time(), 0
    with (
        open(log, "w") as file,
        running(command, stderr=file, env=os.environ | (env or {})) as process,
    ):
        root, children = (
            psutil.Process(process.pid),
            Path(f"/proc/{process.pid}/task/{process.pid}/children"),
        )
        exited = os.pidfd_open(process.pid)
        while not select.select([exited], [], [], 0.2)[0]:
            with contextlib.suppress(psutil.Error, OSError):
                tree = [root, *map(psutil.Process, map(int, children.read_text().split()))]
                peak = max(peak, sum(each.memory_info().rss for each in tree))
        os.close(exited)
        if process.wait():
            raise RuntimeError(f"{command} failed:\n{log.read_text()}")
    return Metered(began, time.time() - began, peak >> 20)


def train(
    work: Path,
    data: Path,
    *,
    cold_index: bool = False,
    env: dict[str, str] | None = None,
    **settings: object,
) -> Figures:
    """Run one job. With `cold_index` it has never seen the files."""
    command, job = launching(work, data, **settings)
    cache = work / ("cold-cache" if cold_index else "cache")
    if cold_index:
        shutil.rmtree(cache, ignore_errors=True)
    metered = meter(command, work / "launch.log", {"PDTRAIN_CACHE_DIR": str(cache), **(env or {})})
    result, status = json.loads(job.result.read_text()), read_status(job)
    master = status.nodes[0].vitals
    return {
        "samples_per_s": result["examples_per_s"],
        "auc": (result["eval"] or {}).get("auc", 0.0),
        "wall_s": metered.wall_s,
        "peak_rss_mb": metered.peak_rss_mb,
        "first_step_s": min(steps_completed(job)) - metered.began,
        "master_core_share": master.cpu_s / master.uptime_s,
        "steps": result["steps"],
    }


def steps_completed(job: JobDir) -> list[float]:
    """Return the times at which a lane, just leased, completed its first step."""
    return [
        datetime.datetime.fromisoformat(line.split()[0]).timestamp()
        for path in job.logs.glob("trainer-*.log")
        for line in path.read_text().splitlines()
        if "has completed step" in line
    ]


def until(condition: Callable[[], Any], timeout: float = 600) -> Any:
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the job did not get there")
        time.sleep(0.02)
    return value


def status_when(job: JobDir, condition: Callable[[Status], Any]) -> Status:
    return until(lambda: (status := read_status(job)) and condition(status) and status)


def medians(runs: list[Figures]) -> Figures:
    numeric = [name for name, value in runs[0].items() if isinstance(value, int | float)]
    return runs[0] | {name: statistics.median(run[name] for run in runs) for name in numeric}


def side_by_side(contenders: dict[str, Callable[[], Figures]], runs: int = RUNS) -> Figures:
    """Take turns, so that a change in the machine's speed hits all alike."""
    rounds: dict[str, list[Figures]] = {name: [] for name in contenders}
    for _ in range(runs):
        for name, contender in contenders.items():
            rounds[name].append(contender())
            print(name, rounds[name][-1], file=sys.stderr, flush=True)
    return {name: medians(each) for name, each in rounds.items()}
