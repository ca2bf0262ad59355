import textwrap
from pathlib import Path

import numpy as np
import pytest

from pdtrain.check.model import check_model, try_model
from pdtrain.core.errors import InputError
from pdtrain.models.network import Network, PulledParameters
from pdtrain.recipe.load import load_recipe, with_overrides
from pdtrain.telemetry.timers import Timers
from tests.models.cases import (
    bits,
    embedding,
    make_batch,
    make_recipe,
    prepare,
    pull,
    several_embeddings,
    shuffled,
)
from tests.support.site import RECIPE, until

torch = pytest.importorskip("torch")

MLP = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, slots, dense, outputs, dropout=0.0):
        super().__init__()
        self.fc0 = nn.Linear(sum(slots.values()) + dense, 12)
        self.norm0 = nn.BatchNorm1d(12)
        self.rest = nn.ModuleList([nn.Dropout(dropout), nn.Linear(12, outputs)])
        self.unused = nn.Parameter(torch.tensor(1.0))
        self.frozen = nn.Parameter(torch.ones(2), requires_grad=False)

    def forward(self, embeddings, dense):
        x = self.norm0(self.fc0(torch.cat([*embeddings.values(), dense], 1))).relu()
        return self.rest[1](self.rest[0](x))
"""


def recipe_for(tmp_path, code=MLP, module="Net", **settings):
    (tmp_path / "net.py").write_text(textwrap.dedent(code))
    return make_recipe("torch", file=str(tmp_path / "net.py"), module=module, **settings)


@pytest.mark.parametrize("inputs", [{"embeddings": several_embeddings("dnn")}, {"slots": []}])
def test_a_module_trains_like_the_built_in_model_that_it_spells_out(tmp_path, inputs):
    recipe = make_recipe("dnn", hidden=[12], batch_norm=True, **inputs)
    batch = make_batch(recipe, ragged=True)
    built_in, lookup, pulled = prepare(recipe, batch)
    network = Network(recipe_for(tmp_path, **inputs), Timers())
    names = ["fc0.weight", "fc0.bias", "norm0.weight", "norm0.bias", "rest.1.weight", "rest.1.bias"]
    names += ["norm0.running_mean", "norm0.running_var"]
    same = PulledParameters(pulled.rows, pulled.counts, network.initial_dense())
    for name, tensor in zip(names, built_in.layout.tensors, strict=True):
        network.layout.views(same.dense)[name][...] = tensor.view(pulled.dense).T

    expected = built_in.train(batch, lookup, pulled, (0, 0))
    gradients = network.train(batch, lookup, same, (0, 0))
    tensors = network.layout.views(gradients.dense)
    for name, tensor in zip(names, built_in.layout.tensors, strict=True):
        np.testing.assert_allclose(tensors[name].T, tensor.view(expected.dense), atol=1e-4)
    for ours, theirs in zip(gradients.rows, expected.rows, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert not tensors["unused"].any()
    assert not tensors["frozen"].any()
    buffers = {each.name for each in network.layout.tensors if each.kind == "buffer"}
    assert buffers == {"frozen", "norm0.running_mean", "norm0.running_var"}
    predictions = built_in.predict(batch, lookup, pulled)
    np.testing.assert_allclose(network.predict(batch, lookup, same), predictions, atol=1e-5)


def example_recipe():
    model = load_recipe(Path(__file__).parents[3] / "recipes" / "attention.toml").model
    return make_recipe("torch", file=model.file, module=model.module, args={"heads": 3})


@pytest.mark.parametrize("example", [False, True])
def test_a_module_with_dropout_depends_on_its_arguments_alone(tmp_path, example):
    recipe = example_recipe() if example else recipe_for(tmp_path, args={"dropout": 0.5})
    batch = make_batch(recipe, 64)
    network, lookup, pulled = prepare(recipe, batch)
    expected = bits(network.train(batch, lookup, pulled, (1, 7)), lookup)
    torch.manual_seed(99)
    other = Network(recipe, Timers(enabled=False))
    assert (other.initial_dense() == network.initial_dense()).all()
    assert other.train(batch, lookup, pulled, (1, 8)).loss != expected[0]
    other.predict(batch, lookup, pulled)
    lookup, pulled = shuffled(lookup, pulled)
    assert bits(other.train(batch, lookup, pulled, (1, 7)), lookup) == expected


def test_a_batch_of_one_row_passes_through_batch_normalisation(tmp_path):
    recipe = recipe_for(tmp_path)
    batch = make_batch(recipe, 1)
    network, lookup, pulled = prepare(recipe, batch)
    gradients = network.train(batch, lookup, pulled, (0, 0))
    assert gradients.finite
    assert gradients.rows[0].any()


def test_each_submodule_is_timed_within_the_module(tmp_path):
    recipe, timers = recipe_for(tmp_path, args={"dropout": 0.5}), Timers()
    network, batch = Network(recipe, timers), make_batch(recipe)
    lookup = network.lookup(batch, 1)
    network.train(batch, lookup, pull(recipe, network, lookup), (0, 0))
    network.predict(batch, lookup, pull(recipe, network, lookup))
    summaries, _ = timers.summaries()
    for way in ("forward", "backward"):
        parts = [summaries[f"{way}/module.{name}"] for name in ("fc0", "norm0", "rest.0", "rest.1")]
        assert [each.count for each in parts] == [1] * 4
        assert sum(each.total_s for each in parts) <= summaries[f"{way}/module"].total_s


@pytest.mark.parametrize(
    ("old", "new", "texts"),
    [
        ("import torch\n", "import absent_package\n", ["could not be imported", 'net.py", line 2']),
        ("def forward", "def def", ["SyntaxError", 'net.py", line 14']),
        ("class Net", "class Nett", ['no torch.nn.Module class "Net" (did you mean "Nett"?)']),
        ("slots, dense, outputs, ", "", ["could not be built", "unexpected keyword"]),
        (" + dense, 12", ", 12", ["failed in forward", "x = self.norm0(", "shapes cannot be"]),
        ("Linear(12, outputs)", "Linear(12, 2)", ["shape [24, 1]", "returned [24, 2]"]),
        ("(x))\n", "(x)).detach()\n", ["failed in backward"]),
        ("return self.rest", "import os; os._exit(7); self.rest", ["process with status 7"]),
    ],
)
def test_the_check_shows_a_modules_mistake_with_the_users_traceback(tmp_path, old, new, texts):
    recipe = recipe_for(tmp_path, MLP.replace(old, new))
    with pytest.raises(InputError) as raised:
        try_model(check_model(recipe), make_batch(recipe))
    for text in texts:
        assert text in str(raised.value)
    assert "torch_layer.py" not in str(raised.value)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is at hand")
def test_cuda_is_refused_where_the_trainers_would_have_none(tmp_path):
    recipe = check_model(recipe_for(tmp_path, device="cuda"))
    with pytest.raises(InputError, match=r"model\.device"):
        try_model(recipe, make_batch(recipe))
    try_model(with_overrides(recipe, ["cluster.launcher=slurm"]), make_batch(recipe))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is at hand")
def test_cuda_gives_the_gradients_of_the_cpu(tmp_path):
    results = []
    for device in ("cpu", "cuda"):
        recipe = recipe_for(tmp_path, device=device)
        batch = make_batch(recipe, 4096)
        network, lookup, pulled = prepare(recipe, batch)
        results.append(network.train(batch, lookup, pulled, (0, 0)))
    np.testing.assert_allclose(results[1].dense, results[0].dense, rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(results[1].rows[0], results[0].rows[0], rtol=1e-3, atol=1e-2)


def test_a_module_that_looks_for_cuda_on_import_leaves_it_to_the_forks(tmp_path, monkeypatch):
    """PyTorch's own `is_available`, on stand-ins for the CUDA runtime and for NVML."""
    asked = []
    monkeypatch.delenv("PYTORCH_NVML_BASED_CUDA_CHECK", raising=False)
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: asked.append("NVML") or 0)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: asked.append("CUDA") or 0, False)
    Network(recipe_for(tmp_path, MLP + "torch.cuda.is_available()"), Timers())
    assert set(asked) == {"NVML"}


@pytest.mark.parametrize(("gpus", "expected"), [(0, []), (1, []), (3, [0, 1, 2, 0])])
def test_trainers_take_the_gpus_that_they_see_in_turn(monkeypatch, gpus, expected):
    from pdtrain.models.layers.torch_module import choose_gpu

    chosen = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    for trainer in range(4):
        choose_gpu(trainer)
    assert chosen == expected


@pytest.mark.slow
def test_a_trainer_chooses_its_gpu_by_its_index(site):
    two_gpus = "torch.cuda.device_count = lambda: 2\n"
    two_gpus += "torch.cuda.set_device = lambda gpu: print('took GPU', gpu, flush=True)\n"
    (site.path / "net.py").write_text(MLP + two_gpus)
    model = 'kind = "torch"\nfile = "net.py"\nmodule = "Net"\ndevice = "cuda"'
    (site.path / "recipe.toml").write_text(RECIPE.replace("hidden = [16]", model))
    job = site.train(cluster__launcher="manual", cluster__pservers=1)
    site.start("master", job)
    trainer = site.start("trainer", job, "--index", 1)
    until(lambda: "took GPU 1" in trainer.output, "the trainer to choose")


OWN_MEAN = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, slots, dense, outputs):
        super().__init__()
        self.fc = nn.Linear(sum(slots.values()), outputs)

    def forward(self, embeddings, dense):
        return self.fc(torch.cat([self.pooled(each) for each in embeddings.values()], 1))

    def pooled(self, given):
        if torch.is_tensor(given):
            return given
        vectors, lengths = given
        return vectors.sum(1) / lengths.clamp(min=1)[:, None]
"""


def own_mean_recipe(tmp_path, pooling):
    embeddings = {
        "lists": embedding("ac", 5, "one", pooling=pooling, max_length=2),
        "item": embedding("b", 5, "one"),
        "counted": embedding("d", 2, "two", "cvm", pooling),
    }
    return recipe_for(tmp_path, OWN_MEAN, embeddings=embeddings)


@pytest.mark.parametrize("ragged", [True, False])
def test_a_module_that_averages_unpooled_lists_trains_as_under_mean_pooling(tmp_path, ragged):
    results = []
    for pooling in ("none", "mean"):
        recipe = check_model(own_mean_recipe(tmp_path, pooling))
        batch = make_batch(recipe, ragged=ragged)
        network, lookup, pulled = prepare(recipe, batch)
        gradients = network.train(batch, lookup, pulled, (0, 0))
        results.append([network.predict(batch, lookup, pulled), gradients.dense, *gradients.rows])
    for unpooled, pooled in zip(*results, strict=True):
        assert pooled.any()
        np.testing.assert_allclose(unpooled, pooled, atol=1e-5)
