"""A user's `torch.nn.Module` as one layer, with its parameters and buffers in the dense vector."""

import contextlib
import copy
import functools
import hashlib
import os
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pdtrain.core.arrays import F32, F32x2
from pdtrain.core.dense_layout import TensorKind
from pdtrain.core.errors import InputError, PdtrainError, did_you_mean, recipe_error
from pdtrain.models.layers.graph import Layer, Parameter, PassContext, ScratchMatrix
from pdtrain.models.layers.histories.unpooled import unpooled_layers
from pdtrain.models.layers.sparse import DenseInputs, Embeddings
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.timers import Timers


class History(NamedTuple):
    """What a module gets for a slot with `pooling = "none"`."""

    vectors: Tensor  # rows × the longest list × width, with zeros after a row's own
    lengths: Tensor  # rows, int64


class TorchLayer(Layer):
    """Calls `module(embeddings, dense)`. The module keeps nothing from one batch to the next."""

    def __init__(self, recipe: Recipe, outputs: int) -> None:
        model, embeddings = recipe.model, Embeddings(recipe, with_dense=False)
        self.unpooled = unpooled_layers(recipe)
        super().__init__(
            "module", [embeddings, DenseInputs(recipe), *self.unpooled.values()], outputs
        )
        # Until the first batch, no thread starts and no device is touched: the process may yet
        # fork, or be a pserver's, which needs only the layout.
        torch.set_num_threads(1)
        # Otherwise `torch.cuda.is_available()` in the module's file would break CUDA for forks.
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        self._threads, self._has_started = recipe.cluster.blas_threads, False
        self._device = torch.device(model.device)
        self._title = f"{model.module} in {model.file}"
        self._widths: dict[str, int] = {}
        for slot, spec in embeddings.fields:
            name = recipe.data.slots[slot]
            self._widths[name] = self._widths.get(name, 0) + spec.width
        widths = self._widths | {slot: each.width for slot, each in self.unpooled.items()}
        self._slots = {slot: widths[slot] for slot in recipe.data.slots if slot in widths}
        with self._users_code("could not be imported"):
            found = _load_class(Path(model.file or ""), model.module or "")
        with self._users_code("could not be built"), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(recipe.job.seed)
            self._module: nn.Module = found(
                slots=dict(self._slots),
                dense=recipe.data.dense_width,
                outputs=outputs,
                **copy.deepcopy(model.args),
            )
            self._initial = {name: each.detach().clone() for name, each in self._state()}
        self._trained = [name for name, each in self._state() if each.requires_grad]
        self.parameters = [
            Parameter(name, tuple(each.shape) or (1,), self._kind(name, each))
            for name, each in self._initial.items()
            if each.is_floating_point()
        ]
        self._input_gradient = ScratchMatrix(embeddings.width)
        self._pooled = self._logits = torch.empty(0)

    def initialize(self, tensors: dict[str, F32], seed: int) -> None:
        for each in self.parameters:
            _copy_out(self._initial[each.name], tensors[each.name])

    def time_parts(self, timers: Timers) -> None:
        if timers.enabled:
            for name, child in self._module.named_children():
                is_list = isinstance(child, nn.ModuleList | nn.ModuleDict)
                for inner, part in child.named_children() if is_list else [("", child)]:
                    _PartTimer(f"module.{name}.{inner}".rstrip("."), part, timers, self._device)

    def forward(self, context: PassContext) -> F32x2:
        rows, training = len(context.batch), context.seed is not None
        if not self._has_started:
            self._start()
        with torch.no_grad():
            for name, tensor in self._state():
                # A counter, such as BatchNorm's, would depend on earlier batches: reset it.
                given = context.tensors.get(name)
                value = self._initial[name] if given is None else torch.tensor(given)
                tensor.copy_(value.view(tensor.shape))
        self._pooled, dense, *self._lists = (
            torch.tensor(x.output, device=self._device) for x in self.inputs
        )
        self._pooled.requires_grad_(training)
        parts = torch.split(self._pooled, list(self._widths.values()), 1) if self._widths else ()
        by_slot: dict[str, Any] = dict(zip(self._widths, parts, strict=True))
        for (slot, layer), vectors in zip(self.unpooled.items(), self._lists, strict=True):
            vectors = vectors.requires_grad_(training).view(rows, layer.longest, layer.width)
            by_slot[slot] = History(vectors, torch.tensor(layer.lengths, device=self._device))
        seed = int(np.random.SeedSequence(context.seed or 0).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(seed)
        self._module.train(training)
        if rows == 1:  # a task can end on one row, which torch's batch normalisation refuses
            for part in self._module.modules():
                if isinstance(part, nn.modules.batchnorm._BatchNorm):
                    part.eval()
        with self._users_code("failed in forward"), torch.set_grad_enabled(training):
            logits = self._module({slot: by_slot[slot] for slot in self._slots}, dense)
        shapes = [(rows, self.width), (rows,)] if self.width == 1 else [(rows, self.width)]
        if not isinstance(logits, Tensor) or logits.shape not in shapes:
            got = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"{self._title} must return logits of shape [{rows}, {self.width}] for a batch "
                f"of {rows} rows, but returned {got}"
            )
        self._logits = logits
        return _copy_out(logits, self._output.rows(rows))

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        given = torch.tensor(gradient).to(self._logits).view(self._logits.shape)
        state = dict(self._state())
        leaves = [self._pooled, *(state[name] for name in self._trained), *self._lists]
        with self._users_code("failed in backward"):
            of_pooled, *of_parameters = torch.autograd.grad(
                self._logits, leaves, given, materialize_grads=True
            )
        for layer in reversed(self.unpooled.values()):
            layer.add_gradient(_copy_out(of_parameters.pop(), np.empty_like(layer.output)))
        gradients = dict(zip(self._trained, of_parameters, strict=True))
        for name, tensor in state.items():
            if name in gradients:
                _copy_out(gradients[name], context.tensor_gradients[name])
            elif name in context.tensors:
                push = _copy_out(tensor, context.tensor_gradients[name])
                push -= context.tensors[name]
                push *= len(gradient)
        self.inputs[0].add_gradient(_copy_out(of_pooled, self._input_gradient.rows(len(gradient))))

    def _start(self) -> None:
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise recipe_error(
                "model.device",
                'PyTorch finds no CUDA device here. Use "cpu" or, under a scheduler, ask for one '
                "with cluster.resources.trainer.gpus",
            )
        torch.set_num_threads(self._threads)
        with self._users_code(f"could not be moved to {self._device}"):
            self._module.to(self._device)
        self._has_started = True

    def _state(self) -> list[tuple[str, Tensor]]:
        """Looked up each time, because a module may assign a new tensor to a buffer."""
        return [*self._module.named_parameters(), *self._module.named_buffers()]

    def _kind(self, name: str, tensor: Tensor) -> TensorKind:
        if name not in self._trained:
            return "buffer"
        return "weight" if tensor.dim() > 1 else "bias"

    @contextlib.contextmanager
    def _users_code(self, what: str) -> Iterator[None]:
        """Turn an exception into a message with the user's part of the traceback."""
        try:
            yield
        except PdtrainError:
            raise
        except (Exception, SystemExit) as error:
            trace = traceback.TracebackException.from_exception(error)
            hidden = (__file__, contextlib.__file__, os.path.dirname(torch.__file__) + os.sep)
            trace.stack[:] = [each for each in trace.stack if not each.filename.startswith(hidden)]
            raise InputError(f"{self._title} {what}:\n{''.join(trace.format()).rstrip()}") from None


def choose_gpu(trainer: int) -> None:
    """Make "cuda" mean this trainer's GPU, on the calling thread. Trainers take them in turn."""
    if (gpus := torch.cuda.device_count()) > 1:
        torch.cuda.set_device(trainer % gpus)


class _PartTimer:
    """Times a submodule's forward pass, and the autograd nodes that it made."""

    def __init__(self, name: str, part: nn.Module, timers: Timers, device: torch.device) -> None:
        self._forward, self._backward = (
            timers.timed(f"{way}/{name}") for way in ("forward", "backward")
        )
        self._device = device
        part.register_forward_pre_hook(self._before)
        part.register_forward_hook(self._after)

    def _before(self, part: nn.Module, inputs: Any) -> None:
        if torch.is_grad_enabled():
            self._wait()
            self._forward.__enter__()

    def _after(self, part: nn.Module, inputs: Any, output: Any) -> None:
        if not torch.is_grad_enabled():
            return
        self._wait()
        self._forward.__exit__(None, None, None)
        output = output[0] if isinstance(output, tuple) and output else output
        if not isinstance(output, Tensor) or output.grad_fn is None:
            return
        # Hooks on the graph's own nodes add none to it, so timing changes no bit.
        outside = {getattr(each, "grad_fn", None) for each in inputs}
        if output.grad_fn not in outside:
            output.grad_fn.register_prehook(self._start)
            _earliest(output.grad_fn, outside).register_hook(self._stop)

    def _start(self, *_: object) -> None:
        self._wait()
        self._backward.__enter__()

    def _stop(self, *_: object) -> None:
        self._wait()
        self._backward.__exit__(None, None, None)

    def _wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()


def _earliest(last: Any, outside: set[Any]) -> Any:
    """Return the first-made autograd node after those `outside`: backward runs it last."""
    seen, queue = {last}, [last]
    while queue:
        for node, _ in queue.pop().next_functions:
            if node is not None and node not in outside and node not in seen:
                seen.add(node)
                queue.append(node)
    return min(seen, key=lambda node: node._sequence_nr())


def _copy_out(tensor: Tensor, target: F32) -> F32:
    """Copy a tensor off its device, and wait until the copy and any cast have completed."""
    torch.from_numpy(target).copy_(tensor.detach().reshape(target.shape), non_blocking=False)
    return target


def _load_class(path: Path, name: str) -> Any:
    module = _run_file(path, path.read_bytes())
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, nn.Module)
    }
    if name not in classes:
        raise recipe_error(
            "model.module",
            f'{path} has no torch.nn.Module class "{name}"{did_you_mean(name, classes)}',
        )
    return classes[name]


@functools.cache
def _run_file(path: Path, code: bytes) -> types.ModuleType:
    """Run a file once, as a module that can import the files beside it."""
    module = types.ModuleType(f"_pdtrain_model_{hashlib.sha256(code).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(code, path, "exec"), vars(module))
    return module
