"""Attention and two_tower against one-process PyTorch, and retrieval among a million items."""

import functools
import json
import sys
from pathlib import Path

import numpy as np
from harness import PDTRAIN, Figures, meter, output_of, result_of, side_by_side

ROWS, USERS, ITEMS, TOPICS, LONGEST = 300_000, 50_000, 100_000, 100, 50
CORPUS, QUERIES = 1_000_000, 10_000
DATA = """
[data]
train = "train.csv"
sparse = ["user", "history", "item"]
lists = { history = "|" }
namespaces = { history = "item" }
"""
TABLE = "[tables.ids]\nembedx_threshold = 0\n"
RECIPES = {
    "attention": f"""{DATA}label = "click"
[model]
kind = "dnn"
hidden = [128, 64]
embeddings.ids = {{ slots = ["user", "item"], dim = 16 }}
embeddings.history = {{ slots = ["history"], table = "ids", pooling = "attention", query = "item" }}
{TABLE}""",
    "two_tower": f"""{DATA}
[model]
kind = "two_tower"
item = ["item"]
hidden = [128, 64]
embeddings.ids = {{ dim = 32, pooling = "mean" }}
{TABLE}""",
}


def write_log(path: Path, rows: int) -> None:
    """A user has a topic, within which some items are far more popular than others."""
    random = np.random.default_rng(1)

    def items_of(topics: np.ndarray) -> np.ndarray:
        return topics + TOPICS * ((ITEMS // TOPICS) ** random.random(len(topics)) - 1).astype(int)

    users, clicks = random.integers(0, USERS, rows), random.random(rows) < 0.8
    items = items_of(np.where(clicks, users, random.integers(0, TOPICS, rows)) % TOPICS)
    lengths = random.integers(1, LONGEST + 1, rows)
    histories = np.split(items_of(np.repeat(users % TOPICS, lengths)), lengths.cumsum()[:-1])
    with open(path, "w") as file:
        file.write("click,user,history,item\n")
        for click, user, history, item in zip(clicks, users, histories, items, strict=True):
            file.write(f"{click:d},{user},{'|'.join(map(str, history.tolist()))},{item}\n")


def ours(folder: Path, model: str) -> Figures:
    (recipe := folder / f"{model}.toml").write_text(RECIPES[model])
    return {"samples_per_s": result_of(folder, recipe)["examples_per_s"]}


def pytorch(folder: Path, model: str, threads: int) -> Figures:
    script = Path(__file__).parent / "peers" / "torch_histories.py"
    options = ["--model", model, "--threads", threads]
    return json.loads(output_of(sys.executable, script, folder / "train.csv", *options))


def retrieve(folder: Path) -> Figures:
    """The folder's job is the last that was run, a two_tower."""
    items, queries, output = (folder / name for name in ("items.csv", "queries.csv", "best.tsv"))
    items.write_text("item\n" + "".join(f"{item}\n" for item in range(CORPUS)))
    write_log(queries, QUERIES)
    options = ["--items", items, "--exclude", "history", "--top", 20, "--output", output]
    command = [*PDTRAIN, "retrieve", folder / "job", queries, *options]
    metered = meter(list(map(str, command)), folder / "retrieve.log")
    assert len(output.read_text().split()) == 20 * QUERIES
    return {"wall_s": metered.wall_s, "peak_rss_mb": metered.peak_rss_mb}


def run(work: Path, rows: int = ROWS, runs: int = 3) -> Figures:
    (folder := work / "histories").mkdir(exist_ok=True)
    write_log(folder / "train.csv", rows)
    contenders = {}
    for model in RECIPES:
        contenders[f"pdtrain {model}"] = functools.partial(ours, folder, model)
        for threads in (1, 2):
            peer = functools.partial(pytorch, folder, model, threads)
            contenders[f"torch {model} {threads}t"] = peer
    figures = side_by_side(contenders, runs)
    for model in RECIPES:
        best = max(figures[f"torch {model} {threads}t"]["samples_per_s"] for threads in (1, 2))
        figures[f"{model} over torch"] = figures[f"pdtrain {model}"]["samples_per_s"] / best
    return figures | {"retrieve": retrieve(folder)}
