import numpy as np
import pytest

from tests.models.cases import make_batch, prepare, variants

pytest.importorskip("torch")

from tests.models.reference import Reference


def assert_gradient(ours, leaf):
    expected = 0 if leaf.grad is None else leaf.grad.numpy()
    np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("recipe", "ragged"), variants())
def test_predictions_and_gradients_agree_with_pytorch(recipe, ragged):
    batch = make_batch(recipe, 16, ragged=ragged)
    network, lookup, pulled = prepare(recipe, batch)
    reference = Reference(recipe, network.layout, lookup, pulled)
    predictions = network.predict(batch, lookup, pulled)
    np.testing.assert_allclose(predictions, reference.predict(batch), atol=1e-5)

    gradients, loss = network.train(batch, lookup, pulled, (0, 0)), reference.loss(batch)
    loss.backward()
    assert gradients.loss == pytest.approx(loss.item(), rel=1e-5)
    assert gradients.weight == pytest.approx(batch.weights.sum() if ragged else 16)
    for ours, leaf in zip(gradients.rows, reference.rows.values(), strict=True):
        assert_gradient(ours, leaf)
    for tensor in network.layout.tensors:
        ours, leaf = tensor.view(gradients.dense), reference.tensors[tensor.name]
        if tensor.kind == "buffer":
            change = reference.running[tensor.name] - leaf.detach()
            np.testing.assert_allclose(ours / len(batch), change, atol=1e-5)
        else:
            assert_gradient(ours, leaf)
