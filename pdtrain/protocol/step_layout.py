"""The payload of a step: one run of 4-byte words, which both ends write and read in place.

    request   a push, if it has one:  the dense gradient;  for each table, its packed gradients
              a pull, if it has one:  for each table, the number of keys, and the keys
    answer    to a pull:              the dense parameters;  for each table, its packed rows

`tables/packed_rows.py` has the packing. A push has counts, and an answer only if the model reads
them. A push has gradients for the vectors that its pull had, whatever has been admitted since, so a
replay is the same push. In `geo`, rows and dense blocks are whole, with their optimizer state, and
a push holds their changes in place of gradients.
"""

import itertools
import struct
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from pdtrain.core.arrays import F32, I8, U64, F32x2, U64In
from pdtrain.core.buckets import partition
from pdtrain.core.dense_layout import BLOCK, DenseLayout
from pdtrain.core.intrinsics.pointers import cast_to, row_of
from pdtrain.core.jit import kernel
from pdtrain.models.lookup import TableKeys
from pdtrain.protocol import frames, half_payload
from pdtrain.protocol.codecs import Codec, codec_for, join_arrays
from pdtrain.protocol.frames import NO_PAYLOAD, MalformedFrame
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.packed_rows import SPARE_WORDS, Header, pack, parts_of, unpack, words_per_row

_read_header: Callable[..., Header] = struct.Struct("4i").unpack_from
_read_count: Callable[..., tuple[int]] = struct.Struct("Q").unpack_from


def on_heap(words: int, peer: object) -> F32:
    """Allocate a payload where there is no channel to do it."""
    return np.empty(words, np.float32)


class TableArrays(msgspec.Struct, gc=False):
    """Where a trainer joins a table's rows from all answers, in the order of a batch's keys."""

    rows: F32x2
    counts: F32x2  # show and click; empty if answers have none
    has_vector: I8  # may be longer than `rows`; empty only if rows travel whole


class PushArrays(msgspec.Struct, gc=False):
    """A batch's gradients, before they are cut up for the pservers."""

    tables: Sequence[TableKeys]
    pulled: Sequence[TableArrays]
    rows: Sequence[F32x2]  # by table
    dense: Sequence[F32]  # by pserver


class StepLayout:
    """The shapes of a step's payloads for one recipe, and how to write and read them."""

    def __init__(
        self,
        recipe: Recipe,
        dense: DenseLayout,
        codec: Codec | None = None,
        state_widths: Sequence[int] | None = None,
    ) -> None:
        """With `state_widths` it is that of `geo`. Without a codec, all travels at full width."""
        pservers, is_geo = recipe.cluster.pservers, state_widths is not None
        self.blocks = [partition(dense.blocks, n, pservers) for n in range(pservers)]
        if state_widths is None:
            self.shapes = [(1, table.width - 1) for table in recipe.tables.values()]
        else:
            self.shapes = [(width, 0) for width in state_widths]
        self.answers_counts = [not is_geo and recipe.needs_counts(name) for name in recipe.tables]
        arrays = 1 + recipe.train.optimizer.state_arrays if is_geo else 1
        self.dense_words = [arrays * len(each) * BLOCK for each in self.blocks]
        self._codec = codec
        self._row_words = [words_per_row(width + dim) for width, dim in self.shapes]
        # `StepSize` keeps a trainer's pulls below this, though it allows for less than the room.
        self._most_room = frames.MAX_FRAME_BYTES * (8 if codec else 5) // 16
        self._pushes_counts = [True] * len(self.shapes)

    @classmethod
    def for_gradients(cls, recipe: Recipe, dense: DenseLayout) -> "StepLayout":
        return cls(recipe, dense, codec_for(recipe.cluster.wire))

    def encode_dense(self, dense: F32) -> F32:
        """Return the words with which a payload begins."""
        return join_arrays(self._codec.narrow(dense.reshape(-1, BLOCK))) if self._codec else dense

    # The trainer's end.

    def write_request(
        self,
        allocate: Callable[[int, int], F32],
        pserver: int,
        push: PushArrays | None,
        pull: Sequence[TableKeys],
        part: int,
    ) -> F32:
        """`part` is the pserver's place in the pull's `splits`."""
        dense = self.encode_dense(push.dense[pserver]) if push else NO_PAYLOAD
        size = at = len(dense)
        for table in pull:
            size += 2 + 2 * (table.splits[part + 1] - table.splits[part])
        for number, table in enumerate(push.tables if push else ()):
            rows = table.splits[pserver + 1] - table.splits[pserver]
            size += SPARE_WORDS + rows * self._row_words[number]
        payload = allocate(size, pserver)
        payload[:at] = dense
        if push:
            for number, table in enumerate(push.tables):
                at = pack(
                    push.rows[number], table.counts, push.pulled[number].has_vector,
                    table.splits[pserver], table.splits[pserver + 1], payload, at,
                )  # fmt: skip
        for table in pull:
            at = _write_keys(table.keys, table.splits[part], table.splits[part + 1], payload, at)
        if self._codec and push:
            return half_payload.narrow(self._codec, payload[:at], len(dense), self._pushes_counts)
        return payload[:at]

    def read_answer(
        self,
        payload: F32,
        pserver: int,
        pull: Sequence[TableKeys],
        part: int,
        dense: F32,
        tables: Sequence[TableArrays],
    ) -> None:
        """Copy out the pserver's dense parameters, and its part of each table's rows."""
        if self._codec:
            payload = self._widen(self._codec, payload, pserver, self.answers_counts)
        at = len(dense)
        for number, into in enumerate(tables):
            splits = pull[number].splits
            at = unpack(
                payload, at, into.rows, into.counts, into.has_vector, splits[part], splits[part + 1]
            )
        if at != len(payload):
            raise MalformedFrame("it does not answer the pull")
        dense[...] = payload[: len(dense)]

    # The pserver's end.

    def read_request(
        self, payload: F32, pserver: int, pushed: Sequence[U64] | None, pulls: bool
    ) -> tuple[F32, list[int], list[U64], int]:
        """Check a request. `pushed` has the keys of the pull that its push follows, if it has one.

        Return it at full width, where each table's gradients begin in it, a copy of each table's
        keys, and the most words that their rows can take.
        """
        at, starts, keys, room = 0, [], [], 0
        try:
            if pushed is not None:
                if self._codec:
                    payload = self._widen(self._codec, payload, pserver, self._pushes_counts)
                at = self.dense_words[pserver]
                for number, shape in enumerate(self.shapes):
                    header, rows = _read_header(payload, 4 * at), len(pushed[number])
                    if header[2:] != shape or not 0 <= header[1] <= header[0] == rows:
                        raise MalformedFrame("its gradients are not those of its pull")
                    starts.append(at)
                    at = parts_of(at, header, True)[3]
            for row_words in self._row_words if pulls else ():
                [count] = _read_count(payload, 4 * at)
                if (room := room + SPARE_WORDS + count * row_words) > self._most_room:
                    raise MalformedFrame("its answer would be over the limit of a frame")
                keys.append(np.frombuffer(payload, np.uint64, count, 4 * at + 8).copy())
                at += 2 + 2 * count
        except (struct.error, ValueError) as error:
            raise MalformedFrame(str(error)) from None
        if at != len(payload):
            raise MalformedFrame("its length does not match its contents")
        return payload, starts, keys, room

    def finish_answer(self, payload: F32, rows_at: int) -> F32:
        """Return an answer as it travels. It has the encoded dense parameters, then packed rows."""
        if self._codec:
            return half_payload.narrow(self._codec, payload, rows_at, self.answers_counts)
        return payload

    def _widen(self, codec: Codec, payload: F32, pserver: int, has_counts: list[bool]) -> F32:
        dense_shape = len(self.blocks[pserver]), BLOCK
        return half_payload.widen(codec, payload, dense_shape, self.shapes, has_counts)


def in_parts(table: TableKeys, parts: int) -> TableKeys:
    """Cut each pserver's keys into equal parts, for an evaluation that no one answer can hold."""
    splits = [
        start + (stop - start) * part // parts
        for start, stop in itertools.pairwise(table.splits)
        for part in range(parts)
    ]
    return TableKeys(table.keys, [*splits, len(table.keys)], table.counts)


@kernel
def _write_keys(keys: U64In, start: int, stop: int, out: F32, at: int) -> int:
    end = at + 2 + 2 * (stop - start)
    if end > len(out) or stop > len(keys):
        raise ValueError("the keys do not fit")
    target, source = cast_to(row_of(out, at), np.uint64), row_of(keys, start)
    target[0] = stop - start
    for i in range(stop - start):
        target[1 + i] = source[i]
    return end
