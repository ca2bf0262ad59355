"""Feeding a stream in a test."""

from pdtrain.control.client import ask
from pdtrain.job.directory import JobDir
from pdtrain.protocol.messages import Stop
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
    return job.when(lambda s: s.examples >= examples and s.lag and not s.lag.seconds, "no lag")


def has_saved(job, examples):
    return job.when(lambda s: s.examples == examples and s.checkpoint_step == s.step, "a save")


def kill(job, name):
    job.when(lambda s: s.state == "running" and name in [n.identity.name for n in s.nodes])
    [pid] = job.signal(name)
    job.when(lambda _: job.pid(name) != pid, "a successor")


def stop(job, launcher):
    ask(JobDir.at(job), Stop())
    return launcher.finish(3)
