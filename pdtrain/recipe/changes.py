"""How two resolved recipes differ, and whether each difference is allowed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pdtrain.core.errors import Problem
from pdtrain.recipe.declare import ChangeRule, Section
from pdtrain.recipe.fields import fields_of
from pdtrain.recipe.load import from_tree, show_value, to_tree
from pdtrain.recipe.schema import Recipe

_ADVICE: dict[ChangeRule, str] = {
    "free": "It can change at any resume",
    "restore": "Change it with `pdtrain checkpoint restore --set`, or use a new --job-dir",
    "new job": "It needs a new job: choose another --job-dir, with --from to keep the model",
    "fixed": "It needs a new job: choose another --job-dir. With --from, that says whether the "
    "model or its tables can be kept",
}


@dataclass(frozen=True, slots=True)
class Difference:
    """One recipe key whose value differs between two recipes."""

    path: tuple[str, ...]
    old: Any
    new: Any
    change: ChangeRule

    @property
    def key(self) -> str:
        return ".".join(self.path)

    def __str__(self) -> str:
        if isinstance(self.old, list) and isinstance(self.new, list):
            old, new = set(map(str, self.old)), set(map(str, self.new))
            parts = [
                f"{verb} {', '.join(sorted(items)[:3])}{' and more' if len(items) > 3 else ''}"
                for verb, items in (("adds", new - old), ("drops", old - new))
                if items
            ]
            if parts and all(isinstance(item, str) for item in self.old + self.new):
                return "it " + " and ".join(parts)
        return f"it was {show_value(self.old)} and is now {show_value(self.new)}"

    def as_problem(self, against: str) -> Problem:
        return Problem(self.key, f"differs from {against}: {self}. {_ADVICE[self.change]}")


def differences(old: Recipe, new: Recipe) -> list[Difference]:
    return list(_compare(to_tree(old), to_tree(new), Recipe, ()))


def with_changes(recipe: Recipe, changes: Iterable[Difference]) -> Recipe:
    tree = to_tree(recipe)
    for change in changes:
        table = tree
        for name in change.path[:-1]:
            table = table.setdefault(name, {})
        table.pop(change.path[-1], None)
        if change.new is not None:
            table[change.path[-1]] = change.new
    return from_tree(tree)


def without_changeable(recipe: Recipe) -> dict[str, Any]:
    """Return the keys that stay the same all through a job, by their dotted names."""
    kept = _compare({}, to_tree(recipe), Recipe, (), by_name=False)
    return {each.key: each.new for each in kept if each.change in ("fixed", "new job")}


def _compare(
    old: dict[str, Any],
    new: dict[str, Any],
    section: type[Section],
    path: tuple[str, ...],
    by_name: bool = True,
) -> Iterator[Difference]:
    for key, field in fields_of(section).items():
        before, after, here = old.get(key), new.get(key), (*path, key)
        if field.section is None:
            if before != after:
                yield Difference(here, before, after, field.change)
        elif not field.is_named:
            yield from _compare(before or {}, after or {}, field.section, here, by_name)
        elif by_name and list(before or {}) != list(after or {}):  # their order shapes the model
            yield Difference(here, list(before or {}), list(after or {}), field.change)
        else:
            for name, table in (after or {}).items():
                earlier = (before or {}).get(name, {})
                yield from _compare(earlier, table, field.section, (*here, name), by_name)
