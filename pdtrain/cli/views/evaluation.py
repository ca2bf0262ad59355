"""What `eval` prints beside its metrics: segments, calibration and importance."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rich.bar import Bar
from rich.table import Table

from pdtrain.cli.views.output import figure, metrics_text, out, plain, show, table, unwrapped
from pdtrain.core.builtin.metrics import METRICS
from pdtrain.core.builtin.objectives import Target

if TYPE_CHECKING:
    from pdtrain.recipe.schema import Recipe

_SHOWN_SEGMENTS = 40


def show_evaluation(result: dict[str, Any], recipe: "Recipe", by: str | None) -> None:
    from pdtrain.serving.analysis.labels import of_label

    show(metrics_text(_only_metrics(result)))
    for target in recipe.targets:
        own = of_label(result, target.label)
        subject = f" of {target.label}" if len(recipe.targets) > 1 else ""
        tables = []
        if "by" in result:
            segments = {text: of_label(each, target.label) for text, each in result["by"].items()}
            tables.append(_segments(segments, by or "", f"metrics{subject} by {by}"))
        if "reliability" in own:
            tables.append(_reliability(own["reliability"], target, f"calibration{subject}"))
        if "importance" in own:
            rows = result["importance_rows"]
            title = f"importance{subject}: each column shuffled over {rows:,} rows"
            tables.append(_importance(own["importance"], target, title))
        for each in tables:
            out.print()
            out.print(each)


def metrics_table(
    first_header: str, rows: Mapping[str, Mapping[str, Any]], title: str | None = None
) -> Table:
    """Return a table with a line for each evaluation of one label."""
    names = list(dict.fromkeys(name for each in rows.values() for name in each if name in METRICS))
    headers = ("rows", *(METRICS[name].label for name in names))
    made = table("", *headers, right=headers, title=title)
    made.columns[0].header = plain(first_header, one_line=True)
    for column in made.columns[1:]:
        column.no_wrap = True
    for text, metrics in rows.items():
        count = f"{metrics['rows']:,}" if "rows" in metrics else "–"
        shown = plain(text, one_line=True) if text else plain("(empty)", "dim")
        made.add_row(shown, count, *(figure(metrics.get(name)) for name in names))
    return made


def _only_metrics(result: dict[str, Any]) -> dict[str, Any]:
    kept = {name: result[name] for name in result if name in (*METRICS, "rows", "bad_rows")}
    if "labels" in result:
        kept["labels"] = {name: _only_metrics(each) for name, each in result["labels"].items()}
    return kept


def _segments(segments: dict[str, dict[str, Any]], column: str, title: str) -> Table:
    made = metrics_table(column, dict(list(segments.items())[:_SHOWN_SEGMENTS]), title)
    if len(segments) > _SHOWN_SEGMENTS:
        more = len(segments) - _SHOWN_SEGMENTS
        made.caption = unwrapped(f"and {more:,} smaller ones, which --json lists", "dim")
        made.caption_justify = "left"
    return made


def _reliability(bins: list[Any], target: Target, title: str) -> Table:
    said, seen = ("confidence", "accuracy") if target.is_class else ("predicted", "observed")
    headers = ("from", "to", "rows", said, seen, "difference")
    made = table(*headers, right=headers, title=title)
    for each in bins:
        made.add_row(
            figure(each.low),
            figure(each.high),
            f"{each.rows:,}",
            figure(each.predicted),
            figure(each.observed),
            figure(each.predicted - each.observed, signed=True),
        )
    return made


def _importance(falls: dict[str, float | None], target: Target, title: str) -> Table:
    metric = METRICS[target.kind.metrics[0]]
    header = f"{'fall' if metric.better == 'higher' else 'rise'} of {metric.label}"
    made = table("column", header, "", right=(header,), title=title)
    largest = max((fall or 0.0 for fall in falls.values()), default=0.0)
    for column, fall in falls.items():
        bar = Bar(largest, 0, max(0.0, fall or 0.0), width=30, color="cyan") if largest > 0 else ""
        shown = "" if out.options.ascii_only else bar
        made.add_row(plain(column, one_line=True), figure(fall), shown)
    return made
