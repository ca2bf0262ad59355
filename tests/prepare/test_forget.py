"""`checkpoint forget`."""

import contextlib
import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import pdtrain
from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.cli.main import app
from pdtrain.core.errors import InputError
from pdtrain.data.parse.key_rule import key
from tests.prepare.launching import as_if_trained, prepare, rows_of, small_site, spec_of
from tests.support.inspection import contents

CROSSED = {"data__crosses": [["user", "item"]]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`tuesday` is from `monday`, has trained, and has a delta as its second to last checkpoint."""
    with small_site(tmp_path_factory.mktemp("forget"), rows=1000) as site:
        as_if_trained(site, "monday", **CROSSED)
        site.run(*site.launching("tuesday", checkpoint__every=2, **CROSSED), "--from", "monday")
        yield site


def forget(site, model, name, *options):
    arguments = ["checkpoint", "forget", str(model), "--job-dir", str(site.job(name)), *options]
    with contextlib.chdir(site.path):
        return CliRunner().invoke(app, arguments, catch_exceptions=False)


def lost(site, name, source="tuesday", table="features"):
    return rows_of(site.job(source), table).keys() - rows_of(site.job(name), table).keys()


@pytest.mark.parametrize("number", ["000002", "000004"])
def test_the_new_job_lacks_those_rows_and_is_otherwise_the_same(site, number):
    source = open_checkpoint(site.job("tuesday").path / "checkpoints" / number)
    assert source.manifest.kind == ("delta" if number == "000002" else "full")
    before = contents(site.job("tuesday").path)
    done = forget(site, source.location, number, "--key", "user=u1", "--key", "Item= i3")
    assert "table features: removed 2 rows" in done.stdout
    rows, head = rows_of(source.location), open_checkpoint(site.job(number))
    del rows[key("user", "u1")], rows[key("item", "i3")]
    assert rows_of(site.job(number)) == rows
    assert np.array_equal(head.dense(), source.dense())
    for field in ("position", "recipe", "scaling", "profile", "first_step", "data"):
        assert getattr(head.manifest, field) == getattr(source.manifest, field)
    assert spec_of(site.job(number)).plan == spec_of(site.job("tuesday")).plan
    assert contents(site.job("tuesday").path) == before
    stored = b"".join(path.read_bytes() for path in site.job(number).path.rglob("*.safetensors"))
    assert [key("user", u).to_bytes(8, "little") in stored for u in ("u1", "u2")] == [False, True]


def test_it_lists_the_checkpoints_of_the_job_and_its_sources_that_still_have_a_row(site):
    listed = json.loads(forget(site, "tuesday", "listed", "--key", "user=u1", "--json").stdout)
    expected = [f"tuesday/checkpoints/00000{n}" for n in (4, 3, 2, 1)] + [
        "monday/checkpoints/000001"
    ]
    assert listed["still_in"] == [str(site.job(each)) for each in expected]
    again = forget(site, "listed", "again", "--key", "user=u1", "--json")
    assert json.loads(again.stdout) == listed | {
        "checkpoint": str(site.job("again/checkpoints/000001")),
        "removed": {"features": 0},
    }
    assert '1 of the 1 values of "user" had no row' in again.stderr


def test_a_forgotten_id_is_predicted_like_an_unknown_one_once_its_cross_is_named_too(site):
    user, item = (site.path / "train.csv").read_text().splitlines()[1].split(",")[3:]
    rows = [{"price": 1, "site": "s", "user": each, "item": item} for each in (user, "nobody")]
    done = forget(site, "tuesday", "single", "--key", f"user={user}")
    assert "Name each as user_x_item=USER,ITEM" in " ".join(done.stderr.split())
    assert len(set(pdtrain.load(site.job("single")).predict(rows))) == 2
    forget(site, "single", "crossed", "--key", f"user_x_item={user},{item}")
    assert len(set(pdtrain.load(site.job("crossed")).predict(rows))) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_keys_is_read_as_editors_and_spreadsheets_save_it(site, encoding):
    (site.path / "keys.txt").write_text(
        'user=u1\r\n\r\n"user=u2"\r\nuser = u1\r\nitem=i3', encoding
    )
    forget(site, "tuesday", encoding, "--keys", "keys.txt", "--key", "item=i4")
    named = (("user", "u1"), ("user", "u2"), ("item", "i3"), ("item", "i4"))
    assert lost(site, encoding) == {key(*each) for each in named}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("user=u1\nu2", r'keys.txt:2: expected SLOT=VALUE, as in "\w+=u2"'),
        ("usr=u1", r'keys.txt:1: .* no slot "usr" \(did you mean "user"'),
        ("user=", "keys.txt:1: there is no value"),
        ("user_x_item=u1", "keys.txt:1: expected a value for each of user,item"),
        ("\n", "name what to forget"),
    ],
)
def test_a_line_that_names_no_key_is_refused_and_makes_no_job(site, lines, message):
    (site.path / "keys.txt").write_text(lines)
    with pytest.raises(InputError, match=message):
        forget(site, "tuesday", "refused", "--keys", "keys.txt")
    assert not site.job("refused").path.exists()


def test_the_rows_of_a_slot_that_was_dropped_can_be_forgotten(site):
    prepare(site, "anonymous", "tuesday", data__ignore=["user"])
    forget(site, "anonymous", "cleaned", "--key", "user=u1")
    assert lost(site, "cleaned", "anonymous") == {key("user", "u1")}


def test_a_raw_id_is_forgotten_only_in_the_tables_of_its_slot(site):
    rows = "".join(f"{n % 2},1,{n % 5},{n % 7}\n" for n in range(99))
    (site.path / "raw.csv").write_text("click,price,user,item\n" + rows)
    tables = {f"model__embeddings__{slot}__slots": [slot] for slot in ("user", "item")}
    as_if_trained(site, "raw", data__train="raw.csv", data__eval=[], data__raw_keys=True, **tables)
    forget(site, "raw", "raw less", "--key", "user=3")
    assert [lost(site, "raw less", "raw", table) for table in ("user", "item")] == [{3}, set()]
    with pytest.raises(InputError, match=r"--key user=u3: .* not an unsigned"):
        forget(site, "raw", "refused", "--key", "user=u3")


def test_it_needs_neither_the_data_nor_the_job_and_the_next_day_goes_on_from_it(site, tmp_path):
    shutil.copytree(site.job("tuesday/checkpoints/000004"), tmp_path / "backup")
    (site.path / "train.csv").rename(tmp_path / "train.csv")
    forget(site, tmp_path / "backup", "erased", "--key", "user=u1")
    (tmp_path / "train.csv").rename(site.path / "train.csv")
    _, said = prepare(site, "wednesday", "erased", data__days=0, **CROSSED)
    assert "has not finished" not in said
    assert lost(site, "wednesday") == {key("user", "u1")}


@pytest.mark.slow
def test_it_trains_on_from_its_place_in_the_data(site):
    forget(site, "jobs/tuesday/checkpoints/000002", "resumed", "--key", "user=nobody")
    assert site.train("resumed", **CROSSED).digest == site.job("tuesday").digest


def test_the_result_of_a_launch_names_its_source_and_has_the_metrics_that_eval_gives(site):
    result, source = site.job("tuesday").result, open_checkpoint(site.job("monday"))
    assert result["source"] == {"path": source.location, "digest": source.digest()}
    with contextlib.chdir(site.path):
        evaluated = json.loads(
            CliRunner().invoke(app, ["eval", "monday", "eval.csv", "--json"]).stdout
        )
    assert result["source_eval"] == {name: evaluated[name] for name in result["eval"]}
