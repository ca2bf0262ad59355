"""Tables that start from `tables.NAME.init`, and frozen ones."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import RecipeError
from pdtrain.data.parse.key_rule import key
from pdtrain.recipe.tables import Rule, Table
from pdtrain.tables.frozen_table import FrozenTable
from pdtrain.tables.pretrained_rows import pretrained_rows
from pdtrain.tables.table import Push, SparseTable
from tests.prepare.launching import prepare, reasons_of, restore, rows_of, small_site

EMBEDDINGS = """
[model.embeddings]
context = { slots = ["site", "user"], dim = 4 }
item = { slots = ["item"], table = "items" }

[tables.items]
dim = 4
init = "vectors.parquet"
"""
IDS = [f"i{number}" for number in range(5, 50)]  # the data has i0 to i39
VECTORS = np.random.default_rng(0).normal(size=(len(IDS), 4)).astype(np.float32)
PRETRAINED = {key("item", name): vector for name, vector in zip(IDS, VECTORS.tolist(), strict=True)}


def vector_site(path, **options):
    site = small_site(path, **options)
    with open(site.path / "recipe.toml", "a") as recipe:
        recipe.write(EMBEDDINGS)
    save(site, id=IDS, vector=list(VECTORS))
    return site


def save(site, **columns):
    pd.DataFrame(columns).to_parquet(site.path / "vectors.parquet")


def vectors_of(job):
    return {key: row["embedx"] for key, row in rows_of(job, "items").items()}


@pytest.fixture
def site(tmp_path):
    with vector_site(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with vector_site(tmp_path_factory.mktemp("trained")) as site:
        site.train("tuned", tables__items__embedx_threshold=1000)
        yield site


def test_a_job_starts_with_the_vectors_and_needs_their_file_no_more(site):
    _, said = prepare(site)
    assert "table items: 45 pretrained vectors" in said
    assert (vectors_of(site.job()), reasons_of(site.job())) == (PRETRAINED, {1: "init"})
    (site.path / "vectors.parquet").unlink()
    assert prepare(site)[0].how == "resuming"
    assert restore(site, site.job(), fork="fork").how == "restored"


def test_a_job_that_has_saved_nothing_starts_afresh_from_the_file(site):
    prepare(site)
    save(site, id=IDS[:1], vector=[[1, 2, 3, 4]])
    assert prepare(site, job__seed=1)[0].how == "afresh"
    assert vectors_of(site.job()) == {key("item", "i5"): [1, 2, 3, 4]}


def test_training_moves_the_vectors_of_the_ids_that_it_sees(trained):
    vectors = vectors_of(trained.job("tuned"))
    moved = [name for name in IDS if vectors[key("item", name)] != PRETRAINED[key("item", name)]]
    assert moved == IDS[:35]
    assert vectors[key("item", "i5")] == pytest.approx(VECTORS[0], abs=0.3)
    assert vectors[key("item", "i0")] is None


def test_under_from_the_file_gives_only_the_vectors_that_the_model_lacks(trained):
    pd.DataFrame({"id": ["i0", "i5", "i99"], "vector": [[7.0] * 4] * 3}).to_parquet(
        trained.path / "newer.parquet"
    )
    _, said = prepare(
        trained, "next", trained.job("tuned"), data__days=0, tables__items__init="newer.parquet"
    )
    assert "2 pretrained vectors; 1 more ids keep" in said
    before, after = (rows_of(trained.job(name), "items") for name in ("tuned", "next"))
    assert after.pop(key("item", "i99"))["embedx"] == [7] * 4
    before[key("item", "i0")] |= {"admitted": True, "embedx": [7] * 4, "embedx_state": [0]}
    assert after == before


@pytest.mark.parametrize("frozen", [False, True])
def test_ageing_evicts_pretrained_rows_unless_the_table_is_frozen(trained, frozen):
    pd.DataFrame({"id": ["i5"], "vector": [[0.0] * 4]}).to_parquet(trained.path / "one.parquet")
    ageing = {"tables__items__delete_threshold": 0.05, "tables__items__init": "one.parquet"}
    prepare(trained, f"aged-{frozen}", trained.job("tuned"), tables__items__frozen=frozen, **ageing)
    before, after = (rows_of(trained.job(name), "items") for name in ("tuned", f"aged-{frozen}"))
    assert after == before if frozen else len(after) == len(before) - 10


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 4)]
)
def test_a_folder_of_parts_with_any_list_of_numbers_gives_the_same_rows(site, kind):
    (site.path / "parts").mkdir()
    table = pa.table(
        {"item": pa.array(IDS).dictionary_encode(), "Vector": pa.array(VECTORS.tolist(), kind)}
    )
    for part in range(3):
        pq.write_table(table[15 * part :][:15], site.path / f"parts/{part}.parquet", 4)
    prepare(site, tables__items__init="parts")
    assert vectors_of(site.job()) == PRETRAINED


@pytest.mark.parametrize("ids", [[1, 2], [1.0, 2.0], ["1", " 2"]])
def test_ids_are_keyed_as_the_data_spells_them_in_single_and_list_slots(site, ids):
    rows = "".join(f"{n % 2},1,s,00{n % 3}|002,00{n % 5}\n" for n in range(300))
    for name in ("train.csv", "eval.csv"):
        (site.path / name).write_text("click,price,site,user,item\n" + rows)
    save(site, id=ids, vector=list(VECTORS[:2]))
    for slot in ("item", "user"):
        lists = {"data__lists__user": "|", "model__embeddings__context__slots": ["site"]}
        prepare(site, slot, model__embeddings__item__slots=[slot], **lists)
        assert set(vectors_of(site.job(slot))) == {key(slot, "001"), key(slot, "002")}


ONE = [1.0] * 4


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": ["a"], "vector": [[1.0] * 5]}, r"parquet:1: .*5 numbers.*tables.items.dim = 5"),
        ({"id": ["a", "b"], "vector": [ONE, [1.0]]}, r'parquet:2: .*"b".* every vector that'),
        ({"id": ["a", "b", "a"], "vector": [ONE] * 3}, r'"a" in \S+:3 repeats "a" in \S+:1. Keep'),
        ({"id": ["7", "7.0"], "vector": [ONE] * 2}, r'"7.0" in \S+:2 repeats "7"'),
        ({"id": ["a", None], "vector": [ONE] * 2}, "parquet:2: this row has no id"),
        ({"id": ["a", "b"], "vector": [ONE, None]}, "parquet:2: .* has no vector"),
        ({"id": ["a"], "vector": [[1, np.nan, 1, 1]]}, "parquet:1: .* not finite"),
        ({"id": ["a"], "vector": [[1e300] * 4]}, "parquet:1: .* not finite"),
        ({"id": ["a"], "vector": ["[1, 1, 1, 1]"]}, "save each vector as a list of numbers"),
        ({"name": ["a"], "vector": [ONE]}, 'no column "id", but name, vector'),
    ],
)
def test_a_bad_file_is_refused_by_its_row_with_the_fix(site, columns, message):
    save(site, **columns)
    with pytest.raises(RecipeError, match=f"tables.items.init: .*{message}"):
        prepare(site, dry_run=True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tables__items__init": "train.csv"}, "init: .* is not a Parquet file"),
        ({"tables__items__init": "gone.parquet"}, "init: .*gone.parquet"),
        ({"model__embeddings__item__slots": ["item", "user"]}, 'namespaces = { user = "item" }'),
        ({"tables__context__frozen": True}, "context.frozen: this table would stay empty"),
    ],
)
def test_a_recipe_that_cannot_use_its_vectors_is_refused(site, values, message):
    with pytest.raises(RecipeError, match=message):
        prepare(site, **values)
    assert not site.job().path.exists()


def test_ids_that_the_data_does_not_have_draw_a_warning(site):
    with WarningLog() as log:
        prepare(site)
        assert log.warnings == []
        save(site, id=range(40), vector=list(VECTORS[:40]))
        prepare(site, "numbers")
    assert [(each.kind, each.column) for each in log.warnings] == [("unused_vectors", "item")]


def pushed(table, keys, gradient):
    keys = np.array(keys, np.uint64)
    gradients = np.full((len(keys), table.width), gradient, np.float32)
    counts = np.ones((len(keys), 2), np.float32)
    table.push([Push.of_rows(keys, np.empty(0, np.int32), counts, gradients)], 0, 1.0)
    rows = np.empty_like(gradients)
    table.pull(keys, rows, counts, training=True)
    return rows, counts


@pytest.mark.parametrize("rule", ["adagrad", "adam", "ftrl", "paddle_adam"])
def test_every_rule_takes_a_small_first_step_from_a_pretrained_vector(rule):
    spec = Table(dim=4, optimizer=Rule(name=rule)).with_defaults()
    table = SparseTable("items", spec, 0)
    table.load(pretrained_rows(spec, np.array([1], np.uint64), VECTORS[:1]))
    change = pushed(table, [1], 0.1)[0][0, 1:] - VECTORS[0]
    assert (change > -0.01).all() and (change < -0.0005).all()


@pytest.mark.parametrize("counts", [False, True])
def test_a_frozen_table_changes_at_most_the_counts_of_its_rows(counts):
    spec = Table(dim=4, embedx_threshold=0, optimizer=Rule(name="paddle_adam")).with_defaults()
    table = FrozenTable("items", spec, 0, counts=counts)
    table.load(loaded := pretrained_rows(spec, np.array([1], np.uint64), 100 * VECTORS[:1]))
    rows, _ = pushed(table, [1, 2], 0.1)
    assert rows.tolist() == [[0, *(100 * VECTORS[0])], [0] * 5]
    (saved,) = table.snapshot(delta=False).chunks()
    expected = loaded | {"show": np.full(1, counts), "click": np.full(1, counts)}
    assert all(np.array_equal(saved[name], expected[name]) for name in expected)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["async", "ssp", "geo"])
def test_a_frozen_table_stays_as_it_is_in_every_mode(site, mode):
    job = site.train(
        train__mode=mode,
        tables__items__frozen=True,
        model__embeddings__item__output="cvm" if mode == "geo" else "vector",
    )
    rows = rows_of(job, "items")
    assert vectors_of(job) == PRETRAINED
    assert {row["embed_w"] for row in rows.values()} == {0}
    assert (rows[key("item", "i5")]["show"] > 0) == (mode == "geo")


@pytest.mark.slow
def test_kills_change_no_bit_of_pretrained_tables_and_exports_have_their_vectors(tmp_path):
    with vector_site(tmp_path, rows=20_000, batch_size=16) as site:
        users = {"id": [f"u{n}" for n in range(300)], "vector": [ONE] * 300}
        pd.DataFrame(users).to_parquet(site.path / "users.parquet")
        values = {
            "tables__items__frozen": True,
            "model__embeddings__context__slots": ["user"],
            "tables__context__init": "users.parquet",
            "tables__context__max_rows": 1024,
            "train__lanes": 2,
            "train__clip_norm": 0.1,
        }
        calm = site.train("calm", **values)
        nodes = {"cluster__pservers": 2, "cluster__trainers": 2, "checkpoint__every": 100}
        job, launcher = site.begin("killed", **values, **nodes)
        for step, node in ((1, "pserver-1"), (250, "trainer-0"), (350, "pserver-0")):
            job.at_step(step)
            job.signal(node)
        launcher.finish()
        assert job.result["recoveries"] == 3
        assert job.digest == calm.digest
        site.run("export", job, "--output", "exported", "--format", "parquet")
        exported = pq.read_table(site.path / "exported/items.parquet").to_pydict()
        assert dict(zip(exported["key"], exported["embedx"], strict=True)) == PRETRAINED
        scored = (site.run("predict", each, "eval.csv").stdout for each in (job, "exported"))
        assert len(set(scored)) == 1
        assert open_checkpoint(job).manifest.tables["context"] < 500
