"""mmoe with three labels, beside the same model in one-process PyTorch."""

import functools
import json
import sys
from pathlib import Path

import numpy as np
from compare import PEERS
from harness import (
    ROWS,
    RUNS,
    Figures,
    output_of,
    side_by_side,
    train,
    workload,
)

from pdtrain.data.formats.column_names import CRITEO


def with_three_labels(standard: Path, folder: Path) -> None:
    """Copy the standard workload with two more labels, which depend on the first and on an id."""
    random = np.random.default_rng(0)
    for part in ("eval", "train"):
        (folder / part).mkdir(parents=True, exist_ok=True)
        labels = []
        for path in sorted((standard / part).iterdir()):
            rows = [line.split("\t") for line in path.read_text().splitlines()]
            for row, (first, second) in zip(rows, random.random((len(rows), 2)), strict=True):
                click, odd = int(row[0]), int(row[14] or "0", 16) % 2
                more = click and first < 0.2 + 0.3 * odd, second < 0.05 + 0.1 * (click + odd)
                labels.append([click, *map(int, more)])
                row += map(str, labels[-1][1:])
            (folder / part / path.name).write_text("".join("\t".join(row) + "\n" for row in rows))
        np.save(folder / f"{part}.npy", np.array(labels, np.int8))


def run(work: Path, rows: int = ROWS, runs: int = RUNS) -> Figures:
    standard, folder = workload(work, rows), work / f"three-labels-{rows}"
    if not (folder / "train.npy").exists():
        with_three_labels(standard, folder)
    settings = {"model__kind": "mmoe", "data__label": ["label", "buy", "like"]}
    settings |= {"data__columns": [*CRITEO, "buy", "like"]}

    def pytorch(threads: int) -> Figures:
        arguments = standard, folder / "train.npy", "--threads", threads
        return json.loads(output_of(sys.executable, PEERS / "torch_mmoe.py", *arguments))

    ours = functools.partial(train, work, folder, **settings)
    ours()  # indexes the files
    peers = {f"torch mmoe {count}t": functools.partial(pytorch, count) for count in (1, 2)}
    figures = side_by_side({"pdtrain mmoe": ours, **peers}, runs)
    best = max(figures[name]["samples_per_s"] for name in peers)
    return figures | {"mmoe over torch": figures["pdtrain mmoe"]["samples_per_s"] / best}
