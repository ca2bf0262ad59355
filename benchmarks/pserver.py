"""One pserver's work without a network: keys pulled and pushed per second."""

import time
from pathlib import Path

import numpy as np
from harness import Figures

from pdtrain.core.dense_layout import DenseLayout
from pdtrain.pserver.plan import OptimizePlan, Update
from pdtrain.recipe import tables as schema
from pdtrain.recipe.train import Optimizer
from pdtrain.tables.dense_shard import DenseShard
from pdtrain.tables.packed_rows import SPARE_WORDS, packed, words_per_row
from pdtrain.tables.row_chunks import mixed
from pdtrain.tables.table import Push, SparseTable
from pdtrain.telemetry.timers import Timers

TABLES = 2  # a block each, beside the dense slices
KEYS = 6000  # per table and step: about what a batch of 512 Criteo rows has
STEPS = 300
LAYOUT = DenseLayout.of([("weights", (90_000,), "weight")])


def pull(table: SparseTable, numbers: np.ndarray, answer: np.ndarray) -> tuple[np.ndarray, ...]:
    keys = mixed(numbers.astype(np.uint64))
    return keys, table.pull_packed(keys, answer, 0, False, True)[0]


def measure(dim: int, size: int) -> Figures:
    """Keys are drawn evenly from the whole table, which is the worst case for the cache."""
    spec = schema.Table(dim=dim, embedx_threshold=0)
    answer = np.empty(SPARE_WORDS + KEYS * words_per_row(1 + dim), np.float32)
    words = packed(np.ones((KEYS, 2), np.float32), np.full((KEYS, 1 + dim), 0.01, np.float32))
    tables = {f"table{n}": SparseTable(f"table{n}", spec, seed=0) for n in range(TABLES)}
    each = size // TABLES // KEYS * KEYS
    for table in tables.values():
        for first in range(0, each, KEYS):
            table.push([Push(*pull(table, np.arange(first, first + KEYS), answer), words)], 0, 1.0)
    blocks, state = range(LAYOUT.blocks), np.zeros((3, LAYOUT.size), np.float32)
    dense, gradient = DenseShard(LAYOUT, blocks, Optimizer(), state), np.ones(LAYOUT.size, "f4")
    draw, figures = np.random.default_rng(0), {}
    for threads in (1, 2):
        plan = OptimizePlan(tables, dense, blocks, threads, Timers(enabled=False))
        pull_s = push_s = 0.0
        for step in range(STEPS):
            numbers = np.arange(0, each, each // KEYS) + draw.integers(0, each // KEYS, KEYS)
            began = time.perf_counter()
            pushes = [[Push(*pull(table, numbers, answer), words)] for table in tables.values()]
            pulled = time.perf_counter()
            plan.run(Update(pushes, [gradient], 512, step, step, 1.0))
            pull_s, push_s = pull_s + pulled - began, push_s + time.perf_counter() - pulled
        figures["pulled_per_s"] = STEPS * TABLES * KEYS / pull_s
        figures[f"pushed_per_s_on_{threads}"] = STEPS * TABLES * KEYS / push_s
    return figures


def run(work: Path) -> Figures:
    sizes = (100_000, 1_000_000, 10_000_000)
    return {f"dim {dim}, {size:,} rows": measure(dim, size) for dim in (0, 8, 64) for size in sizes}
