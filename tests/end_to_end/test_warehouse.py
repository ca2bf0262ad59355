"""Jobs on Delta tables that get new commits, and on folders that lose a file."""

import tomllib

import pyarrow.csv
import pytest

from tests.storage.test_s3 import ENDPOINT, start_s3
from tests.support.sandbox import sandboxed
from tests.support.site import write_clicks


def check_pinned_version(site, table, options=None):
    import deltalake

    def commit(rows, mode):
        write_clicks(site.path / "new.csv", rows, seed=rows)
        rows = pyarrow.csv.read_csv(site.path / "new.csv")
        deltalake.write_deltalake(table, rows, mode=mode, storage_options=options)

    def version_of(job):
        recipe = tomllib.loads((job.path / "recipe.toml").read_text())
        return recipe["data"]["delta_version"][table]

    commit(100, "append")
    commit(700, "overwrite")
    settings = {"data__train": table, "data__eval": table, "data__reader": "direct"}
    job = site.train(checkpoint__every=5, checkpoint__keep=100, **settings)
    assert (job.result["examples"], version_of(job)) == (700, 1)

    commit(300, "overwrite")
    site.run("checkpoint", "restore", job, "--set=train.epochs=2")
    assert (job.result["examples"], job.result["eval"]["rows"]) == (1400, 700)
    assert "finished" in site.run(*site.launching(**settings)).stderr
    site.run(*site.launching("next", **settings), "--from", job)
    assert (site.job("next").result["eval"]["rows"], version_of(site.job("next"))) == (300, 2)


@pytest.mark.slow
def test_a_job_keeps_to_its_version_of_a_delta_table(site):
    pytest.importorskip("deltalake")
    check_pinned_version(site, str(site.path / "table"))


@sandboxed(modules=["moto", "s3fs", "deltalake"])
def test_a_job_keeps_to_its_version_of_a_delta_table_on_s3(site):
    start_s3()
    options = {"AWS_ENDPOINT_URL": ENDPOINT, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
    check_pinned_version(site, "s3://bucket/lake/table", options)


@pytest.mark.parametrize("reader", ["direct", "indexed"])
@pytest.mark.slow
def test_the_first_recipe_resumes_a_job_that_skips_a_file_which_is_gone(site, reader):
    (site.path / "days").mkdir()
    for day in range(3):
        write_clicks(site.path / f"days/{day}.csv", 300, seed=day)
    settings = {"data__train": "days", "data__reader": reader}
    job = site.train(**settings)
    (site.path / "days/0.csv").unlink()
    site.run("checkpoint", "restore", job, "--set=data.skip=days/0.csv", "--set=train.epochs=2")
    assert job.result["examples"] == 900 + 600
    assert "finished" in site.run(*site.launching(**settings)).stderr
