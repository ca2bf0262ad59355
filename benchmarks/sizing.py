"""The cost model of docs/sizing.md: fitted on some jobs, and checked on others."""

from pathlib import Path

import numpy as np
from harness import Figures, train, workload

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.data.input.indexed.dataset import IndexedDataset
from pdtrain.job.directory import JobDir
from pdtrain.job.status import read_status
from pdtrain.models.network import Network
from pdtrain.tables.model_tables import ModelTables
from pdtrain.telemetry.identity import usable_cores
from pdtrain.telemetry.timers import Timers

DIM = 8
# Pservers, lanes, batch size, hidden layers.
FITTED = [
    (1, 2, 512, [8]),
    (4, 2, 256, [8]),
    (2, 2, 2048, [8]),
    (2, 2, 128, [256, 128]),
    (1, 2, 2048, [256, 128]),
    (6, 2, 512, [64]),
]
CHECKED = [(2, 2, 512, [256, 128]), (3, 4, 1024, [128]), (4, 8, 256, [400, 400])]


def measure(work: Path, pservers: int, lanes: int, batch: int, hidden: list[int]) -> Figures:
    data, job = workload(work), JobDir.at(work / "job")
    figures = train(
        work,
        data,
        data__train=str(data / "train" / "part-00[0-3].tsv"),
        data__eval=[],
        cluster__pservers=pservers,
        cluster__trainers=lanes,
        train__batch_size=batch,
        model__hidden=hidden,
    )
    checkpoint, status = open_checkpoint(job.path), read_status(job)
    recipe = checkpoint.recipe
    network = Network(recipe, Timers(enabled=False))
    task = IndexedDataset(recipe, "train", None).read(0, 0)
    lookups = [network.lookup(task.take(n * batch, (n + 1) * batch), 1) for n in range(8)]
    keys = np.mean([len(lookup.tables[0].keys) for lookup in lookups])
    # More and more of a batch's keys are admitted during the job. This is the number at its end.
    [table] = tables = ModelTables(recipe)
    for chunk in checkpoint.rows(table.name):
        table.load(chunk)
    pulls = [tables.pull([each.tables[0].keys], training=False).rows for each in lookups]
    admitted = np.mean([rows[:, 1:].any(axis=1).sum() for [rows] in pulls])
    dense, batches = network.layout.size, figures["steps"] * lanes
    trainers, servers = (
        [node.vitals for node in status.nodes if node.identity.role == role]
        for role in ("trainer", "pserver")
    )
    return {
        "job": f"{pservers} × {lanes}, batch {batch}, hidden {hidden}",
        "lanes": lanes,
        "trainer_terms": [batch, batch * dense, pservers],
        "pserver_terms": [keys, dense, pservers],
        "trainer_s": sum(each.cpu_s for each in trainers) / batches,
        "pserver_s": sum(each.cpu_s for each in servers) / batches,
        "bytes": sum(each.bytes_in + each.bytes_out for each in trainers) / batches,
        "model_bytes": 26 * keys + 8 * DIM * admitted + 8 * dense,
        "step_s": status.train_seconds / figures["steps"],
    }


def fit(jobs: list[Figures], role: str) -> np.ndarray:
    """Least squares on the relative error."""
    terms = np.array([np.array(job[f"{role}_terms"]) / job[f"{role}_s"] for job in jobs])
    return np.linalg.lstsq(terms, np.ones(len(jobs)))[0]


def run(work: Path) -> Figures:
    fitted = [measure(work, *job) for job in FITTED]
    trainer, pserver = fit(fitted, "trainer"), fit(fitted, "pserver")
    figures: Figures = {
        "trainer": dict(
            zip(("per_row_s", "per_row_and_weight_s", "per_message_s"), trainer, strict=True)
        ),
        "pserver": dict(zip(("per_key_s", "per_weight_s", "per_message_s"), pserver, strict=True)),
    }
    for job in (measure(work, *each) for each in CHECKED):
        work_s = job["lanes"] * (trainer @ job["trainer_terms"] + pserver @ job["pserver_terms"])
        figures[job["job"]] = {
            "keys": job["pserver_terms"][0],
            "model_bytes": job["model_bytes"],
            "bytes": job["bytes"],
            "model_step_s": work_s / usable_cores(),
            "step_s": job["step_s"],
        }
    return figures
