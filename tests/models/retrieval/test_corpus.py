import numpy as np
import pytest

from pdtrain.models.corpus import Corpus, Excluded
from pdtrain.models.matrix.multiplier import Multiplier


@pytest.mark.parametrize(("queries", "items", "top"), [(1, 1, 3), (257, 1025, 20), (5, 3000, 999)])
def test_the_best_items_are_those_of_a_full_stable_sort_without_the_excluded(queries, items, top):
    random = np.random.default_rng(0)
    # Small whole numbers give exact scores of either sign, and many ties.
    query, item = (random.integers(-3, 4, (n, 5)).astype(np.float32) for n in (queries, items))
    keys = random.permutation(items).astype(np.uint64)
    scores, lengths = query @ item.T, random.integers(0, 4, queries)
    ranked = np.argsort(-scores, axis=1, kind="stable")
    barred = [row[: 2 * length : 2] for row, length in zip(ranked, lengths, strict=True)]
    ends = np.cumsum([0, *map(len, barred)])
    excluded = Excluded(keys[np.concatenate(barred)], ends[:-1], ends[1:])

    found = Corpus(item, keys + np.uint64(1), keys).best(Multiplier(), query, top, excluded)
    for row, whole, without in zip(found, ranked, barred, strict=True):
        assert row.tolist() == [*whole[~np.isin(whole, without)], *[-1] * top][:top]
