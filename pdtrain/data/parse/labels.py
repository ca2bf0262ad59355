"""How a label's text is normalised, and which labels each objective accepts."""

from pdtrain.core.builtin.objectives import Target
from pdtrain.data.parse.column_rules import ANY_NUMBER, BINARY, CLASSES, LISTED, POSITIVES
from pdtrain.data.parse.key_rule import without_zero_fraction
from pdtrain.recipe.data import Data

BOOLEAN_WORDS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
_TRUE = {"1", "+1", *(word for word, value in BOOLEAN_WORDS.items() if value)}


def normalize_label(label: str | int) -> str:
    """Return a label as kernels compare it: no ASCII capitals, last full stop or zero fraction."""
    return without_zero_fraction(str(label).strip().removesuffix(".")).encode().lower().decode()


def positives(data: Data) -> list[str | int]:
    if data.positive is None:
        return []
    return data.positive if isinstance(data.positive, list) else [data.positive]


def are_other_positives(one: Data, other: Data) -> bool:
    """Every way to write "true" means the same, and is what holds without `data.positive`."""
    now, then = (
        {"1" if word in _TRUE else word for word in map(normalize_label, positives(each) or [1])}
        for each in (one, other)
    )
    named = (now | then) - {"1"}
    if None in (one.positive, other.positive):  # one has words, and the other may have 0 and 1
        named &= {"0", "-1", *BOOLEAN_WORDS}
    return now != then and bool(named)


def label_rule(data: Data, target: Target) -> tuple[int, dict[str, int], str]:
    """Return the kind of label, the words that it knows, and what a message says is expected."""
    if target.is_number:
        return ANY_NUMBER, {}, "expected a number"
    if target.is_class:
        words = {normalize_label(name): index for index, name in enumerate(data.class_names or [])}
        expected = (
            f"expected one of the {len(words)} classes. They come from a sample unless "
            "data.class_names lists them all, or model.classes counts numbered ones"
        )
        return CLASSES, words, expected
    if data.positive is not None:
        words = dict.fromkeys(map(normalize_label, data.negative or ()), 0)
        words |= dict.fromkeys(map(normalize_label, positives(data)), 1)
        return POSITIVES if data.negative is None else LISTED, words, "expected one"
    expected = "expected 0/1, ±1, true/false or yes/no; otherwise set data.positive or model.task"
    return BINARY, BOOLEAN_WORDS, expected
