"""The `name=value` folders of a path are columns of the file."""

import pandas as pd
import pytest
from msgspec.structs import replace

from pdtrain.check.init.propose import propose
from pdtrain.core.errors import InputError
from pdtrain.data.formats.detect import layout_of
from pdtrain.data.input.batches import concatenate
from pdtrain.data.input.sequential import read_batches
from pdtrain.data.io.partitions import partitions_of
from pdtrain.data.io.text_reader import open_text
from pdtrain.data.parse import parser
from pdtrain.data.schema.resolve import resolve_data
from tests.data.reading import read, recipe_for, resolved, rows_in, rows_of, write

CITIES = {"S%C3%A3o%20Paulo%2F%22SP%22,": 'São Paulo/"SP",', "__HIVE_DEFAULT_PARTITION__": None}
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write(path, content)


def partitioned(folder, format_name):
    """Write a table by label, size and city; return the same rows as one CSV file."""
    frames = []
    for click in (0, 1):
        for size in (0.5, 2):
            for spelt, city in CITIES.items():
                frame = pd.DataFrame({"user": [f"u{click}", "v"], "x": [size / 3, 1.5]})
                path = put(folder / f"t/click={click}/size={size}/city={spelt}/part-0", "")
                WRITERS[format_name](frame, path)
                frames.append(frame.assign(click=click, size=size, city=city))
    pd.concat(frames).to_csv(folder / "whole.csv", index=False)
    return folder / "whole.csv"


@pytest.mark.parametrize("format_name", WRITERS)
@pytest.mark.parametrize(
    "roles", [{}, {"dense": ["x"], "lists": {"city": "/"}, "weight": "size", "order": "shuffle"}]
)
def test_a_partitioned_table_gives_the_rows_of_the_whole_one(tmp_path, format_name, roles):
    whole = partitioned(tmp_path, format_name)
    recipe, plain = resolved(tmp_path / "t", **roles), resolved(whole, **roles)
    assert (recipe.data.label, recipe.data.sparse) == ("click", ["city", "user"])
    assert recipe.data.dense == plain.data.dense
    expected = sorted(rows_of(whole, **roles))
    assert sorted(rows_in(read(recipe), recipe)) == expected
    for model in (recipe, plain):
        (piece,) = read_batches(model, None, [str(tmp_path / "t")], labels=True, keep=["CITY"])
        assert sorted(rows_in(piece.batch, recipe)) == expected
        assert set(piece.kept[0]) == {'São Paulo/"SP",', ""}


def test_only_folders_count_and_the_innermost_of_a_name():
    path = "s3://b/a=1/=2/plain/a=x%3Dy=z/b=/c=3.csv"
    assert partitions_of(path) == {"a": "x=y=z", "b": ""}
    assert partitions_of("https://host/a=1/f?token=x/y") == {"a": "1"}


def test_a_column_of_the_file_wins_over_a_partition(tmp_path):
    plain = write(tmp_path / "plain.csv", "y,Day\n1,mon\n")
    inside = put(tmp_path / "day=tue/t.csv", plain.read_text())
    assert rows_of(inside, sparse=["day"]) == rows_of(plain, sparse=["day"])


def test_a_partition_that_never_varies_or_that_a_file_lacks_is_read_only_if_named(tmp_path):
    for day in (1, 2):
        put(tmp_path / f"y=2024/day={day}/t.csv", "label,a\n1,u\n0,v\n")
    train, other = tmp_path / "y=2024", str(write(tmp_path / "test.csv", "label,a\n1,u\n"))
    assert resolved(train).data.sparse == ["a", "day"]
    assert resolved(train, eval=other).data.sparse == ["a"]
    assert resolved(train, sparse=["y", "day"]).data.sparse == ["y", "day"]
    assert [each.column for each in propose([str(train)], [], tmp_path).findings][2:] == ["day"]
    assert "day" not in propose([str(train), other], [], tmp_path).text.partition("label")[2]
    with pytest.raises(InputError, match=r'test\.csv: there is no column "day"'):
        resolved(train, sparse=["day"], eval=other)


def test_classes_come_from_all_partitions_and_not_from_the_sampled_files(tmp_path):
    for number in range(9):
        put(tmp_path / f"kind=k{number}/t.csv", "a,x\nu,0.5\n")
    recipe = resolved(tmp_path, label="kind", model={"task": "multiclass"})
    assert read(recipe).labels.tolist() == list(range(9))


@pytest.mark.parametrize("columns", [None, ["y", "x", "a"]])
def test_a_job_keeps_its_columns_whether_or_not_it_was_made_with_partitions(tmp_path, columns):
    for day in ("mon", "tue"):
        put(tmp_path / f"day={day}/t.csv", "y,x,a\n" * (not columns) + "1,0.5,u\n0,1.5,v\n")
    launched = recipe_for(tmp_path, dense=["x"], columns=columns)
    today = resolve_data(launched)[0].data
    assert (today.sparse, today.columns) == (["a", "day"], ["y", "x", "a"])
    for earlier in (today, replace(today, sparse=["a"])):  # 0.1.0 knew no partitions
        recipe, notices = resolve_data(launched, earlier)
        assert (recipe.data, notices) == (earlier, [])
        assert len(read(recipe).keys) == 4 * len(earlier.sparse)


def test_bad_rows_speak_of_the_file_s_own_columns_and_of_partitions(tmp_path):
    put(tmp_path / "x=1/t.csv", "y,a\n1,u\n1\n0,v\n")
    put(tmp_path / "x=big/t.csv", "y,a\n1,u\n")
    recipe = resolved(tmp_path, dense=["x"], max_bad_rows=2)
    pieces = read_batches(recipe, None, [str(tmp_path)], labels=True, rows=1)
    for batch in (read(recipe), concatenate([piece.batch for piece in pieces])):
        assert [(bad.line, bad.reason) for bad in batch.bad] == [
            (3, 'expected 2 columns, found 1: "1"'),
            (2, 'column "x": "big" is not a finite number'),
        ]


def test_the_parsers_of_many_partitions_are_made_once(tmp_path, monkeypatch):
    for day in range(20):
        put(tmp_path / f"day={day}/t.csv", "y,a\n1,u\n")
    recipe, made, build = resolved(tmp_path, sparse=["a", "day"]), [], parser.BatchBuilder
    monkeypatch.setattr(parser, "BatchBuilder", lambda *args: made.append(1) or build(*args))
    for path in recipe.data.train:
        with open_text(path, None) as reader:
            parser.parser_for(path, recipe, layout_of(reader, recipe.data), None, labels=False)
    assert len(made) == 1
