"""The limit on the memory that a batch's lists take where they are not simply summed."""

from pdtrain.core.errors import recipe_error
from pdtrain.models.layers.embedding_spec import EmbeddingSpec

MOST_FLOATS = 1 << 29


def require_room(spec: EmbeddingSpec, rows: int, ids: int, floats_per_id: int) -> None:
    if ids * floats_per_id > MOST_FLOATS:
        raise recipe_error(
            f"model.embeddings.{spec.name}.max_length",
            f"the lists of a batch of {rows:,} rows need {ids * floats_per_id / 2**28:,.1f} GiB, "
            f"and the limit is {MOST_FLOATS / 2**28:g} GiB. Set it to "
            f"{MOST_FLOATS // (rows * floats_per_id) or 1} or less",
        )
