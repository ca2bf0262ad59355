"""The keys that some rows name, so that a model is loaded with only their rows of its tables."""

import numpy as np

from pdtrain.core.arrays import U64

_LEAST_PENDING = 1 << 20


class DistinctKeys:
    """Gathers keys, in memory that grows only with the distinct ones."""

    def __init__(self) -> None:
        self._parts: list[U64] = [np.empty(0, np.uint64)]  # the first is sorted and distinct

    def add(self, keys: U64) -> None:
        self._parts.append(keys.copy())
        if sum(map(len, self._parts[1:])) > max(_LEAST_PENDING, len(self._parts[0])):
            self._parts = [self.sorted()]

    def sorted(self) -> U64:
        keys = np.sort(np.concatenate(self._parts))
        distinct: U64 = np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
        return distinct
