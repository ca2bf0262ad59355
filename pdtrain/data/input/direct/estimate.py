"""Stamps for the `direct` reader, from one listing and a look into a few of the files."""

import collections
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pdtrain.data.formats.detect import layout_of
from pdtrain.data.input.direct.files import expected_footer, is_likely_parquet
from pdtrain.data.input.direct.splits import even_cuts, usual_split_bytes
from pdtrain.data.io.byte_source import SMALL_FILE_BYTES, open_bytes
from pdtrain.data.io.file_layout import FileLayout
from pdtrain.data.io.listing import DataFile, existing_files, list_files
from pdtrain.data.io.rows import common_row_end, could_close_a_cell, quoting_marks, read_row_chunks
from pdtrain.data.io.stamp import FileStamp
from pdtrain.data.io.text_reader import open_text
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

_SUFFIXES = (".gz", ".zst", ".bz2", ".xz", ".parquet")  # files of one are taken to be alike
_PROBED_FILES = 4  # of each kind
_PROBED_FOOTERS = 16  # so few Parquet files are all looked into
_PROBED_BYTES = 1 << 20  # of text
_LEAST_PARQUET_ROWS = 4096  # in a split, where row groups are smaller


class _Probe(NamedTuple):
    rows: int
    is_plain: bool = False  # text that can be cut anywhere
    row_groups: Sequence[int] = ()  # the byte that stands for the first row of each


def estimated_stamps(paths: Sequence[str], recipe: Recipe) -> list[FileStamp]:
    """A file that is skipped from the start counts as empty."""
    skipped = set(recipe.data.skip)
    files = list_files([path for path in paths if path not in skipped])
    stamps = {stamp.path: stamp for stamp in stamps_of(files, recipe)}
    return [stamps.get(path) or FileStamp(path, 0, "", 0, ()) for path in paths]


def stamps_of(files: Sequence[DataFile], recipe: Recipe) -> list[FileStamp]:
    data = recipe.data
    stamps = {file.path: FileStamp(file.path, 0, file.version, 0, ()) for file in files}
    split_bytes = usual_split_bytes(sum(file.size for file in files), recipe)
    for kind in _kinds(files):
        are_few = len(kind) <= _PROBED_FOOTERS and is_likely_parquet(kind[0].path, data)
        probes = {file: _probe(file, data) for file in (kind if are_few else _some(kind))}
        probed_bytes = sum(file.size for file in probes)
        rows_per_byte = max(1, sum(probe.rows for probe in probes.values())) / probed_bytes
        row_groups = sum(len(probe.row_groups) for probe in probes.values())
        is_plain = all(probe.is_plain for probe in probes.values())
        for file in kind:
            probe, cuts = probes.get(file), None
            rows = max(1, probe.rows if probe else round(file.size * rows_per_byte))
            if probe and probe.row_groups:
                least = data.split_bytes or max(
                    split_bytes, file.size * _LEAST_PARQUET_ROWS // rows
                )
                cuts = tuple(_spaced(probe.row_groups, least))
            elif row_groups:  # at a guess; a split of one row group would too often have none
                cuts = even_cuts(file.size, max(split_bytes, 2 * probed_bytes / row_groups))
            elif not is_plain or file.size <= (data.split_bytes or SMALL_FILE_BYTES):
                cuts = ()
            stamps[file.path] = FileStamp(file.path, rows, file.version, file.size, cuts)
    return list(stamps.values())


def changed_since(stamps: Sequence[FileStamp], data: Data) -> list[str]:
    """Return the files, but for skipped ones, that a listing shows to be gone or different."""
    skipped = set(data.skip)
    stamps = [stamp for stamp in stamps if stamp.path not in skipped]
    now = existing_files(stamp.path for stamp in stamps)
    return [
        stamp.path
        for stamp in stamps
        if (file := now.get(stamp.path)) is None
        or file.size != stamp.size
        or (file.version != stamp.checksum and not data.accept_touched)
    ]


def resized_or_gone(stamps: Sequence[FileStamp], data: Data) -> list[str]:
    """Return the changed files that `data.accept_touched` does not accept."""
    return changed_since(stamps, replace(data, accept_touched=True))


def has_more_text_than(limit: int, paths: Sequence[str], data: Data) -> bool:
    """Estimate whether the files unpack to more than so many bytes."""
    skipped = set(data.skip)
    files = list_files([path for path in paths if path not in skipped])
    if sum(file.size for file in files) > limit:
        return True
    total = 0.0
    for kind in _kinds(files):
        text = packed = 0.0
        for file in _some(kind):
            with open_text(file, data.encoding) as reader:
                text, packed = (
                    text + len(reader.prefix),
                    packed + file.size * (reader.progress or 1),
                )
        total += sum(file.size for file in kind) * text / packed
    return total > limit


def _kinds(files: Sequence[DataFile]) -> list[list[DataFile]]:
    by_suffix = collections.defaultdict(list)
    for file in files:
        if file.size:
            suffix = os.path.splitext(file.path)[1].lower()
            by_suffix[suffix if suffix in _SUFFIXES else ""].append(file)
    return list(by_suffix.values())


def _some(files: Sequence[DataFile]) -> list[DataFile]:
    """Return a few files from all over the list, and the largest."""
    spread = [files[(len(files) - 1) * at // (_PROBED_FILES - 1)] for at in range(_PROBED_FILES)]
    return list(dict.fromkeys([*spread, max(files, key=lambda file: file.size)]))


def _probe(file: DataFile, data: Data) -> _Probe:
    if is_likely_parquet(file.path, data) and (probe := _probe_parquet(file)):
        return probe
    with open_text(file, data.encoding) as reader:
        layout, rows = layout_of(reader, data), 0
        if reader.layout and (probe := _probe_parquet(file)):
            return probe
        for chunk in read_row_chunks(reader, layout, reader.chunks()):
            rows += len(chunk.spans)
            if reader.is_splittable or chunk.offset + len(chunk.text) >= _PROBED_BYTES:
                break
        is_plain = reader.can_cut(layout) and _cuts_can_be_proved(reader.prefix, layout)
        return _Probe(round(rows / (reader.progress or 1)), is_plain)


def _probe_parquet(file: DataFile) -> _Probe | None:
    with open_bytes(file) as source:
        if (footer := expected_footer(source)) is None:
            return None
    rows = footer.bounds[-1]
    return _Probe(rows, row_groups=[footer.byte_of(row) for row in footer.bounds if row < rows])


def _cuts_can_be_proved(prefix: bytes, layout: FileLayout) -> bool:
    """They cannot where every quoted cell ends in a line break or a separator."""
    text = prefix[layout.start :].rstrip(quoting_marks(layout))
    if (
        not (layout.quoted and could_close_a_cell(text, layout))
        or text.count(layout.quote.encode()) < 100
    ):
        return True
    return bool(common_row_end(text, layout))


def _spaced(cuts: Sequence[int], least: int) -> Iterator[int]:
    last = 0
    for cut in cuts:
        if cut - last >= least:
            yield (last := cut)
