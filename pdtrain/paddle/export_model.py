"""Writing a checkpoint as Paddle's parameter server saves a model."""

import gzip
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.csv
from numpy.typing import NDArray

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.data.parse.key_rule import key_rule
from pdtrain.paddle.columns import PaddleColumns
from pdtrain.paddle.dense_tensors import DENSE_FOLDER, encode_tensor, file_names, first_layer_inputs
from pdtrain.paddle.import_model import DESCRIPTION, uses_cvm
from pdtrain.recipe.load import to_tree
from pdtrain.tables.row_chunks import RowChunk, select

BUFFER_BYTES = 64 << 20
_TEXT = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")


def export_paddle(checkpoint: Checkpoint, folder: Path, shards: int | None = None) -> None:
    """Fill an empty folder. `shards` takes the place of each table's `paddle_shard_num`."""
    recipe, manifest, tables = checkpoint.recipe, checkpoint.manifest, {}
    for number, (name, spec) in enumerate(recipe.tables.items()):
        use_cvm, count = uses_cvm(recipe, name), shards or spec.paddle_shard_num or 1
        columns = PaddleColumns.candidates(spec, use_cvm=use_cvm)[0]
        _write_table(folder / f"{number:03d}", checkpoint.rows(name), columns, count)
        accessor = "CtrDoubleAccessor" if columns.double_order else "CtrCommonAccessor"
        tables[name] = {
            "table_id": number,
            "rows": manifest.tables[name],
            "shard_num": count,
            "accessor_class": accessor if use_cvm else "SparseAccessor",
            "embedding_size": columns.embedx.weights + (3 if use_cvm else 1),
            "embed_sgd_param": columns.embed_w.paddle_rule,
            "embedx_sgd_param": columns.embedx.paddle_rule,
        }
    (folder / DENSE_FOLDER).mkdir()
    parameters, inputs = checkpoint.dense()[0], first_layer_inputs(recipe)
    for name, tensor in file_names(manifest.layout).items():
        values = tensor.view(parameters)
        if name == "fc_0.w_0" and inputs is not None:
            padded = np.zeros((len(inputs), values.shape[1]), np.float32)
            padded[inputs], values = values, padded
        (folder / DENSE_FOLDER / name).write_bytes(encode_tensor(values))
    description = {
        "model": recipe.model.kind,
        "tables": tables,
        "inputs": key_rule(recipe),
        "dense_mean": manifest.scaling.mean,
        "dense_scale": manifest.scaling.scale,
        "negative_rate": recipe.data.negative_rate,
    }
    if units := recipe.data.label_units:
        description |= {"label_mean": units[0], "label_spread": units[1]}
    if recipe.model.labels:
        description["labels"] = to_tree(recipe.model)["labels"]
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n")


def _write_table(
    folder: Path, chunks: Iterable[RowChunk], columns: PaddleColumns, shards: int
) -> None:
    folder.mkdir()
    buffers, size = [bytearray() for _ in range(shards)], 0
    for chunk in chunks:
        for chosen in (chunk["admitted"], ~chunk["admitted"]):
            if chosen.any():
                size += _add_lines(buffers, columns.from_chunk(select(chunk, chosen)))
        if size >= BUFFER_BYTES:
            _flush(folder, buffers)
            size = 0
    _flush(folder, buffers)


def _add_lines(buffers: list[bytearray], columns: list[NDArray[Any]]) -> int:
    """Add each row to its shard, with the fewest digits that read back as the same numbers."""
    shards = (columns[0] % np.uint64(len(buffers))).astype(np.int64)
    order, sink = shards.argsort(), pyarrow.BufferOutputStream()
    table = pyarrow.table({str(at): column[order] for at, column in enumerate(columns)})
    pyarrow.csv.write_csv(table, sink, _TEXT)
    text = np.frombuffer(sink.getvalue(), np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(text == ord("\n")) + 1])
    bounds = starts[shards[order].searchsorted(np.arange(len(buffers) + 1))]
    for shard in np.flatnonzero(np.diff(bounds)):
        buffers[shard] += text[bounds[shard] : bounds[shard + 1]].data
    return len(text)


def _flush(folder: Path, buffers: list[bytearray]) -> None:
    """Append a gzip member to each shard. Paddle needs every file, even an empty one."""
    for shard, buffer in enumerate(buffers):
        with open(folder / f"part-000-{shard:05d}.gz", "ab") as file:
            if buffer or not file.tell():
                file.write(gzip.compress(buffer, compresslevel=1, mtime=0))
        buffer.clear()
