"""Limits on a recipe's text, checked before it is parsed.

The TOML parser recurses into brackets, takes quadratic time and memory for a dotted key, and
spends microseconds on each value. So a text far below the limit on bytes could stall or crash it.
"""

import re

MAX_DEPTH = 16  # of brackets, and the parts of a dotted key
MAX_WORD = 1000  # characters without quotes: a number, or a part of a key
MAX_ITEMS = 300_000  # keys, values and brackets; and as many lines, commas and backslashes

# A string that is never closed matches too, so that no text is scanned twice.
_TOKEN = re.compile(
    r'''
    (?P<string> """(?:[^"\\]++|\\.|"(?!""))*+"{0,5} | "(?:[^"\\\n]++|\\.)*+"?
              | \'\'\'(?:[^']++|'(?!''))*+'{0,5} | '[^'\n]*+'? )
    | (?P<word> [^\s"'\#\[\]{}.,=]++ )
    | (?P<open> [\[{] ) | (?P<close> [\]}] ) | (?P<dot> \. )
    | (?P<gap> (?:[\n,=]|\#[^\n]*+)(?:[\s,=]++|\#[^\n]*+)*+ )
    ''',
    re.VERBOSE | re.DOTALL,
)


class TooComplex(Exception):
    """A text that is beyond one of the limits, and the line on which it passes that."""

    def __init__(self, what: str, line: int) -> None:
        super().__init__(what)
        self.line = line


def check_complexity(text: str) -> None:
    for mark, name in (("\n", "lines"), (",", "commas"), ("\\", "backslashes")):
        if text.count(mark) > MAX_ITEMS:
            raise TooComplex(f"a recipe has at most {MAX_ITEMS:,} {name}", 1)
    depth = dots = items = 0
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup
        if kind == "gap":
            dots = 0
            continue
        items += 1
        depth += (kind == "open") - (kind == "close" and depth > 0)
        dots += kind == "dot"
        if depth > MAX_DEPTH:
            what = f"brackets nest at most {MAX_DEPTH} deep"
        elif dots >= MAX_DEPTH:
            what = f"a key has at most {MAX_DEPTH} dotted parts"
        elif kind == "word" and token.end() - token.start() > MAX_WORD:
            what = f"a number, or a key without quotes, has at most {MAX_WORD:,} characters"
        elif items > MAX_ITEMS:
            what = f"a recipe has at most {MAX_ITEMS:,} keys and values; name files by a glob"
        else:
            continue
        raise TooComplex(what, text.count("\n", 0, token.start()) + 1)
