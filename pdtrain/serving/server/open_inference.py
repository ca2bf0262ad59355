"""The Open Inference Protocol's messages, with Triton's extension for binary tensors.

There is a tensor for each column, whose first dimension is the rows. A tensor of one row among
longer ones holds for every row. A missing value is an empty text, NaN or null, and those also pad
the rows of a column of lists.
"""

import math
import struct
from typing import Annotated, Any

import msgspec
import numpy as np

import pdtrain
from pdtrain.core.arrays import F32x2
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import ColumnIndex
from pdtrain.recipe.data import Data
from pdtrain.serving.server.limits import require_rows_within_limit

OUTPUT = "predictions"
SERVER_METADATA = {
    "name": "pdtrain",
    "version": pdtrain.__version__,
    "extensions": ["binary_tensor_data"],
}
_NUMBER_TYPES = {"BOOL": np.dtype("?")} | {
    f"{name}{bits}": np.dtype(f"<{code}{bits // 8}")
    for name, code, least in (("INT", "i", 8), ("UINT", "u", 8), ("FP", "f", 16))
    for bits in (8, 16, 32, 64)
    if bits >= least
}
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}}
_LENGTH = struct.Struct("<I")
Count = Annotated[int, msgspec.Meta(ge=0)]


class _Parameters(msgspec.Struct):
    binary_data_size: Count | None = None


class _Input(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(max_length=1000)]
    shape: Annotated[list[Count], msgspec.Meta(max_length=8)]
    datatype: str
    data: list[Any] | None = None
    parameters: _Parameters | None = None


class _Output(msgspec.Struct):
    name: str


class InferenceRequest(msgspec.Struct):
    """The JSON of a request to `infer`. Fields that a client adds are ignored."""

    inputs: list[_Input]
    id: str | None = None
    outputs: list[_Output] | None = None


def model_metadata(name: str, data: Data, width: int) -> dict[str, Any]:
    texts = {*(data.sparse or ()), *data.crossed_columns}
    inputs = [
        {"name": each, "datatype": "BYTES", "shape": [-1]}
        if each in texts
        else {"name": each, "datatype": "FP32", "shape": _shape(-1, data.width_of(each))}
        for each in data.input_columns
    ]
    outputs = [{"name": OUTPUT, "datatype": "FP32", "shape": _shape(-1, width)}]
    return {"name": name, "platform": "pdtrain", "inputs": inputs, "outputs": outputs}


def inference_response(
    request: InferenceRequest, name: str, step: int, predictions: F32x2
) -> dict[str, Any]:
    shape, values = _shape(*predictions.shape), predictions.ravel().tolist()
    return ({} if request.id is None else {"id": request.id}) | {
        "model_name": name,
        "model_version": str(step),
        "parameters": {"step": step},
        "outputs": [{"name": OUTPUT, "datatype": "FP32", "shape": shape, "data": values}],
    }


def columns_of(
    request: InferenceRequest, binary: memoryview, data: Data
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Return the columns, and the shared values. `binary` is what follows the JSON."""
    for output in request.outputs or ():
        if output.name != OUTPUT:
            raise InputError(f'there is no output "{output.name[:100]}", only "{OUTPUT}"')
    if not request.inputs:
        raise InputError("`inputs` is empty; send a tensor for each column")
    columns: dict[str, list[Any]] = {}
    used, numbers = 0, ColumnIndex(data.dense or ())
    for tensor in request.inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        try:
            if tensor.name in columns:
                raise InputError("it is there twice")
            if size is not None and used + size > len(binary):
                raise InputError(
                    f"its binary_data_size is {size:,}, but only {len(binary) - used:,} bytes are "
                    "left after the Inference-Header-Content-Length"
                )
            raw = None if size is None else binary[used : (used := used + size)]
            columns[tensor.name] = _cells(tensor, raw, bool(numbers.find(tensor.name)))
        except InputError as error:
            error.args = (f'input "{tensor.name}": {error}',)
            raise
    if used < len(binary):
        raise InputError(f"{len(binary) - used:,} bytes follow the last tensor's binary_data_size")
    longer = {name: cells for name, cells in columns.items() if len(cells) != 1}
    if not longer:
        return columns, {}
    return longer, {name: cells[0] for name, cells in columns.items() if name not in longer}


def _shape(rows: int, width: int) -> list[int]:
    return [rows] if width == 1 else [rows, width]


def _cells(tensor: _Input, raw: memoryview | None, is_dense: bool) -> list[Any]:
    if tensor.datatype != "BYTES" and tensor.datatype not in _NUMBER_TYPES:
        names = ", ".join(["BYTES", *_NUMBER_TYPES])
        raise InputError(f'the datatype "{tensor.datatype[:100]}" is none of {names}')
    if len(tensor.shape) > 2:
        raise InputError(f"its shape must be [rows] or [rows, values], not {tensor.shape}")
    rows, width = [*tensor.shape, 1, 1][:2]
    require_rows_within_limit(rows)
    if raw is None:
        values = _from_json(tensor)
    elif tensor.datatype == "BYTES":
        values = _texts(raw)
    else:
        values = _numbers(raw, _NUMBER_TYPES[tensor.datatype], is_dense)
    if len(values) != rows * width:
        raise InputError(f"its shape is {tensor.shape}, but it has {len(values):,} values")
    if width == 1:
        return values
    lists = [values[row * width : (row + 1) * width] for row in range(rows)]
    return lists if is_dense else [[x for x in row if x not in ("", None)] for row in lists]


def _from_json(tensor: _Input) -> list[Any]:
    if (values := tensor.data) is None:
        raise InputError("it has neither `data` nor a binary_data_size")
    types = set(map(type, values))
    if types == {list}:
        if len(set(map(len, values))) > 1:
            raise InputError('its rows differ in length; pad them with "" or null')
        values = [value for row in values for value in row]
        types = set(map(type, values))
    dtype = _NUMBER_TYPES.get(tensor.datatype)
    allowed = {type(None)} | ({str} if dtype is None else _JSON_TYPES[dtype.kind])
    if types - allowed:
        at = next(at for at, value in enumerate(values) if type(value) not in allowed)
        shown = msgspec.json.encode(values[at])[:80].decode(errors="ignore")
        raise InputError(f"value {at + 1} is {shown}, which is not {tensor.datatype}")
    return values


def _texts(raw: memoryview) -> list[str]:
    texts: list[str] = []
    at, content = 0, bytes(raw)
    try:
        while at < len(content):
            start = at + _LENGTH.size
            at = start + _LENGTH.unpack_from(content, at)[0]
            texts.append(content[start:at].decode())
    except UnicodeError:
        raise InputError(f"value {len(texts) + 1} is not UTF-8") from None
    except struct.error:
        at = len(content) + 1
    if at > len(content):
        raise InputError("a value's length reaches past its binary_data_size")
    return texts


def _numbers(raw: memoryview, dtype: np.dtype[Any], is_dense: bool) -> list[Any]:
    if len(raw) % dtype.itemsize:
        raise InputError(f"{len(raw):,} bytes are no whole number of {dtype} values")
    array = np.frombuffer(raw, dtype)
    values: list[Any] = array.tolist()
    if dtype.kind != "f":
        return values
    if math.inf in values or -math.inf in values:
        raise InputError(f"value {np.isinf(array).argmax() + 1} is not a finite number")
    if not is_dense and dtype.itemsize < 8:  # as an id, a float32's 0.1 is `0.1`
        values = [
            x if x.is_integer() else float(str(own)) for x, own in zip(values, array, strict=True)
        ]
    return [None if math.isnan(value) else value for value in values]
