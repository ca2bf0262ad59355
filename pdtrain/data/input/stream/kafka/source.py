"""A stream's entries from a Kafka topic: a range of offsets for each partition with news."""

import collections
import math

from msgspec.structs import replace

from pdtrain.core.errors import TransientError
from pdtrain.core.stream import Backlog, Deletable
from pdtrain.data.input.stream.entries import Entry, LoggedInput, plan_entry
from pdtrain.data.input.stream.kafka.settings import starts_at_latest
from pdtrain.data.input.stream.kafka.topic import Topic, gap_error, gap_message
from pdtrain.data.io.stamp import FileStamp
from pdtrain.recipe.schema import Recipe

_MOST_MESSAGES = 1 << 16  # of an entry, for each lane
_MOST_SIGHTINGS = 256


def range_stamp(url: str, partition: int, offsets: range) -> FileStamp:
    """To the planner a range is a text that can be cut anywhere, with a byte for each offset."""
    return FileStamp(f"{url}/{partition}", len(offsets), str(offsets.start), len(offsets))


def range_of(stamp: FileStamp) -> tuple[int, range]:
    start = int(stamp.checksum)
    return int(stamp.path.rpartition("/")[2]), range(start, start + stamp.size)


class KafkaSource:
    """A `StreamSource` of a topic."""

    most_ahead = 3  # so that messages gather into whole batches while the lanes are busy

    def __init__(self, recipe: Recipe) -> None:
        self.notices: list[str] = []
        self.incomplete: str | None = None
        self._recipe = recipe
        self._topic: Topic | None = None
        self._held: dict[int, range] = {}
        self._waiting = 0
        # When the partitions' ends, added up, were first seen to have come so far.
        self._sightings: collections.deque[tuple[int, float]] = collections.deque()

    def look(self, log: LoggedInput, wall: float) -> None:
        self._topic = self._topic or Topic(self._recipe.data)
        self._held = self._topic.offsets()
        for partition, offset in log.mark.offsets.items():
            if offset > self._held.get(partition, range(0)).stop:
                raise TransientError(
                    f"partition {partition} of {self._topic.url} is gone or ends before offset "
                    f"{offset:,}, where the stream stands. If the topic was made anew, launch a "
                    "new job with --from"
                )
        ends = sum(held.stop for held in self._held.values())
        if not self._sightings or self._sightings[-1][0] != ends:
            self._sightings.append((ends, wall))
        if len(self._sightings) > _MOST_SIGHTINGS:
            self._sightings = collections.deque(list(self._sightings)[::2])
        self._count_waiting(log.mark.offsets)

    def next_entry(self, log: LoggedInput, number: int) -> Entry | None:
        if not (self._topic and self._held):
            return None
        mark, recipe, url = log.mark, self._recipe, self._topic.url
        is_first_look = not mark.offsets and starts_at_latest(recipe.data)
        new, lost = {}, 0
        for partition, held in self._held.items():
            start = mark.offsets.get(partition, held.stop if is_first_look else held.start)
            if start < held.start:
                lost += self._pass_gap(url, partition, range(start, held.start))
            # Another master may have logged beyond the end that this one has seen.
            new[partition] = range(max(start, held.start), max(start, held.stop))
        if not (total := sum(map(len, new.values()))) and not (lost or is_first_look):
            return None
        share = min(1.0, _MOST_MESSAGES * recipe.lanes / max(1, total))
        taken = {key: each[: math.ceil(len(each) * share)] for key, each in new.items()}
        stamps = [range_stamp(url, *each) for each in taken.items() if each[1]]
        offsets = mark.offsets | {partition: each.stop for partition, each in taken.items()}
        arrival = replace(self.backlog(), rows=sum(map(len, taken.values())))
        self._count_waiting(offsets)
        after = replace(mark, offsets=offsets, lost_messages=mark.lost_messages + lost)
        tasks = plan_entry(stamps, recipe, number)
        return Entry(stamps=tuple(stamps), tasks=tasks, arrival=arrival, after=after)

    def backlog(self) -> Backlog:
        return Backlog(self._sightings[0][1] if self._sightings else 0.0, rows=self._waiting)

    def deletable(self, log: LoggedInput) -> Deletable:
        return Deletable(offsets=log.start_mark.offsets)

    def gone_files(self) -> set[int]:
        return set()

    def _pass_gap(self, url: str, partition: int, gone: range) -> int:
        if not self._recipe.data.allow_gaps:
            raise gap_error(url, partition, gone)
        self.notices.append(f"{gap_message(url, partition, gone)}; it goes on without them")
        return len(gone)

    def _count_waiting(self, offsets: dict[int, int]) -> None:
        reached = sum(
            max(offsets.get(number, 0), each.start) for number, each in self._held.items()
        )
        self._waiting = max(0, sum(held.stop for held in self._held.values()) - reached)
        while len(self._sightings) > 1 and self._sightings[0][0] <= reached:
            self._sightings.popleft()
