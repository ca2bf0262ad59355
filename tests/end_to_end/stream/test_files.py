import random

import pytest

from tests.end_to_end.stream.streaming import ROWS, STREAM, arrive, has_learnt, stop
from tests.support.site import Site, until

FILES = 12


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    """A stopped stream whose files were all there from the start."""
    with Site(tmp_path_factory.mktemp("calm")) as site:
        for number in range(FILES):
            arrive(site, number)
        job, launcher = site.begin(cluster__pservers=1, cluster__trainers=1, **STREAM)
        has_learnt(job, FILES * ROWS)
        stop(site, job, launcher)
        yield job


def test_a_stream_learns_every_row_once_and_stops_with_a_checkpoint(calm):
    assert (calm.result["state"], calm.result["examples"]) == ("stopped", FILES * ROWS)


@pytest.mark.slow
def test_files_that_arrive_at_random_amid_kills_and_a_stop_give_the_calm_model(site, calm):
    draw, values = random.Random(1), STREAM | {"cluster__pservers": 2, "cluster__trainers": 2}
    job, launcher = site.begin(**values)
    until(lambda: "waiting for the first file" in launcher.output)
    arrive(site, 0)
    victims = ["trainer-0", "pserver-1", "master", "pserver-0", "trainer-1", "master"]
    for number, victim in enumerate(victims, start=1):
        job.when(lambda s: s.state == "running" and len(s.nodes) == 5)
        arrive(site, number)
        step = job.status.step + draw.randrange(2)
        job.at_step(step)
        [pid] = job.signal(victim)
        job.when(lambda _, victim=victim, pid=pid: job.pid(victim) != pid, "a successor")
    stop(site, job, launcher)
    assert job.result["recoveries"] >= len(victims)

    for number in range(len(victims) + 1, FILES):
        arrive(site, number)
    _, launcher = site.begin(**values)
    until(lambda: "resuming" in launcher.output)
    has_learnt(job, FILES * ROWS)
    stop(site, job, launcher)
    assert (job.result["examples"], job.digest) == (FILES * ROWS, calm.digest)
