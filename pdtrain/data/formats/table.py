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


_N = rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
FORMATS: dict[Format, Traits] = {
    "criteo": Traits("delimited", rb"[01](?:\t[-\d.]*){13}(?:\t\w*){26}", ""),
    "vw": Traits("vw", rb"(?:%b +){0,3}[^\s|,;]*(?<!\S)\|.*|%b +(?:%b +)?[^\s|,;]+\|.* .*" % (_N, _N, _N), "feature[:value]", True, True),
    "libffm": Traits("libffm", rb"%b(?:\s+\w+:\w+:%b)+" % (_N, _N), "field:index:value", True, True),
    "libsvm": Traits("libsvm", rb"%b(?:\s+\w+:%b)+(?:\s+#.*)?" % (_N, _N), "index:value", True, True),
    "slot": Traits("slot", rb"[^\s:,;]+:[^\s:]+(?:\s+[^\s:]+:[^\s:]+)+", "slot:value", named=True),
    "multislot": Traits("multislot", rb"[1-9]\d*(?: +%b){3,}" % _N, "a count, then its values"),
    "csv": Traits("delimited", rb".*", ""),
    "parquet": Traits("delimited", rb"", ""),
}  # fmt: skip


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
        fits = [bool(re.fullmatch(traits.line, line.strip(b" "))) for line in lines]
        # Numbers and spaces under a line of words are a table with a header.
        if 2 * sum(fits) > len(fits) and (name != "multislot" or fits[0]):
            return name
    return "csv"


def layout_of(source: Source, data: Data) -> Layout:
    """Return a file's layout. A model of one kind of table reads the other kinds too."""
    assert data.format
    if source.layout and not is_table(data.format):
        raise InputError(f'{source.name} is Parquet, but data.format is "{data.format}"')
    try:
        return source.layout or reader(data.format).describe(source.head, data)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
