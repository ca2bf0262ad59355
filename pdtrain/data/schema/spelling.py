"""Finds how the training data spells each slot's values.

A spelling is chosen only if it leaves every sampled text as it is.
"""

import collections
import re
from collections.abc import Collection, Iterator
from typing import get_args

from msgspec.structs import asdict, replace

from pdtrain.core.data_warning import warn
from pdtrain.core.errors import Problem, RecipeError
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.formats.list_items import USUAL_SEPARATORS
from pdtrain.data.io.file_layout import FileLayout
from pdtrain.data.parse.key_rule import without_zero_fraction
from pdtrain.data.parse.spelling import numbers, times, values
from pdtrain.data.parse.spelling.values import respell
from pdtrain.data.schema.sample import Sample
from pdtrain.recipe.data import Data, Quotes, Spelling

_Files = list[tuple[FileLayout, collections.Counter[str]]]  # a column's values in each file
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


def resolve_spelling(data: Data, sample: Sample, earlier: Data | None) -> Data:
    """A model keeps the spellings that it has, also where that is none."""
    assert data.format
    slots = dict.fromkeys([*(data.sparse or []), *data.crossed_columns])
    lists, found = data.lists or {}, {}
    names = [*slots, *(name for name in lists if name not in slots)]
    names = names if is_tabular(data.format) else []
    for name in names:
        spelling, is_slot = None, name in slots and not data.raw_keys
        if earlier and name in (*earlier.slots, *earlier.crossed_columns, *(earlier.lists or ())):
            spelling = earlier.spelling.get(name)
        elif data.format != "criteo" and (is_slot or name in lists):
            files = sample.values_by_file(name, lists.get(name))
            spelling = _inferred(name, files, data, is_slot=is_slot)
        if given := data.spelling.get(name):
            set_keys = {key: value for key, value in asdict(given).items() if value is not None}
            spelling = replace(spelling or Spelling(), **set_keys)
        if spelling:
            found[name] = spelling
    problems = [
        Problem(f"data.spelling.{name}", "this is no sparse or list column of a table")
        for name in data.spelling
        if name not in names
    ] + [
        Problem(f"data.spelling.{name}.zone", f'this host knows no time zone "{each.zone}"')
        for name, each in found.items()
        if each.zone and not times.zone_named(each.zone)
    ]
    for name, each in found.items():
        if each.padding is not None and (name not in lists or name not in slots or data.raw_keys):
            text = "it is for lists of hashed ids; see data.lists, or data.zero_is_padding"
            problems.append(Problem(f"data.spelling.{name}.padding", text))
    if problems:
        raise RecipeError(problems)
    if earlier is None:
        _warn_of_quotes_apart(data, found)
    return replace(data, spelling=found)


def _inferred(name: str, files: _Files, data: Data, *, is_slot: bool) -> Spelling | None:
    is_list = name in (data.lists or {})
    spelling = None
    if is_slot:
        _warn_of_lost_digits(name, files)
        # Where files differ, CSV wins, since its keys are those of its text whatever the recipe.
        texts = [each for each in files if each[0].format == "csv"] or files[:1]
        spelling = _fitting(name, files, is_list) or _fitting(name, texts, is_list)
        if not spelling and name not in data.spelling:
            _warn_of_two_spellings(name, {text for _, counts in files for text in counts})
    if not is_list:
        return spelling if spelling != Spelling() else None
    counts = sum((counts for _, counts in files), collections.Counter[str]())
    return replace(spelling or Spelling(), separators=_free_separators(counts))


def _fitting(name: str, files: _Files, is_list: bool) -> Spelling | None:
    """Return a spelling that changes no text, or None if the texts are spelt in several ways."""
    texts = dict.fromkeys(text for _, counts in files for text in counts)
    if is_list:
        texts = dict.fromkeys(map(values.unwrapped, texts))
    base = _of_items(texts) if is_list else Spelling()
    bare = [values.unquoted(text) if is_list else text for text in texts]
    bare = [text for text in bare if text not in values.NULL_WORDS]
    if bare and all(map(_INTEGER.fullmatch, bare)) and not _unit(name, files):
        return replace(base, values="0")
    point = next((layout.decimal for layout, _ in files if layout.format == "csv"), ".")
    candidates = list(_candidates(bare, base, point, _unit(name, files)))
    for spelling in candidates:
        if all(_is_kept(text, spelling, point) for text in texts):
            return spelling
    return None if candidates else base


def _is_kept(text: str, spelling: Spelling, point: str) -> bool:
    new = respell(text, spelling, point)
    return new == text or _key_text(new, point) == _key_text(text, point)


def _key_text(text: str, point: str) -> str:
    whole = without_zero_fraction(text.replace(point, "."))
    return whole if _INTEGER.fullmatch(whole) else text


def _unit(name: str, files: _Files) -> str:
    return next((layout.duration_unit(name) for layout, _ in files[:1]), "")


def _of_items(items: Collection[str]) -> Spelling:
    nulls = values.NULL_WORDS.intersection(items)
    null = None if len(nulls) > 1 else next(iter(nulls), "")
    for quotes in get_args(Quotes):
        spelling = Spelling(quotes=quotes, null=null)
        if all(respell(item, spelling) == item for item in items if item not in nulls):
            break
    return spelling


def _candidates(texts: list[str], base: Spelling, point: str, unit: str) -> Iterator[Spelling]:
    """Yield the spellings of the kind that most of the texts are, the likeliest first."""

    def most(chosen: list[str]) -> list[str]:
        return chosen if 2 * len(chosen) >= len(texts) else []

    zone, patterns = None, []
    if unit:
        patterns = [f"duration {unit}", *times.DURATION_PATTERNS]
    elif most([text for text in texts if text.lower() in ("true", "false")]):
        patterns = list(values.BOOLEANS)
    elif set(texts) == {"t", "f"}:
        patterns = ["t"]
    elif chosen := most([text for text in texts if _is_number(text, point)]):
        has_fractions = any(point in _key_text(text, point) for text in chosen)
        patterns = list(numbers.number_patterns(chosen, point if has_fractions else "."))
        patterns = patterns[has_fractions and patterns[0] == "0" :]
    elif chosen := most([text for text in texts if times.TIME.fullmatch(text)]):
        patterns = [*times.time_patterns(chosen), *["duration python"] * (":" in chosen[0][:3])]
        zone = times.zone_of(chosen) if "+" in patterns[0] else None
    elif most([text for text in texts if times.read_duration(text) is not None]):
        patterns = times.DURATION_PATTERNS
    elif base.quotes is None and most([text for text in texts if text[0] + text[-1] == "[]"]):
        base = _of_items({item for text in texts for item in values.whole_list_items(text)})
        patterns = list(values.WHOLE_LISTS)
    return (replace(base, values=pattern, zone=zone) for pattern in patterns)


def _is_number(text: str, point: str) -> bool:
    return text.isdigit() or bool(numbers.NUMBER.fullmatch(text.replace(point, ".")))


def _free_separators(counts: collections.Counter[str]) -> str:
    """Return the usual separators that no item holds, unless the sample may have missed one."""
    items = [values.unquoted(item) for item in counts if item not in values.NULL_WORDS]
    are_ids = all(re.fullmatch(r"[\w.+-]*\d[\w.+-]*", item) for item in items)
    met_once = sum(count == 1 for count in counts.values())
    if not items or not (are_ids or met_once < 0.01 * counts.total()):
        return ""
    used = "".join(items)
    if any(re.fullmatch(r"-?\d+\.\d*[1-9]", item) for item in items):
        used += ","  # another file may have it as its decimal mark
    return "".join(each for each in USUAL_SEPARATORS if each not in used)


def _warn_of_lost_digits(name: str, files: _Files) -> None:
    for layout, counts in files:
        exponent = "e0" if layout.type_of(name) == "float" else ""
        for text in counts:
            if len(text) > 4 and numbers.has_lost_digits(text + exponent):
                return values.warn_of_lost_digits(name, text)
    return None


def _warn_of_two_spellings(name: str, texts: set[str]) -> None:
    for pattern in ("true", "0", "YYYY-MM-DD hh:mm:ss[.f]Z"):
        seen: dict[str, str] = {}
        for text in sorted(set(map(without_zero_fraction, texts))):
            other = seen.setdefault(respell(text, Spelling(values=pattern)), text)
            # 1.1 and 1.10 may well be two versions.
            if other != text and re.search("[eE:]", other + text):
                warn(
                    "two_spellings",
                    name,
                    f'"{name}" has both {other} and {text} in the training data, which are two '
                    f'ids. To make them one, set data.spelling.{name}.values = "{pattern}"; to '
                    'keep both, "text"',
                )
                return


def _warn_of_quotes_apart(data: Data, found: dict[str, Spelling]) -> None:
    for name, other in data.namespaces.items():
        own, theirs = (
            (found.get(each, Spelling()).quotes or "none").replace("any", "none")
            for each in (name, other)
        )
        if own != theirs and other in data.input_columns:
            quoted = other if own == "none" else name
            warn(
                "quoted_items",
                name,
                f'"{name}" and "{other}" are to share keys, but the items of "{quoted}" have '
                f'quotes around them. Set data.spelling.{quoted}.quotes = "none"',
            )
