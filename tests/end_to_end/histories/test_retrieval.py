"""One trained `two_tower` job, and the commands that use it, run in this process."""

import contextlib
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import pdtrain
from pdtrain.check.init.propose import propose
from pdtrain.cli.main import app
from pdtrain.core.errors import InputError, RecipeError
from tests.data.profile.days import warnings_of
from tests.end_to_end.histories.logs import ITEMS, site_with_log
from tests.prepare.launching import prepare, spec_of

QUERY_COLUMNS = ["user", "hour", "history"]
RANKING = ("--items", "items.csv", "--exclude", "history")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    made = site_with_log(tmp_path_factory.mktemp("towers"), "two_tower", 4000)
    with made as site, contextlib.chdir(site.path):
        site.train(train__optimizer__lr=0.01, data__slice_rows=16, data__task_slices=4)
        site.rows, site.items = pd.read_csv("eval.csv"), pd.read_csv("items.csv")
        site.rows[QUERY_COLUMNS].to_csv("queries.csv", index=False)
        site.model = pdtrain.load(site.job())
        yield site


def run(command, *arguments, model="jobs/job"):
    result = CliRunner().invoke(app, [command, model, *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def retrieved(*arguments):
    return [line.split("\t") for line in run("retrieve", *arguments).stdout.splitlines()]


def metrics(*arguments):
    result = json.loads(run("eval", *arguments, "--json").stdout)
    return {name: value for name, value in result.items() if name != "unseen"}


def scores_of(site):
    queries = site.model.embed(site.rows[QUERY_COLUMNS], "query")
    return queries.astype(float) @ site.model.embed(site.items, "item").T


def test_retrieve_gives_the_nearest_items_that_the_whole_history_lacks(site):
    lines = retrieved("queries.csv", *RANKING, "--top", 7, "--keep", "user")
    histories = site.rows["history"].fillna("").str.split("|")
    assert [line[0] for line in lines] == site.rows["user"].tolist()
    for (_, *titles), scores, history in zip(lines, scores_of(site), histories, strict=True):
        scores[site.items["item"].isin(history)] = -2
        found = [int(title.removeprefix("Item ")) for title in titles]
        np.testing.assert_allclose(scores[found], np.sort(scores)[:-8:-1], atol=1e-6)
    assert {len(x) for x in retrieved("queries.csv", *RANKING[:2], "--top", 500)} == {ITEMS}


def test_the_job_and_eval_have_the_metrics_of_what_is_retrieved(site):
    titles = site.rows["item"].str.replace("i", "Item ")
    lines = retrieved("queries.csv", *RANKING, "--top", 20)
    ranks = np.array([[*line, x].index(x) for line, x in zip(lines, titles, strict=True)])
    expected = {"rows": 300, "recall@20": (ranks < 20).mean(), "recall@10": (ranks < 10).mean()}
    expected["ndcg@10"] = ((ranks < 10) / np.log2(ranks + 2)).mean()
    assert expected["recall@20"] > 0.6  # guessing gives 1 in 6
    assert site.job().result["eval"] == pytest.approx(expected)
    assert metrics("eval.csv") == metrics("eval.csv", *RANKING) == pytest.approx(expected)
    assert metrics("eval.csv", *RANKING[:2])["ndcg@10"] < expected["ndcg@10"]


def test_items_may_repeat_and_come_in_any_table_and_any_column_may_be_excluded(site):
    expected, twice = retrieved("queries.csv", *RANKING), pd.concat([site.items] * 2)
    twice.to_parquet("items.parquet", index=False)
    twice.to_json("items.jsonl", orient="records", lines=True)
    site.rows.assign(seen=site.rows["history"]).to_csv("seen.csv", index=False)
    for items in ("items.parquet", "items.jsonl"):
        assert retrieved("seen.csv", "--items", items, "--exclude", "seen") == expected
    assert "match no item" in run("retrieve", "queries.csv", *RANKING[:3], "user").stderr


def test_items_that_are_not_named_by_their_ids_draw_a_notice(site):
    site.items.drop(columns="title").to_csv("by-id.csv", index=False)
    site.items.to_csv("indexed.csv")
    by_id, indexed, by_title = (
        run("retrieve", "queries.csv", "--items", items).stderr
        for items in ("by-id.csv", "indexed.csv", "items.csv")
    )
    assert "first column" not in by_id and 'put "item" first' in indexed and '"title"' in by_title


def test_a_column_with_keys_of_its_own_is_excluded_by_its_ids(site):
    site.rows.assign(user="i3").to_csv("third.csv", index=False)
    lines = retrieved("third.csv", *RANKING[:3], "user", "--top", ITEMS)
    assert all(len(line) == ITEMS - 1 and "Item 3" not in line for line in lines)


def test_a_target_that_is_not_among_the_items_is_a_miss_and_is_counted(site):
    site.items[:60].to_csv("half.csv", index=False)
    found, share = (
        metrics("eval.csv", "--items", "half.csv"),
        site.rows["item"].isin(site.items["item"][60:]).mean(),
    )
    assert found["not_in_items"] == pytest.approx(share)
    assert 0.2 < found["recall@20"] <= 1 - share


def test_embed_writes_unit_vectors_whose_product_is_the_prediction(site):
    (site.path / "bad.csv").write_text((site.path / "items.csv").read_text() + "x,i0,b0,dear\n")
    run("embed", "bad.csv", "--tower", "item", "--output", "i.parquet", "--max-bad-rows", 1)
    run("embed", *["queries.csv"] * 14, "--tower=query", "--output=q.parquet", "--keep=user")
    items, queries = pd.read_parquet("i.parquet"), pd.read_parquet("q.parquet")
    assert queries["user"].tolist() == site.rows["user"].tolist() * 14
    assert items["vector"].isna().tolist() == [False] * ITEMS + [True]
    of_items = np.stack(items[:ITEMS].set_index("item")["vector"][site.rows["item"]])
    of_queries = np.stack(queries["vector"][-300:])
    np.testing.assert_array_equal(of_queries, site.model.embed(site.rows, "query"))
    np.testing.assert_allclose(np.linalg.norm(of_items, axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(
        (of_items * of_queries).sum(1), site.model.predict(site.rows), atol=1e-6
    )


def test_a_published_model_is_judged_by_its_recall_and_retrieves_the_same(site):
    published = json.loads(run("publish", "live", "--eval", "eval.csv", "--json").stdout)
    assert published["gate"]["eval"] == pytest.approx(metrics("eval.csv"))
    expected = run("retrieve", "queries.csv", *RANKING).stdout
    assert run("retrieve", "queries.csv", *RANKING, model="live").stdout == expected
    with pytest.raises(InputError, match="name them with --items"):
        run("eval", "eval.csv", model="live")


def test_importance_shuffles_the_querys_columns_and_not_what_they_exclude(site):
    falls = metrics("eval.csv", "--importance")["importance"]
    assert sorted(falls) == sorted(QUERY_COLUMNS)
    random = np.random.default_rng(0)
    random.random(len(site.rows))
    history = site.rows["history"]
    shuffled = history.to_numpy()[random.permutation(len(history))]
    site.rows.assign(history=shuffled, seen=history).to_csv("shuffled.csv", index=False)
    after = metrics("shuffled.csv", "--exclude", "seen", "--importance")
    assert falls["history"] == pytest.approx(metrics("eval.csv")["recall@20"] - after["recall@20"])
    assert falls["history"] > 0 and "seen" not in after["importance"]


def test_an_onnx_export_has_a_graph_for_each_tower(site):
    pytest.importorskip("onnx")
    run("export", "--format", "onnx", "--output", "onnx")
    manifest = json.loads((site.path / "onnx" / "manifest.json").read_text())
    assert manifest["embeddings"]["item.ids"]["slots"] == ["item", "brand"]
    assert {"item.ids.rows", "item.last.rows", "dense"} < set(manifest["network"]["item"]["inputs"])
    assert (site.path / "onnx" / manifest["network"]["query"]["file"]).exists()


def test_from_scores_its_source_by_rank_and_starts_new_inputs_at_zero(site):
    for name in ("train", "eval", "items"):
        pd.read_csv(f"{name}.csv").assign(size=lambda x: x.index % 9).to_csv(
            f"{name}2.csv", index=False
        )
    files = {f"data__{name}": f"{name}2.csv" for name in ("train", "eval", "items")}
    wider = {
        "data__dense": ["size", "price", "hour"],
        "model__item": ["item", "size", "brand", "price"],
    }
    prepare(site, "next", site.job(), data__days=0, **files, **wider)
    assert spec_of(site.job("next")).source.eval == pytest.approx(site.job().result["eval"])
    rows = pd.read_csv("eval2.csv")
    np.testing.assert_array_equal(
        pdtrain.load(site.job("next")).predict(rows), site.model.predict(rows)
    )


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (("--items", "queries.csv"), 'queries.csv: there is no column "price"'),
        (("--items", "header.csv"), "there are no items in"),
        (("--items", "dear.csv"), 'dear.csv:2: column "price": "dear" is not a finite number'),
        ((*RANKING[:3], "brand"), 'cannot exclude "brand"'),
        ((*RANKING[:3], "absent"), 'there is no column "absent"'),
    ],
)
def test_items_or_an_exclusion_that_cannot_be_read_are_named(site, arguments, text):
    (site.path / "header.csv").write_text("item,brand,price\n")
    (site.path / "dear.csv").write_text("item,brand,price\ni1,b1,dear\n")
    with pytest.raises(InputError, match=text):
        run("retrieve", "queries.csv", *arguments)


def test_data_without_a_label_draws_no_warning_about_one(site):
    assert warnings_of(site, "small", data__train="eval.csv", data__eval="train.csv") == set()


def test_init_needs_no_label_for_two_towers(site):
    settings = ["model.kind=two_tower", "data.ignore=['click']"]
    (problem,) = propose(["train.csv"], [], site.path, settings).problems
    assert problem.where == "model.item" and "history, item, brand" in problem.text
    proposal = propose(["train.csv", "eval.csv"], [], site.path, [*settings, "model.item=['item']"])
    assert proposal.problems == [] and 'items = ["train.csv", "eval.csv"]' in proposal.text


def test_launch_reads_the_items_before_it_starts(site):
    with pytest.raises(
        RecipeError, match=r'data\.items: .*queries\.csv: there is no column "price"'
    ):
        prepare(site, "refused", data__items="queries.csv")
