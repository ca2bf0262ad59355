"""What `compare` and `publish` print of several models."""

import json
from typing import TYPE_CHECKING, Any

from rich.table import Table
from rich.text import Text

from pdtrain.cli.views.evaluation import metrics_table
from pdtrain.cli.views.output import figure, main_metric_text, out, plain, short_path, show, table
from pdtrain.core.builtin.metrics import METRICS

if TYPE_CHECKING:
    from pdtrain.checkpoint.published_folder import Version
    from pdtrain.serving.analysis.compare import MetricDifference, ModelComparison
    from pdtrain.serving.publishing.gate import Verdict

_LONGEST_KEY, _LONGEST_VALUE = 40, 100


def show_comparison(comparison: "ModelComparison") -> None:
    from pdtrain.serving.analysis.labels import of_label

    labels = list(dict.fromkeys(label for each in comparison.models for label in each.labels))
    where = "on the same rows" if comparison.same_rows else "as the jobs recorded them"
    for label in labels:
        subject = f" of {label or 'retrieval'}" if len(labels) > 1 else ""
        models = [each for each in comparison.models if label in each.labels]
        rows = {each.model: of_label(each.eval or {}, label) for each in models}
        out.print(metrics_table("model", rows, f"metrics{subject} {where}"))
        out.print()
        if differences := {
            each.model: own
            for each in models
            if (own := [d for d in each.differences if d.label == label and _has_better(d.metric)])
        }:
            show(f"difference from {comparison.baseline}, with its paired 95% interval", "bold")
            out.print(_differences(differences))
            show("* the interval excludes zero", "dim")
            out.print()
    if any(each.settings for each in comparison.models):
        show(f"settings that differ from those of {comparison.baseline}", "bold")
        out.print(_settings(comparison))
    elif len(comparison.models) > 1:
        show("their settings are the same")


def _has_better(metric: str) -> bool:
    """Calibration is best at 1, so neither sign of its difference is the better one."""
    return metric != "calibration"


def _differences(differences: dict[str, list["MetricDifference"]]) -> Table:
    names = list(dict.fromkeys(each.metric for own in differences.values() for each in own))
    headers = tuple(METRICS[name].label for name in names)
    made = table("model", *headers)
    for column in made.columns[1:]:
        column.no_wrap = True
    for model, own in differences.items():
        cells = {
            each.metric: _change(
                each.metric,
                each.difference,
                None if None in (each.high, each.low) else ((each.high or 0) - (each.low or 0)) / 2,
            )
            for each in own
        }
        made.add_row(plain(model, one_line=True), *(cells.get(name, "–") for name in names))
    return made


def _change(metric: str, change: float | None, margin: float | None) -> Text:
    from pdtrain.serving.analysis.labels import gain

    text = figure(change, signed=True)
    if change is None or margin is None:
        return Text(text)
    text += f" ±{figure(margin)}"
    if abs(change) <= margin or not _has_better(metric):
        return Text(text)
    return Text(f"{text}*", "green" if gain(metric, change) > 0 else "red")


def _settings(comparison: "ModelComparison") -> Table:
    """The baseline's line has all that differ anywhere, and the others only their own."""
    made = table("model", "setting", "value")
    keys = [key for each in comparison.models for key in each.settings]
    made.columns[1].width = min(_LONGEST_KEY, max(map(len, ["setting", *keys])))
    baseline = next(each for each in comparison.models if each.model == comparison.baseline)
    for model in [baseline, *(each for each in comparison.models if each is not baseline)]:
        lines = [
            (key, _value(value, None if model is baseline else baseline.settings.get(key)))
            for key, value in model.settings.items()
            if model is baseline or key not in baseline.settings or value != baseline.settings[key]
        ]
        for number, (key, value) in enumerate(lines or [("", "")]):
            cells = ("" if number else model.model, key or "(none)", value)
            made.add_row(*(plain(cell, one_line=True) for cell in cells))
    return made


def _value(value: Any, baseline: Any) -> str:
    """A list of names shows as what it adds and drops, unless that is all of it."""
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.strip():
        text = short_path(value)
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        text = ", ".join(map(short_path, value)) or text
        if isinstance(baseline, list) and any(each in baseline for each in value):
            changes = [f"+{short_path(each)}" for each in value if each not in baseline]
            changes += [f"-{short_path(each)}" for each in baseline if each not in value]
            text = " ".join(changes) or text
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"


def verdict_table(verdict: "Verdict") -> Table:
    has_labels = len({each.label for each in verdict.changes}) > 1
    is_compared = any(each.current is not None for each in verdict.changes)
    moved = "change" + " (95%)" * any(each.margin is not None for each in verdict.changes)
    headers = ("new", "current", moved, "may drop") if is_compared else ("new",)
    made = table("metric", *headers, right=("new", "current", "may drop"))
    for each in verdict.changes:
        change = None if each.new is None or each.current is None else each.new - each.current
        cells = (
            figure(each.new),
            figure(each.current),
            _change(each.metric, change, each.margin),
            "" if each.max_drop is None else figure(each.max_drop),
        )
        name = METRICS[each.metric].label + f" of {each.label}" * has_labels
        made.add_row(plain(name, one_line=True), *cells[: len(headers)])
    return made


def history_table(version: "Version") -> Table:
    made = table("", "published (UTC)", "step", "metric", "from", right=("step",))
    for column in made.columns[:-1]:
        column.no_wrap = True
    states = ["withdrawn"] * len(version.withdrawn) + ["current"] + [""] * len(version.models)
    for state, each in zip(states, (*version.withdrawn[::-1], *version.models), strict=False):
        made.add_row(
            plain(state, "bold green" if state == "current" else "dim"),
            each.time[:16].replace("T", " "),
            f"{each.step:,}",
            main_metric_text(each.eval) + " forced" * each.forced,
            plain(short_path(each.source), one_line=True),
        )
    return made
