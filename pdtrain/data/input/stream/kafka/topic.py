"""A Kafka topic: its partitions' offsets, and the messages of a range of them."""

import logging
import threading
import time
from typing import Any

from pdtrain.core.errors import RecipeError, UnreadableInput, import_extra, recipe_error
from pdtrain.core.host.reads import reading
from pdtrain.data.input.stream.kafka.settings import brokers_and_topic, client_settings
from pdtrain.data.io.stores.retry import LIST_SECONDS, READ_SECONDS
from pdtrain.recipe.data import KAFKA, Data

_MOST_AT_ONCE = 8192
_POLL_SECONDS = 0.005  # for so long, the client waits for a whole batch of messages

_silent = logging.Logger("librdkafka", logging.CRITICAL + 1)  # its errors come by `error_cb`


class Topic:
    """A client that joins no group and commits no offset. Threads take turns at it."""

    def __init__(self, data: Data) -> None:
        brokers, self._name = brokers_and_topic(data)
        self.url = f"{KAFKA}{brokers}/{self._name}"
        self._kafka = import_extra("confluent_kafka", "kafka", self.url)
        self._lock, self._last_error = threading.Lock(), ""
        callbacks = {"error_cb": self._note_error, "logger": _silent}
        try:
            self._consumer = self._kafka.Consumer(client_settings(data) | callbacks)
        except self._kafka.KafkaException as error:
            raise recipe_error("data.kafka", error.args[0].str()) from None

    def close(self) -> None:
        self._consumer.close()

    def offsets(self) -> dict[int, range]:
        """Return what each partition holds. A topic that does not exist has no partition."""
        kafka, consumer = self._kafka, self._consumer
        with self._lock, reading(self.url):
            try:
                consumer.poll(0)  # its logs and errors would pile up
                found = consumer.list_topics(self._name, LIST_SECONDS).topics[self._name]
                if found.error and found.error.code() != kafka.KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise kafka.KafkaException(found.error)
                return {number: self._held(number) for number in sorted(found.partitions)}
            except kafka.KafkaException as error:
                raise self._unreadable(error.args[0].str()) from None

    def messages(self, partition: int, wanted: range) -> tuple[list[bytes | None], int]:
        """Return the value at each offset, and how many at the start the broker has deleted.

        An offset has none where it is deleted or compacted, or holds a transaction's marker.
        """
        values: list[bytes | None] = [None] * len(wanted)
        at, gone = wanted.start, 0
        with self._lock, reading(self.url):
            try:
                while (at := self._fetch(partition, at, wanted, values)) < wanted.stop:
                    if (first := min(self._held(partition).start, wanted.stop)) <= at:
                        raise self._unreadable(f"partition {partition} ends before offset {at:,}")
                    at, gone = first, gone + first - at
            except self._kafka.KafkaException as error:
                raise self._unreadable(error.args[0].str()) from None
        return values, gone

    def _fetch(self, partition: int, at: int, wanted: range, values: list[bytes | None]) -> int:
        """Fill `values` in from `at` on, and return the first offset that was not to be had."""
        consumer, codes = self._consumer, self._kafka.KafkaError
        first, stop = wanted.start, wanted.stop
        consumer.assign([self._kafka.TopicPartition(self._name, partition, at)])
        try:
            heard_at = time.monotonic()
            while at < stop:
                if messages := consumer.consume(min(stop - at, _MOST_AT_ONCE), _POLL_SECONDS):
                    heard_at = time.monotonic()
                elif time.monotonic() > heard_at + READ_SECONDS:
                    raise self._unreadable(f"partition {partition} does not answer")
                for message in messages:
                    if (error := message.error()) is None:
                        if (at := message.offset() + 1) <= stop:
                            values[at - 1 - first] = message.value()
                    elif error.code() == codes._PARTITION_EOF:
                        return int(max(at, message.offset()))
                    elif error.code() == codes._AUTO_OFFSET_RESET:
                        return at
                    else:
                        raise self._kafka.KafkaException(error)
            return at
        finally:
            consumer.unassign()

    def _held(self, partition: int) -> range:
        asked = self._kafka.TopicPartition(self._name, partition)
        if (marks := self._consumer.get_watermark_offsets(asked, LIST_SECONDS)) is None:
            raise self._unreadable(f"partition {partition} does not answer")
        return range(*marks)

    def _note_error(self, error: Any) -> None:
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN:  # which does not say why
            self._last_error = error.str()

    def _unreadable(self, why: str) -> UnreadableInput:
        self._consumer.poll(0)
        cause, self._last_error = self._last_error, ""
        return UnreadableInput(self.url, OSError(f"{why} ({cause})" if cause else why))


def gap_message(url: str, partition: int, gone: range) -> str:
    return (
        f"{url}: the offsets {gone.start:,} to {gone.stop - 1:,} of partition {partition} are "
        "gone, and the stream has not learnt them"
    )


def gap_error(url: str, partition: int, gone: range) -> RecipeError:
    advice = "Raise the topic's retention. To go on without them, launch with this set to true"
    return recipe_error("data.allow_gaps", f"{gap_message(url, partition, gone)}. {advice}")
