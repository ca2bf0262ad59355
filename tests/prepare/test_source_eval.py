"""What a job records of the source of `--from`: its digest, and its metrics on the eval data."""

import pandas as pd
import pytest

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.data.input.sequential import read_batches
from pdtrain.job.directory import JobDir
from pdtrain.job.lifecycle import write_result
from pdtrain.job.record import Ending, Record, read_record
from pdtrain.models.objectives.tally import Tally
from pdtrain.prepare.carry import source_eval
from pdtrain.serving.predictor import Predictor
from tests.prepare.launching import as_if_trained, prepare, restore, small_site, spec_of

INPUTS = {
    "data__sparse": ["user", "item", "tags"],
    "data__lists__tags": "|",
    "data__crosses": [["user", "item"]],
    "data__buckets__price": [0.5],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with small_site(tmp_path_factory.mktemp("scored"), rows=400) as site:
        rows = pd.read_csv(site.path / "train.csv")
        site.rows = rows.assign(tags=[f"a{n % 3}|b{n % 5}" for n in rows.index])
        site.rows.loc[::4, ["item", "price"]] = None  # so that the model has rows for these
        site.rows.to_csv(site.path / "train.csv", index=False)
        site.rows[::2].to_csv(site.path / "eval.csv", index=False)
        as_if_trained(site, "source", **INPUTS)
        yield site


def evaluated(site, name):
    model = Predictor(open_checkpoint(site.job("source")))
    tally = Tally(model.recipe)
    for piece in read_batches(model.recipe, model.scaling, [str(site.path / name)], labels=True):
        tally.add(model.predict_batch(piece.batch), piece.batch)
    return pytest.approx(tally.result(), rel=1e-9)


def result_of(job):
    directory = JobDir.at(job)
    record = read_record(directory.record_file())
    ended = Record(eval_digest=record.eval_digest, ending=Ending("stopped", 0, 0, 0))
    write_result(directory, spec_of(job), ended)
    return job.result


def test_the_source_is_scored_as_it_was_saved_and_not_as_ageing_leaves_it(site):
    prepare(site, "aged", "jobs/source", **INPUTS, tables__features__delete_threshold=1e6)
    assert open_checkpoint(site.job("aged")).manifest.tables == {"features": 0}
    result, source = result_of(site.job("aged")), open_checkpoint(site.job("source"))
    assert result["source"] == {"path": source.location, "digest": source.digest()}
    assert result["source_eval"] == evaluated(site, "eval.csv")


@pytest.mark.parametrize("reader", ["indexed", "direct"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_that_has_gone_reads_as_missing(site, reader, suffix):
    site.rows.assign(item=None, price=None, tags=None).to_csv(site.path / "empty.csv", index=False)
    narrow, path = site.rows[["user", "click"]], site.path / f"narrow.{suffix}"
    getattr(narrow, f"to_{suffix}")(path, index=False)
    data = {"data__train": path.name, "data__eval": path.name, "data__reader": reader}
    prepare(site, reader + suffix, "jobs/source", **data, data__dense=[], data__sparse=["user"])
    assert spec_of(site.job(reader + suffix)).source.eval == evaluated(site, "empty.csv")


@pytest.mark.parametrize("reader", ["indexed", "direct"])
def test_with_rows_held_out_only_those_are_scored(site, reader):
    data = {"data__eval": [], "data__eval_fraction": 0.25, "data__reader": reader}
    prepare(site, reader, "jobs/source", **INPUTS, **data)
    assert 75 < spec_of(site.job(reader)).source.eval["rows"] < 125


def test_metrics_of_other_eval_data_are_not_given_for_the_jobs_own(site):
    prepare(site, "moved on", "jobs/source", **INPUTS)
    prepare(site, "moved on", **INPUTS, job__seed=1)  # afresh, from its own copy
    assert result_of(site.job("moved on"))["source_eval"] == evaluated(site, "eval.csv")
    prepare(site, "moved on", **INPUTS, job__seed=1, data__eval="train.csv")
    assert {"source", "source_eval"} & result_of(site.job("moved on")).keys() == {"source"}
    restore(site, site.job("moved on"), fork="fork")
    assert "source" not in result_of(site.job("fork"))


def test_too_much_eval_data_does_not_hold_up_the_start(site, monkeypatch):
    monkeypatch.setattr(source_eval, "MOST_ROWS", 100)
    assert "not scored on over 100 eval rows" in prepare(site, "large", "jobs/source", **INPUTS)[1]
    assert spec_of(site.job("large")).source.eval is None
