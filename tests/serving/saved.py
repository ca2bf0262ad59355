"""Small models trained in this process and saved as checkpoints, and the command line."""

import csv
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from pdtrain.check.model import check_model
from pdtrain.check.tables import resolve_tables
from pdtrain.checkpoint.commit import write_first_checkpoint
from pdtrain.core.progress import Position, Progress
from pdtrain.data.input.indexed.dataset import IndexedDataset
from pdtrain.data.schema.resolve import resolve_data
from pdtrain.job.catalog import Catalog
from pdtrain.job.directory import JobDir
from pdtrain.job.record import Record
from pdtrain.job.spec import JobSpec
from pdtrain.models.network import Network, PulledParameters
from pdtrain.recipe.load import from_tree, to_tree
from pdtrain.tables.dense_shard import DenseShard
from pdtrain.tables.model_tables import ModelTables
from pdtrain.tables.table import Push
from pdtrain.telemetry.timers import Timers

PDTRAIN = str(Path(sys.executable).with_name("pdtrain"))
COLUMNS = ["id", "label", "age", "price", "user", "item", "history"]
SEVERAL_EMBEDDINGS = {
    "users": {"slots": ["user", "age_bucket", "user_x_item"], "dim": 4, "output": "cvm"},
    "items": {"slots": ["item"], "dim": 4, "output": "with_w"},
    "histories": {"slots": ["history"], "table": "items", "pooling": "mean"},
}


def make_rows(count, seed, users=30, classes=2):
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        user, item = int(users * random.random() ** 2), int(random.integers(12))
        label = user % classes if random.random() < 0.85 else int(random.integers(classes))
        history = "|".join(map(str, random.integers(0, 12, random.integers(4))))
        age = "" if number % 17 == 3 else int(random.integers(10, 80))
        values = [f"r{number}", label, age, round(random.normal(), 3), f"u{user}", item, history]
        rows.append(dict(zip(COLUMNS, values, strict=True)))
    return rows


def write_csv(path, rows, columns=COLUMNS):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


@dataclass
class Saved:
    job: JobDir
    checkpoint: Path
    eval_rows: list
    eval_file: Path
    predictions: np.ndarray  # for the eval rows, by the model that was saved


def train_and_save(folder, rows=None, tables=(), **model):
    """Train on `rows`. The eval rows have users that training never saw."""
    folder.mkdir(exist_ok=True)
    classes = 3 if model.get("task") == "multiclass" else 2
    eval_rows = make_rows(300, 1, 60, classes)
    data = {
        "train": str(write_csv(folder / "train.csv", rows or make_rows(2000, 0, 30, classes))),
        "eval": str(write_csv(folder / "eval.csv", eval_rows)),
        "label": "label",
        "dense": ["age", "price"],
        "sparse": ["user", "item", "history"],
        "lists": {"history": "|"},
        "buckets": {"age": [18, 40]},
        "crosses": [["user", "item"]],
        "namespaces": {"history": "item"},
        "order": "files",
    }
    tree = {"data": data, "model": {"hidden": [8], **model}, "tables": dict(tables)}
    job, checkpoint, predictions = save_trained(folder, tree)
    return Saved(job, checkpoint, eval_rows, folder / "eval.csv", predictions)


def save_trained(folder, tree):
    """Return the job, its checkpoint, and the predictions for the eval data."""
    tree["train"] = {"lanes": 1, "optimizer": {"lr": 0.02}}
    recipe = check_model(resolve_tables(resolve_data(from_tree(tree))[0])[0])
    scaling = IndexedDataset(recipe, "train", None).fit_scaling()
    network, dataset = Network(recipe, Timers()), IndexedDataset(recipe, "train", scaling)
    layout, optimizer = network.layout, recipe.train.optimizer
    state = np.zeros((1 + optimizer.state_arrays, layout.size), np.float32)
    state[0] = network.initial_dense()
    dense = DenseShard(layout, range(layout.blocks), optimizer, state)
    tables = ModelTables(recipe)

    def pull(batch, training):
        lookup = network.lookup(batch, 1)
        rows, counts, _ = tables.pull([each.keys for each in lookup.tables], training=training)
        return lookup, PulledParameters(rows, counts, dense.state[0])

    def batches(dataset, size):
        for number in range(dataset.plan.tasks):
            task, end = dataset.read(0, number), dataset.plan.size(number)
            yield from (task.take(start, min(start + size, end)) for start in range(0, end, size))

    for step, batch in enumerate(batches(dataset, 100)):
        lookup, pulled = pull(batch, True)
        gradients = network.train(batch, lookup, pulled, (0, step))
        dense.apply([gradients.dense], len(batch), step, 1.0)
        for table, found, each in zip(tables, lookup.tables, gradients.rows, strict=True):
            table.push(
                [Push.of_rows(found.keys, np.empty(0, np.int32), found.counts, each)], step, 1.0
            )
    held_out = batches(IndexedDataset(recipe, "eval", scaling), 300)
    predictions = np.concatenate([network.predict(each, *pull(each, False)) for each in held_out])

    job, checkpoint = JobDir.at(folder / "job"), folder / "job" / "checkpoints" / "000001"
    spec = JobSpec(
        id=folder.name,
        launched=to_tree(recipe),
        files=tuple(dataset.stamps),
        plan=dataset.plan,
        scaling=scaling,
        layout=layout,
        checkpoints=None,
    )
    manifest = write_first_checkpoint(
        str(checkpoint),
        spec=spec,
        job_dir=str(job.path),
        recipe=recipe,
        reason="periodic",
        position=Position((Progress(batches=step + 1, examples=dataset.plan.rows),)),
        tables={table.name: table.snapshot(False).chunks() for table in tables},
        dense=dense.state,
    )
    job.spec.write_bytes(msgspec.json.encode(spec))
    job.record_file().write(
        msgspec.json.encode(Record(catalog=Catalog().with_head(manifest.catalog_entry())))
    )
    return job, checkpoint, predictions


def table_of(text):
    return np.array([line.split("\t") for line in text.splitlines()])
