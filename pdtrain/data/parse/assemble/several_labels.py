"""Reading several labels from a row's tokens, ahead of the kernels that assemble its inputs."""

from collections.abc import Iterator, Sequence

import numpy as np

from pdtrain.core.arrays import U8, F32x2, I32In, I32x2, I64x2In, U8In
from pdtrain.core.jit import kernel
from pdtrain.data.formats.tokens import Fault, Tokens, reject
from pdtrain.data.parse.column_rules import read_label
from pdtrain.data.parse.labels import LabelRule


def reading_labels(
    parts: Iterator[tuple[U8, Tokens]],
    rules: Sequence[tuple[int, LabelRule]],
    point: int,
    labels: F32x2,
) -> Iterator[tuple[U8, Tokens]]:
    """Pass the parts on, with their rows' `labels` filled in. Each rule comes with its column."""
    start = 0
    for text, part in parts:
        stop = start + len(part.faults)
        for number, (column, rule) in enumerate(rules):
            needs = -1 if rule.needs is None else rule.needs
            _read_column(
                text, part.tokens, part.token_offsets, part.faults, column, point,
                rule.kind, rule.words, needs, rule.is_stage, number, labels[start:stop],
            )  # fmt: skip
        start = stop
        yield text, part


@kernel
def _read_column(
    text: U8In,
    tokens: I32x2,
    token_offsets: I32In,
    faults: I32x2,
    column: int,
    point: int,
    kind: int,
    words: I64x2In,
    needs: int,
    is_stage: bool,
    number: int,
    labels: F32x2,
) -> None:
    for row in range(len(faults)):
        if faults[row, 0]:
            continue
        label, start, end = np.nan, 0, 0
        for token in range(np.uint64(token_offsets[row]), np.uint64(token_offsets[row + 1])):
            if tokens[token, 0] == column:
                start, end = tokens[token, 1], tokens[token, 2]
                is_first = np.isnan(label)
                label = read_label(text, start, end, point, kind, words) if is_first else np.inf
        is_unreached = needs >= 0 and labels[row, needs] == 0
        if is_unreached and np.isnan(label):
            label = 0.0
        if not np.isfinite(label):
            reject(faults, row, Fault.LABEL, column, start, end)
        elif is_unreached and is_stage and label != 0:
            reject(faults, row, Fault.STAGE, column, start, end)
        labels[row, number] = label
