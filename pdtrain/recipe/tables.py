"""The recipe's [tables] section."""

from typing import Annotated

from pdtrain.recipe.keys import Section, about
from pdtrain.recipe.model import Dim


class Table(Section, frozen=True, kw_only=True):
    dim: Annotated[
        Dim | None, about("fixed", "The length of the vector `embedx`. Default: the embedding's.")
    ] = None
    scale_sparse_gradient_with_batch_size: Annotated[
        bool | None,
        about("restore", "True (the default) sums gradients over a batch; false takes their mean."),
    ] = None
