"""The figures of a stream, as the master reports them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec


class Lag(msgspec.Struct, frozen=True, kw_only=True):
    """The input that has arrived and is not yet learnt to its end."""

    files: int = 0
    bytes: int = 0
    rows: int = 0  # of files an estimate; of Kafka the messages
    seconds: float = 0.0  # since the master first saw the oldest of it


class Backlog(msgspec.Struct, frozen=True):
    """Some input that waits."""

    since: float  # Unix time
    files: int = 0
    bytes: int = 0
    rows: int = 0


def lag_of(backlog: Iterable[Backlog], wall: float) -> Lag:
    parts = [each for each in backlog if each.files or each.rows]
    return Lag(
        files=sum(each.files for each in parts),
        bytes=sum(each.bytes for each in parts),
        rows=sum(each.rows for each in parts),
        seconds=round(max([0.0, *(wall - each.since for each in parts)]), 3),
    )


class Deletable(msgspec.Struct, frozen=True, kw_only=True):
    """The input that no periodic checkpoint needs any more."""

    files: int = 0  # that are still there
    through: str | None = None  # every file up to this one; None while a late one is needed
    offsets: dict[int, int] = {}  # Kafka: by partition, the first offset that is needed


class StreamFigures(msgspec.Struct, frozen=True, kw_only=True):
    """How much a stream has taken in. All counts are of what its log has, learnt or not."""

    entries: int = 0
    files: int = 0
    late_files: int = 0
    lost_messages: int = 0
    days: int = 0  # by which the tables age
    deletable: Deletable = Deletable()
    incomplete: str | None = None  # the first file or folder that is still being written
    fault: str | None = None  # why the input cannot be listed just now


def progressive_parts(progressive: dict[str, Any] | None) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield the defined metrics of `all` rows, and those of the `recent` ones.

    Those of several labels are also there as "LABEL.NAME".
    """
    for rows, metrics in (("all", progressive), ("recent", progressive and progressive["recent"])):
        if metrics:
            flat = dict(metrics)
            for label, own in metrics.get("labels", {}).items():
                flat |= {f"{label}.{name}": x for name, x in own.items()}
            yield rows, {name: x for name, x in flat.items() if isinstance(x, int | float)}
