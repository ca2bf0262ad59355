"""Paddle's dense tensors, one to a file.

A file has 16 bytes of versions and LoD, all zero; an int32 length; a TensorDesc protobuf of that
length (field 1: the element type, field 2: each dimension); and then the values.
"""

import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import F32
from pdtrain.core.builtin.models import MODELS
from pdtrain.core.dense_layout import DenseLayout, Tensor
from pdtrain.core.errors import InputError
from pdtrain.recipe.schema import Recipe

DENSE_FOLDER = "dnn_plugin"
FC_FILE = re.compile(r"fc_\d+\.[wb]_0")
_HEADER = struct.Struct("<16xi")
_TYPE_TAG, _DIMENSION_TAG, _FLOAT32 = 0x08, 0x10, 5


def file_names(layout: DenseLayout) -> dict[str, Tensor]:
    """Return each tensor by the name of its file. Only fc layers have a name in Paddle."""
    layers = {tensor.name.rpartition(".")[0] for tensor in layout.tensors}
    named = {}
    for tensor in layout.tensors:
        name = tensor.name.replace("wide.", "fc0.") if layers == {"wide"} else tensor.name
        match = re.fullmatch(r"fc(\d+)\.(weight|bias)", name)
        named[f"fc_{match[1]}.{match[2][0]}_0" if match else quote(name, safe="")] = tensor
    return named


def first_layer_inputs(recipe: Recipe) -> NDArray[np.bool_] | None:
    """Say which inputs of Paddle's fc_0 are inputs of ours, where it reads the embeddings.

    Paddle's embeddings always give embed_w. With output "vector", its rows of fc_0 are zero.
    """
    has_attention = any(each.query for each in recipe.model.embeddings.values())
    if has_attention or not MODELS[recipe.model.kind].paddle_fc0:
        return None
    inputs: list[bool] = []
    embeddings = [(set(each.slots), each) for each in recipe.model.embeddings.values()]
    for slot in recipe.data.slots:
        for slots, embedding in embeddings:
            if slot in slots:
                has_counters = recipe.tables[str(embedding.table)].has_counters
                before = {"with_w": [True], "cvm": [True] * 3}.get(str(embedding.output))
                inputs += (before or [False] * has_counters) + [True] * (embedding.dim or 0)
    return np.array(inputs + [True] * recipe.data.dense_width)


def encode_tensor(values: F32) -> bytes:
    description = bytes([_TYPE_TAG, _FLOAT32])
    for size in values.shape:
        digits = [size >> shift & 0x7F for shift in range(0, max(1, size.bit_length()), 7)]
        description += bytes([_DIMENSION_TAG, *(digit | 0x80 for digit in digits[:-1]), digits[-1]])
    return _HEADER.pack(len(description)) + description + values.astype("<f4").tobytes()


def read_tensor(path: Path) -> F32:
    raw = path.read_bytes()
    length = _HEADER.unpack_from(raw)[0] if len(raw) >= _HEADER.size else 0
    fields = list(_varints(raw[_HEADER.size :][:length])) if 0 < length < 256 else []
    tags, shape = fields[2::2], fields[3::2]
    if (
        any(raw[:16])
        or fields[:2] != [_TYPE_TAG, _FLOAT32]
        or tags != [_DIMENSION_TAG] * len(shape)
    ):
        raise InputError(f"{path} is damaged, or is not a float32 tensor saved by Paddle")
    body = raw[_HEADER.size + length :]
    if len(body) != 4 * math.prod(shape):
        raise InputError(
            f"{path} is damaged: a tensor of shape {shape} takes {4 * math.prod(shape):,} bytes, "
            f"and it has {len(body):,}"
        )
    values = np.frombuffer(body, "<f4").reshape(shape)
    if not np.isfinite(values).all():
        raise InputError(f"{path} holds a value that is not finite")
    return values


def _varints(raw: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in raw:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0
