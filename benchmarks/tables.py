"""A sparse table's resident memory per row, and under a row limit; the cost of a snapshot.

Each figure comes from a fresh process, as the growth of its resident set.
"""

import json
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from pdtrain.checkpoint.writer import write_shard_files
from pdtrain.core import jit
from pdtrain.recipe import tables as schema
from pdtrain.tables.row_chunks import mixed
from pdtrain.tables.table import Push, SparseTable

ROWS = 10_000_000
DIM = 8
LIMIT = 1_000_000
STREAM = 30_000_000  # new keys that pass through the limited table
KEYS_PER_PUSH = 5000
SAVE_EVERY = 3_000_000  # keys


def resident() -> int:
    return psutil.Process().memory_info().rss


def empty_table(**settings: object) -> tuple[SparseTable, int]:
    """Return a table, and the resident bytes of the process with its kernels loaded."""
    table = SparseTable("features", schema.Table(dim=DIM, **settings), seed=0)
    jit.load_all()
    return table, resident()


def push(table: SparseTable, numbers: np.ndarray, clicks: int) -> float:
    """Push the keys with these numbers, and return the seconds that it took."""
    keys, unknown = mixed(numbers.astype(np.uint64)), np.empty(0, np.int32)
    counts = np.full((len(keys), 2), clicks, np.float32)
    lane = Push.of_rows(keys, unknown, counts, np.ones((len(keys), 1 + DIM), np.float32))
    began = time.perf_counter()
    table.push([lane], 0, 1.0)
    return time.perf_counter() - began


def fill(table: SparseTable, start: int, stop: int, clicks: int) -> list[float]:
    firsts = range(start, stop, KEYS_PER_PUSH)
    return [push(table, np.arange(first, first + KEYS_PER_PUSH), clicks) for first in firsts]


def growth(work: Path) -> dict[str, float]:
    table, base = empty_table()
    seconds = fill(table, 0, ROWS, clicks=1)
    assert (table.rows, table.admitted) == (ROWS, 0)
    bare = resident() - base
    fill(table, 0, ROWS, clicks=10)
    assert table.admitted == ROWS
    return {
        "rows": ROWS,
        "bytes_per_bare_row": bare / ROWS,
        "bytes_per_admitted_row": (resident() - base) / ROWS,
        "inserts_per_s": ROWS / sum(seconds),
        "longest_push_ms": 1e3 * max(seconds),
    } | saving(table, work)


def saving(table: SparseTable, work: Path) -> dict[str, float]:
    """Write a snapshot while another thread pushes keys from all over the table, flat out."""
    random = np.random.default_rng(0)

    def step() -> float:
        return push(table, np.unique(random.integers(0, ROWS, KEYS_PER_PUSH)), clicks=1)

    usual = np.mean([step() for _ in range(200)])
    with tempfile.TemporaryDirectory(dir=work) as folder:
        base = peak = resident()
        began, snapshot, seconds = time.perf_counter(), table.snapshot(delta=False), []
        arguments = folder, "0", {"features": snapshot.chunks()}, np.empty((1, 0)), range(0)
        writer = threading.Thread(target=write_shard_files, args=arguments)
        writer.start()
        while writer.is_alive():
            waiting_since = time.perf_counter()
            while snapshot.is_full:  # as a pserver does
                time.sleep(0.001)
            seconds.append(time.perf_counter() - waiting_since + step())
            peak = max(peak, resident())
        snapshot.close(committed=True)
        elapsed = time.perf_counter() - began
    return {
        "save_s": elapsed,
        "save_longest_push_ms": 1e3 * max(seconds),
        "save_push_slowdown": np.mean(seconds) / usual,
        "save_extra_memory_share": (peak - base) / table.bytes,
    }


def flatness() -> dict[str, object]:
    table, base = empty_table(max_rows=LIMIT, embedx_threshold=0)
    sizes, seconds = [], []
    for start in range(0, STREAM, SAVE_EVERY):
        seconds += fill(table, start, start + SAVE_EVERY, clicks=1)
        snapshot = table.snapshot(delta=True)
        sum(1 for _ in snapshot.chunks())
        snapshot.close(committed=True)
        sizes.append(resident() - base)
        assert table.rows <= LIMIT
    return {
        "limit_rows": LIMIT,
        "limit_keys": STREAM,
        "limit_resident_mb": [round(size / 2**20, 1) for size in sizes],
        "limit_growth": max(sizes[len(sizes) // 2 :]) / max(sizes[: len(sizes) // 2]),
        "limit_inserts_per_s": STREAM / sum(seconds),
    }


def run(work: Path) -> dict[str, object]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        return fresh.submit(growth, work).result() | fresh.submit(flatness).result()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(Path(scratch)), indent=1))
