"""Resolved recipes, random batches and parameters for the tests of the models."""

import numpy as np
import pytest

from pdtrain.core.batch import Batch
from pdtrain.core.builtin.models import MODELS
from pdtrain.models.lookup import Lookup, TableKeys
from pdtrain.models.network import Network, PulledParameters
from pdtrain.recipe.load import from_tree
from pdtrain.telemetry.timers import Timers

BUILT_IN = [kind for kind in MODELS if kind not in ("torch", "two_tower")]
SLOTS = ["a", "b", "c", "d"]
MIXED = {
    "click": {},
    "spent": {"task": "regression", "scaling": [0.5, 2.0], "given": "click", "weight": 0.25},
    "like": {"weight": 3.0},
}
FUNNEL = {"click": {"weight": 0.5}, "cart": {}, "buy": {"given": "click", "weight": 2.0}}


def embedding(slots, dim, table, output="vector", pooling="sum", **more):
    keys = {"slots": list(slots), "dim": dim, "table": table, "output": output, "pooling": pooling}
    return keys | more


def make_recipe(kind, *, embeddings=None, dense=3, slots=SLOTS, data=(), train=(), **model):
    if embeddings is None:
        embeddings = {"features": embedding(slots, 9, "features")} if slots else {}
    if model.get("task") == "multiclass":
        model.setdefault("classes", 3)
    if MODELS[kind].several_labels and "labels" not in model:
        model["labels"] = FUNNEL if kind == "esmm" else MIXED
    if "labels" in model:
        data = {"label": list(model["labels"]), **dict(data)}
    columns = {"dense": [f"x{number}" for number in range(dense)], "sparse": list(slots)}
    return from_tree(
        {
            "data": {"train": "train.csv", **columns, **dict(data)},
            "model": {"kind": kind, "hidden": [12, 5], "embeddings": embeddings, **model},
            "tables": {each["table"]: {"dim": each["dim"]} for each in embeddings.values()},
            "train": dict(train),
        }
    )


def several_embeddings(kind):
    """Shared tables, a slot in two embeddings, every output, and dims that differ if they may."""
    if kind == "dlrm":
        return {
            "first": embedding("ac", 4, "one"),
            "second": embedding("b", 3, "two", "with_w", "mean"),
            "third": embedding("da", 1, "three", "cvm"),
        }
    other_dim = 4 if MODELS[kind].pairs else 10
    return {
        "first": embedding("ca", 4, "one"),
        "second": embedding("b", 4, "one", "with_w", "mean"),
        "third": embedding("da", other_dim, "two", "cvm"),
        "fourth": embedding("b", 0, "three", "with_w"),
    }


def histories(dim=5, query_output="vector", **settings):
    """Two lists for one query that follows them, and another list for another query."""
    return {
        "seen": embedding("ac", dim, "items", pooling="attention", query="d", **settings),
        "latest": embedding("a", dim, "other", pooling="attention", query="b", max_length=2),
        "item": embedding("d", dim, "items", query_output),
        "brand": embedding("b", dim, "brands", pooling="mean", max_length=2),
    }


def make_batch(recipe, rows=24, *, ragged=False, seed=0, distinct=40):
    """A ragged batch has empty and multi-valued slots, values and weights."""
    random = np.random.default_rng(seed)
    cells = rows * len(recipe.data.slots)
    lengths = random.integers(0, 4, cells) if ragged else np.ones(cells, int)
    vocabulary = np.random.default_rng(1).integers(0, 2**64, distinct, np.uint64)
    vocabulary[:2] = 0, 2**64 - 1
    keys = random.choice(vocabulary, lengths.sum())
    labels = random.integers(0, recipe.model.classes or 2, rows)
    if recipe.model.task == "regression":
        labels = random.normal(size=rows)
    batch = Batch(
        labels=labels.astype(np.float32),
        weights=random.uniform(0.5, 2, rows * ragged).astype(np.float32),
        dense=random.normal(size=(rows, recipe.data.dense_width)).astype(np.float32),
        keys=keys,
        offsets=np.cumsum([0, *lengths] if ragged else []).astype(np.int32),
        values=random.uniform(-1, 1.5, len(keys) * ragged).astype(np.float32),
        groups=np.empty(0, np.uint64),
    )
    if len(recipe.targets) > 1:
        columns = [labels]
        for target in recipe.targets[1:]:
            drawn = random.normal(size=rows) if target.is_number else random.random(rows) < 0.7
            columns.append(drawn * columns[-1] if target.kind.is_stage else drawn)
        batch.more_labels = np.column_stack(columns[1:]).astype(np.float32)
    return batch


def row_of(key, table, width):
    return np.random.default_rng([int(key), table]).uniform(-0.5, 0.5, width).astype(np.float32)


def counts_of(key):
    return np.array([int(key) % 50 + 3, int(key) % 3], np.float32)


def pull(recipe, network, lookup):
    """Rows that are a function of their keys, and dense tensors that are nowhere zero."""
    rows, counts = [], []
    for number, (found, table) in enumerate(
        zip(lookup.tables, recipe.tables.values(), strict=True)
    ):
        made = [row_of(key, number, table.width) for key in found.keys]
        rows.append(np.array(made, np.float32).reshape(-1, table.width))
        counts.append(np.array([counts_of(key) for key in found.keys], np.float32).reshape(-1, 2))
    dense, random = network.initial_dense(), np.random.default_rng(2)
    for tensor in network.layout.views(dense).values():
        tensor += random.uniform(-0.1, 0.1, tensor.shape).astype(np.float32)
    return PulledParameters(rows, counts, dense)


def prepare(recipe, batch, pservers=2):
    network = Network(recipe, Timers())
    lookup = network.lookup(batch, pservers)
    return network, lookup, pull(recipe, network, lookup)


def variants():
    """Every built-in model in the settings that take another path through its layers."""
    cases = {}
    for kind in BUILT_IN:
        several = several_embeddings(kind)
        cases[kind] = (make_recipe(kind), False)
        cases[f"{kind}-ragged"] = (make_recipe(kind, embeddings=several), True)
        if MODELS[kind].several_labels:
            cases[f"{kind}-batch-norm"] = (make_recipe(kind, batch_norm=True), True)
            continue
        cases[f"{kind}-labels"] = (make_recipe(kind, labels=MIXED), kind != "dnn")
        cases[f"{kind}-multiclass"] = (make_recipe(kind, task="multiclass"), True)
        cases[f"{kind}-no-dense"] = (make_recipe(kind, dense=0, task="regression"), False)
    for kind in ("lr", "deepfm", "dcn_v2"):
        cases[f"{kind}-dense-only"] = (make_recipe(kind, slots=[]), False)
    for kind in ("dnn", "dlrm"):
        cases[f"{kind}-batch-norm"] = (make_recipe(kind, batch_norm=True), True)
    for kind in ("deepfm", "dcn_v2", "dlrm"):
        cases[f"{kind}-attention"] = (make_recipe(kind, embeddings=histories()), True)
    cases["dnn-attention"] = (make_recipe("dnn", embeddings=histories(9, "cvm")), False)
    cases["mmoe-no-towers"] = (make_recipe("mmoe", tower=[], expert_hidden=[17, 9, 3]), False)
    cases["mmoe-one-expert"] = (make_recipe("mmoe", experts=1, tower=[6, 4]), False)
    cases["mmoe-attention"] = (make_recipe("mmoe", embeddings=histories()), True)
    cases["esmm-no-hidden"] = (make_recipe("esmm", hidden=[]), False)
    cases["lr-dim-0"] = (make_recipe("lr", embeddings={"w": embedding(SLOTS, 0, "w")}), True)
    cases["fm-one-slot"] = (make_recipe("fm", slots=["a"]), True)
    cases["dnn-no-hidden"] = (make_recipe("dnn", hidden=[]), False)
    cases["dcn_v2-low-rank"] = (
        make_recipe("dcn_v2", cross_rank=2, cross_structure="parallel"),
        True,
    )
    return [pytest.param(*case, id=name) for name, case in cases.items()]


def shuffled(lookup, pulled, seed=0):
    """The same lookup and rows, with the distinct keys in another order."""
    random, tables, indexes, rows, counts = np.random.default_rng(seed), [], [], [], []
    for number, found in enumerate(lookup.tables):
        order = random.permutation(len(found.keys))
        tables.append(TableKeys(found.keys[order], [0, len(order)], found.counts[order]))
        indexes.append(
            np.argsort(order).take(lookup.indexes[number], mode="clip").astype(np.uint32)
        )
        rows.append(pulled.rows[number][order])
        counts.append(pulled.counts[number][order])
    return Lookup(tables, indexes), PulledParameters(rows, counts, pulled.dense)


def bits(gradients, lookup):
    """All of a result, with the rows by key."""
    pairs = zip(gradients.rows, lookup.tables, strict=True)
    rows = [each[np.argsort(found.keys)].tobytes() for each, found in pairs]
    return gradients.loss, gradients.weight, gradients.finite, gradients.dense.tobytes(), rows
