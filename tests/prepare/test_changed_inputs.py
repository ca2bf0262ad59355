"""`launch --from` across a change of inputs."""

import numpy as np
import pandas as pd
import pytest

import pdtrain
from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import RecipeError
from pdtrain.models.network import Network
from pdtrain.telemetry.timers import Timers
from tests.prepare.launching import as_if_trained, prepare, rows_of, small_site, spec_of

KINDS = {
    "lr": {},
    "fm": {},
    "dnn": {"model__batch_norm": True},
    "wide_deep": {},
    "deepfm": {"model__embeddings__features__output": "cvm"},
    "dcn_v2": {},
    "dcn_v2 low": {"model__cross_rank": 3, "model__cross_structure": "parallel"},
    "dlrm": {"model__bottom": [4]},
}
WIDER = {"data__train": "wider.csv", "data__eval": "wider.csv", "data__days": 0}
BEFORE = {"data__sparse": ["user", "item"], "data__crosses": [["user", "item"]]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`wider.csv` has three more columns, and `narrower.csv` lacks `item` and `price`."""
    with small_site(tmp_path_factory.mktemp("inputs"), rows=400) as site:
        rows = pd.read_csv(site.path / "train.csv")
        rows.insert(1, "age", rows.index % 50 + 0.5)
        site.rows = rows.assign(
            city=[f"c{n % 7}" for n in rows.index], last=rows["item"][::-1].values
        )
        site.rows.to_csv(site.path / "wider.csv", index=False)
        site.rows[["click", "site", "user"]].to_csv(site.path / "narrower.csv", index=False)
        as_if_trained(site, "plain")
        yield site


def predictions(job, rows):
    return pdtrain.load(job).predict(rows[:99]).tolist()


def tensors(job):
    """Each has its optimizer state along a first axis."""
    saved = open_checkpoint(job)
    views = [saved.manifest.layout.views(array) for array in saved.dense()]
    return {name: np.stack([each[name] for each in views]) for name in views[0]}


def inputs(job):
    data = open_checkpoint(job).recipe.data
    return data.dense, data.slots


def test_a_bare_star_does_not_bring_in_what_the_source_left_out(site):
    source = as_if_trained(site, "few", data__dense=["price"], data__sparse=["user"])
    for name, sparse, slots in (
        ("star", ["*", "city"], ["user", "city"]),
        ("pattern", ["*", "it*"], ["user", "item"]),
    ):
        prepare(site, name, source, **WIDER, data__dense=["price"], data__sparse=sparse)
        assert inputs(site.job(name)) == (["price"], slots)


@pytest.mark.parametrize("kind", KINDS)
def test_new_inputs_of_every_sort_start_without_effect_and_can_go_again(site, kind):
    model = {"model__kind": kind.split()[0], **KINDS[kind]}
    source = as_if_trained(site, kind, **BEFORE, **model)
    more = {
        "data__dense": ["age", "price"],
        "data__sparse": ["city", "user", "site", "item"],
        "data__crosses": [["city", "item"], ["user", "item"]],
        "data__buckets__age": [10, 20],
    }
    _, said = prepare(site, f"{kind} more", source, **WIDER, **model, **more)
    assert "added: slots city, site, age_bucket, city_x_item; dense input age\n" in said
    assert len(set(expected := predictions(source, site.rows))) > 90
    assert predictions(site.job(f"{kind} more"), site.rows) == expected

    _, said = prepare(site, f"{kind} again", site.job(f"{kind} more"), **WIDER, **model, **BEFORE)
    assert "added: nothing\n  dropped: slots city, site, age_bucket, city_x_item; dense" in said
    assert site.job(f"{kind} again").digest == source.digest


@pytest.mark.parametrize("kind", ["deepfm", "dcn_v2", "dlrm"])
def test_weights_follow_their_inputs_into_another_order(site, kind):
    order = {"data__dense": ["age", "price"], "data__sparse": ["user", "city", "item"]}
    source = as_if_trained(site, f"{kind} in order", **WIDER, **order, model__kind=kind)
    other = {key: names[::-1] for key, names in order.items()}
    prepare(site, f"{kind} reversed", source, **WIDER, **other, model__kind=kind)
    job = site.job(f"{kind} reversed")
    assert job.digest != source.digest
    assert predictions(job, site.rows) == pytest.approx(predictions(source, site.rows), abs=1e-6)


def test_what_stays_keeps_its_weights_and_optimizer_state_and_what_is_new_has_none(site):
    prepare(site, "swapped", "jobs/plain", **WIDER, data__sparse=["item", "city", "user"])
    before, after = (tensors(site.job(name)) for name in ("plain", "swapped"))
    item, _, user, price = np.split(before.pop("fc0.weight"), [8, 16, 24], axis=1)
    assert inputs(site.job("plain")) == (["price"], ["item", "site", "user"])
    assert np.array_equal(after.pop("fc0.weight"), np.hstack([item, 0 * item, user, price]))
    assert item.all() and all(np.array_equal(after[name], before[name]) for name in before)
    assert rows_of(site.job("swapped")) == rows_of(site.job("plain"))


@pytest.mark.parametrize("kind", ["wide_deep", "dlrm"])
def test_a_first_dense_input_and_a_new_table_start_without_effect(site, kind):
    model = {"model__kind": kind, "model__embeddings__old__slots": ["user", "item"], **WIDER}
    source = as_if_trained(
        site, f"{kind} ids", **model, data__dense=[], data__sparse=["user", "item"]
    )
    more = {"data__sparse": ["city", "user", "item"], "model__embeddings__new__slots": ["city"]}
    _, said = prepare(site, f"{kind} numbers", source, **model, **more)
    assert "added: table new; slot city; dense input price" in said
    assert predictions(site.job(f"{kind} numbers"), site.rows) == predictions(source, site.rows)


def test_a_history_with_attention_starts_without_effect_and_keeps_its_weights_afterwards(site):
    model = {"model__kind": "dnn", "model__embeddings__ids__slots": ["user", "item"], **WIDER}
    source = as_if_trained(site, "no history", **model, data__sparse=["user", "item"])
    history = {"slots": ["last"], "table": "ids", "pooling": "attention", "query": "item"}
    model |= {f"model__embeddings__seen__{key}": value for key, value in history.items()}
    model |= {"data__sparse": ["last", "user", "item"], "data__namespaces__last": "item"}
    prepare(site, "history", source, **model)
    assert predictions(site.job("history"), site.rows) == predictions(source, site.rows)
    assert tensors(site.job("history"))["attention.seen.last.fc0.weight"][0].all()

    source = as_if_trained(site, "attentive", **model)
    prepare(site, "more attentive", source, **model, data__dense=["age", "price"])
    assert predictions(site.job("more attentive"), site.rows) == predictions(source, site.rows)


def test_a_kept_number_keeps_its_scaling_and_a_new_one_is_fitted(site):
    site.rows.assign(price=site.rows["price"] * 2).to_csv(site.path / "dearer.csv", index=False)
    prepare(
        site,
        "scaled",
        "jobs/plain",
        data__train="dearer.csv",
        data__eval=[],
        data__dense=["age", "price"],
    )
    before, after = (spec_of(site.job(name)).scaling for name in ("plain", "scaled"))
    assert (after.mean[1:], after.scale[1:]) == (before.mean, before.scale)
    assert after.mean[0] == pytest.approx(np.log1p(site.rows["age"]).mean(), rel=1e-5)


def test_a_column_that_merely_appears_is_ignored_and_one_that_is_named_stays(site):
    _, said = prepare(site, "appeared", "jobs/plain", **WIDER)
    assert "ignoring the new column(s) age, city, last" in said
    assert "added: nothing\n  dropped: nothing" in said
    assert site.job("appeared").digest == site.job("plain").digest

    named = WIDER | {"data__sparse": ["*", "city"]}
    assert "added: slot city\n" in prepare(site, "named", "jobs/plain", **named)[1]
    assert prepare(site, "named", "jobs/plain", **named)[0].how == "resuming"
    assert "added: nothing\n  dropped: nothing" in prepare(site, "next", "jobs/named", **WIDER)[1]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_column_is_added_from_other_formats(site, suffix):
    site.rows.to_parquet(site.path / "wider.parquet")
    site.rows.to_json(site.path / "wider.jsonl", orient="records", lines=True)
    files = dict.fromkeys(["data__train", "data__eval"], f"wider.{suffix}")
    for how in ("new", "resuming"):
        prepared, _ = prepare(
            site, suffix, "jobs/plain", **WIDER | files, data__sparse=["*", "city"]
        )
        assert prepared.how == how
    assert predictions(site.job(suffix), site.rows) == predictions(site.job("plain"), site.rows)


def test_a_slot_comes_and_goes_in_rows_that_name_their_slots(site):
    for name, slots in (("old", "ui"), ("new", "uc")):
        lines = (
            f"{1 - n % 2 * 2} " + " ".join(f"|{s} {s}{n % 9}" for s in slots) for n in range(99)
        )
        (site.path / f"{name}.vw").write_text("\n".join(lines) + "\n")
    common = {"data__eval": [], "data__dense": [], "data__label": "label"}
    source = as_if_trained(site, "vw", data__train="old.vw", **common)
    common |= {"data__train": "new.vw", "data__eval": "new.vw", "data__sparse": ["u", "c"]}
    assert "added: slot c\n  dropped: slot i" in prepare(site, "vw next", source, **common)[1]
    assert spec_of(site.job("vw next")).source.eval["rows"] == 99
    assert prepare(site, "vw next", source, **common)[0].how == "resuming"


@pytest.mark.parametrize("dense", [[], None])
def test_a_column_that_is_gone_is_dropped_once_the_recipe_says_so(site, dense):
    files = {"data__train": "narrower.csv", "data__eval": "narrower.csv", "data__dense": dense}
    with pytest.raises(RecipeError, match='"item"'):
        prepare(site, f"gone {dense}", "jobs/plain", **files)
    for how in ("new", "resuming"):
        prepared, _ = prepare(
            site, f"gone {dense}", "jobs/plain", **files, data__ignore=["item", "pri*"]
        )
        assert (prepared.how, inputs(prepared.job.path)) == (how, ([], ["site", "user"]))


def test_a_column_that_is_no_longer_ignored_is_added(site):
    source = as_if_trained(site, "ignoring", data__dense=None, data__ignore=["item", "price"])
    _, said = prepare(site, "heeding", source, data__dense=None)
    assert "added: slot item; dense input price" in said


TOWERS = {"model__item": ["item"], "data__dense": [], "data__label": None, "data__ignore": ["cl*"]}


@pytest.mark.parametrize(
    ("kind", "model", "has_effect"),
    [
        ("deepfm", {}, True),
        ("dnn", {}, False),
        ("two_tower", TOWERS, False),
        ("two_tower", TOWERS | {"model__hidden": []}, True),
    ],
)
def test_a_new_slot_that_shares_its_keys_is_warned_of_where_it_counts_at_once(
    site, kind, model, has_effect
):
    model, kind = model | {"model__kind": kind}, f"{kind} {has_effect}"
    source = as_if_trained(site, f"{kind} unshared", **model)
    shared = {"data__sparse": ["*", "last"], "data__namespaces__last": "item", **model}
    with WarningLog() as log:
        prepare(site, f"{kind} shared", source, **WIDER, **shared)
    warned = [each.column for each in log.warnings if each.kind == "new_slot_has_rows"]
    assert warned == ["last"] * has_effect
    now = predictions(site.job(f"{kind} shared"), site.rows)
    assert (now != predictions(source, site.rows)) == has_effect


@pytest.mark.parametrize(
    ("change", "message", "way_out"),
    [
        ({"model__hidden": [4]}, "model.hidden: .*--only-tables", {"only_tables": True}),
        ({"model__kind": "dlrm"}, "model.kind: .*--only-tables", {"only_tables": True}),
        ({"model__kind": "lr"}, "features.dim: .*--only-tables", {"only_tables": True}),
        ({"train__optimizer__name": "sgd"}, "optimizer.name: .*--only-t", {"only_tables": True}),
        (
            {"model__embeddings__features__dim": 4},
            'tables.features.dim: .*was 8 and is now 4.*embeddings.features.table = "features2"',
            {"model__embeddings__features__table": "features2"},
        ),
        (
            {"data__namespaces__user": "item"},
            "data.namespaces: .*into a new table",
            {"model__embeddings__features__table": "features2"},
        ),
        (
            {"data__sparse": ["User", "item"]},
            'knows "User" as "user"',
            {"data__sparse": ["user", "item"]},
        ),
    ],
)
def test_a_change_that_cannot_be_carried_over_names_a_way_out_that_works(
    site, change, message, way_out
):
    with pytest.raises(RecipeError, match=message):
        prepare(site, "refused", "jobs/plain", **change)
    assert not site.job("refused").path.exists()
    prepare(site, "refused", "jobs/plain", dry_run=True, **change | way_out)


def test_other_boundaries_are_refused_since_they_would_give_old_rows_new_meanings(site):
    source = as_if_trained(site, "binned", data__buckets__price=[0.5])
    with pytest.raises(RecipeError, match=r"data.buckets: differs"):
        prepare(site, "rebinned", source, data__buckets__price=[0.2], only_tables=True)


def test_only_tables_keeps_the_rows_under_the_layers_of_a_new_job(site):
    other = {"model__kind": "dcn_v2", "model__task": "regression", "data__days": 0}
    prepared, said = prepare(site, "tables", "jobs/plain", only_tables=True, **other)
    assert "kept: table features; slots item, site, user\n  added: the layers\n" in said
    assert "the source is not scored: it predicts something else" in said
    assert rows_of(site.job("tables")) == rows_of(site.job("plain"))
    dense = open_checkpoint(site.job("tables")).dense()
    network = Network(prepared.recipe, Timers(enabled=False))
    assert np.array_equal(dense[0], network.initial_dense()) and not dense[1:].any()
    assert (prepared.step, spec_of(site.job("tables")).first_step) == (0, 0)
    assert prepare(site, "tables", "jobs/plain", only_tables=True, **other)[0].how == "resuming"


def test_only_tables_takes_counts_and_first_order_weights_to_and_from_lr(site):
    prepare(site, "to lr", "jobs/plain", only_tables=True, model__kind="lr", data__days=0)
    prepare(site, "from lr", "jobs/to lr", only_tables=True, data__days=0)
    bare = {"admitted": False, "embedx": None, "embedx_state": None}
    expected = {key: row | bare for key, row in rows_of(site.job("plain")).items()}
    assert rows_of(site.job("to lr")) == rows_of(site.job("from lr")) == expected
    assert len(set(predictions(site.job("from lr"), site.rows))) > 90


def test_only_tables_is_refused_where_it_would_keep_no_table(site):
    with pytest.raises(RecipeError, match="would keep nothing"):
        prepare(site, "none", "jobs/plain", only_tables=True, model__embeddings__other__dim=8)


def test_a_job_that_has_saved_nothing_takes_other_inputs_only_from_its_source(site):
    prepare(site, "mended", "jobs/plain", data__ignore=["item"], data__days=0)
    with pytest.raises(RecipeError, match=r"data.sparse: it drops user.*name a model with --from"):
        prepare(site, "mended", data__ignore=["item", "user"], data__days=0)
    assert prepare(site, "mended", "jobs/plain", data__days=0)[0].how == "afresh"
    assert site.job("mended").digest == site.job("plain").digest
    prepared, said = prepare(site, "mended", "jobs/plain", data__days=0, only_tables=True)
    assert (prepared.how, "began without --only-tables" in said) == ("afresh", True)


def test_a_new_attention_changes_no_prediction_and_keeps_its_first_weights(site):
    dnn = {"model__kind": "dnn", "model__embeddings__features__slots": ["user", "item"]}
    source = as_if_trained(site, "before-attention", data__sparse=["user", "item"], **dnn)
    history = {"slots": ["last"], "table": "features", "pooling": "attention", "query": "item"}
    dnn |= {f"model__embeddings__history__{key}": value for key, value in history.items()}
    prepare(site, "attention", source, data__sparse=["user", "item", "last"], **dnn, **WIDER)
    assert predictions(site.job("attention"), site.rows) == predictions(source, site.rows)
    assert tensors(site.job("attention"))["attention.history.last.fc1.weight"][0].all()
