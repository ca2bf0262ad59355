"""A torch module with several labels or a loss of its own, and as ONNX."""

import numpy as np
import pytest

from pdtrain.core.errors import InputError
from pdtrain.models.network import Network
from pdtrain.models.onnx import to_onnx
from pdtrain.telemetry.timers import Timers
from tests.models.cases import MIXED, embedding, make_batch, make_recipe, prepare
from tests.models.layers.test_torch_module import MLP, recipe_for
from tests.models.test_onnx import assert_onnx_agrees

BY_LABEL = """
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as logloss

class Net(nn.Module):
    def __init__(self, slots, dense, outputs):
        super().__init__()
        self.fc0 = nn.Linear(sum(slots.values()) + dense, outputs)
        self.log_variance = nn.Parameter(torch.zeros(()))

    def forward(self, embeddings, dense):
        click, spent, like = self.fc0(torch.cat([*embeddings.values(), dense], 1)).T
        return {"like": like, "spent": spent[:, None], "click": click, "other": None}

    def usual(self, outputs, labels, weights):
        total = weights["spent"] * (outputs["spent"][:, 0] - labels["spent"]) ** 2
        for name in ("click", "like"):
            total = total + logloss(outputs[name], labels[name], weights[name], reduction="none")
        return total.mean()

    def uncertain(self, *arguments):
        return self.usual(*arguments) * (-self.log_variance).exp() + self.log_variance

    def by_row(self, outputs, labels, weights):
        return outputs["like"]

    def broken(self, outputs, labels, weights):
        return labels["missing"]
"""
WITH_HISTORY = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, slots, dense, outputs):
        super().__init__()
        self.gru = nn.GRU(slots["a"], 3, batch_first=True)
        self.fc = nn.Linear(3 + slots["b"], outputs)

    def forward(self, embeddings, dense):
        (vectors, lengths), other = embeddings["a"], embeddings["b"]
        states, _ = self.gru(vectors)
        last = states[torch.arange(lengths.shape[0]), lengths - 1] * (lengths > 0)[:, None]
        pooled = other.vectors.tanh().sum(1) / (1 + other.lengths[:, None])
        return self.fc(torch.cat([last, pooled], 1))
"""


def trained(recipe):
    batch = make_batch(recipe, ragged=True)
    network, lookup, pulled = prepare(recipe, batch)
    tensors = network.layout.views(pulled.dense)
    weight = np.random.default_rng(0).uniform(-0.3, 0.3, (39, 3))
    tensors["fc0.weight"][...] = weight.T if recipe.model.kind == "torch" else weight
    tensors["fc0.bias"][...] = 0.1
    tensors.get("log_variance", np.zeros(1))[...] = 0
    predictions = network.predict(batch, lookup, pulled)
    gradients = network.train(batch, lookup, pulled, (0, 0))
    return predictions, gradients, network.layout.views(gradients.dense)


@pytest.mark.parametrize("loss", [None, "usual", "uncertain"])
def test_outputs_by_label_train_like_the_built_in_heads(tmp_path, loss):
    expected, built_in, of_built_in = trained(make_recipe("dnn", hidden=[], labels=MIXED))
    predictions, own, of_own = trained(recipe_for(tmp_path, BY_LABEL, labels=MIXED, loss=loss))
    np.testing.assert_allclose(predictions, expected, atol=1e-5)
    assert own.loss == pytest.approx(built_in.loss, rel=1e-5)
    np.testing.assert_allclose(own.rows[0], built_in.rows[0], atol=1e-4)
    np.testing.assert_allclose(of_own["fc0.weight"].T, of_built_in["fc0.weight"], atol=1e-4)
    # A parameter that only the loss reads is trained too.
    slope = 24 - built_in.loss if loss == "uncertain" else 0
    assert of_own["log_variance"] == pytest.approx(slope, rel=1e-5)


def test_the_loss_of_one_label_gets_tensors_and_is_used_only_when_named(tmp_path):
    code = MLP + (
        "\n    def loss(self, logits, labels, weights):\n"
        "        losses = nn.functional.cross_entropy(logits, labels, reduction='none')\n"
        "        return 2 * (weights * losses).mean()\n"
    )
    losses = []
    for loss in (None, "loss"):
        recipe = recipe_for(tmp_path, code, task="multiclass", loss=loss)
        network, lookup, pulled = prepare(recipe, batch := make_batch(recipe, ragged=True))
        losses.append(network.train(batch, lookup, pulled, (0, 0)).loss)
    assert losses[1] == pytest.approx(2 * losses[0], rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "usul"}, r'model\.loss: .* has no method "usul" \(did you mean "usual"'),
        ({"loss": "by_row"}, r"must return the batch's mean loss.* but returned \[24\]"),
        ({"loss": "broken"}, r"(?s)failed in broken.*net\.py.*KeyError: 'missing'"),
        ({"labels": {"click": {}, "buy": {}, "like": {}}}, 'no logits for the label "buy"'),
    ],
)
def test_a_mistake_in_the_outputs_or_the_loss_is_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        trained(recipe_for(tmp_path, BY_LABEL, **{"labels": MIXED} | settings))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "settings"),
    [
        (MLP, {"args": {"dropout": 0.5}, "slots": []}),
        (BY_LABEL, {"labels": MIXED}),
        (WITH_HISTORY, {"dense": 0, "embeddings": {"h": embedding("ab", 4, "t", pooling="none")}}),
    ],
    ids=["batch-norm", "by-label", "unpooled"],
)
def test_onnxruntime_predicts_what_the_module_does(tmp_path, code, settings):
    assert_onnx_agrees(recipe_for(tmp_path, code, **settings), ragged=True)


@pytest.mark.slow
@pytest.mark.parametrize("branch", ["dense.sum() > 0", "len(dense) > 3", "dense.shape[0] < 99"])
def test_a_module_that_pytorch_cannot_export_is_refused(tmp_path, branch):
    code = MLP.replace(
        "        x = ", f"        dense = dense if {branch} else -dense\n        x = "
    )
    recipe = recipe_for(tmp_path, code)
    with pytest.raises(InputError, match=r"(?s)cannot export Net in .*--format parquet"):
        to_onnx(recipe, Network(recipe, Timers()).initial_dense())
