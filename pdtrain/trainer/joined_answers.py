"""The answers of all pservers to one pull, joined into the parameters that the network takes."""

import itertools
from collections.abc import Sequence

import numpy as np

from pdtrain.core.arrays import F32
from pdtrain.models.layers.graph import ScratchMatrix
from pdtrain.models.lookup import TableKeys
from pdtrain.models.network import PulledParameters
from pdtrain.protocol.step_layout import StepLayout, TableArrays
from pdtrain.tables.packed_rows import NO_COUNTS, NO_FLAGS
from pdtrain.trainer.events import ByPserver


class JoinedAnswers:
    """Its memory is used again and again: what `join` returns is valid until the next call."""

    def __init__(self, layout: StepLayout) -> None:
        self._dense_ends = list(itertools.accumulate(layout.dense_words))
        self._dense = ScratchMatrix(self._dense_ends[-1]).rows(1)[0]
        self._dense_parts = self.by_pserver(self._dense)
        self._scratch = [
            (ScratchMatrix(width + dim), ScratchMatrix(2) if has_counts else None, dim > 0)
            for (width, dim), has_counts in zip(layout.shapes, layout.answers_counts, strict=True)
        ]
        self.tables = [TableArrays(NO_COUNTS, NO_COUNTS, NO_FLAGS) for _ in layout.shapes]

    def by_pserver(self, dense: F32) -> list[F32]:
        return np.split(dense, self._dense_ends[:-1])

    def join(
        self, layout: StepLayout, pull: Sequence[TableKeys], answers: Sequence[ByPserver]
    ) -> PulledParameters:
        """`answers` has those to each request, if the pull was cut `in_parts`."""
        joined = PulledParameters([], [], self._dense)
        for number, (rows, counts, is_split) in enumerate(self._scratch):
            into, keys = self.tables[number], len(pull[number].keys)
            into.rows = rows.rows(keys)
            if counts:
                into.counts = counts.rows(keys)
            if is_split and keys >= len(into.has_vector):
                into.has_vector = np.empty(keys + keys // 8 + 1, np.int8)
            joined.rows.append(into.rows)
            joined.counts.append(into.counts)
        for request, payloads in enumerate(answers):
            for pserver, payload in enumerate(payloads):
                part, dense = pserver * len(answers) + request, self._dense_parts[pserver]
                layout.read_answer(payload, pserver, pull, part, dense, self.tables)
        return joined
