"""How much worse than the current model a new one may be: `--max-drop`, and its defaults."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pdtrain.core.builtin.metrics import METRICS
from pdtrain.core.errors import InputError, did_you_mean
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.analysis.labels import Figure, main_figure


class Drop(NamedTuple):
    """An amount of a metric, or a share of the current model's value."""

    amount: float
    is_share: bool = False

    def allowed(self, current: float) -> float:
        return self.amount * abs(current) if self.is_share else self.amount


def drop_limits(recipe: Recipe, options: Sequence[str]) -> dict[Figure, Drop]:
    """Each label's main metric has a limit by default. A bare metric means every label's."""
    limits = {
        main_figure(target): Drop(0.02, is_share=True) if target.is_number else Drop(0.01)
        for target in recipe.targets
    }
    named: dict[str, list[Figure]] = {}
    for target in recipe.targets:
        for metric in target.kind.metrics:
            if metric not in ("calibration", "not_in_items") and (
                metric != "group_auc" or recipe.data.group
            ):
                figure = target.label or "", metric
                named.setdefault(metric, []).append(figure)
                named[".".join(figure)] = [figure]
    # What names a label comes last, and so holds whatever the order on the command line.
    for option in sorted(options, key=lambda option: option.rpartition("=")[0] not in METRICS):
        name, equals, amount = option.rpartition("=")
        if not equals or (drop := _parse(amount)) is None:
            raise InputError(
                f"--max-drop {option}: expected METRIC=AMOUNT, where the amount is not negative, "
                "as in auc=0.005 or logloss=2%"
            )
        if name not in named:
            shown = [each for each in named if each in METRICS or len(recipe.targets) > 1]
            raise InputError(
                f"--max-drop {option}: this model has no such metric{did_you_mean(name, named)}; "
                f"choose from {', '.join(shown)}"
            )
        limits |= dict.fromkeys(named[name], drop)
    return limits


def _parse(text: str) -> Drop | None:
    try:
        amount = float(text.removesuffix("%"))
    except ValueError:
        return None
    if math.isnan(amount) or amount < 0:
        return None
    return Drop(amount / 100, is_share=True) if text.endswith("%") else Drop(amount)
