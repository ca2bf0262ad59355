"""recipes/labels.toml on KuaiRand: one mmoe job beside a dnn job for each of its three labels."""

import functools
import time
from pathlib import Path

from harness import RECIPES, RUNS, Figures, data_set, result_of, side_by_side

LABELS = ["is_click", "long_view", "is_like"]


def job(work: Path, **settings: object) -> Figures:
    data, began = data_set("kuairand"), time.perf_counter()
    settings |= {"data__train": f"{data}/train.parquet", "data__eval": f"{data}/test.parquet"}
    result = result_of(work, RECIPES / "labels.toml", **settings)
    labels = result["eval"].get("labels") or {settings["data__label"]: result["eval"]}
    times = {"wall_s": time.perf_counter() - began, "train_s": result["train_seconds"]}
    return times | {name: figures["auc"] for name, figures in labels.items()}


def run(work: Path, runs: int = RUNS) -> Figures:
    together = functools.partial(job, work)
    together()  # indexes the files
    alone = {
        name: functools.partial(together, model__kind="dnn", data__label=name) for name in LABELS
    }
    figures = side_by_side({"mmoe": together, **alone}, runs)
    mmoe = figures["mmoe"]
    figures["AUC behind"] = max(figures[name][name] - mmoe[name] for name in LABELS)
    for key in ("wall_s", "train_s"):
        figures[f"share of {key}"] = mmoe[key] / sum(figures[name][key] for name in LABELS)
    return figures
