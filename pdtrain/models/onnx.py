"""A built-in model as an ONNX graph, from looked-up rows and dense inputs to predictions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdtrain.core.arrays import F32
from pdtrain.core.errors import InputError, import_extra
from pdtrain.models.layers import dense, sparse
from pdtrain.models.layers.graph import Layer
from pdtrain.models.network import Network
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.timers import Timers

OPSET, IR_VERSION = 17, 8
OUTPUT = "prediction"


class _Builder:
    """Collects nodes. An input is declared when a layer first reads it."""

    def __init__(self, tensors: dict[str, F32]) -> None:
        self.onnx = import_extra("onnx", "onnx", "--format onnx")
        self.tensors = tensors
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: dict[str, Any] = {}

    def node(self, operator: str, *inputs: object, name: str = "", **attributes: object) -> str:
        """Add a node. An input that is not a value's name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, value: object) -> str:
        array, name = np.asarray(value), f"constant_{len(self.constants)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def declare(self, name: str, shape: Sequence[int | str]) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, shape)

    def input(self, name: str, *shape: int | str) -> str:
        self.inputs.setdefault(name, self.declare(name, ["examples", *shape]))
        return name

    def per_key(self, spec: sparse.EmbeddingSpec, what: str, *width: int) -> str:
        return self.input(f"{spec.name}.{what}", len(spec.slots), f"{spec.name}.keys", *width)

    def columns(self, value: str, start: int, stop: int) -> str:
        return self.node("Slice", value, [start], [stop], [-1])

    def rows(self, spec: sparse.EmbeddingSpec, start: int, stop: int) -> str:
        return self.columns(self.per_key(spec, "rows", spec.row_width), start, stop)

    def scaled(self, spec: sparse.EmbeddingSpec, value: str) -> str:
        return self.node("Mul", value, self.node("Unsqueeze", self.per_key(spec, "scales"), [3]))

    def total(self, value: str, *axes: int) -> str:
        return self.node("ReduceSum", value, axes, keepdims=0)


def to_onnx(recipe: Recipe, dense: F32) -> tuple[bytes, dict[str, list[int | str]]]:
    """Return the serialised model, and the shape of each of its inputs."""
    if recipe.model.kind == "torch":
        raise InputError(
            'model.kind = "torch" does not export to ONNX: the network is your own code. Use '
            "--format parquet, whose dense tensors have the names of your module's own"
        )
    network = Network(recipe, Timers(enabled=False))
    build = _Builder(network.layout.views(dense))
    values: dict[Layer, str] = {}
    for layer in network.layers:
        values[layer] = _emit(layer, build, *(values[each] for each in layer.inputs))
    outputs = {
        name: build.node("Sum", *(values[term] for term in terms))
        for name, terms in network.outputs.items()
    }
    predictions = [objective.to_onnx(build, outputs) for objective in network.objectives]
    build.node("Concat", *predictions, name=OUTPUT, axis=1)

    helper = build.onnx.helper
    output = build.declare(OUTPUT, ["examples", network.prediction_width])
    inputs = list(build.inputs.values())
    model = helper.make_model(
        helper.make_graph(build.nodes, recipe.model.kind, inputs, [output], build.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="pdtrain",
    )
    shapes = {
        each.name: [size.dim_param or size.dim_value for size in each.type.tensor_type.shape.dim]
        for each in inputs
    }
    return model.SerializeToString(), shapes


@functools.singledispatch
def _emit(layer: Layer, build: _Builder, *inputs: str) -> str:
    raise InputError(f"the layer {layer.name} ({type(layer).__name__}) does not export to ONNX")


@_emit.register
def _dense_inputs(layer: sparse.DenseInputs, build: _Builder) -> str:
    return build.input("dense", layer.width) if layer.width else ""


@_emit.register
def _embeddings(layer: sparse.Embeddings, build: _Builder) -> str:
    parts, places = [], []
    for spec, columns in zip(layer.specs, layer.columns, strict=True):
        output = build.rows(spec, int(spec.output == "vector"), spec.row_width)
        if spec.output == "cvm":
            logs = build.node("Log", build.node("Add", build.per_key(spec, "counts", 2), 1.0))
            show = build.columns(logs, 0, 1)
            rate = build.node("Sub", build.columns(logs, 1, 2), show)
            output = build.node("Concat", show, rate, output, axis=3)
        parts.append(build.node("Flatten", build.total(build.scaled(spec, output), 2)))
        places += [start + column for start in columns for column in range(spec.width)]
    if layer.width > layer.gradient_width:
        parts.append(build.input("dense", layer.width - layer.gradient_width))
        places += range(layer.gradient_width, layer.width)
    joined = build.node("Concat", *parts, axis=1)
    if places == sorted(places):
        return joined
    return build.node("Gather", joined, np.argsort(places), axis=1)


@_emit.register
def _first_order(layer: sparse.FirstOrder, build: _Builder) -> str:
    scaled = [build.scaled(spec, build.rows(spec, 0, 1)) for spec in layer.specs]
    return build.node("Sum", *(build.total(each, 1, 2) for each in scaled))


@_emit.register
def _second_order(layer: sparse.SecondOrder, build: _Builder) -> str:
    scaled = [build.scaled(each, build.rows(each, 1, each.row_width)) for each in layer.specs]
    sums = build.node("Sum", *(build.total(each, 1, 2) for each in scaled))
    squares = build.node("Sum", *(build.total(build.node("Mul", x, x), 1, 2) for x in scaled))
    pairs = build.node("Mul", build.node("Sub", build.node("Mul", sums, sums), squares), 0.5)
    return build.node("ReduceSum", pairs, [1]) if layer.summed else pairs


@_emit.register
def _linear(layer: dense.Linear, build: _Builder, x: str) -> str:
    bias = build.tensors[layer.bias]
    if not layer.inputs[0].width:
        return build.node("Identity", bias[None])
    output = build.node("Gemm", x, build.tensors[layer.weight], bias)
    return build.node("Relu", output) if layer.relu else output


@_emit.register
def _batch_norm(layer: dense.BatchNormRelu, build: _Builder, x: str) -> str:
    scale, shift, mean, variance = (build.tensors[each.name] for each in layer.parameters)
    statistics = (scale, shift, mean, np.maximum(variance, 0))
    return build.node(
        "Relu", build.node("BatchNormalization", x, *statistics, epsilon=layer.EPSILON)
    )


@_emit.register
def _dropout(layer: dense.Dropout, build: _Builder, x: str) -> str:
    return x


@_emit.register
def _concat(layer: dense.Concat, build: _Builder, *inputs: str) -> str:
    return build.node("Concat", *inputs, axis=1)


@_emit.register
def _cross(layer: dense.Cross, build: _Builder, first: str, mixed: str, last: str) -> str:
    return build.node("Add", build.node("Mul", first, mixed), last)


@_emit.register
def _pairwise_dots(layer: dense.PairwiseDots, build: _Builder, x: str) -> str:
    vectors = build.node("Reshape", x, [-1, layer.vectors, layer.dim])
    square = build.node("MatMul", vectors, build.node("Transpose", vectors, perm=[0, 2, 1]))
    return build.node("Gather", build.node("Flatten", square), layer.pairs, axis=1)
