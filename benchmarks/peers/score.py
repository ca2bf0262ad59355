"""The AUC, apart from `common`, whose polars would count towards Paddle's memory."""

import numpy as np


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the exact ROC AUC; ties count half."""
    _, group, counts = np.unique(scores, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - (counts - 1) / 2)[group]
    positives = int((labels == 1).sum())
    wins = ranks[labels == 1].sum() - positives * (positives + 1) / 2
    return float(wins / (positives * (len(labels) - positives)))
