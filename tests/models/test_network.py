import copy

import numpy as np
import pytest
from msgspec.structs import replace

from pdtrain.core.builtin.models import MODELS
from pdtrain.models.network import Network, PulledParameters
from pdtrain.recipe.load import with_overrides
from pdtrain.telemetry.timers import Timers
from tests.models.cases import (
    BUILT_IN,
    bits,
    make_batch,
    make_recipe,
    prepare,
    pull,
    several_embeddings,
    shuffled,
    variants,
)

REGULARIZED = {"clip_norm": 0.01, "l2_dense": 0.01, "l2_embeddings": 0.02}


def trained(recipe, batch):
    network, lookup, pulled = prepare(recipe, batch)
    return network.train(batch, lookup, pulled, (0, 0)), network, lookup, pulled


@pytest.mark.parametrize(
    ("recipe", "ragged"), [*variants(), (make_recipe("deepfm", dropout=0.3), False)]
)
def test_gradients_are_the_slopes_of_the_loss(recipe, ragged):
    batch = make_batch(recipe, 8, ragged=ragged)
    gradients, network, lookup, pulled = trained(recipe, batch)
    gradients, random = copy.deepcopy(gradients), np.random.default_rng(0)
    tensors = [each for each in network.layout.tensors if each.kind != "buffer"]
    pairs = [(each.view(pulled.dense), each.view(gradients.dense)) for each in tensors]
    for values, gradient in [*pairs, *zip(pulled.rows, gradients.rows, strict=True)]:
        original, errors = values.copy(), []
        for _ in range(5):
            direction, losses = random.normal(size=values.shape), []
            direction /= np.linalg.norm(direction)
            for step in (5e-4, -5e-4):
                values[...] = original + step * direction
                losses.append(network.train(batch, lookup, pulled, (0, 0)).loss)
            slope = (gradient * direction).sum()
            errors.append(abs((losses[0] - losses[1]) / 1e-3 - slope) / (0.2 + abs(slope)))
        values[...] = original
        assert np.median(errors) < 0.02  # a step may cross the kink of a ReLU


def misaligned(array, by):
    moved = np.empty(array.size + by, array.dtype)[by:].reshape(array.shape)
    moved[...] = array
    moved.flags.writeable = False
    return moved


@pytest.mark.parametrize("kind", BUILT_IN)
@pytest.mark.parametrize("ragged", [False, True])
def test_no_bit_depends_on_pservers_key_order_alignment_or_earlier_batches(kind, ragged):
    extras = {} if kind in ("lr", "fm") else {"dropout": 0.2, "batch_norm": True}
    recipe = make_recipe(
        kind,
        embeddings=several_embeddings(kind),
        hidden=[70, 33],
        dense=13,
        train=REGULARIZED,
        **extras,
    )
    batch = make_batch(recipe, 101, ragged=ragged, distinct=200)
    gradients, network, lookup, pulled = trained(recipe, batch)
    expected, predictions = bits(gradients, lookup), network.predict(batch, lookup, pulled)
    assert gradients.finite

    used = Network(recipe, Timers(enabled=False))
    poison = make_batch(recipe, 300, ragged=ragged, seed=5)
    poison_lookup = used.lookup(poison, 3)
    poisoned = pull(recipe, used, poison_lookup)
    for array in (poisoned.dense, *poisoned.rows):
        array.fill(np.nan)
    for pservers in (1, 3, 7):
        assert not used.train(poison, poison_lookup, poisoned, (1, 1)).finite
        lookup = used.lookup(batch, pservers)
        lookup, pulled = shuffled(lookup, pull(recipe, used, lookup), pservers)
        batch.dense = misaligned(batch.dense, pservers)
        rows, counts = (
            [misaligned(x, pservers) for x in each] for each in (pulled.rows, pulled.counts)
        )
        pulled = PulledParameters(rows, counts, misaligned(pulled.dense, pservers))
        assert bits(used.train(batch, lookup, pulled, (0, 0)), lookup) == expected
        assert used.predict(batch, lookup, pulled).tobytes() == predictions.tobytes()


@pytest.mark.parametrize(
    ("kind", "task"),
    [(kind, "binary") for kind in BUILT_IN]
    + [(kind, "multiclass") for kind in BUILT_IN if not MODELS[kind].several_labels],
)
def test_a_row_alone_gets_the_bits_that_it_gets_in_a_batch(kind, task):
    embeddings = several_embeddings(kind)
    recipe = make_recipe(kind, embeddings=embeddings, hidden=[300, 70], batch_norm=True, task=task)
    batch = make_batch(recipe, 601, ragged=True)  # more than are predicted at once
    network, lookup, pulled = prepare(recipe, batch)
    together = network.predict(batch, lookup, pulled)
    for start, stop in [(0, 1), (5, 6), (100, 101), (7, 9), (50, 67), (500, 601)]:
        some = batch.rows(start, stop)
        lookup = network.lookup(some, 1)
        alone = network.predict(some, lookup, pull(recipe, network, lookup))
        assert alone.tobytes() == together[start:stop].tobytes()


def test_dnn_is_paddles_mlp_over_the_slots_and_then_the_dense_inputs():
    recipe = make_recipe("dnn")
    batch = make_batch(recipe)
    network, lookup, pulled = prepare(recipe, batch)
    tensors = network.layout.views(pulled.dense)
    assert list(tensors) == [f"fc{k}.{part}" for k in range(3) for part in ("weight", "bias")]
    x = np.hstack([pulled.rows[0][lookup.indexes[0], 1:].reshape(len(batch), -1), batch.dense])
    for k in range(3):
        logits = x @ tensors[f"fc{k}.weight"] + tensors[f"fc{k}.bias"]
        x = np.maximum(logits, 0)
    expected = 1 / (1 + np.exp(-logits))
    np.testing.assert_allclose(network.predict(batch, lookup, pulled), expected, atol=1e-6)


def test_an_empty_batch_gives_zeros_also_after_a_full_one():
    recipe = make_recipe("deepfm", batch_norm=True, train=REGULARIZED)
    _, network, _, _ = trained(recipe, make_batch(recipe))
    empty = make_batch(recipe, 0)
    lookup = network.lookup(empty, 2)
    pulled = pull(recipe, network, lookup)
    gradients = network.train(empty, lookup, pulled, (0, 0))
    assert (gradients.loss, gradients.weight, gradients.finite) == (0, 0, True)
    assert not gradients.dense.any()
    assert gradients.rows[0].shape == (0, 10)
    assert network.predict(empty, lookup, pulled).shape == (0, 1)


def test_a_batch_without_any_key_trains_the_dense_part():
    recipe = make_recipe("deepfm")
    batch = make_batch(recipe, ragged=True)
    batch.keys, batch.values, batch.offsets = batch.keys[:0], batch.values[:0], batch.offsets * 0
    gradients, *_ = trained(recipe, batch)
    assert gradients.finite
    assert gradients.dense.any()


def test_l2_adds_to_weights_per_row_and_to_sparse_rows_per_occurrence():
    recipe = make_recipe("dnn", batch_norm=True)
    batch = make_batch(recipe)
    plain, network, lookup, pulled = trained(recipe, batch)
    decayed, *_ = trained(
        with_overrides(recipe, ["train={l2_dense=0.1, l2_embeddings=0.2}"]), batch
    )
    for tensor in network.layout.tensors:
        added = 24 * 0.1 * tensor.view(pulled.dense) * (tensor.kind == "weight")
        np.testing.assert_allclose(tensor.view(decayed.dense - plain.dense), added, atol=1e-5)
    occurrences = np.array([[(batch.keys == key).sum()] for key in lookup.tables[0].keys])
    added = 0.2 * occurrences * pulled.rows[0]
    np.testing.assert_allclose(decayed.rows[0] - plain.rows[0], added, atol=1e-5)


@pytest.mark.parametrize("share", [0.25, 2])
def test_clipping_bounds_the_norm_of_the_mean_gradient_and_spares_buffers(share):
    recipe = make_recipe("deepfm", batch_norm=True)
    batch = make_batch(recipe)
    plain, network, _, _ = trained(recipe, batch)
    end = network.layout.trained_blocks * 1024
    norm = np.linalg.norm(np.concatenate([plain.dense[:end], plain.rows[0].ravel()])) / 24
    clipped, *_ = trained(with_overrides(recipe, [f"train.clip_norm={norm * share}"]), batch)
    np.testing.assert_allclose(clipped.dense[:end], min(share, 1) * plain.dense[:end], rtol=1e-5)
    np.testing.assert_allclose(clipped.rows[0], min(share, 1) * plain.rows[0], rtol=1e-5)
    assert plain.dense[end:].any()
    assert (clipped.dense[end:] == plain.dense[end:]).all()


def test_a_table_can_take_the_mean_gradient_of_a_batch():
    recipe = make_recipe("deepfm")
    batch = make_batch(recipe)
    table = replace(recipe.tables["features"], scale_sparse_gradient_with_batch_size=False)
    mean, *_ = trained(replace(recipe, tables={"features": table}), batch)
    np.testing.assert_allclose(mean.rows[0] * 24, trained(recipe, batch)[0].rows[0], rtol=1e-6)


def test_dropout_is_drawn_from_seed_lane_and_step_and_is_off_in_prediction():
    recipe = make_recipe("dnn", dropout=0.25, hidden=[200])
    batch = make_batch(recipe, 100)
    network, lookup, pulled = prepare(recipe, batch)
    losses = [
        network.train(batch, lookup, pulled, draw).loss for draw in [(0, 1), (1, 0), (1, 1), (0, 1)]
    ]
    given, kept = (layer.output for layer in network.layers[1:3])
    assert (kept[given > 0] == 0).mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_allclose(kept[kept > 0], given[kept > 0] / 0.75, rtol=1e-6)
    reseeded = Network(with_overrides(recipe, ["job.seed=1"]), Timers())
    losses.append(reseeded.train(batch, lookup, pulled, (0, 1)).loss)
    assert losses[0] == losses[3]
    assert len(set(losses)) == 4
    without = Network(with_overrides(recipe, ["model.dropout=0"]), Timers())
    assert (network.predict(batch, lookup, pulled) == without.predict(batch, lookup, pulled)).all()


def test_predictions_are_corrected_for_dropped_negatives():
    recipe = make_recipe("lr")
    batch = make_batch(recipe)
    network, lookup, pulled = prepare(recipe, batch)
    sampled = network.predict(batch, lookup, pulled)
    corrected = Network(with_overrides(recipe, ["data.negative_rate=0.1"]), Timers())
    expected = sampled / (sampled + (1 - sampled) / 0.1)
    np.testing.assert_allclose(corrected.predict(batch, lookup, pulled), expected, rtol=1e-5)


def test_a_gradient_that_overflows_is_not_finite_although_the_loss_is():
    recipe = make_recipe("lr")
    batch = make_batch(recipe)
    network, lookup, pulled = prepare(recipe, batch)
    pulled.dense[:], batch.dense[:], batch.labels[:] = 0, 3e38, 0
    gradients = network.train(batch, lookup, pulled, (0, 0))
    assert np.isfinite(gradients.loss)
    assert not gradients.finite


def test_a_saturated_model_has_no_denormal_gradient():
    recipe = make_recipe("dnn")
    batch = make_batch(recipe)
    network, lookup, pulled = prepare(recipe, batch)
    network.layout.views(pulled.dense)["fc2.bias"][:], batch.labels[:] = -86, 0
    gradients = network.train(batch, lookup, pulled, (0, 0))
    assert gradients.finite
    assert not gradients.dense.any()


def test_initial_values_follow_the_seed_and_the_fan_in():
    recipe = make_recipe("deepfm")
    first, again, other = (
        Network(with_overrides(recipe, [f"job.seed={seed}"]), Timers()) for seed in (1, 1, 2)
    )
    assert (first.initial_dense() == again.initial_dense()).all()
    assert (first.initial_dense() != other.initial_dense()).any()
    weight = first.layout.views(first.initial_dense())["fc0.weight"]
    assert np.abs(weight).max() == pytest.approx(len(weight) ** -0.5, rel=0.02)


def test_the_network_and_each_layer_are_timed():
    recipe, timers = make_recipe("deepfm"), Timers()
    network, batch = Network(recipe, timers), make_batch(recipe)
    lookup = network.lookup(batch, 1)
    network.train(batch, lookup, pull(recipe, network, lookup), (0, 0))
    layers = ["", "/embeddings", "/wide", "/first_order", "/second_order", "/fc0", "/fc1", "/fc2"]
    names = {way + layer for way in ("forward", "backward") for layer in layers}
    assert set(timers.summaries()[0]) == names | {"forward/dense"}


def test_rows_of_the_wrong_shape_never_reach_a_kernel():
    recipe = make_recipe("lr")
    batch = make_batch(recipe)
    network, lookup, pulled = prepare(recipe, batch)
    pulled.rows[0] = pulled.rows[0][1:]
    with pytest.raises(ValueError, match="was pulled for"):
        network.predict(batch, lookup, pulled)
