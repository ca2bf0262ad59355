"""How a label's text is normalised, and which labels each objective accepts."""

from typing import NamedTuple

from pdtrain.core.arrays import I64x2
from pdtrain.core.builtin.objectives import Target
from pdtrain.data.io.word_table import word_table
from pdtrain.data.parse.column_rules import ANY_NUMBER, BINARY, CLASSES, LISTED, POSITIVES
from pdtrain.data.parse.key_rule import without_zero_fraction
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

BOOLEAN_WORDS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
TRUE_WORDS = {"1", "+1", *(word for word, value in BOOLEAN_WORDS.items() if value)}


def normalize_label(label: str | int) -> str:
    """Return a label as kernels compare it: no ASCII capitals, last full stop or zero fraction."""
    return without_zero_fraction(str(label).strip().removesuffix(".")).encode().lower().decode()


def positives(settings: Data | Target) -> list[str | int]:
    if settings.positive is None:
        return []
    return settings.positive if isinstance(settings.positive, list) else [settings.positive]


def are_other_positives(one: Data | Target, other: Data | Target) -> bool:
    """Every way to write "true" means the same, and is what holds without `data.positive`."""
    now, then = (
        {
            "1" if word in TRUE_WORDS else word
            for word in map(normalize_label, positives(each) or [1])
        }
        for each in (one, other)
    )
    named = (now | then) - {"1"}
    if None in (one.positive, other.positive):  # one has words, and the other may have 0 and 1
        named &= {"0", "-1", *BOOLEAN_WORDS}
    return now != then and bool(named)


class LabelRule(NamedTuple):
    """How one label is read."""

    column: str
    kind: int
    words: I64x2  # the table of those that it knows
    expected: str  # for a message
    needs: int | None  # an earlier label. Where that is 0, this one may be missing
    is_stage: bool  # and there it must not be 1


def label_rules(recipe: Recipe) -> list[LabelRule]:
    rules = []
    for number, target in enumerate(recipe.targets):
        kind, words, expected = _accepted(recipe.data, target)
        table = word_table({word.encode(): value for word, value in words.items()})
        is_stage = target.kind.is_stage
        needs = number - 1 if is_stage else target.given
        rules.append(LabelRule(target.label or "", kind, table, expected, needs, is_stage))
    return rules


def _accepted(data: Data, target: Target) -> tuple[int, dict[str, int], str]:
    if target.is_number:
        return ANY_NUMBER, {}, "expected a number"
    if target.is_class:
        words = {normalize_label(name): index for index, name in enumerate(data.class_names or [])}
        expected = (
            f"expected one of the {len(words)} classes. They come from a sample unless "
            "data.class_names lists them all, or model.classes counts numbered ones"
        )
        return CLASSES, words, expected
    if target.positive is not None:
        words = dict.fromkeys(map(normalize_label, data.negative or ()), 0)
        words |= dict.fromkeys(map(normalize_label, positives(target)), 1)
        return POSITIVES if data.negative is None else LISTED, words, "expected one"
    keys = "data.positive or model.task"
    if len(data.labels) > 1:
        keys = f"positive or task in [model.labels.{target.label}]"
    return BINARY, BOOLEAN_WORDS, f"expected 0/1, ±1, true/false or yes/no; otherwise set {keys}"
