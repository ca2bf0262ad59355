"""The order of file names, column names and class names."""

import re
from collections.abc import Iterable


def natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), name.casefold()), name


def natural_sorted(names: Iterable[str]) -> list[str]:
    """Sort names with C2 before C10. A model then does not depend on the order of the columns."""
    return sorted(names, key=natural_order)
