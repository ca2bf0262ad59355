"""A model as an ONNX graph, from looked-up rows and dense inputs to predictions."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pdtrain.core.arrays import F32
from pdtrain.core.errors import InputError, import_extra
from pdtrain.models.layers import cross, dense, experts, pairwise_dots, sparse, towers
from pdtrain.models.layers.embedding_spec import EmbeddingSpec
from pdtrain.models.layers.graph import Layer
from pdtrain.models.layers.histories.unpooled import Unpooled
from pdtrain.models.network import Network
from pdtrain.models.zoo import layers_of
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.timers import Timers

if TYPE_CHECKING:
    from pdtrain.models.layers.histories.attention import Attention
    from pdtrain.models.layers.torch_module import TorchLayer

OPSET, IR_VERSION = 17, 8  # a torch module raises them, so use only operators that 18 left alone
OUTPUT, TOWER_OUTPUT = "prediction", "vector"


class _Builder:
    """Collects nodes. An input is declared when a layer first reads it."""

    def __init__(self, tensors: dict[str, F32]) -> None:
        self.onnx = import_extra("onnx", "onnx", "--format onnx")
        self.tensors = tensors
        self.opsets = [self.onnx.helper.make_opsetid("", OPSET)]
        self.ir_version = IR_VERSION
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

    def include(self, model: Any, *inputs: str) -> str:
        """Add the nodes of another model, which has one output. Its versions become ours."""
        graph = self.onnx.compose.add_prefix(model, "module/").graph
        for value, declared in zip(inputs, graph.input, strict=True):
            self.node("Identity", value, name=declared.name)
        for node in graph.node:
            del node.metadata_props[:]  # they hold the paths of source files
        self.nodes += graph.node
        self.constants += graph.initializer
        self.opsets, self.ir_version = list(model.opset_import), model.ir_version
        return str(graph.output[0].name)

    def declare(self, name: str, shape: Sequence[int | str]) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, shape)

    def input(self, name: str, *shape: int | str) -> str:
        self.inputs.setdefault(name, self.declare(name, ["examples", *shape]))
        return name

    def per_key(self, spec: EmbeddingSpec, what: str, *width: int) -> str:
        return self.input(f"{spec.name}.{what}", len(spec.slots), f"{spec.name}.keys", *width)

    def columns(self, value: str, start: int, stop: int) -> str:
        return self.node("Slice", value, [start], [stop], [-1])

    def split(self, value: str, layer: Layer, groups: int) -> str:
        """Reshape a layer's output to [examples, groups, columns of a group]."""
        return self.node("Reshape", value, [-1, groups, layer.width // groups])

    def rows(self, spec: EmbeddingSpec, start: int, stop: int) -> str:
        return self.columns(self.per_key(spec, "rows", spec.row_width), start, stop)

    def valued(self, spec: EmbeddingSpec, value: str) -> str:
        return self.node("Mul", value, self.node("Unsqueeze", self.per_key(spec, "scales"), [3]))

    def scaled(self, spec: EmbeddingSpec, value: str) -> str:
        """Return what is summed over the keys. The scales of a mean are given as divided."""
        if spec.pooling != "attention":
            return self.valued(spec, value)
        lengths = self.node("Unsqueeze", self.node("Max", self.lengths(spec), 1.0), [2, 3])
        return self.node("Div", self.valued(spec, value), lengths)

    def lengths(self, spec: EmbeddingSpec) -> str:
        return self.input(f"{spec.name}.lengths", len(spec.slots))

    def outputs(self, spec: EmbeddingSpec) -> str:
        """Return the columns that the embedding's `output` names, for each key."""
        output = self.rows(spec, int(spec.output == "vector"), spec.row_width)
        if spec.output != "cvm":
            return output
        logs = self.node("Log", self.node("Add", self.per_key(spec, "counts", 2), 1.0))
        show = self.columns(logs, 0, 1)
        rate = self.node("Sub", self.columns(logs, 1, 2), show)
        return self.node("Concat", show, rate, output, axis=3)

    def total(self, value: str, *axes: int) -> str:
        return self.node("ReduceSum", value, axes, keepdims=0)


def to_onnx(
    recipe: Recipe, dense: F32, tower: str | None = None
) -> tuple[bytes, dict[str, list[int | str]]]:
    """Return the serialised model, or one tower of it, and the shape of each of its inputs."""
    network = Network(recipe, Timers(enabled=False))
    if recipe.model.kind == "torch":  # its class cannot be imported without PyTorch
        _emit.register(type(network.layers[-1]), _torch_module)
    build = _Builder(network.layout.views(dense))
    values: dict[Layer, str] = {}
    terms_of = {tower: network.outputs[tower]} if tower else network.outputs
    for layer in layers_of(terms_of):
        values[layer] = _emit(layer, build, *(values[each] for each in layer.inputs))
    outputs = {
        name: build.node("Sum", *(values[term] for term in terms))
        for name, terms in terms_of.items()
    }
    if tower:
        name, width, parts = TOWER_OUTPUT, terms_of[tower][0].width, [outputs[tower]]
    else:
        name, width = OUTPUT, network.prediction_width
        parts = [objective.to_onnx(build, outputs) for objective in network.objectives]
    output = build.declare(build.node("Concat", *parts, name=name, axis=1), ["examples", width])

    helper = build.onnx.helper
    inputs = list(build.inputs.values())
    model = helper.make_model(
        helper.make_graph(build.nodes, recipe.model.kind, inputs, [output], build.constants),
        opset_imports=build.opsets,
        ir_version=build.ir_version,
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
    if not layer.width:
        return ""
    parts: list[str] = []
    places: list[int] = []
    for spec, columns in zip(layer.specs, layer.columns, strict=True):
        if not spec.query:
            parts.append(
                build.node("Flatten", build.total(build.scaled(spec, build.outputs(spec)), 2))
            )
            places += [start + column for start in columns for column in range(spec.width)]
    sums = build.node("Concat", *parts, axis=1) if layer.attentions else ""
    for each in layer.attentions:
        start = places.index(each.query_columns.start)
        parts.append(_attention(each, build, build.columns(sums, start, start + each.spec.dim)))
        places += range(each.column, each.column + each.spec.width)
    if layer.width > layer.gradient_width:
        parts.append(build.input("dense", layer.width - layer.gradient_width))
        places += range(layer.gradient_width, layer.width)
    joined = build.node("Concat", *parts, axis=1)
    if places == sorted(places):
        return joined
    return build.node("Gather", joined, np.argsort(places), axis=1)


def _attention(part: "Attention", build: _Builder, query: str) -> str:
    spec, node = part.spec, build.node
    weight, bias, score_weight = (build.tensors[each.name] for each in part.parameters)
    field = spec.slots.tolist().index(part.slot)
    keys = node("Gather", build.valued(spec, build.outputs(spec)), field, axis=1)
    queries = node("Expand", node("Unsqueeze", query, [1]), node("Shape", keys))
    inputs = queries, keys, node("Sub", queries, keys), node("Mul", queries, keys)
    hidden = node(
        "Relu", node("Add", node("MatMul", node("Concat", *inputs, axis=2), weight), bias)
    )
    scores = node("MatMul", hidden, score_weight)
    count = node("Cast", node("Gather", node("Shape", keys), 1), to=build.onnx.TensorProto.FLOAT)
    places = node("Unsqueeze", node("Range", 0.0, count, 1.0), [0, 2])
    lengths = node("Unsqueeze", build.columns(build.lengths(spec), field, field + 1), [2])
    # Padding gets no share, except in an empty list, which is all zeros.
    shares = node("Softmax", node("Where", node("Less", places, lengths), scores, -1e30), axis=1)
    pooled = build.total(node("Mul", keys, shares), 1)
    if spec.width == spec.dim:
        return pooled
    return node("Concat", pooled, node("Mul", pooled, query), axis=1)


@_emit.register
def _unpooled(layer: Unpooled, build: _Builder) -> str:
    field = layer.spec.slots.tolist().index(layer.slot)
    return build.node("Gather", build.valued(layer.spec, build.outputs(layer.spec)), field, axis=1)


def _torch_module(
    layer: "TorchLayer", build: _Builder, pooled: str, dense: str, *lists: str
) -> str:
    from pdtrain.models.layers.torch_onnx import export_module

    inputs = list(filter(None, [pooled, dense]))
    for each, vectors in zip(layer.unpooled.values(), lists, strict=True):
        field = each.spec.slots.tolist().index(each.slot)
        lengths = build.node("Gather", build.lengths(each.spec), field, axis=1)
        inputs += [vectors, build.node("Cast", lengths, to=build.onnx.TensorProto.INT64)]
    return build.include(export_module(layer, build.tensors), *inputs)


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
def _grouped_linear(layer: experts.GroupedLinear, build: _Builder, x: str) -> str:
    by_group = build.node(
        "Transpose", build.split(x, layer.inputs[0], layer.groups), perm=[1, 0, 2]
    )
    products = build.node("MatMul", by_group, build.tensors[layer.weight])
    joined = build.node("Flatten", build.node("Transpose", products, perm=[1, 0, 2]))
    output = build.node("Add", joined, build.tensors[layer.bias])
    return build.node("Relu", output) if layer.relu else output


@_emit.register
def _gated_mixture(layer: experts.GatedMixture, build: _Builder, x: str, gates: str) -> str:
    logits = build.split(gates, layer.inputs[1], layer.inputs[1].width // layer.count)
    by_expert = build.split(x, layer.inputs[0], layer.count)
    return build.node("Flatten", build.node("MatMul", build.node("Softmax", logits), by_expert))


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
def _cross(layer: cross.Cross, build: _Builder, first: str, mixed: str, last: str) -> str:
    return build.node("Add", build.node("Mul", first, mixed), last)


@_emit.register
def _pairwise_dots(layer: pairwise_dots.PairwiseDots, build: _Builder, x: str) -> str:
    vectors = build.node("Reshape", x, [-1, layer.vectors, layer.dim])
    square = build.node("MatMul", vectors, build.node("Transpose", vectors, perm=[0, 2, 1]))
    pairs = np.ravel_multi_index(np.triu_indices(layer.vectors, 1), (layer.vectors,) * 2)
    return build.node("Gather", build.node("Flatten", square), pairs, axis=1)


@_emit.register
def _dense_columns(layer: sparse.DenseColumns, build: _Builder) -> str:
    return build.node("Gather", build.input("dense", layer.dense_width), layer.columns, axis=1)


@_emit.register
def _vector_sum(layer: towers.VectorSum, build: _Builder, x: str) -> str:
    return build.total(build.node("Reshape", x, [0, -1, layer.width]), 1)


@_emit.register
def _unit_length(layer: towers.UnitLength, build: _Builder, x: str) -> str:
    squares = build.node("ReduceSum", build.node("Mul", x, x), [1])
    units = build.node("Div", x, build.node("Sqrt", squares))
    return build.node("Where", build.node("Less", squares, layer.LEAST_SQUARES), 0.0, units)
