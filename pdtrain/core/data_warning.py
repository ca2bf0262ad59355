"""Warnings about data that can be read, but looks wrong.

Any code may call `warn`. A command decides where warnings go, by running it inside
`with WarningLog(show):`. Outside of one, as in a node, they go nowhere.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Literal, NamedTuple, Self

import msgspec

MOST_WARNINGS = 20  # that a stream keeps


class DataWarning(msgspec.Struct, frozen=True):
    """Something in the data that the user should look at."""

    kind: str  # for programs, such as "label_leak"
    column: str | None
    text: str  # stands alone: it names the column or file, what is wrong, and the fix

    def __str__(self) -> str:
        return f"warning: {self.text}"


class WarningLog:
    """Collects the warnings of this thread while it is entered, and shows each once.

    It may be entered again, also by several threads. Logs that are nested each get the warning.
    """

    def __init__(self, show: Callable[[DataWarning], None] | None = None) -> None:
        self._show = show
        self._found: dict[tuple[str, str], DataWarning] = {}

    @property
    def warnings(self) -> list[DataWarning]:
        return list(self._found.values())

    def add(self, warning: DataWarning) -> None:
        """Keep a column's first warning of each kind, and each text that has no column."""
        key = warning.kind, warning.column or warning.text
        if self._found.setdefault(key, warning) is warning and self._show:
            self._show(warning)

    def __enter__(self) -> Self:
        _LOGS.set((*_LOGS.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _LOGS.set(_LOGS.get()[:-1])


_LOGS: ContextVar[tuple[WarningLog, ...]] = ContextVar("warning logs", default=())


def warn(kind: str, column: str | None, text: str) -> None:
    for log in _LOGS.get():
        log.add(DataWarning(kind, column, text))


def is_awaited(kind: str) -> bool:
    """Say whether some log has no warning of a kind yet. It spares the work of writing one."""
    return any(all(each.kind != kind for each in log.warnings) for log in _LOGS.get())


def warnings_so_far() -> list[DataWarning]:
    """Return what the outermost log has collected: all of this command's."""
    return next((log.warnings for log in _LOGS.get()), [])


MissedKind = Literal["unknown_column", "unknown_label", "unknown_class", "stray_quote"]
_SHOWN = 8


class Missed(NamedTuple):
    """Something in a row that the recipe has not foreseen, mostly as no sample had it."""

    kind: MissedKind
    text: str | None  # the name, label or cell; None stands for several rare ones


def missed_warnings(
    counts: Mapping[Missed, int], where: str, label: str | None
) -> list[DataWarning]:
    """`counts` are numbers of rows, and `where` says of which data."""
    by_kind: dict[MissedKind, list[tuple[str | None, int]]] = {}
    for each in sorted(counts, key=lambda each: (each.text is None, -counts[each], str(each))):
        by_kind.setdefault(each.kind, []).append((each.text, counts[each]))
    found = []
    for kind, texts in by_kind.items():
        named = [(text, rows) for text, rows in texts[:_SHOWN] if text is not None]
        rows = f"{sum(rows for _, rows in texts):,} row(s) of {where}"
        listed = ", ".join(f'"{text}" ({rows:,})' for text, rows in named)
        listed += " and others" * (len(texts) > len(named))
        if kind == "unknown_column":
            advice = "To learn from it, list it with the others in data.columns, in a new job"
            for text, count in named:
                said = f'{count:,} row(s) of {where} have "{text}", which the recipe does not have'
                found.append(DataWarning(kind, text, f"{said}, and so it is ignored. {advice}"))
            if len(texts) > len(named):
                said = f"{where} has still more names that the recipe does not have"
                found.append(DataWarning(kind, None, f"{said}; check data.format"))
        elif kind == "unknown_label":
            said = (
                f'{rows} count as 0 with a label in "{label}" that is neither a known positive nor '
                f"a known negative: {listed}. Add each to data.positive or data.negative"
            )
            found.append(DataWarning(kind, label, said))
        elif kind == "unknown_class":
            said = (
                f'{rows} are left out as bad, for a class in "{label}" that the model does not '
                f"have: {listed}. List all classes in data.class_names, in a new job"
            )
            found.append(DataWarning(kind, label, said))
        else:
            said = (
                f"in {rows}, a quoted cell spans lines that each look like a row: {listed}. If "
                'they are rows, and quotes are just characters there, set data.quote = ""'
            )
            found.append(DataWarning(kind, None, said))
    return found


def warn_of_missed(counts: Mapping[Missed, int], where: str, label: str | None) -> None:
    for each in missed_warnings(counts, where, label):
        warn(each.kind, each.column, each.text)
