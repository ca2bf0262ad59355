"""A user's torch module as an ONNX model, through PyTorch's exporter."""

import contextlib
import io
import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from pdtrain.core.arrays import F32
from pdtrain.core.errors import InputError, import_extra
from pdtrain.models.layers.torch_module import History, TorchLayer

OPSET = 18  # the lowest that the exporter writes
_ROWS, _KEYS = 5, 7  # of the example. A size of 0 or 1 would be taken for a constant


class _WithFlatInputs(nn.Module):
    def __init__(self, layer: TorchLayer) -> None:
        super().__init__()
        self.module, self._layer = layer.module, layer

    def forward(self, inputs: list[Tensor]) -> Tensor:
        given, nothing = iter(inputs), torch.zeros(inputs[0].shape[0], 0)
        pooled, dense = (next(given) if x.width else nothing for x in self._layer.inputs[:2])
        histories = [History(next(given), next(given)) for _ in self._layer.unpooled]
        return self._layer.logits_of(self._layer.call(pooled, dense, histories), pooled.shape[0])


def export_module(layer: TorchLayer, tensors: dict[str, F32]) -> Any:
    """Return a model whose one output is the logits.

    Its inputs are the pooled slots and the dense inputs, where it has any, and then each unpooled
    slot's vectors and lengths.
    """
    import_extra("onnxscript", "onnx", "--format onnx")
    layer.load(tensors)
    rows = {0: torch.export.Dim.DYNAMIC}
    inputs = [torch.ones(_ROWS, x.width) for x in layer.inputs[:2] if x.width]
    shapes = [rows] * len(inputs)
    for each in layer.unpooled.values():
        inputs += [torch.ones(_ROWS, _KEYS, each.width), torch.full([_ROWS], _KEYS)]
        shapes += [rows | {1: torch.export.Dim.DYNAMIC}, rows]
    logging.getLogger("torch").setLevel(logging.CRITICAL)
    logging.getLogger("torch.onnx").setLevel(logging.CRITICAL)
    try:
        # The exporter prints the graph that it had got to when it fails.
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            exported: Any = torch.onnx.export(
                _WithFlatInputs(layer).eval(), (inputs,), dynamic_shapes=(shapes,), dynamo=True,
                opset_version=OPSET, verbose=False,
            )  # fmt: skip
    except Exception as error:
        while error.__cause__ and isinstance(error.__cause__, Exception):
            error = error.__cause__
        raise _refusal(layer, str(error).strip().partition("\n\n")[0][:600]) from None
    # Where the module needs a size fixed or bounded, the exporter takes that for granted.
    model, ranges = exported.model_proto, exported.exported_program.range_constraints
    sizes = [each.type.tensor_type.shape.dim for each in model.graph.input]
    of_rows = {str(symbol): each for symbol, each in ranges.items()}.get(sizes[0][0].dim_param)
    if of_rows is None or of_rows.lower > 2 or of_rows.upper < 2**31:
        raise _refusal(layer, "it depends on the number of rows")
    if not all(
        size[axis].dim_param for size, axes in zip(sizes, shapes, strict=True) for axis in axes
    ):
        raise _refusal(layer, "it needs the lists, or the rows, to be of one length")
    return model


def _refusal(layer: TorchLayer, reason: str) -> InputError:
    return InputError(
        f"PyTorch cannot export {layer.title} to ONNX: {reason}\nIt needs a forward without "
        "branches on the data or on sizes, and with x.shape[0] in place of len(x). Or use "
        "--format parquet, whose dense tensors have the names of your module's own"
    )
