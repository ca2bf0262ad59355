import os
import subprocess
import sys

import numpy as np
import pytest

from tests.models.cases import embedding, make_batch, make_recipe, prepare, variants

pytest.importorskip("torch")

from tests.models.reference import Reference


def assert_gradient(ours, leaf, rows):
    """A gradient is a float32 sum over the rows, so its error grows with them."""
    expected = 0 if leaf.grad is None else leaf.grad.numpy()
    np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=max(1e-4, 1e-6 * rows))


@pytest.mark.parametrize(("recipe", "ragged"), variants())
def test_predictions_and_gradients_agree_with_pytorch(recipe, ragged):
    assert_agreement(recipe, 16, ragged)


@pytest.mark.parametrize("kind", ["deepfm", "dcn_v2", "dlrm"])
@pytest.mark.parametrize(
    ("rows", "dense", "dim", "hidden"),
    [(1, 17, 7, [1000, 7]), (7, 1, 17, [17, 1, 1000]), (17, 1000, 1, [7, 17]), (1000, 7, 1, [17])],
)
def test_they_agree_at_awkward_sizes(kind, rows, dense, dim, hidden):
    embeddings = {"features": embedding("ab", dim, "features")}
    shape = {"slots": "ab", "embeddings": embeddings, "dense": dense, "hidden": hidden}
    recipe = make_recipe(kind, batch_norm=rows > 7, cross_layers=1, **shape)
    assert_agreement(recipe, rows, ragged=False)


@pytest.mark.slow
def test_they_agree_with_bounds_checks_on():
    """The matrix kernel takes addresses, so its own tests put matrices beside forbidden pages."""
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-m", "not slow"]
    variables = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def assert_agreement(recipe, rows, ragged):
    assert_agreement_on(recipe, make_batch(recipe, rows, ragged=ragged))


def assert_agreement_on(recipe, batch):
    rows, ragged = len(batch), len(batch.weights) > 0
    network, lookup, pulled = prepare(recipe, batch)
    reference = Reference(recipe, network.layout, lookup, pulled)
    predictions = network.predict(batch, lookup, pulled)
    np.testing.assert_allclose(predictions, reference.predict(batch), atol=1e-5)

    gradients, loss = network.train(batch, lookup, pulled, (0, 0)), reference.loss(batch)
    loss.backward()
    assert gradients.loss == pytest.approx(loss.item(), rel=1e-5)
    assert gradients.weight == pytest.approx(batch.weights.sum() if ragged else rows)
    for ours, leaf in zip(gradients.rows, reference.rows.values(), strict=True):
        assert_gradient(ours, leaf, rows)
    for tensor in network.layout.tensors:
        ours, leaf = tensor.view(gradients.dense), reference.tensors[tensor.name]
        if tensor.kind == "buffer":
            change = reference.running[tensor.name] - leaf.detach()
            np.testing.assert_allclose(ours / len(batch), change, atol=1e-5)
        else:
            assert_gradient(ours, leaf, rows)
