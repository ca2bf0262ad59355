"""A request gives the batch that `predict` makes of the same rows."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdtrain.core.errors import InputError
from pdtrain.data.input.python_rows import batch_from_rows
from pdtrain.recipe.load import from_tree
from pdtrain.serving.server.request_reader import RequestReader

TABLE = {"format": "csv", "dense": ["x"], "sparse": ["a", "b"], "format_rules": 2}
SPELLING = {"a": {"values": "True"}, "b": {"quotes": "python", "separators": ";"}}
DATA = {
    "plain": TABLE | {"missing": ["NA", "-1", "0", "1e-05"], "crosses": [["a", "x"]]},
    "lists": TABLE | {"lists": {"b": "|"}, "missing": ["NA", "-1"], "buckets": {"x": [0.5]}},
    "spelt": TABLE | {"lists": {"b": ","}, "spelling": SPELLING},
    "wide": TABLE | {"lists": {"x": " "}, "widths": {"x": 2}},
    "raw": TABLE | {"format": "slot", "raw_keys": True, "columns": ["x", "a", "b"]},
    "valued": {"format": "vw", "dense": [], "sparse": ["x", "a", "b"], "missing": ["NA"]},
}
NUMBERS = st.one_of(
    st.sampled_from([0, -1, 7, 7.0, -1.0, -0.0, 0.5, 1e-05, 0.0001, 2**64 - 1, 2.0**53 + 2, 1e16]),
    st.integers(-(2**70), 2**70),
    st.floats(-1e30, 1e30),
    st.none(),
)
TEXTS = st.one_of(
    st.sampled_from(["", "NA", " NA ", "7.0", "a|b", "['a', 'b']", "1 2", "7:0.5 8", "true"]),
    st.text('a7 |,;[]"\\\n\t\0é😀', max_size=6),
)
SCALARS = st.one_of(NUMBERS, TEXTS, st.booleans())
CELLS = st.one_of(SCALARS, SCALARS, st.lists(SCALARS, max_size=3))
ROWS = st.fixed_dictionaries(
    {
        "x": st.one_of(NUMBERS, st.lists(NUMBERS, min_size=2, max_size=2), CELLS),
        "b": CELLS,
        "a": SCALARS,
    }
)


def outcome(read, *arguments):
    try:
        fields = dataclasses.astuple(read(*arguments))
    except InputError:
        return "refused"
    return [each.tobytes() for each in fields if isinstance(each, np.ndarray)]


@pytest.mark.parametrize("kind", DATA)
def test_rows_and_columns_give_the_batch_of_predict(kind, monkeypatch):
    recipe = from_tree({"data": DATA[kind] | {"train": [], "label": "y"}})
    reader, outcomes, slow = RequestReader(recipe, None), [], []
    read_slowly = reader._read_cell_by_cell
    monkeypatch.setattr(reader, "_read_cell_by_cell", lambda *a: slow.append(a) or read_slowly(*a))

    @settings(max_examples=50)
    @given(st.lists(ROWS, min_size=1, max_size=2), st.sets(st.sampled_from("xab")))
    def check(rows, names):
        shared = {name: rows[0][name] for name in sorted(names)}
        expected, before = outcome(batch_from_rows, recipe, None, rows, shared), len(slow)
        assert outcome(reader.from_rows, rows, shared) == expected
        columns = {name: [row[name] for row in rows] for name in "abx"}
        assert outcome(reader.from_columns, columns, shared) == expected
        outcomes.append(expected != "refused" and len(slow) == before)

    check()
    assert any(outcomes), "the kernel gave up on all"
