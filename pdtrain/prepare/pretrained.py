"""Adding pretrained vectors to the model that a job starts from."""

from collections.abc import Iterable, Iterator

import numpy as np

from pdtrain.check.pretrained import PretrainedVectors
from pdtrain.prepare.prepared import Say
from pdtrain.tables.row_chunks import VECTOR_FIELDS, RowChunk, select


def with_vectors(
    rows: Iterable[RowChunk], vectors: PretrainedVectors, say: Say
) -> Iterator[RowChunk]:
    """Yield a table's rows, with the pretrained vector of each id that has no vector among them."""
    has_vector, waiting = np.zeros(len(vectors.keys), np.bool_), []
    for chunk in rows:
        places, is_listed = vectors.find(chunk["keys"])
        has_vector[places[is_listed & chunk["admitted"]]] = True
        if (lacks := is_listed & ~chunk["admitted"]).any():
            waiting.append(select(chunk, lacks))
        yield select(chunk, ~lacks) if lacks.any() else chunk
    headers = _sorted_headers(waiting)
    for whole in vectors.chunks():
        chunk = select(whole, ~has_vector[vectors.find(whole["keys"])[0]])
        if headers:  # such a row keeps its counts and its `embed_w`
            places = np.minimum(
                headers["keys"].searchsorted(chunk["keys"]), len(headers["keys"]) - 1
            )
            is_known = headers["keys"][places] == chunk["keys"]
            for name, values in headers.items():
                chunk[name][is_known] = values[places[is_known]]
        yield chunk
    own = int(has_vector.sum())
    added = len(has_vector) - own
    say(
        f"table {vectors.table}: {added:,} pretrained vector{'s' * (added != 1)}"
        + f"; {own:,} more ids keep the vector that the model has" * (own > 0)
    )


def _sorted_headers(chunks: list[RowChunk]) -> RowChunk:
    if not chunks:
        return {}
    order = np.concatenate([chunk["keys"] for chunk in chunks]).argsort()
    names = [name for name in chunks[0] if name not in (*VECTOR_FIELDS, "admitted")]
    return {name: np.concatenate([chunk[name] for chunk in chunks])[order] for name in names}
