"""Opening a split of a file, whatever that file turns out to be."""

import contextlib
import functools
import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from pdtrain.core.errors import InputError, RecipeError, TransientError
from pdtrain.data.formats.detect import layout_of
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.input.direct.chunks import SplitChunk
from pdtrain.data.input.direct.lines import LineCounter
from pdtrain.data.input.direct.splits import Split
from pdtrain.data.input.direct.text import MakeParser, PlainText, stream_chunks
from pdtrain.data.io.byte_source import ByteSource, open_bytes
from pdtrain.data.io.file_layout import FileLayout
from pdtrain.data.io.listing import DataFile
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.stamp import FileStamp
from pdtrain.data.io.text_reader import TextReader, open_text
from pdtrain.data.parse.parser import Parser, parser_for
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

if TYPE_CHECKING:
    from pdtrain.data.input.direct.parquet import ParquetFooter
    from pdtrain.data.parse.arrow.parser import ArrowParser

_KEPT_FILES = 32  # whose first lines or footer a reader remembers
_KEPT_PARSERS = 256
# To name the line of a bad row, a trainer counts the lines above it, in at most this many bytes.
MOST_COUNTED_BYTES = 1 << 30
_ALWAYS_COUNTED_BYTES = 4 << 20  # of each file, however large the data and however many bad rows


class UnusableFile(InputError):
    """A data file has changed, is gone or is damaged, so that no other try can read it."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path


@contextlib.contextmanager
def blamed_on(path: str) -> Iterator[None]:
    try:
        yield
    except (TransientError, RecipeError):
        raise
    except InputError as error:
        raise UnusableFile(path, str(error)) from None


def skip_override(data: Data, paths: Sequence[str]) -> str:
    """Return what to type after --set to skip these files too."""
    return shlex.quote(f"data.skip={json.dumps([*as_list(data.skip), *paths], ensure_ascii=False)}")


def expected_footer(source: ByteSource) -> "ParquetFooter | None":
    """Read the footer of a file that is likely Parquet, and return None if it is not."""
    from pdtrain.data.input.direct.parquet import ParquetFooter

    try:
        return ParquetFooter(source)
    except InputError as error:
        if isinstance(error, TransientError) or source.read_at(0, 4) == b"PAR1":
            raise
    return None


def is_likely_parquet(path: str, data: Data) -> bool:
    return data.format == "parquet" or (
        path.endswith(".parquet") and is_tabular(data.format or "csv")
    )


class SplitFiles:
    """The files of a job's training or eval data. Threads may share it."""

    def __init__(
        self, recipe: Recipe, stamps: Sequence[FileStamp], scaling: Scaling | None, *, groups: bool
    ) -> None:
        self._recipe, self._stamps, self._scaling, self._groups = recipe, stamps, scaling, groups
        self._known: dict[int, PlainText | ParquetFooter] = {}  # by file
        self._parsers: dict[FileLayout, Parser] = {}
        is_small = sum(stamp.size for stamp in stamps) <= MOST_COUNTED_BYTES
        self._counts_lines = is_small or not recipe.data.bad_row_limit(
            sys.maxsize
        )  # then only once

    def chunks(self, split: Split, offset: int) -> Iterator[SplitChunk]:
        """Yield a split's rows from `offset` on; from its first if that is 0."""
        data, stamp = self._recipe.data, self._stamps[split.file]
        file = DataFile(stamp.path, stamp.size, "" if data.accept_touched else stamp.checksum)
        known = self._known.get(split.file)
        with contextlib.ExitStack() as stack:
            source = functools.cache(lambda: stack.enter_context(open_bytes(file)))
            if known is None and is_likely_parquet(file.path, data):
                known = expected_footer(source())
            if known is None:
                with open_text(file, data.encoding) as reader:
                    layout = layout_of(reader, data)
                    parser = functools.partial(self._parser, file.path, layout)
                    if reader.layout:
                        known = expected_footer(source())
                    elif reader.can_cut(layout) and stamp.cuts != ():
                        known = self._plain_text(file, reader, layout, parser)
                    elif split.start == 0:
                        yield from stream_chunks(reader, layout, parser, offset, stamp.rows)
            if known is None:
                return
            if len(self._known) >= _KEPT_FILES:
                self._known = {}
            self._known[split.file] = known
            if isinstance(known, PlainText):
                yield from known.chunks(source(), split, offset)
            else:
                arrow_parser = functools.partial(self._arrow_parser, file.path)
                yield from known.chunks(source(), arrow_parser, split, offset)

    def _plain_text(
        self, file: DataFile, reader: TextReader, layout: FileLayout, parser: MakeParser
    ) -> PlainText:
        lines_until = MOST_COUNTED_BYTES if self._counts_lines else _ALWAYS_COUNTED_BYTES
        first_row, lines = reader.raw_offset(layout.start), LineCounter(file)
        return PlainText(file, layout, first_row, parser, reader.to_utf8, lines, lines_until)

    def _parser(self, path: str, layout: FileLayout) -> Parser:
        """Files that differ only in where their rows start share a parser."""
        layout = replace(layout, start=0, line=1, title_rows=0)
        if (parser := self._parsers.get(layout)) is None:
            parser = parser_for(path, self._recipe, layout, self._scaling, groups=self._groups)
            if len(self._parsers) >= _KEPT_PARSERS:
                self._parsers = {}
            self._parsers[layout] = parser
        return parser

    def _arrow_parser(self, path: str, schema: Any) -> "ArrowParser":
        from pdtrain.data.parse.arrow.parser import arrow_parser_for

        return arrow_parser_for(path, self._recipe, schema, self._scaling, groups=self._groups)
