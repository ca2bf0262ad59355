"""The sums from which metrics follow, in parts that can be sent and merged, in bounded memory."""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import F32, F64, U64
from pdtrain.core.buckets import SPREAD

QUANTILES = 1 << 15
MAX_GROUPED_ROWS = 1 << 21  # past this, group_auc is that of a sample of whole groups
_MAX_PENDING = 1 << 18
_LEAST_CHANCE = 1e-7  # logloss reads a smaller one as this
_GROUPED_ROW = np.dtype([("group", "<u8"), ("score", "<f4"), ("weight", "<f4"), ("positive", "?")])


class _ScoreHistogram:
    """The weighted predictions for one label.

    Up to 2 × `quantiles` distinct ones are exact. Beyond that, neighbours are joined into runs of
    equal weight, so the error is a share of the ranks, however narrow the predictions' range.
    """

    def __init__(self, quantiles: int) -> None:
        self._quantiles = quantiles
        self._parts = [(np.empty(0, np.float32), np.empty(0, np.float64))]
        self._pending = 0

    def add(self, scores: F32, weights: F64) -> None:
        if len(scores) > 2 * self._quantiles:  # it is quicker now, while they are in the cache
            scores, weights = self._joined(scores, weights)
        self._parts.append((scores, weights))
        self._pending += len(scores) + 64
        if self._pending > _MAX_PENDING:
            self._parts, self._pending = [self.sorted()], 0

    def sorted(self) -> tuple[F32, F64]:
        """Return rising, distinct scores and their weights."""
        scores, weights = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        return self._joined(scores, weights) if len(scores) else (scores, weights)

    def _joined(self, scores: F32, weights: F64) -> tuple[F32, F64]:
        scores, weights = _distinct(scores, weights)
        if len(scores) > 2 * self._quantiles:
            ends = np.cumsum(weights)
            # By the middle of its weight, so that a heavy tie stays alone, at its exact score.
            starts = _run_starts(np.floor((ends - weights / 2) * (self._quantiles / ends[-1])))
            moments = np.add.reduceat(scores * weights, starts)
            weights = np.add.reduceat(weights, starts)
            scores = (moments / weights).astype(np.float32)
        return scores, weights


def _distinct(scores: F32, weights: F64) -> tuple[F32, F64]:
    """Sort scores, and add up the weights of equal ones."""
    if (weights == 1).all():  # which need not follow their scores
        starts = _run_starts(scores := np.sort(scores))
        return scores[starts], np.diff(starts, append=len(scores)).astype(np.float64)
    # Chances are not negative, so their bits sort as they do; the index makes it stable.
    packed = (scores + np.float32(0)).view(np.uint32).astype(np.uint64) << np.uint64(32)
    packed |= np.arange(len(scores), dtype=np.uint64)
    packed.sort()
    order = packed.astype(np.uint32)
    starts = _run_starts(scores := scores[order])
    return scores[starts], np.add.reduceat(weights[order], starts)


class _Encoded(msgspec.Struct, array_like=True):
    rows: int
    sums: dict[str, float]
    scores: list[tuple[bytes, bytes]]
    grouped: bytes | None
    halvings: int


class MetricAccumulator:
    """One objective's sums and score histograms of some rows, from which its metrics follow."""

    def __init__(self, quantiles: int = QUANTILES) -> None:
        self.rows = 0
        self._sums: dict[str, float] = {}
        self._scores = [_ScoreHistogram(quantiles) for _ in range(2)]  # of negatives, of positives
        self._grouped: list[NDArray[np.void]] = []
        self._grouped_rows = 0
        self._halvings = 0  # a group is kept where its hash starts with this many zero bits

    def add(self, terms: Mapping[str, NDArray[Any]], weights: F32) -> None:
        """Count some rows, and add up each term's weighted values. `weights` may be empty."""
        weight = _whole_weights(weights, len(next(iter(terms.values()))))
        self.rows += len(weight)
        sums = {name: float((term * weight).sum()) for name, term in terms.items()}
        self._add_sums({"weight": float(weight.sum()), **sums})

    def add_scores(
        self, chances: F64, positive: NDArray[np.bool_], weights: F32, groups: U64
    ) -> None:
        """Keep what `auc` and `group_auc` need. `weights` and `groups` may be empty."""
        weight = _whole_weights(weights, len(chances))
        for scores, chosen in zip(self._scores, (~positive, positive), strict=True):
            counted = np.flatnonzero(chosen & (weight > 0))
            scores.add(chances[counted].astype(np.float32), weight[counted])
        if len(groups):
            grouped = np.empty(len(chances), _GROUPED_ROW)
            grouped["group"], grouped["score"] = groups, chances
            grouped["weight"], grouped["positive"] = weight, positive
            self._add_grouped(grouped)

    def merge(self, other: "MetricAccumulator") -> None:
        self.rows += other.rows
        self._add_sums(other._sums)
        for mine, theirs in zip(self._scores, other._scores, strict=True):
            mine.add(*theirs.sorted())
        if other._halvings > self._halvings:
            self._sample_groups(other._halvings)
        for grouped in other._grouped:
            self._add_grouped(grouped)

    def to_bytes(self) -> bytes:
        scores = [
            (scores.astype("<f4").tobytes(), zlib.compress(weights.astype("<f4").tobytes(), 1))
            for scores, weights in (each.sorted() for each in self._scores)
        ]
        grouped = np.concatenate(self._grouped).tobytes() if self._grouped else None
        encoded = _Encoded(self.rows, self._sums, scores, grouped, self._halvings)
        return msgspec.msgpack.encode(encoded)

    @classmethod
    def from_bytes(cls, raw: bytes) -> "MetricAccumulator":
        encoded, sums = msgspec.msgpack.decode(raw, type=_Encoded), cls()
        sums.rows, sums._sums = encoded.rows, encoded.sums
        for mine, (scores, packed) in zip(sums._scores, encoded.scores, strict=True):
            weights = np.frombuffer(zlib.decompress(packed), "<f4").astype(np.float64)
            mine.add(np.frombuffer(scores, "<f4"), weights)
        sums._halvings = encoded.halvings
        if encoded.grouped is not None:
            sums._add_grouped(np.frombuffer(encoded.grouped, _GROUPED_ROW))
        return sums

    def ratio(self, above: str, below: str = "weight") -> float:
        """Return the ratio of two terms' sums. By default, that is a term's weighted mean."""
        return self._sums[above] / self._sums[below] if self._sums.get(below) else math.nan

    def auc(self) -> float:
        (negatives, below), (positives, weights) = (each.sorted() for each in self._scores)
        if not len(negatives) or not len(positives):
            return math.nan
        ends = np.concatenate([[0], np.cumsum(below)])
        lower = ends[np.searchsorted(negatives, positives, "left")]
        lower_or_equal = ends[np.searchsorted(negatives, positives, "right")]
        return float((weights * (lower + lower_or_equal)).sum() / (2 * weights.sum() * ends[-1]))

    @property
    def has_groups(self) -> bool:
        return bool(self._grouped)

    def group_auc(self) -> float:
        return _group_auc(np.concatenate(self._grouped))

    def _add_sums(self, sums: dict[str, float]) -> None:
        for name, value in sums.items():
            self._sums[name] = self._sums.get(name, 0.0) + value

    def _add_grouped(self, grouped: NDArray[np.void]) -> None:
        if self._halvings:
            hashes = (grouped["group"] ^ SPREAD) * SPREAD
            grouped = grouped[hashes < (1 << 64) >> self._halvings]
        self._grouped.append(grouped)
        self._grouped_rows += len(grouped)
        if self._grouped_rows > MAX_GROUPED_ROWS:
            self._sample_groups(self._halvings + 1)

    def _sample_groups(self, halvings: int) -> None:
        parts, self._grouped, self._grouped_rows = self._grouped, [], 0
        self._halvings = halvings
        if parts:
            self._add_grouped(np.concatenate(parts))


def _whole_weights(weights: F32, rows: int) -> F64:
    return weights.astype(np.float64) if len(weights) else np.ones(rows)


def logloss(chance: NDArray[np.floating]) -> F64:
    return np.asarray(-np.log(np.maximum(chance, _LEAST_CHANCE, dtype=np.float64)))


def _run_starts(*columns: NDArray[np.generic]) -> NDArray[np.intp]:
    """Return where a run of equal rows starts."""
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(np.concatenate([[True], changes]))


def _group_auc(rows: NDArray[np.void]) -> float:
    """Return the mean AUC of the groups that have both labels, weighted by their rows' weights."""
    if not len(rows):
        return math.nan
    rows = rows[np.lexsort((rows["score"], rows["group"]))]
    weight, ties = rows["weight"].astype(np.float64), _run_starts(rows["group"], rows["score"])
    positive = np.add.reduceat(weight * rows["positive"], ties)
    negative = np.add.reduceat(weight * ~rows["positive"], ties)
    groups = _run_starts(rows["group"][ties])
    lower = np.cumsum(negative) - negative
    lower -= np.repeat(lower[groups], np.diff(groups, append=len(ties)))
    won, positives, negatives = (
        np.add.reduceat(column, groups)
        for column in (positive * (lower + negative / 2), positive, negative)
    )
    mixed = positives * negatives > 0
    if not mixed.any():
        return math.nan
    aucs = won[mixed] / (positives * negatives)[mixed]
    return float(np.average(aucs, weights=(positives + negatives)[mixed]))
