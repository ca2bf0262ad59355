"""Attention, `max_length` and unpooled lists. `variants()` has attention in each kind of model."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from pdtrain.check.histories import namespace_notices, warn_of_single_ids
from pdtrain.check.model import check_model
from pdtrain.check.tables import resolve_tables
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import RecipeError
from pdtrain.data.input.batches import reorder
from pdtrain.models.layers.histories import attention, limit
from pdtrain.models.layers.histories.unpooled import unpooled_layers
from pdtrain.serving.unseen import UnseenCounter
from pdtrain.tables.memory.layout import NONE
from tests.models.cases import bits, embedding, histories, make_batch, make_recipe, prepare
from tests.models.one_process import OneProcess


def with_lengths(recipe, lengths, seed=0):
    """A batch whose slots have so many keys, row by row."""
    batch, random = make_batch(recipe, len(lengths)), np.random.default_rng(seed)
    offsets = np.cumsum([0, *np.ravel(lengths)], dtype=np.int32)
    keys = random.integers(0, 60, offsets[-1], np.uint64)
    return dataclasses.replace(batch, keys=keys, offsets=offsets)


@pytest.mark.parametrize(
    ("dim", "width", "lengths"),
    [(1, 1, [3]), (7, 33, [0, 0]), (17, 7, [0, 300, 1, 0]), (32, 64, [9, 2] * 9)],
)
def test_attention_agrees_with_pytorch_at_awkward_sizes(dim, width, lengths):
    pytest.importorskip("torch")
    from tests.models.test_against_torch import assert_agreement_on

    recipe = make_recipe("dnn", embeddings=histories(dim, attention_width=width))
    assert_agreement_on(recipe, with_lengths(recipe, [[each, 1, each // 2, 1] for each in lengths]))


def test_a_rows_prediction_has_the_same_bits_whatever_is_beside_it(monkeypatch):
    recipe = make_recipe("dnn", embeddings=histories(9))
    batch = with_lengths(recipe, np.random.default_rng(0).integers(0, 12, (30, 4)))

    def predict(rows):
        network, lookup, pulled = prepare(recipe, rows)
        return network.predict(rows, lookup, pulled)

    together = predict(batch)
    assert len(np.unique(together)) == 30
    assert [predict(batch.rows(row, row + 1))[0] for row in (0, 7, 29)] == [*together[[0, 7, 29]]]
    np.testing.assert_array_equal(predict(reorder(batch, np.arange(30)[::-1], 4))[::-1], together)
    monkeypatch.setattr(attention, "_KEYS_AT_ONCE", 5)
    np.testing.assert_array_equal(predict(batch), together)


@pytest.mark.parametrize("pooling", ["sum", "mean", "attention"])
def test_what_lies_before_max_length_is_neither_pulled_nor_counted(pooling):
    query = {"query": "b"} if pooling == "attention" else {}
    embeddings = {
        "history": embedding("a", 4, "items", pooling=pooling, max_length=2, **query),
        "item": embedding("b", 4, "items"),
    }
    recipe = make_recipe("deepfm", slots="ab", embeddings=embeddings)
    long, short = with_lengths(recipe, [[5, 1], [1, 1]]), with_lengths(recipe, [[2, 1], [1, 1]])
    long.keys[:] = [101, 102, 3, 1, 2, 3, 4, 5]
    short.keys[:] = long.keys[3:]
    results = []
    for batch in (long, short):
        network, lookup, pulled = prepare(recipe, batch)
        places = [np.where(lookup.tables[0].keys == 3, 0, NONE)]
        counts = UnseenCounter(recipe).count(batch, lookup, places)
        assert [each.tolist() for each in counts] == [[3, 2], [3, 1]]
        assert lookup.tables[0].counts[:, 0].tolist() == [1] * 5
        results.append(bits(network.train(batch, lookup, pulled, (0, 0)), lookup))
    assert results[0] == results[1]


@pytest.mark.parametrize("pooling", ["attention", "none"])
def test_lists_beyond_the_limit_are_refused_with_a_max_length_that_fits(monkeypatch, pooling):
    monkeypatch.setattr(limit, "MOST_FLOATS", 4000)

    def train(**keys):
        keys |= {"query": "b"} if pooling == "attention" else {}
        embeddings = {
            "h": embedding("a", 4, "t", pooling=pooling, **keys),
            "i": embedding("b", 4, "t"),
        }
        recipe = make_recipe("dnn", slots="ab", embeddings=embeddings)
        network, *given = prepare(recipe, batch := with_lengths(recipe, [[300, 1], [90, 1]] * 2))
        layers = [*unpooled_layers(recipe).values(), network.layers[0]]
        return [layer.forward(network._context(batch, *given)) for layer in layers]

    with pytest.raises(RecipeError, match=r"^model.embeddings.h.max_length: .* 4 rows") as raised:
        train()
    train(max_length=int(str(raised.value).split()[-3]))


def planted(recipe, rows, seed):
    """A history has one item of each of 24 topics, liked or not. The candidate's topic decides."""
    random, topics = np.random.default_rng(seed), 24
    liked, topic = random.integers(0, 2, (rows, topics)), random.integers(0, topics, rows)
    history = random.permuted(2 * np.arange(topics) + liked, axis=1)
    batch = with_lengths(recipe, [[topics, 1]] * rows)
    batch.keys[:] = np.column_stack([history, 1000 + topic]).ravel()
    batch.labels[:] = liked[np.arange(rows), topic].reshape(batch.labels.shape)
    return batch


def planted_auc(seed=0, **pooling):
    embeddings = {"history": embedding("a", 8, "t", **pooling), "item": embedding("b", 8, "t")}
    settings = {"batch_size": 64, "optimizer": {"lr": 0.005}}
    recipe = make_recipe("dnn", slots="ab", dense=0, embeddings=embeddings, train=settings)
    recipe = replace(recipe, model=replace(recipe.model, hidden=[32]))
    model = OneProcess(resolve_tables(replace(recipe, job=replace(recipe.job, seed=seed)))[0])
    model.train_epoch(planted(recipe, 40_000, seed=0))
    test = planted(recipe, 2000, seed=1)
    scores, labels = model.predict(test).ravel(), test.labels.ravel()
    return (scores[labels == 1][:, None] > scores[labels == 0]).mean()


def test_attention_beats_the_mean_where_one_item_of_the_history_matters():
    mean = planted_auc(pooling="mean")
    assert mean > 0.6
    assert planted_auc(pooling="attention", query="b") > mean + 0.05


def changed(name, kind="dnn", **keys):
    embeddings = histories()
    embeddings[name] |= keys
    return make_recipe(kind, embeddings=embeddings)


@pytest.mark.parametrize(
    ("recipe", "where", "text"),
    [
        (changed("brand", dim=8), "latest.query", 'dim 8 in embedding "brand", but "latest" has'),
        (changed("seen", query=None), "seen.query", "needs the slot that weighs"),
        (changed("seen", query="dd"), "seen.query", 'no slot "dd"'),
        (changed("seen", query="c"), "seen.slots", "cannot be one of the lists"),
        (changed("item", slots=["b"]), "seen.query", 'Add an embedding with slots = ["d"]'),
        (changed("seen", output="cvm"), "seen.output", 'Use "vector"'),
        (changed("brand", query="d"), "brand.query", 'it is for pooling = "attention"'),
        (
            changed("seen", pooling="none", query=None),
            "seen.pooling",
            'is for model.kind = "torch"',
        ),
        (changed("latest", "fm", pooling="sum", query=None), "seen.pooling", "fm has none"),
    ],
)
def test_a_history_that_cannot_work_is_refused_by_key(recipe, where, text):
    with pytest.raises(RecipeError) as raised:
        check_model(recipe)
    (problem,) = raised.value.problems
    assert problem.where == f"model.embeddings.{where}"
    assert text in problem.text


@pytest.mark.parametrize(("lists", "columns"), [({}, ["a", "b"]), ({"a": "|"}, ["b"])])
def test_a_history_whose_cells_are_read_as_single_ids_draws_a_warning(lists, columns):
    recipe = make_recipe("dnn", embeddings=histories(), data={"format": "csv", "lists": lists})
    with WarningLog() as log:
        warn_of_single_ids(recipe)
    assert [each.column for each in log.warnings] == columns
    assert 'data.lists = { "b" = "|" }' in log.warnings[-1].text


def test_a_list_that_shares_its_querys_table_but_not_its_keys_gets_a_notice():
    recipe = make_recipe("dnn", embeddings=histories(), data={"namespaces": {"c": "d"}})
    (notice,) = namespace_notices(recipe)
    assert 'add a = "d" to data.namespaces' in notice
