"""A stream's figures in words."""

from typing import Any

from pdtrain.cli.views.output import duration, metrics_text, size
from pdtrain.core.builtin.metrics import METRICS
from pdtrain.core.stream import Lag, StreamFigures


def lag_text(lag: Lag) -> str:
    if not (lag.files or lag.rows):
        return "none"
    amount = f"{_count(lag.files, 'file')} of {size(lag.bytes)}"
    return f"{amount if lag.files else _count(lag.rows, 'message')}, {duration(lag.seconds)} old"


def has_metrics(progressive: dict[str, Any]) -> bool:
    """There are none before the first step, nor for a model that is judged by ranking all items."""
    return any(progressive.get(name) is not None for name in METRICS)


def progressive_text(progressive: dict[str, Any], title: str = "") -> str:
    return metrics_text({name: x for name, x in progressive.items() if name != "recent"}, title)


def input_text(stream: StreamFigures, examples: int) -> str:
    parts = [f"{examples:,} examples learnt"]
    parts += [f"{_count(stream.files, 'file')} taken in"] if stream.files else []
    parts += [f"{stream.late_files:,} of them late"] if stream.late_files else []
    parts += [f"{_count(stream.lost_messages, 'message')} lost"] if stream.lost_messages else []
    parts += [f"aged by {_count(stream.days, 'day')}"] if stream.days else []
    return ", ".join(parts)


def deletable_text(stream: StreamFigures) -> str:
    deletable = stream.deletable
    if offsets := [f"{each}: {offset:,}" for each, offset in sorted(deletable.offsets.items())]:
        more = f" and {len(offsets) - 8} more" if offsets[8:] else ""
        return f"the offsets below these, by partition: {'; '.join(offsets[:8])}{more}"
    if not deletable.files:
        return ""
    through = f", up to {deletable.through}" if deletable.through else ""
    return f"{_count(deletable.files, 'file')}{through} (--deletable lists them)"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
