"""`launch` trains the right model, on any layout."""

import os
import re
import shlex

import numpy as np
import pytest

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.data.input.batches import concatenate
from pdtrain.data.input.indexed.dataset import IndexedDataset
from pdtrain.tables.row_chunks import values
from pdtrain.telemetry.identity import usable_cores
from tests.support.inspection import shows_of
from tests.support.site import settings, until, write_clicks


def test_the_digest_is_the_same_on_every_layout(site):
    digests = set()
    for pservers, trainers in [(1, 1), (2, 3), (5, 2), (7, 1)]:
        layout = {"cluster__pservers": pservers, "cluster__trainers": trainers}
        job = site.train(
            f"{pservers}x{trainers}", train__lanes=4, model__hidden=[300, 20], **layout
        )
        digests.add(job.digest)
    assert len(digests) == 1
    assert (
        site.train("other", train__lanes=4, model__hidden=[300, 20], job__seed=1).digest
        not in digests
    )


def test_threads_on_a_pserver_change_no_bit(site):
    wide = {"model__hidden": [512, 256], "cluster__pservers": 1, "train__batch_size": 256}
    one, three = (site.train(f"t{n}", cluster__pserver_threads=n, **wide) for n in (1, 3))
    assert "optimize/dense:2" in three.node("pserver-0").vitals.timers
    assert one.digest == three.digest


def test_a_sync_run_matches_a_plain_numpy_reference(site):
    checkpoint = open_checkpoint(site.train(model__kind="lr", train__epochs=2, train__lanes=3))
    data = IndexedDataset(checkpoint.recipe, "train", checkpoint.manifest.scaling)
    weights, sums, dense, moments, step = {}, {}, np.zeros(2), np.zeros((2, 2)), 0
    for epoch in range(2):
        tasks = [data.read(epoch, n).take(0, data.plan.size(n)) for n in range(data.plan.tasks)]
        lanes = [concatenate(tasks[lane::3]) for lane in range(3)]
        for start in range(0, len(lanes[0]), 32):
            batch = concatenate([lane.rows(start, start + 32) for lane in lanes])
            keys = batch.keys.reshape(len(batch), -1).tolist()
            inputs = np.column_stack([batch.dense, np.ones(len(batch))])
            logits = inputs @ dense + [sum(weights.get(key, 0) for key in row) for row in keys]
            errors = 1 / (1 + np.exp(-logits)) - batch.labels
            for key in {key for row in keys for key in row}:  # Adagrad, on the summed gradient
                gradient = sum(error for row, error in zip(keys, errors, strict=True) if key in row)
                sums[key] = sums.get(key, 1) + gradient**2
                weights[key] = weights.get(key, 0) - 0.05 * gradient / np.sqrt(sums[key])
            gradient, step = errors @ inputs / len(batch), step + 1  # Adam, on the mean
            moments += [[0.1], [0.001]] * (np.array([gradient, gradient**2]) - moments)
            first, second = moments / [[1 - 0.9**step], [1 - 0.999**step]]
            dense -= 1e-3 * first / (np.sqrt(second) + 1e-8)

    assert checkpoint.manifest.step == step
    trained = {
        key: row[0]
        for block in checkpoint.rows("features")
        for key, row in zip(
            block["keys"].tolist(), values(block, checkpoint.recipe.tables["features"]), strict=True
        )
    }
    assert trained == pytest.approx(weights, abs=1e-5)
    tensors = checkpoint.manifest.layout.views(checkpoint.dense()[0]).values()
    assert np.concatenate([each.ravel() for each in tensors]) == pytest.approx(dense, abs=1e-5)


@pytest.mark.parametrize("mode", ["sync", "async", "ssp", "geo"])
def test_every_row_counts_once_with_uneven_and_empty_files(site, mode):
    for name, rows in [("big", 3000), ("tiny", 3), ("header", 0)]:
        write_clicks(site.path / f"part-{name}.csv", rows, seed=rows)
    (site.path / "part-nothing.csv").write_text("")
    job = site.train(
        data__train="part-*.csv", cluster__trainers=4, train__epochs=2, train__mode=mode
    )
    assert job.result["examples"] == shows_of(job, "site", "s") == 2 * 3003


@pytest.mark.parametrize(("mode", "rows"), [("sync", 1000), ("sync", 3), ("async", 3)])
def test_one_file_feeds_four_trainers_even_with_less_than_a_batch(site, mode, rows):
    write_clicks(site.path / "train.csv", rows)
    roles = {"data__sparse": ["site", "user"]}
    job = site.train(cluster__trainers=4, train__epochs=3, train__mode=mode, **roles)
    assert job.result["examples"] == shows_of(job, "site", "s") == 3 * rows
    if rows == 1000:
        lanes = open_checkpoint(job).manifest.position.lanes
        assert [lane.examples for lane in lanes] == [750] * 4


@pytest.mark.slow
def test_nodes_started_by_hand_in_any_order_train_the_same_model(site):
    prepared = site.run(*site.launching(cluster__launcher="manual"))
    commands = [shlex.split(line)[1:] for line in prepared.stdout.splitlines()]
    assert [command[0] for command in commands] == ["master", *["pserver"] * 2, *["trainer"] * 2]
    job = site.job()
    nodes = [site.start(role, job) for role, *_ in commands[:0:-1]]  # each takes a free index
    until(lambda: len(list((job.path / "logs").glob("*.log"))) == 4, "the nodes to start")
    nodes.append(site.start(*commands[0]))
    for node in nodes:
        node.finish()
    assert job.digest == site.train("local").digest
    threads = re.findall(r"matrix products: (\d+)", (job.path / "logs/trainer-1.log").read_text())
    assert int(threads[-1]) == max(1, min(usable_cores(), os.cpu_count() // 2))
    site.run("trainer", job)  # the job has finished, so it exits 0 at once


@pytest.mark.slow
def test_two_jobs_run_at_once(site):
    (one, first), (other, second) = (site.begin(name, train__epochs=20) for name in "ab")
    first.finish()
    second.finish()
    assert one.digest == other.digest
    assert one.result["recoveries"] == other.result["recoveries"] == 0


def test_the_result_and_the_output_say_what_was_trained(site):
    done = site.run("launch", "recipe.toml")
    assert "jobs/recipe: new" in done.stderr
    assert "64 rows per step" in done.stderr
    assert "\x1b" not in done.stderr
    result = site.job("recipe").result
    assert f"AUC {result['eval']['auc']:.4f}" in done.stdout
    assert (result["state"], result["steps"], result["examples"]) == ("finished", 32, 2000)
    assert (result["checkpoint"], result["eval"]["rows"]) == ("checkpoints/000001", 500)
    assert result["examples_per_s"] == pytest.approx(2000 / result["train_seconds"], rel=1e-3)
    facts = site.json("checkpoint", "inspect", "jobs/recipe")
    assert facts["tables"]["features"]["accessor"] == "DownpourCtrAccessor"
    assert (facts["step"], facts["digest"]) == (32, site.job("recipe").digest)
    row = site.json("checkpoint", "inspect", "jobs/recipe", "--key", "site=s")["tables"]["features"]
    assert (row["show"], len(row["embedx"])) == (2000, 8)


def test_early_stopping_leaves_the_best_checkpoint_as_the_head(site):
    overfit = {"train__epochs": 200, "train__optimizer__lr": 0.03}
    job = site.train(
        train__early_stopping__patience=2, train__early_stopping__metric="logloss", **overfit
    )
    losses = [epoch.metrics["logloss"] for epoch in job.status.history]
    best = losses.index(min(losses)) + 1
    assert len(losses) == best + 2 < 200
    assert (job.result["best_epoch"], job.result["eval"]["logloss"]) == (best, min(losses))
    head = open_checkpoint(job).manifest
    assert (head.reason, head.examples, job.result["examples"]) == (
        "best",
        2000 * best,
        2000 * best,
    )


def test_early_stopping_returns_to_the_model_that_a_restore_began_with(site):
    job = site.train()
    no_gain = {"train__early_stopping__patience": 1, "train__early_stopping__min_delta": 1.0}
    site.run("checkpoint", "restore", job, *settings(train__epochs=5, **no_gain))
    assert len(job.status.history) == 2
    assert (job.result["best_epoch"], job.result["checkpoint"]) == (1, "checkpoints/000001")


@pytest.mark.slow
def test_a_schedule_scales_every_rate(site):
    one_step = {"train__batch_size": 1000, "model__kind": "lr"}
    warm = site.train("warm", train__schedule__warmup_steps=4, **one_step)
    slow = {"train__optimizer__lr": 1e-3 / 4, "tables__features__optimizer__lr": 0.05 / 4}
    assert warm.digest == site.train("slow", **slow, **one_step).digest
    decayed = site.train("decayed", train__schedule__decay="cosine")
    assert open_checkpoint(decayed).recipe.train.schedule.end_step == decayed.result["steps"]
