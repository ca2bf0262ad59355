"""Reading a recipe with its overrides, and writing one."""

import codecs
import glob
import itertools
import json
import math
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from pdtrain.core.errors import InputError, Problem, RecipeError, did_you_mean, recipe_error
from pdtrain.core.toml_limits import TooComplex, check_complexity
from pdtrain.recipe.data import KAFKA
from pdtrain.recipe.declare import Section
from pdtrain.recipe.fields import RecipeField, choices, describe, fields_of
from pdtrain.recipe.schema import Recipe

MAX_RECIPE_BYTES = 16 << 20
_MAX_PROBLEMS = 100

Tree = dict[str, Any]


def load_recipe(path: Path, overrides: Sequence[str] = ()) -> Recipe:
    """Read a recipe file and apply `KEY=VALUE` overrides. All its mistakes are raised together."""
    tree = _read_toml(path)
    _make_paths_absolute(tree, Recipe, os.path.abspath(path.parent))
    if isinstance(job := tree.setdefault("job", {}), dict):
        job.setdefault("name", path.stem)
    return _build(tree, overrides)


def with_overrides(recipe: Recipe, overrides: Sequence[str]) -> Recipe:
    return _build(to_tree(recipe), overrides)


def load_overrides(overrides: Sequence[str]) -> Tree:
    """Return what `KEY=VALUE` overrides say, unchecked."""
    tree: Tree = {}
    for override in overrides:
        change = _parse_override(override)
        _make_paths_absolute(change, Recipe, os.getcwd())
        merge_trees(tree, change)
    return tree


def from_tree(tree: Tree) -> Recipe:
    return _build(tree, ())


def to_tree(section: Section) -> Tree:
    """Return a recipe, or a part of it, as TOML's tables, without what is left out."""

    def prune(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: prune(each) for key, each in value.items() if each is not None}
        return [prune(each) for each in value] if isinstance(value, list | tuple) else value

    tree: Tree = prune(msgspec.to_builtins(section))
    return tree


def to_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(to_tree(recipe))


def show_value(value: object) -> str:
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False, default=str)
    return _shortened(text)


def _shortened(text: str) -> str:
    return text if len(text) <= 120 else text[:119] + "…"


def _read_toml(path: Path) -> Tree:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_RECIPE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the recipe {path}: {error.strerror}") from None
    if len(raw) > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is over {MAX_RECIPE_BYTES >> 20} MiB, too large for a recipe")
    is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if is_wide else "utf-8-sig")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        return _parse(text)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise recipe_error(f"{path}:{line}", "this is not UTF-8; save it as UTF-8") from None
    except TooComplex as error:
        raise recipe_error(f"{path}:{error.line}", str(error)) from None
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+), column \d+\)$", str(error))
        lines = text.rstrip("\n").split("\n")
        line = min(int(found[1]), len(lines)) if found else len(lines)
        hint = "; write a Windows path in 'single quotes'" if "\\" in lines[line - 1] else ""
        what = f"{_shortened(str(error))}: {lines[line - 1].strip()[:80]}{hint}"
        raise recipe_error(f"{path}:{line}", f"not valid TOML: {what}") from None


def _parse(text: str) -> Tree:
    check_complexity(text)
    return tomllib.loads(text)


def _parse_override(override: str) -> Tree:
    key, equals, value = override.partition("=")
    for spelling in (value, json.dumps(value.strip(), ensure_ascii=False)) if equals else ():
        try:
            tree = _parse(f"{key} = {spelling}")
            json.dumps(tree)  # no key takes a date, so a bare one is a string too
        except (tomllib.TOMLDecodeError, TooComplex, TypeError):
            continue
        if len(tree) == 1:
            return tree
    raise recipe_error(
        f"--set {_shortened(override)}", "expected KEY=VALUE, as in --set train.epochs=3"
    )


def merge_trees(tree: Tree, other: Tree) -> None:
    for key, value in other.items():
        if isinstance(value, dict) and isinstance(tree.get(key), dict):
            merge_trees(tree[key], value)
        else:
            tree[key] = value


def _build(tree: Tree, overrides: Sequence[str]) -> Recipe:
    merge_trees(tree, load_overrides(overrides))
    if isinstance(data := tree.setdefault("data", {}), dict):
        _complete_kafka(data)
    problems = list(itertools.islice(_problems(tree, Recipe, ""), _MAX_PROBLEMS + 1))
    if len(problems) > _MAX_PROBLEMS:
        where, text = problems[0].where, problems[0].text
        raise recipe_error(where, f"{text}. There are over {_MAX_PROBLEMS} problems in all")
    if problems:
        raise RecipeError(problems)
    return msgspec.convert(tree, Recipe)


def _complete_kafka(data: Tree) -> None:
    """A topic is always followed. The dots in its client's settings need no quotes."""

    def flattened(table: Tree, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            if isinstance(value, dict):
                yield from flattened(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    train = data.get("train")
    if any(str(path).startswith(KAFKA) for path in (train if isinstance(train, list) else [train])):
        data["follow"] = True
    if isinstance(settings := data.get("kafka"), dict):
        data["kafka"] = dict(flattened(settings, ""))


def _subtables(field: RecipeField, value: Any, key: str) -> dict[str, Any]:
    if field.is_named and isinstance(value, dict):
        return {f"{key}.{name}": each for name, each in value.items()}
    return {key: value}


def _make_paths_absolute(tree: Any, section: type[Section], base: str) -> None:
    def absolute(path: Any) -> Any:
        if isinstance(path, list):
            return [absolute(each) for each in path]
        if not isinstance(path, str) or not path or "://" in path:
            return path
        path = os.path.expanduser(path)
        literal = os.path.normpath(os.path.join(base, path))
        if glob.escape(path) == path or os.path.exists(literal):
            return literal
        return os.path.normpath(os.path.join(glob.escape(base), path))

    for key, field in fields_of(section).items():
        if isinstance(tree, dict) and key in tree:
            if field.is_path:
                tree[key] = absolute(tree[key])
            elif field.section:
                for subtable in _subtables(field, tree[key], key).values():
                    _make_paths_absolute(subtable, field.section, base)


def _problems(tree: Any, section: type[Section], prefix: str) -> Iterator[Problem]:
    fields = fields_of(section)
    if not isinstance(tree, dict):
        example = f"{{ {next(iter(fields))} = … }}"
        yield Problem(prefix[:-1], f"expected a table such as {example}, got {show_value(tree)}")
        return
    yield from (_unknown_key(_shortened(key), fields, prefix) for key in tree if key not in fields)
    for key, field in fields.items():
        if key not in tree:
            if field.default is msgspec.NODEFAULT:
                yield Problem(prefix + key, f"this key is required. {field.text}")
        elif field.section:
            for name, subtable in _subtables(field, tree[key], prefix + key).items():
                yield from _problems(subtable, field.section, _shortened(name) + ".")
        elif not _is_valid(tree[key], field):
            hint = did_you_mean(_shortened(str(tree[key])), choices(field.annotation))
            text = f"expected {describe(field.annotation)}, got {show_value(tree[key])}{hint}"
            yield Problem(prefix + key, text)


def _is_valid(value: Any, field: RecipeField) -> bool:
    try:
        msgspec.convert(value, field.annotation)
    except msgspec.ValidationError:
        return False
    members = value if isinstance(value, list) else [value]
    return all(math.isfinite(each) for each in members if isinstance(each, float))


def _unknown_key(key: str, fields: dict[str, RecipeField], prefix: str) -> Problem:
    hint = did_you_mean(key, fields)
    places = list(_places_of(key, fields, prefix)) or list(_places_of(key, fields_of(Recipe), ""))
    if places and not hint:
        meant = " or ".join(f'"{place}"' for place in sorted(places, key=len)[:2])
        return Problem(prefix + key, f"unknown key (did you mean {meant}?)")
    return Problem(prefix + key, f"unknown key{hint}. The keys here are: {', '.join(fields)}")


def _places_of(key: str, fields: dict[str, RecipeField], prefix: str) -> Iterator[str]:
    """Yield the dotted keys that end in this one. A table that the user names gets its default."""
    for name, field in fields.items():
        if name == key:
            yield prefix + name
        elif field.section:
            yield from _places_of(
                key, fields_of(field.section), prefix + name + "." + "features." * field.is_named
            )
