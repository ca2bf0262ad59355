"""Small jobs, and preparing them in this process as `launch` does before it starts a node."""

import contextlib

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.core.host import locks
from pdtrain.job.catalog import read_catalog
from pdtrain.job.directory import JobDir
from pdtrain.job.spec import read_spec
from pdtrain.prepare.new_job import prepare_new_job
from pdtrain.prepare.restore import prepare_restore
from pdtrain.prepare.resume import prepare_resume
from pdtrain.recipe.load import load_recipe
from pdtrain.tables.row_chunks import describe_row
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


def prepare(site, name="job", source=None, *, dry_run=False, **values):
    """Return the prepared job, and what was said."""
    said, job = [], JobDir.at(site.job(name))
    with _as_a_command(site):
        asked = load_recipe(site.path / "recipe.toml", settings(**values)[1::2])
        how = prepare_resume if job.exists() else prepare_new_job
        prepared = how(asked, job, source and str(source), said.append, dry_run=dry_run)
    return prepared, "\n".join(said)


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
