import json

import numpy as np

from pdtrain.recipe.tables import Rule
from pdtrain.tables.rows import aged, describe_row, row_hashes, scores, select
from tests.tables.helpers import make, push, rows_of, saved


def sample(**settings):
    table = make(dim=2, **settings)
    push(
        table, range(6), show=20, click=[0, 20, 20, 0, 0, 20], gradient=np.arange(18).reshape(6, 3)
    )
    return saved(table)[0], table.spec


def test_selecting_rows_takes_their_vectors_and_hashes_along():
    block, _ = sample()
    mask = np.array([1, 0, 1, 1, 0, 1], bool)
    chosen, rows = select(block, mask), rows_of([block])
    assert rows_of([chosen]) == {key: rows[key] for key in (0, 2, 3, 5)}
    np.testing.assert_array_equal(row_hashes(chosen), row_hashes(block)[mask])
    assert row_hashes(select(block, np.zeros(6, bool))).shape == (0, 2)


def test_any_bit_of_any_field_changes_both_halves_of_its_rows_hash():
    block, _ = sample(accessor="DownpourCtrDoubleAccessor", optimizer=Rule(name="adam"))
    before = row_hashes(block)
    for name in block.keys() - {"admitted"}:
        for byte in range(block[name].nbytes):
            flipped = block[name].copy()
            flipped.reshape(-1).view(np.uint8)[byte] ^= 0x80
            changed = row_hashes({**block, name: flipped}) != before
            assert sorted(changed.sum(axis=1)) == [0, 0, 0, 0, 0, 2], name


def test_default_settings_age_without_decay_or_eviction():
    block, spec = sample()
    old = aged(block, spec, 10_000)
    np.testing.assert_array_equal(scores(old, spec), [2, 20, 20, 2, 2, 20])
    assert old["unseen_days"].tolist() == [10_000] * 6
    assert not block["unseen_days"].any()


def test_a_row_is_described_as_json():
    block, _ = sample()
    bare, admitted = (json.loads(json.dumps(describe_row(block, at))) for at in (3, 2))
    assert (bare["key"], bare["show"], bare["embedx"]) == (3, 20, None)
    assert admitted["embedx"] == block["embedx"][1].tolist()
