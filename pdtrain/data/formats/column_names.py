"""Column names: how they are compared, matched by patterns and listed in messages."""

import fnmatch
import functools
import unicodedata
from collections.abc import Sequence

from pdtrain.core.errors import InputError, did_you_mean
from pdtrain.data.io.natural_sort import natural_sorted
from pdtrain.recipe.data import Data

CRITEO_DENSE = [f"I{number}" for number in range(1, 14)]
CRITEO_SPARSE = [f"C{number}" for number in range(1, 27)]
CRITEO = ["label", *CRITEO_DENSE, *CRITEO_SPARSE]


@functools.lru_cache(maxsize=1 << 14)
def fold_name(name: str) -> str:
    """Return a name in one letter case, one Unicode form and with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def numbered_columns(count: int) -> tuple[str, ...]:
    return tuple(f"c{number}" for number in range(1, count + 1))


class ColumnIndex:
    """Finds a file's columns by the recipe's names: exactly if it can, else whatever their case."""

    def __init__(self, names: Sequence[str], *, exact: bool = False) -> None:
        self.names = list(names)
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._exact.setdefault(name, []).append(index)
            if not exact:
                self._folded.setdefault(fold_name(name), []).append(index)

    def find(self, name: str) -> list[int]:
        return self._exact.get(name) or self._folded.get(fold_name(name), [])

    def matching(self, pattern: str) -> list[str]:
        found = [name for name in self._exact if fnmatch.fnmatchcase(name, pattern)]
        if not found and self._folded:
            found = [
                name
                for name in self._exact
                if fnmatch.fnmatchcase(fold_name(name), fold_name(pattern))
            ]
        return natural_sorted(found)


def find_column(columns: ColumnIndex, name: str) -> int:
    found = columns.find(name)
    if len(found) > 1:
        raise InputError(f'{len(found)} columns are called "{name}"; rename all but one')
    if not found:
        listed = ", ".join(columns.names[:40]) + (", …" if len(columns.names) > 40 else "")
        hint = did_you_mean(name, columns.names)
        raise InputError(f'there is no column "{name}"{hint}. The columns are: {listed}')
    return found[0]


class DataWithAbsentColumns(Data, frozen=True, kw_only=True):
    """The [data] of a model that is scored on later data, from which an input may have gone."""


def absent_columns(data: Data, present: Sequence[str]) -> list[str]:
    """Return the inputs that a file with these columns lacks, if they may read as missing."""
    if not isinstance(data, DataWithAbsentColumns):
        return []
    columns = ColumnIndex(present)
    return [name for name in data.input_columns if not columns.find(name)]


def list_names(names: list[str], most: int) -> str:
    """Write the first names for a message, and say how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + more
