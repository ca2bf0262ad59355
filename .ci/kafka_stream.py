"""Trains the quickstart's recipe on its eval rows, sent through librdkafka's mock cluster."""

import json
import subprocess
import time
from pathlib import Path

from confluent_kafka import Producer

JOB = "jobs/kafka"


def pdtrain(*arguments: str) -> bytes:
    return subprocess.check_output(["pdtrain", *arguments])


producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
[broker] = producer.list_topics(timeout=30).brokers.values()
rows = Path("data/eval.tsv").read_bytes().splitlines()
for row in rows:
    producer.produce("clicks", row)
assert producer.flush(30) == 0

topic = f"--set=data.train=kafka://{broker.host}:{broker.port}/clicks"
pdtrain("launch", "recipes/quickstart.toml", f"--job-dir={JOB}", "--detach", topic)
while (report := json.loads(pdtrain("stat", JOB, "--json")))["examples"] < len(rows):
    assert report["state"] not in ("failed", "crashed"), report["error"]
    time.sleep(0.2)
pdtrain("stop", JOB)
assert json.loads(Path(JOB, "result.json").read_text())["progressive"]["rows"] == len(rows)
