"""A range of a partition as chunks of rows.

Every offset keeps a position, with a row or without. So a window that is read again has each row
where it was, even if the broker has deleted or compacted others by then.
"""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pdtrain.core.arrays import I64
from pdtrain.core.batch import BadRow
from pdtrain.core.data_warning import warn
from pdtrain.data.formats.detect import layout_of_text
from pdtrain.data.input.batches import empty_batch
from pdtrain.data.input.direct.chunks import SplitChunk
from pdtrain.data.input.direct.splits import Split
from pdtrain.data.input.stream.kafka.source import range_of
from pdtrain.data.input.stream.kafka.topic import Topic, gap_error, gap_message
from pdtrain.data.io.byte_scan import padded
from pdtrain.data.io.file_layout import FileLayout
from pdtrain.data.io.rows import START, split_rows
from pdtrain.data.io.stamp import FileStamp
from pdtrain.data.parse.parser import ParseResult, parser_for
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.schema import Recipe

_CHUNK_MESSAGES = 2048
_NO_ROW = ""  # in place of the reason for which a row is bad


@dataclass(frozen=True, slots=True)
class BadMessage(BadRow):
    """A message that could not be read."""

    @property
    def place(self) -> str:
        return f"{self.path}, offset {self.offset}"


class TopicRows:
    """A `ChunkSource` of an entry's ranges."""

    def __init__(
        self, topic: Topic, recipe: Recipe, stamps: Sequence[FileStamp], scaling: Scaling
    ) -> None:
        self._topic, self._data, self._stamps = topic, recipe.data, stamps
        # No message may decide how the others are read, as a file's first lines do.
        cells = [b"0"] * len(recipe.data.columns or ()) if recipe.data.format == "csv" else []
        example = (recipe.data.separator or ",").encode().join(cells) + b"\n" * bool(cells)
        self._layout = layout_of_text(topic.url, example, recipe.data)
        self._parser = parser_for(topic.url, recipe, self._layout, scaling, groups=False)

    def chunks(self, split: Split, offset: int) -> Iterator[SplitChunk]:
        partition, whole = range_of(self._stamps[split.file])
        start, url = offset or split.start, self._topic.url
        wanted = whole[start : split.stop]
        values, gone = self._topic.messages(partition, wanted)
        if gone and not self._data.allow_gaps:
            raise gap_error(url, partition, wanted[:gone])
        if gone:
            warn("lost_messages", None, gap_message(url, partition, wanted[:gone]))
        for at in range(0, len(values), _CHUNK_MESSAGES):
            own = values[at : at + _CHUNK_MESSAGES]
            yield SplitChunk(
                np.arange(len(own)) + (start + at),
                functools.partial(self._parse, own),
                functools.partial(_bad_message, f"{url}, partition {partition}", wanted[at]),
                lambda _: 0.0,
            )

    def _parse(self, values: list[bytes | None], indices: I64) -> ParseResult:
        if len(indices) < len(values):
            values = [values[index] for index in indices.tolist()]
        rows = [value.strip(b"\r\n") if value else b"" for value in values]
        text = padded(b"\n".join(rows), b"\n")
        spans = split_rows(text, self._layout, len(rows))[0]
        sizes = np.fromiter(map(len, rows), np.int64, len(rows)) + 1
        if np.array_equal(spans[:, START], np.cumsum(sizes) - sizes):
            return self._parser.parse(text, spans)
        return self._parse_one_by_one(rows)

    def _parse_one_by_one(self, messages: list[bytes]) -> ParseResult:
        """Some message is not exactly one row, and must not run into its neighbours."""
        rows, places, reasons = [], [], {}
        for index, message in enumerate(messages):
            if isinstance(row := one_row(message, self._layout), bytes):
                rows.append(row)
                places.append(index)
            else:
                reasons[index] = row
        if not rows:
            return ParseResult(empty_batch(self._data.dense_width), reasons)
        text = padded(b"\n".join(rows), b"\n")
        parsed = self._parser.parse(text, split_rows(text, self._layout, len(rows))[0])
        reasons |= {places[row]: reason for row, reason in parsed.reasons.items()}
        missed = {each: np.take(places, rows) for each, rows in parsed.missed.items()}
        return ParseResult(parsed.batch, dict(sorted(reasons.items())), missed)


def one_row(message: bytes, layout: FileLayout) -> bytes | str:
    """Return a message as a row, or the reason for which it is none."""
    spans, used, _ = split_rows(padded(message, b"\n"), layout, 1)
    if used <= len(message):
        return "the message has a quote that is not closed"
    if len(spans) <= 1:
        return message if len(spans) else _NO_ROW
    try:
        if layout.format == "jsonl" and isinstance(json.loads(message), dict):
            return b" ".join(message.splitlines())
    except (ValueError, RecursionError):
        pass
    return f"the message has {len(spans):,} rows; send each as a message of its own"


def _bad_message(where: str, first: int, index: int, reason: str) -> BadRow | None:
    return None if reason == _NO_ROW else BadMessage(where, 0, reason, first + index)
