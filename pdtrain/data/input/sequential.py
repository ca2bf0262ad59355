"""Batches for prediction and evaluation without a cluster: in order, with no index."""

import copy
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from pdtrain.core.batch import BadRow, Batch
from pdtrain.core.data_warning import Missed, warn_of_missed
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import ColumnIndex, find_column
from pdtrain.data.formats.detect import layout_of
from pdtrain.data.formats.known_formats import FORMATS
from pdtrain.data.input.batches import concatenate
from pdtrain.data.io.byte_source import fetched_ahead
from pdtrain.data.io.file_layout import FileLayout
from pdtrain.data.io.listing import DataFile, existing_files, is_glob, list_files, one_listing
from pdtrain.data.io.rows import read_row_chunks
from pdtrain.data.io.text_reader import TextReader, open_text
from pdtrain.data.parse.cell_strings import CellStrings
from pdtrain.data.parse.parser import ParseResult, parser_for
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

_MOST_MISSED = 10_000  # different names and labels that are counted
_TEXT_ROWS = 4096  # parsed at once


class NoColumnToKeep(InputError):
    """A file lacks a column whose texts were asked for."""

    def __init__(self, file: str, reason: str) -> None:
        super().__init__(f"{file}: --keep: {reason}")
        self.file, self.reason = file, reason


@dataclass
class FileBatch:
    """A batch of a file's consecutive rows, with what a prediction's output needs beside it."""

    batch: Batch
    good: NDArray[np.bool_]  # for each input row: it is in the batch
    kept: list[list[str]]  # for each kept column, a text per input row
    progress: float | None  # from 0 to 1, where that is known
    missed: Counter[Missed] = field(default_factory=Counter)  # until `read_batches` has taken it


def read_batches(
    recipe: Recipe,
    scaling: Scaling | None,
    paths: Sequence[str],
    *,
    labels: bool,
    keep: Sequence[str | int] = (),
    rows: int = 4096,
) -> Iterator[FileBatch]:
    """Yield batches of `rows` input rows, however the files are saved; the last one may be shorter.

    A path may be a folder or a glob, and `-` is standard input. `keep` has names or places.
    """
    files = expand_inputs(paths)
    waiting: list[FileBatch] = []
    room, missed = rows, Counter[Missed]()
    for number, file in enumerate(fetched_ahead(files)):
        with open_text(file, recipe.data.encoding) as reader:
            read = _parquet_pieces if reader.parquet else _text_pieces
            for piece in read(reader, recipe, scaling, labels, keep):
                if len(missed) < _MOST_MISSED:
                    missed.update(piece.missed)
                else:
                    missed.update(
                        {each: piece.missed[each] for each in missed.keys() & piece.missed}
                    )
                if piece.progress is not None:
                    piece.progress = (number + piece.progress) / len(files)
                start = 0
                while start < len(piece.good):
                    stop = min(start + room, len(piece.good))
                    waiting.append(_slice(piece, start, stop))
                    start, room = stop, room - (stop - start)
                    if not room:
                        yield _join(waiting)
                        waiting, room = [], rows
    if waiting:
        yield _join(waiting)
    for name in keep:
        del missed[Missed("unknown_column", str(name))]
    warn_of_missed(missed, "the input", recipe.data.first_label)


def _text_pieces(
    reader: TextReader,
    recipe: Recipe,
    scaling: Scaling | None,
    labels: bool,
    keep: Sequence[str | int],
) -> Iterator[FileBatch]:
    layout, parser = layout_of(reader, recipe.data), None
    if FORMATS[layout.format].names_in_rows or layout.format == "jsonl":
        _require_a_known_slot(reader, recipe.data)
    # Without labels a row may well be all empty, and it must get its prediction.
    for chunk in read_row_chunks(reader, layout, reader.chunks(), keep_empty=not labels):
        if parser is None:
            parser = parser_for(reader.name, recipe, layout, scaling, labels=labels, groups=labels)
            kept_columns = _kept_columns(reader.name, layout, keep)
        kept = []
        if keep:
            cells = CellStrings(chunk.text, chunk.spans, layout, recipe.data, verbatim=True)
            kept = [list(map(" ".join, cells.column(index))) for index in kept_columns]
        for start in range(0, len(chunk.spans), _TEXT_ROWS):
            parsed = parser.parse(chunk.text, chunk.spans[start : start + _TEXT_ROWS])
            lines = [chunk.line_of(start + row, layout) for row in parsed.reasons]
            texts = [each[start : start + _TEXT_ROWS] for each in kept]
            yield _piece(reader.name, parsed, lines, texts, reader.progress)


def _parquet_pieces(
    reader: TextReader,
    recipe: Recipe,
    scaling: Scaling | None,
    labels: bool,
    keep: Sequence[str | int],
) -> Iterator[FileBatch]:
    from pdtrain.data.input.parquet_rows import parse_parquet
    from pdtrain.data.parse.arrow.parser import arrow_parser_for

    layout, file, done = layout_of(reader, recipe.data), reader.parquet.arrays, 0
    if not file.metadata.num_rows:
        return
    parser = arrow_parser_for(file.name, recipe, file.schema, scaling, labels=labels, groups=labels)
    for parsed, kept in parse_parquet(file, parser, layout, _kept_columns(file.name, layout, keep)):
        lines = [done + row + 1 for row in parsed.reasons]
        done += len(parsed.batch) + len(lines)
        yield _piece(file.name, parsed, lines, kept, done / file.metadata.num_rows)


def _piece(
    name: str, parsed: ParseResult, lines: list[int], kept: list[list[str]], progress: float | None
) -> FileBatch:
    """`lines` says where each bad row is."""
    good = np.ones(len(parsed.batch) + len(lines), np.bool_)
    good[list(parsed.reasons)] = False
    reasons = zip(lines, parsed.reasons.values(), strict=True)
    parsed.batch.bad = [BadRow(name, line, reason) for line, reason in reasons]
    missed = Counter({each: len(rows) for each, rows in parsed.missed.items()})
    return FileBatch(parsed.batch, good, kept, progress, missed)


def _slice(piece: FileBatch, start: int, stop: int) -> FileBatch:
    first, last = (int(np.count_nonzero(piece.good[:end])) for end in (start, stop))
    batch = piece.batch.rows(first, last) if len(piece.batch) else copy.copy(piece.batch)
    batch.bad = piece.batch.bad[start - first : stop - last]
    kept = [each[start:stop] for each in piece.kept]
    return FileBatch(batch, piece.good[start:stop], kept, piece.progress)


def expand_inputs(paths: Sequence[str]) -> list[str | DataFile]:
    """Return the listed files, and the names of standard input and of pipes."""
    files: list[str | DataFile] = []
    streams = {path for path in paths if path == "-" or _is_pipe(path)}
    with one_listing():
        existing_files(path for path in paths if path not in streams and not is_glob(path))
        for path in paths:
            files += [path] if path in streams else list_files(path)
    return files


def _require_a_known_slot(reader: TextReader, data: Data) -> None:
    """Refuse a file that has only unknown slots, which the tokenizer would skip in silence."""
    layout = layout_of(reader, replace(data, columns=None))
    found = ColumnIndex(layout.columns, exact=FORMATS[layout.format].names_in_rows)
    others = sorted(set(layout.own_columns) - set(data.columns or ()))
    if others and not any(map(found.find, [*(data.dense or ()), *(data.sparse or ())])):
        raise InputError(
            f"{reader.name} has none of the model's slots, but {', '.join(others[:5])}; "
            f"the model reads {', '.join((data.sparse or data.dense or [])[:5])}"
        )


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _kept_columns(name: str, layout: FileLayout, keep: Sequence[str | int]) -> list[int]:
    columns = ColumnIndex(layout.columns, exact=FORMATS[layout.format].names_in_rows)
    try:
        return [each if isinstance(each, int) else find_column(columns, each) for each in keep]
    except InputError as error:
        raise NoColumnToKeep(name, str(error)) from None


def _join(pieces: list[FileBatch]) -> FileBatch:
    columns = zip(*(piece.kept for piece in pieces), strict=True)
    return FileBatch(
        concatenate([piece.batch for piece in pieces]),
        np.concatenate([piece.good for piece in pieces]),
        [[text for part in column for text in part] for column in columns],
        pieces[-1].progress,
    )
