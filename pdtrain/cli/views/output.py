"""Where commands write: results to standard output, progress and errors to standard error."""

import contextlib
import json
import os
import re
import signal
import sys
from collections.abc import Mapping
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pdtrain.core.builtin.metrics import METRICS, nested_by_label
from pdtrain.core.data_warning import DataWarning
from pdtrain.core.errors import InputError, PdtrainError, RecipeError


class _ErrorConsole(Console):
    def on_broken_pipe(self) -> None:
        """A job goes on, and can still be stopped in good order, when nobody listens any more."""
        self.quiet = True


# Nothing printed is read as markup, so no name or path needs escaping.
out = Console(markup=False, highlight=False, emoji=False)
err = _ErrorConsole(markup=False, highlight=False, emoji=False, stderr=True)

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def spell_out(text: str) -> str:
    """Return text whose control characters, but for line feeds, cannot act on a terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def plain(value: object, style: str = "", *, one_line: bool = False) -> Text:
    """Return text that prints as it reads: control characters are spelt out."""
    text = spell_out(str(value))
    return Text(text.replace("\n", "\\n") if one_line else text, style)


def unwrapped(value: object, style: str = "") -> Text:
    """Return a title or a caption, which may be longer than its table is wide."""
    text = plain(value, style, one_line=True)
    text.no_wrap, text.overflow = True, "ignore"
    return text


def say(message: object, style: str = "") -> None:
    """Tell the user what is going on."""
    with contextlib.suppress(OSError):  # the terminal may have closed
        err.print(plain(message, style), soft_wrap=True)


def say_warning(warning: DataWarning) -> None:
    say(warning, "yellow")


def show(message: object, style: str = "") -> None:
    """Print a result."""
    out.print(plain(message, style), soft_wrap=True)


def show_json(value: object) -> None:
    print(json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2))


def table(*headers: str, right: tuple[str, ...] = (), title: str | None = None) -> Table:
    made = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        title=unwrapped(title, "bold") if title else None,
        title_justify="left",
    )
    for header in headers:
        made.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return made


def show_error(error: PdtrainError) -> None:
    if isinstance(error, RecipeError) and len(error.problems) > 1:
        say(f"error: the recipe has {len(error.problems)} problems", "bold red")
        if not err.is_terminal:  # one line each, for logs and grep
            say(error)
            return
        problems = table("where", "problem")
        for problem in error.problems:
            problems.add_row(plain(problem.where, "bold"), plain(problem.text))
        err.print(problems)
    else:
        err.print(Text.assemble(("error: ", "bold red"), plain(error)), soft_wrap=True)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.{1 if count < 9.95 and unit != 'B' else 0}f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02d}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02d}m"


def figure(value: float | None, *, signed: bool = False) -> str:
    """Return a metric's value for a table."""
    if value is None:
        return "–"
    return format(value, f"{'+' * signed}z{'.4f' if abs(value) < 1000 else ',.0f'}")


def main_metric_text(metrics: Mapping[str, Any] | None) -> str:
    """Return an evaluation as in "AUC 0.7712", or nothing."""
    found = (name for name in metrics or () if name in METRICS)
    name = next(found, None)
    return f"{METRICS[name].label} {figure(metrics[name])}" if metrics and name else ""


def short_path(location: str) -> str:
    """Return a path or a URL as a user would type it here."""
    return location.removeprefix(os.path.join(os.getcwd(), ""))


def metrics_text(metrics: Mapping[str, Any], title: str = "") -> str:
    """Return an evaluation as in "AUC 0.7712, logloss 0.4711 on 100,000 rows".

    One of several labels has a line for each, and those stand below one another behind the `title`.
    """
    nested = nested_by_label(metrics)
    bad = f" ({metrics['bad_rows']:,} bad)" if metrics.get("bad_rows") else ""
    if "labels" not in nested:
        return title + _figures_text(nested) + bad
    first, *rest = (f"{name}: {_figures_text(each)}" for name, each in nested["labels"].items())
    return ("\n" + " " * len(title)).join([title + first + bad, *rest])


def _figures_text(metrics: Mapping[str, Any]) -> str:
    names = {name: metric.label for name, metric in METRICS.items()}
    figures = ", ".join(
        f"{names.get(name, name)} {'undefined' if value is None else format(value, '.4f')}"
        for name, value in metrics.items()
        if not name.endswith("rows")
    )
    return f"{figures} on {metrics['rows']:,} rows"


def require_standard_output(fix: str) -> None:
    """For a command whose work would be lost if it could not print."""
    if sys.__stdout__ is None:
        raise InputError(f"standard output is closed; {fix}")


def exit_on_broken_pipe() -> None:
    """For a command that only prints: end quietly, as `cat` does, once nobody reads on."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def announce_compilation() -> None:
    """Tell the user, should this command have to compile kernels."""
    from pdtrain.core import jit

    jit.on_first_compilation(lambda: say("compiling kernels; this happens once, and takes a while"))
