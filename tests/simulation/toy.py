"""A toy model and data set, in which any lost, repeated or reordered update shows.

Row r has the key r % KEYS. A key's weight is a hash of every update that it has had, and a
gradient is a hash of the weights that were pulled. Each key also lists the rows that updated it.
"""

import numpy as np

from pdtrain.core.batch import Batch
from pdtrain.core.progress import Window
from pdtrain.protocol.messages import SaveResult
from pdtrain.storage.shard_file import ShardFile
from pdtrain.trainer.events import ComputedPush, PreparedBatch

KEYS = 7
NEW_ROW = (0, ())
WINDOW_SIZES = (3, 0, 1, 4)
MOST_COPIES = 2  # changed keys that a snapshot holds before it is full


def owned_by(index, pservers):
    return [key for key in range(KEYS) if key % pservers == index]


class Snapshot:
    def __init__(self, shard, delta):
        assert shard.open_snapshot is None, "two snapshots at once"
        self.shard, self.changed, shard.changed = shard, shard.changed, set()
        assert not (delta and shard.has_aged), "a delta leaves an ageing out"
        self.has_aged, shard.has_aged = shard.has_aged, False
        self.content = {k: row for k, row in shard.rows.items() if not delta or k in self.changed}
        shard.open_snapshot, self.is_written, self.is_abandoned = self, False, False

    @property
    def is_full(self):
        is_open = self.shard.open_snapshot is self and not self.is_abandoned
        return is_open and not self.is_written and len(self.shard.changed) >= MOST_COPIES

    def abandon(self):
        self.is_abandoned = True

    def write(self, number, disk):
        self.is_written, name = True, str(self.shard.index)
        disk.shards[number, name] = self.content
        file = ShardFile(name, "toy", (0, 1), len(self.content), len(self.content), "")
        return SaveResult(number, (file,), {"toy": 0})

    def close(self, committed):
        if self.shard.open_snapshot is self:
            self.shard.open_snapshot = None
            if not committed:
                self.shard.changed |= self.changed
                self.shard.has_aged |= self.has_aged


class Shard:
    def __init__(self, rows, index):
        self.rows, self.index, self.changed, self.open_snapshot = rows, index, set(), None
        self.has_aged = False  # since the last committed snapshot

    def decode(self, arrays, pulled, rows, pull):
        if rows:
            assert [key for key, _, _ in arrays[0]] == pulled, "a push follows another pull"
        return arrays[0] if rows else None, arrays[-1] if pull else None

    def pull(self, keys, peer):
        return keys, self.pull_for_evaluation([keys], peer)

    def pull_for_evaluation(self, arrays, peer):
        return [[(key, self.rows.get(key, NEW_ROW)[0]) for key in arrays[0]]]

    def apply(self, pushes, step, updates):
        for push in pushes:
            for key, gradient, rows in push:
                weight, seen = self.rows.get(key, NEW_ROW)
                assert not set(rows) & set(seen), f"a row counted twice: {rows}"
                self.rows[key] = (hash((weight, gradient, step, updates)), (*seen, *rows))
                self.changed.add(key)

    def age(self):
        snapshot = self.open_snapshot
        assert not snapshot or snapshot.is_written, "rows age under a snapshot's writer"
        self.rows = {key: (hash((weight, 1)), seen) for key, (weight, seen) in self.rows.items()}
        self.has_aged = True

    def snapshot(self, delta):
        return Snapshot(self, delta)


class StreamTally:
    """It lists the rows that were scored."""

    def __init__(self, stored):
        self.scored = stored.tally if stored else b""

    def add(self, scored, rows):
        assert len(scored) == rows
        self.scored += scored

    def to_bytes(self):
        return self.scored

    def metrics(self):
        return {"rows": len(self.scored)}


class Rows:
    """Training rows are numbered through all epochs. An eval task has a row for every key.

    With the `direct` reader a task is several windows, of which some are empty.
    """

    def __init__(self, plan, wanted, recipe, first=None):
        if wanted.part == "train":
            first = wanted.epoch * plan.rows if first is None else first
            self.rows = [first + row for row in plan.range_of(wanted.task)]
        else:
            self.rows = list(range(wanted.task, wanted.task + KEYS))
        self.window = self.following = None
        self.covered, self.tasks, self.days = 0.0, plan.tasks, 0
        if recipe.data.reader == "direct":
            window = wanted.window or Window(0, (0,))
            [start], size = window.starts, WINDOW_SIZES[(wanted.task + window.number) % 4]
            if start + size < len(self.rows):
                self.following = Window(window.number + 1, (start + size,))
            self.rows = self.rows[start : start + size]
            self.window = Window(window.number, (start,), (len(self),), (len(self),))
            self.covered = len(self) / max(1, plan.rows)

    def __len__(self):
        return len(self.rows)

    def take(self, start, stop):
        return self.rows[start:stop]


class Model:
    def __init__(self, pservers, is_stream=False, threads=1):
        self.pservers, self.is_stream, self.threads = pservers, is_stream, threads

    def prepare(self, parts, *, training):
        rows = [row for part in parts for row in part]
        keys = {row % KEYS for row in rows}
        by_pserver = [
            [[key for key in owned_by(n, self.pservers) if key in keys]]
            for n in range(self.pservers)
        ]
        return PreparedBatch(len(rows), (), (rows, by_pserver))

    def compute(self, lane, at, batch, pulled):
        gradient = hash((lane, at.batches, *_weights(pulled)))
        rows, by_pserver = batch.content
        pushes = [
            [[(key, gradient, [r for r in rows if r % KEYS == key]) for key in keys]]
            for (keys,) in by_pserver
        ]
        return ComputedPush(pushes, 1.0, 1.0, bytes(rows) if self.is_stream else b"")

    def encode(self, push, pull):
        return [
            [*(push.content[n] if push else ()), *(pull.content[1][n] if pull else ())]
            for n in range(self.pservers)
        ]

    def encode_eval_pull(self, batch, part):
        return self.encode(None, batch)

    def score(self, batch, pulled, tally):
        error = hash((batch.content[0][0], *_weights(*pulled))) % 97
        nothing = np.empty(0, np.float32)
        tally.add(np.float32([[error]]), Batch(np.float32([0]), *[nothing] * 6))


def _weights(pulled):
    return sorted(pair for part in pulled for pair in part[0])
