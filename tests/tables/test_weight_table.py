import numpy as np
import pytest

from pdtrain.tables.weight_table import WeightTable


def random_chunk(random, dim):
    keys = random.choice(12_000, 4000, replace=False).astype(np.uint64)
    admitted = (random.random(len(keys)) < 0.5) & (dim > 0)
    numbers = {name: random.random(len(keys), np.float32) for name in ("show", "click", "embed_w")}
    embedx = random.random((admitted.sum(), dim), np.float32)
    return numbers | {"keys": keys, "admitted": admitted, "embedx": embedx}


@pytest.mark.parametrize(("dim", "with_counts"), [(0, False), (3, True), (11, False)])
def test_it_agrees_with_an_array_through_puts_and_removals_and_reuses_its_memory(dim, with_counts):
    random, table = np.random.default_rng(0), WeightTable(dim, with_counts)
    keys, expected = np.arange(12_000, dtype=np.uint64), np.zeros((12_000, 3 + dim), np.float32)
    for _ in range(12):
        chunk = random_chunk(random, dim)
        assert table.differs(chunk, table.find(chunk["keys"])).all()
        table.put(chunk)
        assert not table.differs(chunk, table.find(chunk["keys"])).any()
        expected[chunk["keys"]] = 0
        expected[chunk["keys"], :3] = np.c_[chunk["show"], chunk["click"], chunk["embed_w"]]
        expected[chunk["keys"][chunk["admitted"]], 3:] = chunk["embedx"]
        table.remove(gone := random.choice(keys, 3000))
        expected[gone] = 0

        rows = np.ones((len(keys), 1 + dim), np.float32)
        counts = np.ones((len(keys) * with_counts, 2), np.float32)
        places = table.read(keys, rows, counts)
        assert (rows == expected[:, 2:]).all() and (counts == expected[: len(counts), :2]).all()
        assert ((places >= 0) == expected.any(axis=1)).all()
        assert sorted(table.keys_at(np.arange(table.places))) == keys[places >= 0].tolist()
    assert table.places <= len(keys)


@pytest.mark.parametrize("field", ["show", "click", "embed_w", "embedx"])
def test_a_change_in_any_field_makes_a_row_differ(field):
    table, chunk = WeightTable(3, True), random_chunk(np.random.default_rng(0), 3)
    table.put(chunk)
    chunk[field].reshape(-1)[-1] += 1
    assert table.differs(chunk, table.find(chunk["keys"])).sum() == 1
