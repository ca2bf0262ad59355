"""The table of formats, and how a file's format is told."""

import importlib
import re
from typing import NamedTuple, Protocol, cast

from pdtrain.core.errors import InputError
from pdtrain.data.formats.tokens import Tokenize
from pdtrain.data.layout import Layout, after_mark
from pdtrain.data.source import Source
from pdtrain.recipe.data import Data, Format


class Reader(Protocol):
    """What a format's module has."""

    def describe(self, head: bytes, data: Data) -> Layout:
        """Work out a file's layout from the start of its text."""

    def tokenizer(self, layout: Layout, data: Data) -> Tokenize: ...


class Traits(NamedTuple):
    module: str
    line: bytes  # a pattern that its lines match in full, and those of the formats below do not
    shape: str  # how a token is written, for messages; a table has cells instead
    valued: bool = False  # a feature has a value, and there are no dense columns
    named: bool = False  # each record names its columns, and may leave some out


_NUMBER = rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
# The patterns write N for a number.
_CRITEO = rb"N(\t(N)?){13}(\t\w*){26}\t?|N([,;](N)?){13}([,;]([0-9a-f]{8})?){26}[,;]?"
FORMATS: dict[Format, Traits] = {
    "criteo": Traits("delimited", _CRITEO, ""),
    "vw": Traits("vw", rb"(N +){1,3}[^\s|,;]*\|.*|\|[^|]* .*", "feature[:value]", True, True),
    "libffm": Traits("libffm", rb"N(\s+\w+:\w+:N)+", "field:index:value", True, True),
    "libsvm": Traits("libsvm", rb"N(\s+\w+:N)+(\s+#.*)?", "index:value", True, True),
    "slot": Traits("slot", rb"[^\s:,;]+:[^\s:]+(\s+[^\s:]+:[^\s:]+)+", "slot:value", named=True),
    "multislot": Traits("multislot", rb"[1-9]\d*( +N){3,}", "a count, then its values"),
    "csv": Traits("delimited", rb".*", ""),
    "parquet": Traits("delimited", rb"", ""),
}


def reader(name: Format) -> Reader:
    return cast(Reader, importlib.import_module(f"pdtrain.data.formats.{FORMATS[name].module}"))


def is_table(name: Format) -> bool:
    return not FORMATS[name].shape


def detect(source: Source) -> Format:
    if source.layout:
        return source.layout.format
    head = source.head[after_mark(source.head) : 1 << 16]
    lines = [line for line in head.splitlines() if line.strip() and not line.startswith(b"#")]
    if lines and lines[0].lstrip().startswith((b'{"', b"[{", b"<?xml", b"<!DOCTYPE", b"<html")):
        raise InputError(f"{source.name} is JSON or markup; convert it to CSV or Parquet")
    # The end of a long line, or of the head, may be cut inside a token.
    lines = [line if len(line) < 2000 else line[:2000].rpartition(b" ")[0] for line in lines[:20]]
    for name, traits in FORMATS.items():
        pattern = traits.line.replace(b"N", _NUMBER)
        fits = [bool(re.fullmatch(pattern, line.replace(b'"', b"").strip(b" "))) for line in lines]
        if 2 * sum(fits) > len(fits) and not _has_header(name, lines[: fits.index(True)]):
            return name
    return "csv"


def _has_header(name: Format, lines_above: list[bytes]) -> bool:
    """Say whether rows that look like a format's are really those of a table with a header."""
    if name == "criteo":
        header = rb"\W*[A-Za-z][^\t,;]*([\t,;][^\t,;]+){39}"
        return any(re.fullmatch(header, line) for line in lines_above)
    return name in ("multislot", "vw") and any(line[:1].isalpha() for line in lines_above)


def layout_of(source: Source, data: Data) -> Layout:
    """Return a file's layout. A model of one kind of table reads the other kinds too."""
    assert data.format
    if source.layout and not is_table(data.format):
        raise InputError(f'{source.name} is Parquet, but data.format is "{data.format}"')
    try:
        return source.layout or reader(data.format).describe(source.head, data)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
