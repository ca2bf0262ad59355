"""Which files `data.start_after` leaves out. A name holds only within its own followed folder."""

from collections.abc import Callable, Iterator

from pdtrain.core.errors import Problem
from pdtrain.data.io.listing import full_path, pattern_of
from pdtrain.data.io.natural_sort import natural_order
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.stores.known_stores import Listing
from pdtrain.recipe.data import Data


def before_the_start(data: Data) -> Callable[[str], bool]:
    """A name covers itself, what comes before it and, if it is a folder's, all that is in that."""
    starts = [(root, f"{name}/", natural_order(name)) for name, root in _roots(data) if root]
    return lambda path: any(
        path.startswith(root) and (path.startswith(folder) or natural_order(path) <= order)
        for root, folder, order in starts
    )


def start_problems(data: Data) -> Iterator[Problem]:
    for name, root in _roots(data):
        if not root:
            yield Problem("data.start_after", f"{name} lies in none of the folders of data.train")


def _roots(data: Data) -> Iterator[tuple[str, str | None]]:
    """Yield each name with the innermost followed folder that it lies in."""
    for written in as_list(data.start_after or []):
        name = full_path(written).rstrip("/")
        folders = (pattern_of(full_path(path), Listing()).folder for path in as_list(data.train))
        yield name, max(filter(f"{name}/".startswith, folders), key=len, default=None)
