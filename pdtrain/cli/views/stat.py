"""A job's report on the screen: its summary and its findings, then the tables."""

import math
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pdtrain.cli.views import stat_tables, stream
from pdtrain.cli.views.output import duration, metrics_text, out, plain
from pdtrain.core.builtin.objectives import MAIN_METRICS
from pdtrain.monitor.report import JobReport

_BAR_WIDTH = 20
_MOST_FINDINGS = 6
_URGENT = ("crashed", "lost_node", "slow_node", "stalled")


def render(
    report: JobReport, layers: bool, everything: bool, height: int | None = None
) -> RenderableType:
    """`height` is that of a screen which cuts off the rest. Nodes in trouble then stay on it."""
    shown = report.nodes if everything else stat_tables.outliers(report)
    top = [
        _summary(report),
        _findings(report, None if everything else _MOST_FINDINGS),
        stat_tables.nodes(report, shown),
    ]
    named = {finding.node for finding in report.findings if finding.kind in _URGENT}
    if height and named - {None} and not everything and _height_of(top) >= height:
        in_trouble = [node for node in shown if node.name in named or node.role == "master"]
        top[1:] = _findings(report, 1), stat_tables.nodes(report, in_trouble)
    parts = [
        *top,
        stat_tables.tables(report, shown),
        *stat_tables.timers(report, shown),
        *(stat_tables.layers(report) if layers else ()),
    ]
    if not report.timed:
        parts.append(plain("no timers: the recipe has timers.enabled = false", "dim"))
    return _stacked(parts)


def _height_of(parts: Sequence[RenderableType | None]) -> int:
    return len(out.render_lines(_stacked(parts)))


def _stacked(parts: Sequence[RenderableType | None]) -> RenderableType:
    for part in parts:
        if isinstance(part, Table):
            _tighten(part)
    return Group(*[each for part in parts if part is not None for each in ("", part)][1:])


def _tighten(table: Table) -> None:
    """Give up the second space between columns rather than fold a name or a number."""
    if out.measure(table, options=out.options.update_width(out.width + 1)).maximum > out.width:
        table.padding = 0


def _summary(report: JobReport) -> RenderableType:
    extent = "stream" if report.stream else f"epoch {report.epoch}/{report.epochs}"
    heading = Text("  ").join(
        [
            plain(report.name, "bold", one_line=True),
            plain(report.state, f"bold {stat_tables.state_style(report.state)}"),
            plain(f"{report.mode}, {extent}, step {report.step:,}"),
        ]
    )
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in _lines(report):
        grid.add_row(label, plain(text))
    return Group(heading, grid)


def _lines(report: JobReport) -> Iterator[tuple[str, str]]:
    if report.total_examples is not None:
        full, empty = "#." if out.options.ascii_only else "█░"
        bar = (full * int(report.progress * _BAR_WIDTH)).ljust(_BAR_WIDTH, empty)
        total = f" of {'about ' * report.total_is_estimate}{report.total_examples:,}"
        if report.total_is_estimate and report.state == "finished":
            total = ""
        counts = f"{report.examples:,}{total} examples"
        yield "progress", f"{bar} {math.floor(report.progress * 100)}%  {counts}"
    if report.stream:
        yield "input", stream.input_text(report.stream, report.examples)
    if report.stream and report.lag:
        incomplete = report.stream.incomplete and not report.is_over
        yield (
            "lag",
            stream.lag_text(report.lag)
            + f"; {report.stream.incomplete} is not complete yet" * bool(incomplete),
        )
    speed = [f"{report.examples_per_s:,.0f} examples/s"] if report.examples_per_s else []
    speed += [f"{duration(report.train_seconds)} of training"] if report.train_seconds else []
    speed += [f"ETA {duration(report.eta_s)}"] if report.eta_s else []
    speed += ["evaluating"] if report.evaluating else []
    speed += [f"last seen {duration(report.age_s or 0)} ago"] if report.state == "crashed" else []
    if speed:
        yield "speed", ", ".join(speed)
    if report.loss is not None:
        yield "loss", f"{report.loss:.4f} {_trend(report.loss_trend)}"
    if report.eval:
        labels = report.eval.get("labels") or {None: report.eval}
        lines = []
        for (label, figures), line in zip(
            labels.items(), metrics_text(report.eval).split("\n"), strict=False
        ):
            lead = next((name for name in MAIN_METRICS if name in figures), "")
            scores = [
                each.metrics.get(f"{label}.{lead}" if label else lead) for each in report.history
            ]
            first, comma, rest = line.partition(", ")
            trend = _trend([each for each in scores if each is not None][-8:])
            lines.append(f"{first} {trend}".rstrip() + comma + rest)
        yield "eval", "\n".join(lines)
    if report.progressive and stream.has_metrics(report.progressive):
        first, comma, rest = metrics_text(report.progressive["recent"]).partition(", ")
        yield "recent", f"{first} {_trend(report.progressive_trend)}".rstrip() + comma + rest
        yield "all rows", stream.progressive_text(report.progressive)
    saved = "none"
    if report.checkpoint is not None:
        saved = f"{report.checkpoint:06d} at step {report.checkpoint_step or 0:,}"
    saved += f", saving {report.saving:06d}" if report.saving else ""
    saved += f"; recoveries: {report.recoveries}"
    yield "checkpoint", saved + (f"; bad rows: {report.bad_rows:,}" if report.bad_rows else "")
    if report.stream and (deletable := stream.deletable_text(report.stream)):
        yield "deletable", deletable
    for warning in report.warnings:
        yield "warning", warning.text
    if report.prometheus:
        yield "prometheus", report.prometheus
    if report.error:
        yield "error", report.error


def _trend(values: Sequence[float]) -> str:
    values = [value for value in values if math.isfinite(value)]
    if len(values) < 2:
        return ""
    marks, low = "_.-~^" if out.options.ascii_only else "▁▂▃▄▅▆▇█", min(values)
    scale = (len(marks) - 1) / (max(values) - low or 1)
    return "".join(marks[round((value - low) * scale)] for value in values)


def _findings(report: JobReport, most: int | None) -> RenderableType | None:
    if not report.findings:
        return None
    shown = report.findings[:most]
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for finding in shown:
        mark, style = ("!", "yellow") if finding.kind in _URGENT else ("-", "")
        grid.add_row(plain(mark, f"bold {style}"), plain(f"{finding.text}.", style, one_line=True))
    if rest := len(report.findings) - len(shown):
        grid.add_row("", plain(f"and {rest} more (--all)", "dim"))
    return Group(plain("Findings", "bold"), grid)
