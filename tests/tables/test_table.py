from typing import get_args

import numpy as np
import pytest

from pdtrain.core.buckets import BUCKETS, buckets_of, partition
from pdtrain.core.errors import PdtrainError
from pdtrain.recipe import tables as schema
from pdtrain.tables.memory import layout
from pdtrain.tables.memory.layout import row_bytes
from pdtrain.tables.row_chunks import aged, mixed, select, values
from pdtrain.tables.table import Push, SparseTable
from tests.tables.helpers import (
    NO_COUNTS,
    NO_PLACES,
    as_keys,
    content,
    make,
    pull,
    push,
    push_of,
    random_push,
    rows_of,
    saved,
)
from tests.tables.reference import ModelTable


def test_any_64_bit_value_is_a_key_of_its_own():
    table, keys = make(dim=0), [0, 1, 2**32, 2**63, 2**64 - 1]
    push(table, keys, gradient=np.arange(1, 6)[:, None])
    assert set(rows_of(saved(table))) == set(keys)
    assert len(set(pull(table, keys)[:, 0])) == len(keys)


def test_no_key_is_lost_or_confused_as_the_table_grows():
    """So many keys that some share all 32 bits of their hash."""
    table = make(dim=0, optimizer=schema.Rule(name="sgd", lr=1.0))
    numbers = np.arange(600_000)
    for some in np.array_split(numbers, 12):
        push(table, some << 20, gradient=-some[:, None])
    assert table.rows == len(numbers)
    np.testing.assert_array_equal(pull(table, numbers << 20)[:, 0], numbers)
    assert not pull(table, (numbers << 20) + 1).any()


def test_a_pull_stores_nothing_and_evaluation_reads_unseen_keys_as_zeros():
    table = make(dim=4, embedx_threshold=0, embed_w_initial_range=0.5)
    initial = pull(table, [5, 6])
    assert initial.all()
    assert not pull(table, [5, 6], training=False).any()
    assert table.rows == 0
    push(table, [6, 5], gradient=0.0)
    np.testing.assert_array_equal(pull(table, [5, 6], training=False), initial)


def test_initial_values_depend_on_the_seed_and_the_tables_name():
    spec = schema.Table(dim=8, embedx_threshold=0)
    first, *others = (
        pull(SparseTable(name, spec, seed), range(2000))[:, 1:]
        for name, seed in [("a", 1), ("a", 2), ("b", 1)]
    )
    assert all((first != other).mean() > 0.99 for other in others)
    assert np.abs(first).max() <= 0.01
    assert first.std() == pytest.approx(0.01 / 3**0.5, rel=0.03)


def test_a_pull_gives_the_counts_when_asked():
    table, counts = make(dim=0), np.empty((2, 2), np.float32)
    table.push([push_of(table, [1], 3, 1), push_of(table, [1], 4, 2)], 0, 1.0)
    table.pull(as_keys([1, 2]), np.empty((2, 1), np.float32), counts, training=True)
    assert counts.tolist() == [[7, 3], [0, 0]]


@pytest.mark.parametrize(
    ("settings", "click", "pushes"),
    [({}, 0, 100), ({}, 1, 10), ({"admission": "count", "embedx_threshold": 3}, 0, 3)],
)
def test_a_vector_is_zero_and_takes_no_memory_until_it_is_admitted(settings, click, pushes):
    table = make(dim=8, **settings)
    for step in range(pushes - 1):
        push(table, [9], step, click=click)
    bare = table.bytes
    assert table.admitted == 0
    assert not pull(table, [9])[0, 1:].any()
    push(table, [9], click=click)
    assert (table.admitted, table.bytes - bare) == (1, 36)
    initial = pull(make(dim=8, embedx_threshold=0), [9])
    np.testing.assert_array_equal(pull(table, [9])[0, 1:], initial[0, 1:])


def test_admission_by_probability_draws_again_at_each_step():
    table = make(dim=2, admission="probability", admission_probability=0.2)
    for step, share in enumerate([0.2, 0.36, 0.488]):
        push(table, range(20_000), step)
        assert table.admitted / 20_000 == pytest.approx(share, abs=0.015)


@pytest.mark.parametrize(
    ("accessor", "total"),
    [("DownpourCtrAccessor", 2**24), ("DownpourCtrDoubleAccessor", 2**24 + 1)],
)
def test_a_double_accessor_counts_past_the_reach_of_float32(accessor, total):
    table = make(accessor=accessor)
    push(table, [1], show=2**24)
    push(table, [1])
    assert rows_of(saved(table))[1]["show"] == total


def test_the_plain_accessor_holds_the_vector_alone():
    table = make(accessor="DownpourSparseValueAccessor", dim=3)
    before = pull(table, [1])
    push(table, [1])
    moved = pull(table, [1]) - before
    np.testing.assert_allclose(moved, [[0, *[-0.05 / 2**0.5] * 3]], rtol=1e-5)
    assert row_bytes(table.spec)[0] < row_bytes(schema.Table(dim=3))[0]


def test_a_push_copes_with_stale_and_wrong_places_and_leaves_its_arguments_alone():
    random, hinted, plain = np.random.default_rng(1), make(max_rows=2048), make(max_rows=2048)
    held = []
    for step in range(30):
        new = random_push(plain, random, 1500, 20_000)
        rows = np.empty_like(new.unpacked()[1])
        places = hinted.pull(new.keys, rows, NO_COUNTS, training=True)
        places[:20] = random.integers(-5, 2**31 - 1, 20) >> random.integers(0, 30, 20)
        for array in (new.keys, places, new.words):
            array.flags.writeable = False
        held.append(Push(new.keys, places, new.words))
        if len(held) > 3:
            late = held.pop(0)
            hinted.push([late], step, 1.0)
            plain.push([Push.of_rows(late.keys, NO_PLACES, *late.unpacked())], step, 1.0)
    assert content(hinted) == content(plain)


@pytest.mark.parametrize("accessor", get_args(schema.AccessorName))
def test_rows_do_not_depend_on_pservers_key_order_or_saves(accessor):
    spec = schema.Table(
        accessor=accessor,
        dim=3,
        optimizer=schema.Rule(name="adam"),
        admission="probability",
        admission_probability=0.3,
        max_rows=3000,
    )

    def split(pservers):
        ranges = [partition(BUCKETS, index, pservers) for index in range(pservers)]
        return {buckets: SparseTable("t", spec, 7, buckets) for buckets in ranges}

    def owned(keys, buckets):
        return np.flatnonzero(np.isin(buckets_of(keys), buckets))

    random, whole, parts = np.random.default_rng(2), SparseTable("t", spec, 7), split(5)
    for step in range(12):
        lanes = [random_push(whole, random, 1200, 30_000) for _ in range(3)]
        whole.push(lanes, step, 1.0)
        for buckets, table in parts.items():
            pushes = []
            for lane in lanes:
                keys, (counts, gradients) = lane.keys, lane.unpacked()
                at = random.permutation(owned(keys, buckets))
                pushes.append(Push.of_rows(keys[at], NO_PLACES, counts[at], gradients[at]))
            table.push(pushes, step, 1.0)
        if step % 4 == 1:
            chunks = [chunk for table in parts.values() for chunk in saved(table)]
            parts = split(2 + step)
            for buckets, table in parts.items():
                for chunk in reversed(chunks):
                    table.load(select(chunk, np.isin(buckets_of(chunk["keys"]), buckets)))
    assert whole.rows > 2500
    assert content(whole) == {k: h for table in parts.values() for k, h in content(table).items()}


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": schema.Rule(name="paddle_adagrad"), "embed_w_initial_range": 1e-4},
        {"accessor": "DownpourCtrDoubleAccessor", "admission": "count", "max_rows": 1500},
    ],
)
def test_daily_cycles_agree_with_a_plain_python_table(settings):
    spec = schema.Table(
        dim=2,
        embedx_threshold=4,
        show_click_decay_rate=0.7,
        delete_threshold=0.3,
        delete_after_unseen_days=1,
        **settings,
    )
    random, table, model = (
        np.random.default_rng(3),
        SparseTable("t", spec, 7),
        ModelTable("t", spec, 7),
    )
    for day, days in enumerate([1, 1, 2, 1, 0]):
        for step in range(3):
            lanes = [random_push(table, random, 250, 3000 + 500 * day) for _ in range(2)]
            table.push(lanes, step, 1.0)
            model.push(lanes)
        trained, chunks = table.rows, saved(table)
        table = SparseTable("t", spec, 7)
        for chunk in chunks:
            table.load(aged(chunk, spec, days))
        for _ in range(days):
            model.end_day()
        assert (table.rows < trained) == bool(days)
        rows = rows_of(saved(table))
        assert rows.keys() == model.rows.keys()
    assert 0 < table.admitted < table.rows
    for key, expected in model.rows.items():
        row = rows[key]
        assert (row["unseen_days"], row["admitted"]) == (
            expected.unseen_days,
            bool(expected.embedx),
        )
        np.testing.assert_allclose(
            [row["show"], row["click"], row["embed_w"], *(row["embedx"] or [])],
            [expected.show, expected.click, *expected.embed_w.w]
            + (list(expected.embedx.w) if expected.embedx else []),
            rtol=1e-5,
            atol=1e-6,
        )


def test_a_row_limit_evicts_the_lowest_by_score_and_key():
    spec = schema.Table(dim=0, max_rows=33_000, embedx_threshold=1e9)
    random, table, model = (
        np.random.default_rng(4),
        SparseTable("t", spec, 7),
        ModelTable("t", spec, 7),
    )
    for step in range(4):
        lanes = [random_push(table, random, 12_000, 2**40)]
        table.push(lanes, step, 1.0)
        model.push(lanes)
        assert table.rows == len(model.rows) <= 33_000
    assert content(table).keys() == model.rows.keys()
    assert pull(table, list(model.rows)).all()


def test_a_limited_table_stays_flat_and_keeps_its_valuable_rows_under_endless_new_keys():
    table, sizes = make(dim=4, max_rows=50_000, embedx_threshold=0), []
    valuable = np.arange(1000, dtype=np.uint64)
    push(table, valuable, show=100)
    saved(table)
    for step in range(1, 200):
        push(table, mixed(np.arange(4000 * step, 4000 * (step + 1), dtype=np.uint64)), step)
        if step % 20 == 0:
            saved(table, delta=True, committed=step == 20)  # then the disk is full
        sizes.append(table.bytes)
        assert table.rows <= 50_000
    assert max(sizes[100:]) <= 1.02 * max(sizes[:100])
    assert pull(table, valuable, training=False).all()


def test_a_lowered_limit_takes_effect_at_the_next_push():
    large, small = make(), make(max_rows=1024)
    push(large, range(9000))
    for chunk in saved(large):
        small.load(chunk)
    small.push([], 0, 1.0)
    assert small.rows == 1024


def test_a_default_row_takes_at_most_100_bytes_or_64_without_its_vector():
    table, admitted, bare = make(dim=8), *row_bytes(schema.Table(dim=8))
    push(table, range(200_000))
    assert table.bytes / table.rows == pytest.approx(bare, rel=0.01)
    push(table, range(200_000), click=10, show=10)
    assert table.bytes / table.rows == pytest.approx(admitted, rel=0.01)
    assert admitted <= 100
    assert bare <= 64


def test_values_of_a_chunk_are_what_a_pull_gives():
    table = make(dim=3)
    push(table, range(10), show=20, click=[0, 20] * 5)
    (chunk,) = saved(table)
    np.testing.assert_array_equal(values(chunk, table.spec), pull(table, chunk["keys"]))


def test_misuse_is_refused_before_a_kernel_can_overrun_an_array(monkeypatch):
    monkeypatch.setattr(layout, "MAX_ROWS", 2)
    table = make(dim=2)
    push(table, [1])
    with pytest.raises(ValueError, match="shape"):
        table.pull(as_keys([1, 2]), np.empty((1, 3), np.float32), NO_COUNTS, training=True)
    with pytest.raises(ValueError, match="shape"):
        table.push([push_of(make(dim=3), [1])], 0, 1.0)
    with pytest.raises(PdtrainError, match="more pservers"):
        push(table, [2, 3])
    with pytest.raises(ValueError, match="same key twice"):
        table.load(saved(table)[0])
