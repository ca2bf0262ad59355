"""What a split of any format is read as: chunks of rows that have not been parsed yet."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from pdtrain.core.arrays import I64
from pdtrain.core.batch import BadRow
from pdtrain.data.input.direct.splits import Split
from pdtrain.data.parse.parser import ParseResult


class SplitChunk(NamedTuple):
    """Consecutive rows of a split; at least one."""

    # Each row's place in its file, ascending: a byte of plain text, and else the row's number.
    offsets: I64
    parse: Callable[[I64], ParseResult]  # takes ascending indices, and is called once
    # It takes an index, and the reason. It gives None where a Kafka offset has no message.
    bad_row: Callable[[int, str], BadRow | None]
    covered: Callable[[int], float]  # the share of the split that lies before an offset


class ChunkSource(Protocol):
    """What opens splits: files, or a Kafka topic."""

    def chunks(self, split: Split, offset: int) -> Iterator[SplitChunk]:
        """Yield a split's rows from `offset` on; from its first if that is 0."""
