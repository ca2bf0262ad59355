"""The commands that stream a whole model, at 1 M and 10 M rows. Their memory must not grow."""

import contextlib
import dataclasses
import itertools
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import PDTRAIN, Figures, overrides, pdtrain, running

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.job.directory import JobDir
from pdtrain.prepare.create import create_job
from pdtrain.prepare.initial_model import from_own_copy
from pdtrain.recipe.tables import Table
from pdtrain.tables.pretrained_rows import pretrained_rows
from pdtrain.tables.row_chunks import RowChunk, mixed

SIZES = {"1 M rows": 1_000_000, "10 M rows": 10_000_000}
RECIPE = """[data]
train = "data/train"
eval = "data/eval.tsv"
ignore = ["C26"]

[model]
kind = "dnn"
"""
_CHUNK_ROWS = 50_000


def large_model(work: Path, rows: int) -> Path:
    """Return a job whose table has so many rows: those of a trained `dnn`, and random ones.

    It is made once, in seconds. `recipe.toml` and `data/` lie beside it.
    """
    folder = work / "large-models"
    trained, job = folder / "trained", folder / f"{rows}-rows"
    if not job.exists():
        if not (folder / "recipe.toml").exists():
            pdtrain("synth", folder / "data", "--rows", 100_000, "--seed", 1)
            (folder / "recipe.toml").write_text(RECIPE)
        pdtrain("launch", folder / "recipe.toml", "--job-dir", trained)
        source = open_checkpoint(trained)
        recipe, missing = source.recipe, rows - source.manifest.tables["features"]
        padding = _random_rows(recipe.tables["features"], missing)
        tables = {"features": itertools.chain(source.rows("features"), padding)}
        model = dataclasses.replace(
            from_own_copy(recipe, source, None), reason="import", tables=tables
        )
        create_job(JobDir.at(job), recipe, model, lambda _: None)
    return job


def _random_rows(table: Table, count: int) -> Iterator[RowChunk]:
    random = np.random.default_rng(0)
    for start in range(0, count, _CHUNK_ROWS):
        keys = mixed(np.arange(start, min(start + _CHUNK_ROWS, count), dtype=np.uint64))
        yield pretrained_rows(table, keys, random.random((len(keys), table.dim), np.float32) / 50)


def measured(*arguments: object) -> Figures:
    """Run a command that starts no node. Its `ru_maxrss` would begin at this process's."""
    began, peak_kb = time.monotonic(), 0
    with (
        tempfile.TemporaryFile("w+") as log,
        running([*PDTRAIN, *map(str, arguments)], stderr=log) as process,
    ):
        while process.poll() is None:
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{arguments} failed:\n{log.read()}")
    return {"peak MiB": peak_kb >> 10, "seconds": round(time.monotonic() - began, 1)}


def commands(model: Path, output: Path) -> dict[str, list[object]]:
    """`launch` adds a slot, and under the manual launcher it ends once the job is made."""
    first_row = (model.parent / "data" / "eval.tsv").read_text().partition("\n")[0].split("\t")
    settings = overrides(data__ignore=[], cluster__launcher="manual")
    recipe, key = model.parent / "recipe.toml", f"C1={first_row[14]}"
    erased, rows = output / "erased", model.parent / "data" / "eval.tsv"
    return {
        "--from": ["launch", recipe, "--from", model, "--job-dir", output / "next", *settings],
        "forget": ["checkpoint", "forget", model, "--key", key, "--job-dir", erased],
        "publish": ["publish", model, output / "live"],
        "publish, gated": ["publish", erased, output / "live", "--eval", rows],
    }


def run(work: Path) -> Figures:
    figures, output = {}, work / "large-models" / "output"
    for size, rows in [("warm-up", SIZES["1 M rows"]), *SIZES.items()]:  # which compiles kernels
        shutil.rmtree(output, ignore_errors=True)
        for name, command in commands(large_model(work, rows), output).items():
            figures.setdefault(name, {})[size] = measured(*command)
    shutil.rmtree(output)
    return {name: {size: each[size] for size in SIZES} for name, each in figures.items()}
