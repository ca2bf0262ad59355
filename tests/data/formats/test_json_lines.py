"""JSON Lines gives the batches of the same table in another format."""

import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdtrain.check.init.propose import propose
from pdtrain.core.errors import InputError
from pdtrain.data.input.sequential import read_batches
from pdtrain.data.parse.key_rule import key
from tests.data.reading import read, resolved, rows_in, rows_of, write

TABLE = {
    "y": [1, 0, 1, 0],
    "x": [2.5, None, -1e-5, 3e20],
    "name": ['a/"b"\\', "é€😀\t!", None, " NA "],
    "id": [12345678.0, None, 1e16, -7.0],
    "big": [2**63 - 1, -(2**63), 0, 2**53 + 1],
    "flag": [True, False, None, True],
    "tags": [["p", "NA", "q|r"], [], None, [None, "ü"]],
    "image": [[0.5, 1.0], None, [2.0, 3.0], [None, 1.0]],
}
ROLES = {"dense": ["x", "image"], "sparse": ["name", "id", "big", "flag", "tags"]}
SPARK = r"""{"y":1,"x":2.5,"name":"a/\"b\"\\","id":1.2345678E7,"big":9223372036854775807,
"flag":true,"tags":["p","NA","q|r"],"image":[0.5,1.0],"user":{"id":1,"s":"}"}}
{"y":0,"name":"é€😀\t!","big":-9223372036854775808,"flag":false,"tags":[],"visits":[{"a":[1]}]}
{"image":[2.0,3.0],"big":0,"id":1.0E16,"x":-1.0E-5,"y":1}
{"y":0,"x":3.0E20,"name":" NA ","id":-7.0,"big":9007199254740993,"flag":true,
"tags":[null,"ü"],"image":[null,1.0]}
""".replace(",\n", ",")
WRITERS = {
    "pandas": lambda path: pd.DataFrame(TABLE).to_json(path, orient="records", lines=True),
    "polars": lambda path: pl.DataFrame(TABLE).write_ndjson(path),
    "spark": lambda path: write(path, SPARK),
    "windows": lambda path: write(path, "\ufeff" + SPARK.replace("\n", "\r\n\r\n")),
    "python": lambda path: write(path, lines_of(pd.DataFrame(TABLE).to_dict("records"))),
}


def lines_of(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def predicted(recipe, path, **options):
    (piece,) = read_batches(recipe, None, [str(path)], **{"labels": True, **options})
    return piece


@pytest.fixture
def parquet(tmp_path):
    pq.write_table(pa.table(TABLE), tmp_path / "t.parquet")
    return tmp_path / "t.parquet"


@pytest.mark.parametrize("writer", WRITERS)
def test_a_table_as_its_writers_save_it_gives_the_rows_of_parquet(tmp_path, parquet, writer):
    WRITERS[writer](path := tmp_path / "t.json")
    recipe, expected = resolved(path, **ROLES), rows_of(parquet, **ROLES)
    assert (recipe.data.format, recipe.data.columns) == ("jsonl", list(TABLE))
    assert rows_in(read(recipe), recipe) == expected
    assert rows_in(predicted(resolved(parquet, **ROLES), path).batch, recipe) == expected
    assert rows_in(predicted(recipe, parquet).batch, recipe) == expected


def test_a_model_of_json_reads_csv_and_the_other_way_round(tmp_path):
    csv = write(tmp_path / "t.csv", "Y,a,tags\n1,u,p|q\n0,,\n")
    path = write(tmp_path / "t.jsonl", '{"tags":"p|q","A":"u","y":true}\n{"y":"no"}\n')
    roles = {"sparse": ["a", "tags"], "lists": {"tags": "|"}}
    for train, other in ((csv, path), (path, csv)):
        recipe = resolved(train, label="y", **roles)
        assert rows_in(predicted(recipe, other).batch, recipe) == rows_of(csv, **roles)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    texts=st.lists(st.text() | st.text('\r\n \\"u'), min_size=5, max_size=5),
    numbers=st.lists(st.integers(-(2**63), 2**63) | st.integers(-99, 99), min_size=5, max_size=5),
    ascii_only=st.booleans(),
)
def test_any_text_and_any_whole_float_have_the_keys_of_parquet(
    tmp_path_factory, texts, numbers, ascii_only
):
    folder = tmp_path_factory.mktemp("any")
    floats = [float(number) if abs(float(number)) < 2**63 else 0.0 for number in numbers]
    table = pa.table({"y": [1] * 5, 'é"': texts, "b": floats})
    pq.write_table(table, folder / "t.parquet")
    path = write(folder / "t.jsonl", lines_of(table.to_pylist(), ensure_ascii=ascii_only))
    roles = {"sparse": ['é"', "b"]}
    assert rows_of(path, **roles) == rows_of(folder / "t.parquet", **roles)


def test_numbers_that_grow_when_written_out_do_not_overwrite_each_other(tmp_path):
    row = '{"y":1,"a":[1e18,9e18,-1e9,-0,1e19,15e-1,123456789012345678901234567890,"\\ud800"]}\n'
    texts = [10**18, 9 * 10**18, -(10**9), 0, "1e19", "15e-1", 123456789012345678901234567890, "�"]
    for found in rows_of(write(tmp_path / "t", row * 3), sparse=["a"]):
        assert found.slots == [[(key("a", str(text)), 1) for text in texts]]


def test_a_key_that_is_rare_or_only_in_a_later_file_is_a_column(tmp_path):
    first = write(
        tmp_path / "1", f'{{"y":1,"a":"{"u" * 300}"}}\n' * 1000 + '{"y":0,"late":"v"}\n' * 30
    )
    recipe = resolved([first, write(tmp_path / "2", '{"y":0,"other":["w"]}\n')])
    assert (recipe.data.sparse, recipe.data.lists) == (["a", "late", "other"], {"other": "|"})
    assert rows_of(first, sparse=["LATE"])[-1].slots == [[(key("late", "v"), 1)]]
    *_, late, other = rows_in(read(recipe), recipe)
    assert late.slots == [[(key("a", ""), 1)], [(key("late", "v"), 1)], []]
    assert other.slots[2] == [(key("other", "w"), 1)]
    assert 'format = "jsonl"' in propose([str(first)], [], tmp_path).text


def test_rows_without_keys_get_their_predictions_and_kept_columns(tmp_path):
    names = [f"c{number}" for number in range(50)]
    train = write(tmp_path / "t", lines_of([dict.fromkeys(["y", *names], 1)]))
    path = write(tmp_path / "new", "{}\n" * 99 + '{"c1":2,"id":"a\\u00e9"}')
    piece = predicted(resolved(train, sparse=names), path, labels=False, keep=["id"])
    assert (len(piece.batch), piece.kept) == (100, [[""] * 99 + ["aé"]])
    with pytest.raises(InputError, match="has none of the model's slots, but z"):
        predicted(resolved(train, sparse=names), write(path, '{"z":1}\n'), labels=False)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"y":1,"a":"u', r'cannot read "\"a\":\"u"'),
        ('{"y":1,"a":"u"', "cannot read"),
        ('{"y":1,}', 'cannot read "}"'),
        ('{"y":1} {"y":0}', "cannot read"),
        ('{"y":1,"a":u}', "cannot read"),
        ('{"y":1,"a":"\\x"}', "cannot read"),
        ('{"y":1,"a":1.}', "cannot read"),
        ('{"y":1,"b":[1 2]}', 'cannot read "[1 2]"'),
        ("[1]", "expected one JSON object"),
        ('{"y":1,"a":[1]}', 'column "a": "[1]" is not one value'),
        ('{"y":1,"b":{}}', 'column "b": "{}" is not one value'),
        ('{"y":1,"x":"cheap"}', 'column "x": "cheap" is not a finite number'),
        ('{"y":1,"x":-Infinity}', 'column "x": "-Infinity" is not a finite number'),
        ('{"a":"u"}', 'column "y": the label is missing'),
    ],
)
def test_a_bad_line_is_a_bad_row_with_its_number(tmp_path, line, reason):
    good = '{"y":1,"x":2,"a":"u","b":[1]}\n'
    recipe = resolved(write(tmp_path / "t", good), dense=["x"])
    write(tmp_path / "t", f"{good}\n{line}\n{good}")
    batch = read(recipe)
    assert (len(batch), [bad.line for bad in batch.bad]) == (2, [3])
    assert reason in batch.bad[0].reason


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([{"y": 1, "a": 2}]),
        json.dumps([{"y": 1, "a": 2}], indent=1),
        json.dumps({"y": 1, "a": 2}, indent=1),
        pd.DataFrame({"y": [1], "a": [2]}).to_json(),
    ],
)
def test_one_json_document_is_refused_with_advice(tmp_path, content):
    path, advice = write(tmp_path / "t.json", content), r"t\.json: .*one JSON object on each line"
    with pytest.raises(InputError, match=advice):
        resolved(path)
    with pytest.raises(InputError, match=advice):
        predicted(resolved(write(tmp_path / "t.csv", "y,a\n1,u\n")), path)


def test_a_csv_whose_cells_hold_json_is_still_csv(tmp_path):
    path = write(tmp_path / "t", '{"k":1}\t1\t{"k":2}\n{"k":3}\t0\t{"k":4}\n')
    rows = rows_of(path, format="csv", separator="\t", columns=["a", "y", "b"], sparse=["a"])
    assert rows[0].slots == [[(key("a", '{"k":1}'), 1)]]
