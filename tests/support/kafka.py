"""librdkafka's mock cluster, which speaks the real protocol on loopback."""

import importlib.util

from tests.support.requirements import require


class Broker:
    """A topic appears on first use, with 4 partitions, each of which keeps about 5 MB."""

    def __init__(self):
        require(importlib.util.find_spec("confluent_kafka"), "the kafka extra is not installed")
        from confluent_kafka import Producer

        self._producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        [broker] = self._producer.list_topics(timeout=30).brokers.values()
        self.url = f"kafka://{broker.host}:{broker.port}/clicks"

    def send(self, values, partition=None):
        for number, value in enumerate(values):
            own = number % 4 if partition is None else partition
            self._producer.produce("clicks", value, partition=own)
        assert self._producer.flush(30) == 0

    def overflow(self, partition, row):
        """Send so much that the broker deletes what the partition had."""
        for _ in range(12):
            self.send([row + " " * 500_000], partition)
