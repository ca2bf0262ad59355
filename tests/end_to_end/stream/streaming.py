"""Feeding a stream in a test."""

from tests.support.site import write_clicks

STREAM = {
    "data__train": "in",
    "data__follow": True,
    "data__settle": "0s",
    "checkpoint__every": "200ms",
    "train__lanes": 2,
}
ROWS = 300


def arrive(site, number, folder="in", rows=ROWS):
    """Make a file appear whole."""
    (site.path / folder).mkdir(exist_ok=True, parents=True)
    write_clicks(draft := site.path / folder / ".draft", rows, seed=number)
    return draft.rename(site.path / folder / f"part-{number}.csv")


def has_learnt(job, examples):
    return job.when(lambda s: s.examples >= examples and s.lag and not s.lag.rows, "no lag")


def stop(site, job, launcher):
    site.run("stop", job)
    return launcher.finish(3)
