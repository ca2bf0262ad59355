"""Small jobs, and preparing them in this process as `launch` does before it starts a node."""

import contextlib

import numpy as np
from msgspec.structs import replace

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.core.host import locks
from pdtrain.core.progress import Position, Progress
from pdtrain.data.input.batches import concatenate
from pdtrain.data.input.readers import open_data
from pdtrain.job.catalog import read_catalog
from pdtrain.job.directory import JobDir
from pdtrain.job.spec import read_spec
from pdtrain.models.network import Network
from pdtrain.prepare.create import create_job
from pdtrain.prepare.initial_model import InitialModel
from pdtrain.prepare.new_job import prepare_new_job
from pdtrain.prepare.restore import prepare_restore
from pdtrain.prepare.resume import prepare_resume
from pdtrain.prepare.source import checked_against
from pdtrain.recipe.load import load_recipe
from pdtrain.tables.pretrained_rows import pretrained_rows
from pdtrain.tables.row_chunks import describe_row, without_vectors
from pdtrain.telemetry.timers import Timers
from tests.support.site import RECIPE, Site, settings

LATE_LINE = 59_000  # of 60,000, and so beyond the rows that `launch` tries out
ONE_OF_EACH = "\n[cluster]\npservers = 1\ntrainers = 1\n"


def small_site(path, rows=2000, batch_size=250):
    site = Site(path, rows)
    recipe = RECIPE.replace("batch_size = 32", f"batch_size = {batch_size}")
    (site.path / "recipe.toml").write_text(recipe + ONE_OF_EACH)
    return site


def set_price(path, line, price):
    rows = path.read_text().splitlines()
    rows[line - 1] = f"1,{price},s,u1,i1"
    path.write_text("\n".join(rows) + "\n")


@contextlib.contextmanager
def _as_a_command(site):
    before = set(locks._held)
    try:
        with contextlib.chdir(site.path):
            yield
    finally:
        for lock in set(locks._held) - before:
            lock.release()


def prepare(site, name="job", source=None, *, dry_run=False, only_tables=False, **values):
    """Return the prepared job, and what was said. A value of None leaves that [data] key out."""
    said, job = [], JobDir.at(site.job(name))
    with _as_a_command(site):
        asked = _recipe(site, values)
        how = prepare_resume if job.exists() else prepare_new_job
        prepared = how(
            asked,
            job,
            source and str(source),
            said.append,
            dry_run=dry_run,
            only_tables=only_tables,
        )
    return prepared, "\n".join(said)


def _recipe(site, values):
    given = {key: value for key, value in values.items() if value is not None}
    recipe = load_recipe(site.path / "recipe.toml", settings(**given)[1::2])
    left_out = {key.removeprefix("data__"): None for key in values.keys() - given}
    return replace(recipe, data=replace(recipe.data, **left_out))


def as_if_trained(site, name, **values):
    """Make a job at step 7 with a row for each key of its data. Weights and state are random."""
    random = np.random.default_rng(0)

    def drawn(shape):
        return random.uniform(-0.3, 0.3, shape).astype(np.float32)

    with _as_a_command(site):
        recipe = checked_against(_recipe(site, values), None, [].append)
        network, tables = Network(recipe, Timers(enabled=False)), {}
        lookup = network.lookup(concatenate([*open_data(recipe, [].append)[0].sample()]), 1)
        for (table, spec), found in zip(recipe.tables.items(), lookup.tables, strict=True):
            rows = pretrained_rows(spec, found.keys, drawn((len(found.keys), spec.dim)))
            rows |= {"show": found.counts[:, 0], "embed_w": drawn(len(found.keys))}
            tables[table] = [rows if spec.dim else without_vectors(rows, 0, 0)]
        dense = np.zeros((1 + recipe.train.optimizer.state_arrays, network.layout.size), np.float32)
        for number, array in enumerate(dense):
            for tensor, view in network.layout.views(array).items():
                is_positive = number > 0 or tensor.endswith("variance")
                view[...] = abs(drawn(view.shape)) + 0.1 if is_positive else drawn(view.shape)
        position = Position((Progress(batches=7, epoch_start=7),) * recipe.lanes)
        model = InitialModel("import", position, tables, dense)
        create_job(JobDir.at(site.job(name)), recipe, model, [].append)
    return site.job(name)


def restore(site, checkpoint, fork=None, **values):
    job_dir = site.job(fork).path if fork else None
    with _as_a_command(site):
        return prepare_restore(str(checkpoint), settings(**values)[1::2], job_dir, [].append)


def spec_of(job):
    return read_spec(JobDir.at(job))


def rows_of(model, table="features"):
    """Return all that a table's rows hold, by their keys."""
    chunks = open_checkpoint(model).rows(table)
    rows = (describe_row(chunk, at) for chunk in chunks for at in range(len(chunk["keys"])))
    return {row.pop("key"): row for row in rows}


def reasons_of(job):
    """Return the reason of each checkpoint, by its number."""
    return {number: each.reason for number, each in read_catalog(JobDir.at(job)).entries.items()}
