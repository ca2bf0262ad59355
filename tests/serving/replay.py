"""A finished job with many checkpoints, whose head a test moves as the running job did."""

import functools
import shutil

import msgspec

import pdtrain
from pdtrain.job.catalog import Catalog, read_catalog
from pdtrain.job.directory import JobDir
from pdtrain.job.record import Record
from tests.serving.saved import make_rows, write_csv
from tests.support.site import Site

# The row limit makes every delta evict, and the `cvm` output reads the rows' counts.
RECIPE = """
[data]
train = "train.csv"
label = "label"
dense = ["age", "price"]
sparse = ["user", "item", "history"]
lists = { history = "|" }

[model]
hidden = [8]

[model.embeddings]
users = { slots = ["user"], dim = 4, output = "cvm" }
items = { slots = ["item", "history"], dim = 4 }

[tables.users]
max_rows = 1024
embedx_threshold = 1

[train]
batch_size = 100
lanes = 1

[checkpoint]
every = 10
keep = 100
max_deltas = 3
"""
ROWS = make_rows(400, 1, users=4000)


def train_with_deltas(folder):
    """Return a job whose checkpoints 1, 5 and 8 are full, and all others deltas."""
    with Site(folder) as site:
        write_csv(folder / "train.csv", make_rows(7500, 0, users=4000))
        (folder / "recipe.toml").write_text(RECIPE)
        return site.train().path


@functools.cache
def predictions_of(checkpoint):
    """Return its step, and what a new load of it predicts for ROWS."""
    model = pdtrain.load(checkpoint)
    return model.step, model.predict(ROWS, shared={"price": 0.5})


def move_head(path, number):
    record, entries = JobDir.at(path).record_file(), read_catalog(JobDir.at(path)).entries
    record.read()
    record.write(msgspec.json.encode(Record(catalog=Catalog(entries, number))))


class Replay:
    """A copy of such a job."""

    def __init__(self, original, folder):
        self.path, self._original = shutil.copytree(original, folder / "job"), original
        self.entries = read_catalog(JobDir.at(original)).entries
        self.move_head(1)

    def move_head(self, number):
        move_head(self.path, number)

    def checkpoint(self, number):
        return self.path / "checkpoints" / f"{number:06d}"

    def expected(self, number):
        return predictions_of(self._original / "checkpoints" / f"{number:06d}")
