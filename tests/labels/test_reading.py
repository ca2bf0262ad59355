"""Several labels are the same by every format and route, and what is wrong with them is named."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
import pytest
from msgspec.structs import replace

from pdtrain.check.data import inspect_without_index
from pdtrain.check.init.propose import propose
from pdtrain.check.recipe import check_recipe
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import InputError, RecipeError
from pdtrain.data.input.batches import concatenate
from pdtrain.data.input.direct.dataset import DirectDataset
from pdtrain.data.input.direct.estimate import estimated_stamps
from pdtrain.data.input.sequential import read_batches
from pdtrain.data.profile.compare import Comparison
from pdtrain.data.profile.measure import measure_profile
from pdtrain.recipe.load import from_tree, with_overrides
from tests.data.reading import read, write
from tests.labels.funnel import funnel

LABELS = ["click", "buy", "spent"]
SPENT = {"spent": {"task": "regression", "given": "buy"}}
TABLE = funnel(400)[0]


def recipe_of(path, *overrides, label=LABELS, labels=SPENT, kind="mmoe"):
    data = {"train": str(path), "label": label, "dense": ["price"], "sparse": ["user", "item"]}
    data |= {"dense_transform": "none"}
    tree = {"data": data, "model": {"kind": kind, "labels": labels}, "train": {"lanes": 1}}
    return with_overrides(from_tree(tree), overrides)


def checked(path, *overrides, **settings):
    return check_recipe(recipe_of(path, *overrides, **settings)).recipe


def saved(table, path):
    if path.suffix == ".parquet":
        pa.parquet.write_table(table, path)
    elif path.suffix == ".csv":
        pa.csv.write_csv(table, path)
    else:
        rows = [{k: v for k, v in row.items() if v is not None} for row in table.to_pylist()]
        slots = [" ".join(f"{name}:{value}" for name, value in row.items()) for row in rows]
        write(path, "\n".join(map(json.dumps, rows) if path.suffix == ".jsonl" else slots) + "\n")
    return path


def rows_of(batch):
    return np.column_stack([batch.dense, batch.labels, batch.more_labels]).tolist()


def in_order(recipe, path):
    return concatenate(
        [each.batch for each in read_batches(recipe, None, [str(path)], labels=True)]
    )


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl", "a.slot"])
def test_every_format_and_reader_keeps_a_rows_labels_together(tmp_path, name):
    recipe = checked(path := saved(TABLE, tmp_path / name), "data.slice_rows=16")
    columns = [TABLE[each].fill_null(0).to_numpy() for each in ("price", *LABELS)]
    expected = np.column_stack(columns).astype(np.float32).tolist()
    assert rows_of(in_order(recipe, path)) == expected
    shuffled = rows_of(read(recipe))
    assert shuffled != expected and sorted(shuffled) == sorted(expected)
    direct = replace(recipe, data=replace(recipe.data, reader="direct"))
    sample = DirectDataset(direct, "train", estimated_stamps([str(path)], direct)).ordered_sample
    assert sorted(rows_of(sample)) == sorted(expected)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_a_conversion_without_its_click_is_a_bad_row_under_esmm_alone(tmp_path, name):
    table = pa.table(
        {
            "price": [0, 1, 2, 3, 4, 5],
            "user": list("abcdef"),
            "item": list("uvwxyz"),
            "click": [1, 0, 0, 1, 1, 1],
            "buy": [1, 1, None, None, 7, 0],
        }
    )
    path, two = saved(table, tmp_path / name), {"label": LABELS[:2], "labels": {}}
    with pytest.raises(RecipeError, match=r'a\.\w+:\d: column "buy": it is "1" where "click" is 0'):
        checked(path, kind="esmm", **two)
    batch = in_order(checked(path, "data.max_bad_rows=3", kind="esmm", **two), path)
    assert rows_of(batch) == [[0, 1, 1], [2, 0, 0], [5, 1, 0]]
    unclicked, missing, invalid = (row.reason for row in batch.bad)
    assert "comes first, list it first" in unclicked
    assert 'set "click" to 1 in such rows, or use model.kind = "mmoe"' in unclicked
    assert missing == 'column "buy": the label is missing, although "click" is 1'
    assert '"7" is not a valid label' in invalid and "[model.labels.buy]" in invalid
    batch = in_order(checked(path, "data.max_bad_rows=3", **two), path)
    assert rows_of(batch) == [[0, 1, 1], [1, 0, 1], [5, 1, 0]]


def test_a_label_in_words_names_its_positive(tmp_path):
    path = write(tmp_path / "a.csv", "price,user,item,click,buy\n1,a,b,yes,kept\n2,a,b,no,Sold\n")
    recipe = checked(path, label=LABELS[:2], labels={"buy": {"positive": "sold"}})
    assert rows_of(in_order(recipe, path)) == [[1, 1, 0], [2, 0, 1]]
    with pytest.raises(RecipeError, match=r"labels\.buy\.positive: no sampled row has it"):
        checked(path, label=LABELS[:2], labels={"buy": {"positive": "solde"}})


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ('data.label=["click"]', "mmoe is for two or more labels"),
        ('data.label=["click", "Click", "buy", "spent"]', '"click" is listed 2 times'),
        ('data.label=["click", "spent", "buy"]', 'list "buy" before "spent"'),
        ('data.label=["clicks", "buy", "spent"]', r'data\.label: .*did you mean "click"'),
        ('data.sparse=["user", "buy"]', '"buy" is the label'),
        ("data.format=libsvm", "a row of libsvm has one label"),
        ("data.positive=1", r"With several, set positive in \[model\.labels\.NAME\]"),
        ("data.negative_rate=0.5", "cannot correct several labels"),
        ("model.task=multiclass", "Train a multiclass one alone"),
        ("model.labels.buy.task=multiclass", r"labels\.buy\.task: .* a multiclass one alone"),
        ("model.kind=esmm", r"labels\.spent\.task: the labels of esmm are all binary"),
        ("model.labels.by.weight=2", 'did you mean "buy"'),
        ("model.labels.buy.given=buy", "cannot be given itself"),
        ("model.labels.buy={task='regression'}", '"buy" is a regression; name a binary label'),
        ("model.labels.buy.scaling=auto", 'it needs task = "regression"'),
        ("model={kind='dnn', experts=2}", "dnn has no use for it; it is for mmoe"),
        ("train.early_stopping.metric=spent.auc", "a regression task has rmse, not auc"),
        ("train.early_stopping.metric=bye.auc", '"bye" is not in data.label'),
    ],
)
def test_a_mistake_about_labels_is_named(tmp_path, override, message):
    with pytest.raises(RecipeError, match=message):
        checked(saved(TABLE, tmp_path / "a.csv"), override)


def test_a_job_that_continues_a_model_keeps_its_scaling(tmp_path):
    first = checked(saved(TABLE, tmp_path / "a.csv"))
    assert first.model.labels["spent"].scaling == pytest.approx((1400, 300), abs=80)
    later = recipe_of(saved(funnel(400, seed=1)[0], tmp_path / "b.csv"))
    assert check_recipe(later).recipe.model.labels != first.model.labels
    assert check_recipe(later, first).recipe.model.labels == first.model.labels


def test_a_column_that_gives_a_later_label_away_draws_a_warning(tmp_path):
    table = TABLE.append_column("paid", TABLE["buy"])
    recipe = checked(saved(table, tmp_path / "a.csv"), 'data.dense=["paid"]')
    with WarningLog() as log:
        inspect_without_index(recipe)
    (warning,) = log.warnings
    assert warning.column == "paid" and '"buy"' in warning.text


@pytest.mark.parametrize(
    ("label", "factor", "expected"),
    [
        ("buy", 1, []),
        ("buy", 0, [("one_label", "buy")]),
        ("spent", 100, [("rescaled_column", "spent")]),
    ],
)
def test_a_later_label_that_differs_from_the_training_data_is_named(
    tmp_path, label, factor, expected
):
    recipe = checked(first := saved(TABLE, tmp_path / "a.csv"))
    comparison = Comparison(recipe, measure_profile(recipe, in_order(recipe, first), 400), None)
    today = funnel(400, seed=1)[0]
    changed = pa.compute.multiply(today[label], factor)
    today = today.drop_columns(label).append_column(label, changed)
    comparison.add_rows(in_order(recipe, saved(today, tmp_path / "b.csv")), labels=True)
    with WarningLog() as log:
        comparison.warn()
    assert [(each.kind, each.column) for each in log.warnings] == expected


def test_init_finds_each_labels_task_and_where_it_is_known(tmp_path):
    path = str(saved(TABLE, tmp_path / "a.csv"))
    proposal = propose([path], LABELS, tmp_path)
    assert proposal.problems == [] and 'kind = "mmoe"' in proposal.text
    assert 'spent = { task = "regression", given = "buy" }' in proposal.text
    assert any('"esmm"' in each for each in propose([path], LABELS[:2], tmp_path).notices)
    with pytest.raises(InputError, match=r'"user" has 40 different texts.*labels\.user\.positive'):
        propose([path], ["click", "user"], tmp_path)
