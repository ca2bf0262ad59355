"""A user's `torch.nn.Module` as one layer, with its parameters and buffers in the dense vector."""

import contextlib
import copy
import functools
import hashlib
import os
import sys
import traceback
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pdtrain.core.arrays import F32, F32x2
from pdtrain.core.dense_layout import TensorKind
from pdtrain.core.errors import InputError, PdtrainError, did_you_mean, recipe_error
from pdtrain.models.layers.graph import Layer, Parameter, PassContext, ScratchMatrix
from pdtrain.models.layers.histories.unpooled import unpooled_layers
from pdtrain.models.layers.sparse import DenseInputs, Embeddings
from pdtrain.models.layers.torch_timers import PartTimer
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
        self.title = f"{model.module} in {model.file}"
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
            self.module: nn.Module = found(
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
        self._labels, self._loss = recipe.data.labels or ["label"], model.loss or ""
        if self._loss and not callable(getattr(self.module, self._loss, None)):
            hint = did_you_mean(self._loss, vars(found))
            raise recipe_error("model.loss", f'{self.title} has no method "{self._loss}"{hint}')
        self._pooled = self._root = torch.empty(0)  # the root is where the backward pass starts
        self._returned: object = None

    def initialize(self, tensors: dict[str, F32], seed: int) -> None:
        for each in self.parameters:
            _copy_out(self._initial[each.name], tensors[each.name])

    def time_parts(self, timers: Timers) -> None:
        if timers.enabled:
            for name, child in self.module.named_children():
                is_list = isinstance(child, nn.ModuleList | nn.ModuleDict)
                for inner, part in child.named_children() if is_list else [("", child)]:
                    PartTimer(f"module.{name}.{inner}".rstrip("."), part, timers, self._device)

    def forward(self, context: PassContext) -> F32x2:
        rows, training = len(context.batch), context.seed is not None
        if not self._has_started:
            self._start()
        self.load(context.tensors)
        self._pooled, dense, *self._lists = (
            torch.tensor(x.output, device=self._device) for x in self.inputs
        )
        self._pooled.requires_grad_(training)
        histories = [
            History(
                vectors.requires_grad_(training).view(rows, layer.longest, layer.width),
                torch.tensor(layer.lengths, device=self._device),
            )
            for layer, vectors in zip(self.unpooled.values(), self._lists, strict=True)
        ]
        seed = int(np.random.SeedSequence(context.seed or 0).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(seed)
        self.module.train(training)
        if rows == 1:  # a task can end on one row, which torch's batch normalisation refuses
            for part in self.module.modules():
                if isinstance(part, nn.modules.batchnorm._BatchNorm):
                    part.eval()
        with self._users_code("failed in forward"), torch.set_grad_enabled(training):
            self._returned = self.call(self._pooled, dense, histories)
            self._root = self.logits_of(self._returned, rows)
        return _copy_out(self._root, self._output.rows(rows))

    def load(self, tensors: dict[str, F32]) -> None:
        """Set the module's parameters and buffers."""
        with torch.no_grad():
            for name, tensor in self._state():
                # A counter, such as BatchNorm's, would depend on earlier batches: reset it.
                given = tensors.get(name)
                value = self._initial[name] if given is None else torch.tensor(given)
                tensor.copy_(value.view(tensor.shape))

    def call(self, pooled: Tensor, dense: Tensor, histories: list[History]) -> object:
        """Return what the module's `forward` does."""
        parts = torch.split(pooled, list(self._widths.values()), 1) if self._widths else ()
        by_slot: dict[str, Any] = dict(zip(self._widths, parts, strict=True))
        by_slot |= zip(self.unpooled, histories, strict=True)
        return self.module({slot: by_slot[slot] for slot in self._slots}, dense)

    def logits_of(self, returned: object, rows: int) -> Tensor:
        """Return [rows, width] from one tensor, or from a tensor for each label by name."""
        if not isinstance(returned, Mapping):
            return self._checked(returned, rows, self.width, "logits")
        if missing := [name for name in self._labels if name not in returned]:
            raise InputError(
                f'{self.title} returned no logits for the label "{missing[0]}". Its keys are: '
                + ", ".join(map(str, returned))
            )
        width = self.width // len(self._labels)
        parts = [self._checked(returned[n], rows, width, f'logits for "{n}"') for n in self._labels]
        return torch.cat(parts, 1)

    def _checked(self, logits: object, rows: int, width: int, what: str) -> Tensor:
        if isinstance(logits, Tensor) and logits.dim() == 1 and width == 1:
            logits = logits[:, None]
        if not isinstance(logits, Tensor) or logits.shape != (rows, width):
            raise InputError(
                f"{self.title} must return {what} of shape [{rows}, {width}] for a batch "
                f"of {rows} rows, but returned {_described(logits)}"
            )
        return logits

    def own_loss(self, labels: Sequence[NDArray[Any]], weights: Sequence[F32]) -> float:
        """After `forward`, call the method that `model.loss` names. Return the rows' sum."""
        arguments: list[object] = []
        for columns in (labels, weights):
            tensors = [torch.tensor(each, device=self._device) for each in columns]
            by_name = dict(zip(self._labels, tensors, strict=True))
            arguments.append(by_name if len(tensors) > 1 else tensors[0])
        with self._users_code(f"failed in {self._loss}"):
            mean = getattr(self.module, self._loss)(self._returned, *arguments)
        if not isinstance(mean, Tensor) or mean.dim() or not mean.requires_grad:
            raise InputError(
                f"{self._loss} of {self.title} must return the batch's mean loss, as a tensor of "
                f"one number that has a gradient, but returned {_described(mean)}"
            )
        self._root = mean * len(labels[0])
        return self._root.item()

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        given = None if self._loss else torch.tensor(gradient).to(self._root)
        state = dict(self._state())
        leaves = [self._pooled, *(state[name] for name in self._trained), *self._lists]
        with self._users_code("failed in backward"):
            of_pooled, *of_parameters = torch.autograd.grad(
                self._root, leaves, given, materialize_grads=True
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
            self.module.to(self._device)
        self._has_started = True

    def _state(self) -> list[tuple[str, Tensor]]:
        """Looked up each time, because a module may assign a new tensor to a buffer."""
        return [*self.module.named_parameters(), *self.module.named_buffers()]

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
            raise InputError(f"{self.title} {what}:\n{''.join(trace.format()).rstrip()}") from None


def choose_gpu(trainer: int) -> None:
    """Make "cuda" mean this trainer's GPU, on the calling thread. Trainers take them in turn."""
    if (gpus := torch.cuda.device_count()) > 1:
        torch.cuda.set_device(trainer % gpus)


def _described(value: object) -> object:
    return list(value.shape) if isinstance(value, Tensor) else type(value).__name__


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
