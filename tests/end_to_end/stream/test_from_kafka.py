import json

import pytest

from tests.end_to_end.stream.streaming import has_learnt, kill, stop
from tests.prepare.launching import rows_of
from tests.support.kafka import Broker
from tests.support.site import until

BURST = 1200


def messages(first, count=BURST):
    """Each has an item of its own, whose row then counts how often it was learnt."""
    for number in range(first, first + count):
        yield json.dumps({"click": number % 3 % 2, "price": number % 7, "item": f"i{number}"})


@pytest.mark.slow
def test_each_message_counts_once_amid_kills_and_a_gap_fails_the_job_by_name(site):
    broker = Broker()
    values = {"data__train": broker.url, "data__sparse": ["item"], "checkpoint__every": "300ms"}
    broker.send(messages(0))
    job, launcher = site.begin(cluster__pservers=2, train__batch_size=8, **values)
    victims = ["trainer-0", "pserver-0", "master", "pserver-1", "trainer-1"]
    for number, victim in enumerate(victims):
        job.when(lambda s, least=number * BURST: s.examples > least and s.state == "running")
        broker.send(messages((number + 1) * BURST))
        kill(job, victim)
    total = (len(victims) + 1) * BURST
    has_learnt(job, total)
    stop(job, launcher)
    assert job.result["recoveries"] >= len(victims)
    assert job.result["examples"] == job.result["progressive"]["rows"] == total
    assert [row["show"] for row in rows_of(job).values()] == [1] * total

    broker.overflow(3, next(messages(total)))
    site.run(*site.launching(train__batch_size=8, **values), expect=1)
    assert f"offsets {total // 4:,} to" in job.result["error"]
    assert "partition 3 are gone" in job.result["error"]
    _, launcher = site.begin(train__batch_size=8, data__allow_gaps=True, **values)
    until(lambda: "resuming" in launcher.output)
    status = has_learnt(job, total + 1)
    assert status.examples + status.stream.lost_messages == total + 12
    stop(job, launcher)
