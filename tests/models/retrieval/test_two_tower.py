"""The towers and their loss. Slot `d` is the item's id."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from pdtrain.check.model import check_model
from pdtrain.check.towers import check_items, tower_setting_problems
from pdtrain.core.errors import RecipeError
from pdtrain.data.input.batches import reorder
from pdtrain.models.network import Network
from pdtrain.models.onnx import to_onnx
from pdtrain.recipe.towers import TOWERS, with_embeddings_of
from pdtrain.telemetry.timers import Timers
from tests.models.cases import bits, embedding, make_batch, make_recipe, prepare, shuffled

ATTENDING = {
    "history": embedding("a", 5, "items", pooling="attention", query="b"),
    "others": embedding("bcd", 5, "items", "cvm", "mean"),
}


def towers(item=("d", "c", "x1"), **settings):
    return make_recipe("two_tower", item=list(item), **settings)


CASES = {
    "mlp": (towers(), 16, False),
    "ragged": (towers(batch_norm=True, temperature=0.5), 17, True),
    "sums": (towers("dc", dense=0, hidden=[]), 7, True),
    "attention": (towers(embeddings=ATTENDING, hidden=[17]), 9, True),
    "dense-query": (towers("d", slots="d", hidden=[1, 33]), 1, False),
    "several-blocks": (towers("d", slots="ad", dense=0, hidden=[], temperature=0.01), 257, False),
}


def reference_towers(reference, batch, training):
    import torch

    recipe, reference.training = reference.recipe, training
    fields = zip(*(reference.example(batch, row)[0] for row in range(len(batch))), strict=True)
    numbers = torch.tensor(batch.dense).double().T[..., None]
    inputs = [*map(torch.stack, fields), *numbers]
    names, layers = [*recipe.data.slots, *recipe.data.dense], len(recipe.model.hidden)
    for tower in TOWERS:
        named = zip(names, inputs, strict=True)
        own = [x for name, x in named if (name in recipe.model.item) == (tower == "item")]
        if layers:
            x = reference.hidden(torch.cat(own, 1), layers - 1, f"{tower}_")
            x = reference.linear(f"{tower}_fc{layers - 1}", x)
        else:
            x = sum(own)
        yield torch.nn.functional.normalize(x) * x.detach().any(1, keepdim=True)


def reference_loss(reference, batch):
    import torch

    from tests.models.reference import keys_of

    recipe = reference.recipe
    spec = next(each for each in recipe.model.embeddings.values() if "d" in each.slots)
    ids = [[(None, 0), *keys_of(recipe, batch, row, "d", spec)][-1][0] for row in range(len(batch))]
    counts, index = reference.counts[spec.table], reference.index[spec.table]
    clicks = torch.tensor([0 if key is None else counts[index[key], 1] for key in ids]).double()
    queries, items = reference_towers(reference, batch, training=True)
    logits = queries @ items.T / recipe.model.temperature - clicks.log1p()
    repeats = [[a == b and i != j for j, b in enumerate(ids)] for i, a in enumerate(ids)]
    losses = -logits.masked_fill(torch.tensor(repeats), -torch.inf).log_softmax(1).diagonal()
    return (losses * torch.tensor(batch.weights) if len(batch.weights) else losses).sum()


@pytest.mark.parametrize(("recipe", "rows", "ragged"), CASES.values(), ids=CASES)
def test_vectors_loss_and_gradients_agree_with_pytorch(recipe, rows, ragged):
    pytest.importorskip("torch")
    from tests.models.reference import Reference

    batch = make_batch(check_model(recipe), rows, ragged=ragged)
    network, lookup, pulled = prepare(recipe, batch)
    reference = Reference(recipe, network.layout, lookup, pulled)
    vectors = [each.detach().numpy() for each in reference_towers(reference, batch, False)]
    for tower, expected in zip(TOWERS, vectors, strict=True):
        np.testing.assert_allclose(
            network.output(tower, batch, lookup, pulled), expected, atol=1e-5
        )
    cosines = (vectors[0] * vectors[1]).sum(1, keepdims=True)
    np.testing.assert_allclose(network.predict(batch, lookup, pulled), cosines, atol=1e-5)

    gradients, loss = network.train(batch, lookup, pulled, (0, 0)), reference_loss(reference, batch)
    loss.backward()
    assert gradients.loss == pytest.approx(loss.item(), rel=1e-5)
    pairs = [*zip(gradients.rows, reference.rows.values(), strict=True)]
    trained = (each for each in network.layout.tensors if each.kind != "buffer")
    pairs += [(each.view(gradients.dense), reference.tensors[each.name]) for each in trained]
    largest = max(leaf.grad.abs().max().item() for _, leaf in pairs)
    for ours, leaf in pairs:
        np.testing.assert_allclose(ours, leaf.grad, rtol=1e-4, atol=1e-5 * largest)


@pytest.mark.parametrize(("recipe", "_", "ragged"), CASES.values(), ids=CASES)
def test_onnxruntime_gives_the_cosine_and_each_towers_vectors(recipe, _, ragged):
    onnxruntime = pytest.importorskip("onnxruntime")
    from tests.models.test_onnx import inputs_of

    batch = make_batch(recipe, 10, ragged=ragged)
    network, lookup, pulled = prepare(recipe, batch)
    inputs = inputs_of(with_embeddings_of(recipe, *TOWERS), batch)
    for tower in (None, *TOWERS):
        model, shapes = to_onnx(recipe, pulled.dense, tower)
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        (found,) = session.run(None, {name: inputs[name].astype(np.float32) for name in shapes})
        given = batch, lookup, pulled
        expected = network.output(tower, *given) if tower else network.predict(*given)
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_only_a_target_counts_as_a_click():
    recipe = towers("d", slots="ad")
    batch = dataclasses.replace(make_batch(recipe, 3), keys=np.uint64([7, 8, 8, 8, 8, 9]))
    (found,) = Network(recipe, Timers()).lookup(batch, 1).tables
    counts = dict(zip(found.keys.tolist(), found.counts.tolist(), strict=True))
    assert counts == {7: [1, 0], 8: [4, 2], 9: [1, 1]}


def test_no_bit_depends_on_the_order_of_the_keys_nor_a_prediction_on_other_rows():
    recipe = towers(embeddings=ATTENDING)
    batch = make_batch(recipe, 40, ragged=True)
    network, lookup, pulled = prepare(recipe, batch)
    other = shuffled(lookup, pulled)
    expected = bits(network.train(batch, lookup, pulled, (0, 0)), lookup)
    assert bits(network.train(batch, *other, (0, 0)), other[0]) == expected
    together = network.predict(batch, lookup, pulled)
    for rows in ([5], [39, 0, 17]):
        some = reorder(batch, np.array(rows), 4)
        network, *given = prepare(recipe, some)
        np.testing.assert_array_equal(network.predict(some, *given), together[rows])


CROSSED = {"crosses": [["a", "d"]], "buckets": {"x1": [0.0]}}
ACROSS = {
    "history": embedding("a", 5, "t", pooling="attention", query="d"),
    "id": embedding("d", 5, "t"),
}
UNEQUAL = {"short": embedding("abc", 4, "short"), "long": embedding("d", 8, "long")}


@pytest.mark.parametrize(
    ("recipe", "where", "text"),
    [
        (towers(data=CROSSED), "data.crosses", '"a_x_d" would be in both towers'),
        (towers(embeddings=ACROSS), "model.embeddings.history.query", '"d" would be in both'),
        (towers([]), "model.item", "The inputs are: x0, x1, x2, a"),
        (towers(["d", "e"]), "model.item", 'there is no input "e"'),
        (towers(["x0", "d"]), "model.item", "Put the id first"),
        (towers(data={"lists": {"d": "|"}}), "model.item", "not a column of single ids"),
        (towers(embeddings={"e": embedding("abc", 4, "t")}), "model.item", "in no embedding"),
        (towers("dabc", dense=0), "model.item", "the query tower has no input"),
        (towers(hidden=[]), "model.hidden", "leaves out x0, x2, x1"),
        (towers("d", hidden=[], dense=0, embeddings=UNEQUAL), "model.hidden", "long has 8"),
        (towers(data={"exclude": "c"}), "data.exclude", '"c" is in model.item'),
        (towers(data={"exclude": "e"}), "data.exclude", "id columns, which are: a, b."),
        (make_recipe("dnn", item=["d"]), "model.item", "dnn has no use for it"),
    ],
)
def test_towers_that_cannot_work_are_refused_by_key(recipe, where, text):
    with pytest.raises(RecipeError) as raised:
        check_model(recipe)
    (problem,) = raised.value.problems
    assert problem.where == where
    assert text in problem.text


def test_keys_that_the_kind_would_ignore_are_refused():
    recipe = towers(data={"label": "y", "group": "a", "eval_fraction": 0.1}, task="regression")
    keys = ["data.label", "model.task", "data.group", "data.items"]
    assert [problem.where for problem in tower_setting_problems(recipe)] == keys
    (problem,) = tower_setting_problems(make_recipe("dnn", data={"items": "items.csv"}))
    assert problem.where == "data.items"


def test_a_frozen_table_counts_no_targets_so_a_second_one_does():
    def frozen(embeddings):
        recipe = towers(embeddings={"all": embedding("abcd", 4, "all")} | embeddings)
        tables = recipe.tables | {"all": replace(recipe.tables["all"], frozen=True)}
        return check_model(replace(recipe, tables=tables))

    (notice,) = check_items(frozen({}))
    assert 'Add an embedding with slots = ["d"] and dim = 0' in notice
    mended = frozen({"counted": embedding("d", 0, "counted")})
    assert (check_items(mended), mended.target_table) == ([], "counted")
