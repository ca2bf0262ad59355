"""The keys that a user names as SLOT=VALUE, and the checkpoints that have rows for them."""

import collections
import contextlib
import csv
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from pdtrain.checkpoint.manifest import CorruptCheckpoint
from pdtrain.checkpoint.owner import owner_of
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.arrays import U64
from pdtrain.core.buckets import buckets_of
from pdtrain.core.errors import InputError, did_you_mean
from pdtrain.data.formats.column_names import ColumnIndex, list_names
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.input.ids import UnreadableId, keys_of_ids
from pdtrain.data.io.text_reader import open_text
from pdtrain.data.parse.key_rule import key, seed_of
from pdtrain.job.spec import checkpoint_at, checkpoints_folder, read_spec
from pdtrain.recipe.data import bucket_slot, cross_slot
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files
from pdtrain.tables.row_chunks import is_among

_MOST_FILE_BYTES = 256 << 20


class NamedKey(NamedTuple):
    """One SLOT=VALUE, and where the user wrote it."""

    text: str
    place: str


def read_named_keys(path: str) -> Iterator[NamedKey]:
    """Read a file with one SLOT=VALUE on each line, in any encoding."""
    text = bytearray()
    with open_text(path, None) as reader:
        if reader.parquet:
            raise InputError(f"{path} is Parquet; --keys takes text with SLOT=VALUE on each line")
        for chunk in reader.chunks():
            text += chunk
            if len(text) > _MOST_FILE_BYTES:
                raise InputError(f"{path} is over {_MOST_FILE_BYTES >> 20} MiB; forget it in parts")
    for number, line in enumerate(text.splitlines(), 1):
        if named := line.decode("utf-8-sig", "replace").strip():
            is_quoted = named[0] == named[-1] == '"'  # as a spreadsheet saves a line with a comma
            yield NamedKey(_cells(named)[0] if is_quoted else named, f"{reader.name}:{number}")


def keys_by_slot(recipe: Recipe, named: Iterable[NamedKey]) -> dict[str, U64]:
    """Return each slot's distinct keys in rising order, as the training data would give them."""
    data, values = recipe.data, collections.defaultdict[str, list[NamedKey]](list)
    # A table may still have the rows of a column that the model has dropped.
    names = list(dict.fromkeys([*data.slots, *data.crossed_columns, *(data.columns or ())]))
    slots = ColumnIndex(names, exact=not is_tabular(data.format or "csv"))
    for text, place in named:
        slot, equals, value = text.partition("=")
        if not equals:
            raise InputError(f'{place}: expected SLOT=VALUE, as in "{names[0]}={text[:40]}"')
        if not (found := slots.find(slot.strip())):
            raise InputError(
                f'{place}: the model has no slot "{slot}"{did_you_mean(slot, names)}. Its slots '
                f"are: {list_names(data.slots, 30)}"
            )
        if not value.strip():
            raise InputError(f"{place}: there is no value after the =")
        values[names[found[0]]].append(NamedKey(value.strip(), place))
    return {slot: np.unique(_keys(recipe, slot, each)) for slot, each in values.items()}


def _keys(recipe: Recipe, slot: str, values: list[NamedKey]) -> U64:
    data = recipe.data
    if parts := {cross_slot(each): each for each in data.crosses}.get(slot):
        return _cross_keys(recipe, parts, values)
    if slot in map(bucket_slot, data.buckets):
        return np.array([key(slot, each.text) for each in values], np.uint64)
    try:
        texts = [each.text.encode(errors="replace").decode() for each in values]
        keys, has_key = keys_of_ids(recipe, slot, pa.array(texts))
    except UnreadableId as error:
        raise InputError(f"{values[error.index].place}: {error}") from None
    if not has_key.all():
        text, place = values[has_key.argmin()]
        raise InputError(f'{place}: in "{slot}", {text} stands for no id, and so has no row')
    return keys


def _cross_keys(recipe: Recipe, parts: list[str], values: list[NamedKey]) -> U64:
    rows = [_cells(each.text) for each in values]
    for cells, (_, place) in zip(rows, values, strict=True):
        if len(cells) != len(parts):
            raise InputError(
                f"{place}: expected a value for each of {','.join(parts)}, with commas"
            )
    keys = [seed_of(cross_slot(parts))] * len(values)
    for at, part in enumerate(parts):
        cells_of_part = [
            NamedKey(row[at], each.place) for row, each in zip(rows, values, strict=True)
        ]
        terms = zip(_keys(recipe, part, cells_of_part).tolist(), keys, strict=True)
        keys = [xxhash.xxh64_intdigest(term.to_bytes(8, "little"), seed) for term, seed in terms]
    return np.array(keys, np.uint64)


def _cells(line: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], skipinitialspace=True))


def keys_by_table(recipe: Recipe, by_slot: Mapping[str, U64]) -> dict[str, U64]:
    """A hashed key is its slot's in any table. A raw one is another id in another slot's table."""
    found = {}
    for table in recipe.tables:
        slots = recipe.slots_of(table) if recipe.data.raw_keys else list(by_slot)
        if keys := [by_slot[slot] for slot in slots if slot in by_slot]:
            found[table] = np.unique(np.concatenate(keys))
    return found


def checkpoints_with(by_slot: Mapping[str, U64], checkpoint: Checkpoint) -> Iterator[str]:
    """Search this checkpoint's job, and the jobs that this was started from, newest first."""
    for location in dict.fromkeys(_relatives(checkpoint)):
        with contextlib.suppress(CorruptCheckpoint):  # it may have been rotated away meanwhile
            if _has_any(Checkpoint(location), by_slot):
                yield location


def _relatives(checkpoint: Checkpoint) -> Iterator[str]:
    location: str | None = checkpoint.location
    job, seen = checkpoint.named_by_job or owner_of(checkpoint.location), set[str]()
    while location and location not in seen:
        seen.add(location)
        spec = read_spec(job) if job else None
        folder = checkpoints_folder(job, spec) if job and spec else location.rpartition("/")[0]
        numbers = [int(name) for name in files.names_in(folder) if name.isdecimal()]
        yield from (checkpoint_at(folder, number) for number in sorted(numbers, reverse=True))
        yield location
        location = spec.source.path if spec and spec.source else None
        job = owner_of(location) if location else None


def _has_any(checkpoint: Checkpoint, by_slot: Mapping[str, U64]) -> bool:
    for table, keys in keys_by_table(checkpoint.recipe, by_slot).items():
        buckets = buckets_of(keys)
        for chunk in checkpoint.rows(table, range(buckets.min(), buckets.max() + 1)):
            if is_among(chunk["keys"], keys).any():
                return True
    return False
