"""Rows that start from given vectors. Needs numpy only."""

import numpy as np

from pdtrain.core.arrays import U64, F32x2
from pdtrain.recipe import tables as schema
from pdtrain.tables.memory.layout import RowLayout
from pdtrain.tables.row_chunks import RowChunk


def pretrained_rows(spec: schema.Table, keys: U64, vectors: F32x2) -> RowChunk:
    """Return admitted rows that have never been shown, and whose `embed_w` is 0."""
    layout, count = RowLayout.of(spec), len(keys)
    embed_w = np.zeros((count, 1), np.float32)
    vectors = np.where(np.abs(vectors) < 1e-30, np.float32(0), vectors)  # as an update would
    return {
        "keys": keys,
        "show": np.zeros(count, layout.counter_type),
        "click": np.zeros(count, layout.counter_type),
        "unseen_days": np.zeros(count, np.uint16),
        "embed_w": embed_w[:, 0],
        "embed_w_state": _first_state(spec.rule("embed_w"), embed_w, layout.embed_w_state),
        "admitted": np.ones(count, np.bool_),
        "embedx": vectors,
        "embedx_state": _first_state(spec.rule("embedx"), vectors, layout.embedx_state),
    }


def _first_state(rule: schema.Rule, weights: F32x2, words: int) -> F32x2:
    state = np.zeros((len(weights), words), np.float32)
    if words and rule.beta1 is not None:
        state[:, -2:] = rule.beta1, rule.beta2
    if words and rule.name == "ftrl" and rule.lr:
        # FTRL's weight follows from its state, so z must be what gives these weights.
        inverse_step = (rule.beta or 0) / rule.lr + (rule.l2 or 0)
        state[:, : weights.shape[1]] = -weights * inverse_step - np.sign(weights) * (rule.l1 or 0)
    return state
