"""What `retrieve` and `embed` write for files, a piece at a time."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pdtrain.data.input.sequential import FileBatch
from pdtrain.recipe.towers import Tower
from pdtrain.serving.predictor import Predictor
from pdtrain.serving.retrieval.ranker import Ranker, TowerReader
from pdtrain.serving.scoring import ESCAPES, ScoringListener, read_pieces

VECTOR = "vector"  # the column


@dataclass(frozen=True)
class InputRows:
    """The files whose rows each get a result, and how they are read."""

    paths: Sequence[str]
    keep: Sequence[str]
    max_bad_rows: int | None
    listener: ScoringListener

    def pieces(self, reader: TowerReader) -> Iterator[FileBatch]:
        yield from read_pieces(
            reader.inputs.recipe,
            reader.inputs.scaling,
            self.paths,
            labels=False,
            keep=self.keep,
            max_bad_rows=self.max_bad_rows,
            listener=self.listener,
        )
        reader.comparison.warn()


def retrieve_lines(ranker: Ranker, rows: InputRows, top: int) -> Iterator[bytes]:
    """Yield one tab-separated line per row: the kept columns, then its best items."""
    reader = TowerReader(ranker, "query")
    names = [name.translate(ESCAPES) for name in ranker.names]
    for piece in rows.pieces(reader):
        best, lines = iter(ranker.best(reader, piece.batch, top)), []
        for is_good, *kept in zip(piece.good, *piece.kept, strict=True):
            found = [names[at] for at in next(best).tolist() if at >= 0] if is_good else []
            lines.append("\t".join([*(text.translate(ESCAPES) for text in kept), *found]) + "\n")
        yield "".join(lines).encode(errors="surrogateescape")


def parquet_of_vectors(predictor: Predictor, tower: Tower, rows: InputRows) -> Iterator[bytes]:
    """Yield a Parquet file with a row for each row: the kept columns, and its vector or null."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    reader, sink = TowerReader(predictor, tower), io.BytesIO()
    schema = pa.schema(dict.fromkeys(rows.keep, pa.string()) | {VECTOR: pa.list_(pa.float32())})
    with pq.ParquetWriter(sink, schema, use_dictionary=False) as writer:
        for piece in rows.pieces(reader):
            vectors = reader.vectors(piece.batch)
            offsets = np.cumsum(np.r_[0, piece.good * vectors.shape[1]], dtype=np.int32)
            lists = pa.ListArray.from_arrays(offsets, vectors.ravel(), mask=pa.array(~piece.good))
            kept = [[text.encode(errors="replace") for text in column] for column in piece.kept]
            writer.write_table(pa.table([*kept, lists], schema=schema))
            yield sink.getvalue()
            sink.truncate(sink.seek(0))  # the writer counts its position itself
    yield sink.getvalue()
