"""What the columns of the model that a job continues mean for the job's own."""

from pdtrain.data.formats.column_names import ColumnIndex
from pdtrain.recipe.data import Data


def inputs_of(earlier: Data | None) -> list[str]:
    return [*(earlier.dense or ()), *(earlier.sparse or ())] if earlier else []


def not_ignored(data: Data, names: list[str]) -> list[str]:
    """Return the names that `data.ignore` leaves, whether or not the files have them."""
    columns = ColumnIndex(names)
    ignored = {names[at] for pattern in data.ignore for at in columns.find(pattern)}
    ignored |= {name for pattern in data.ignore for name in columns.matching(pattern)}
    return [name for name in names if name not in ignored]


def left_out_by(earlier: Data | None) -> list[str]:
    """Return the columns for which the earlier model had no use, without a word in its recipe."""
    if earlier is None:
        return []
    taken = ColumnIndex([*inputs_of(earlier), *earlier.labels, earlier.weight or ""])
    return [name for name in not_ignored(earlier, earlier.columns or []) if not taken.find(name)]


def with_gained_columns(stored: list[str], own: list[str], used: list[str]) -> list[str]:
    """If a model gains a column, return the files' own, without new ones that it does not use."""
    before, now = ColumnIndex(stored), ColumnIndex(own)
    if all(before.find(name) or not now.find(name) for name in used):
        return stored
    spelling = {at: name for name in (*stored, *used) for at in now.find(name)}
    return [spelling[at] for at in sorted(spelling)]
