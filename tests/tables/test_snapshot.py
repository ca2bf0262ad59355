from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pdtrain.core.errors import PdtrainError
from pdtrain.tables import snapshot as snapshots
from pdtrain.tables.row_chunks import UnchangedRows
from tests.tables.helpers import (
    content,
    evicted_in,
    hashes_of,
    make,
    push,
    random_push,
    saved,
)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(snapshots, "CHUNK_BYTES", 16 << 10)


def apply_delta(rows, chunks):
    changed, evicted = hashes_of(chunks), evicted_in(chunks)
    assert not changed.keys() & evicted
    for key in evicted:
        del rows[key]  # only a key of the parent is listed, and once
    rows.update(changed)


def test_a_delta_holds_the_rows_changed_since_the_last_commit():
    table = make()
    push(table, range(100))
    saved(table)
    assert saved(table, delta=True) == []
    push(table, [3, 200])
    assert hashes_of(saved(table, delta=True, committed=False)).keys() == {3, 200}
    push(table, [4])
    snapshot = table.snapshot(delta=True)
    push(table, [4, 5])
    assert hashes_of(snapshot.chunks()).keys() == {3, 4, 200}
    snapshot.close(committed=True)
    assert hashes_of(saved(table, delta=True)).keys() == {4, 5}


def test_loaded_rows_are_not_in_a_delta():
    table, restored = make(), make()
    push(table, range(100))
    restored.load(saved(table)[0])
    push(restored, [7])
    assert hashes_of(saved(restored, delta=True)).keys() == {7}


def test_a_chain_of_deltas_gives_the_table_whatever_is_pushed_and_evicted_meanwhile(small_chunks):
    random, table, rows, evictions = np.random.default_rng(0), make(max_rows=2048), {}, 0
    for save in range(25):
        table.push([random_push(table, random, 700, 9000)], save, 1.0)
        expected, snapshot, chunks = content(table), table.snapshot(delta=save > 0), []
        for chunk in snapshot.chunks():
            chunks.append(chunk)
            table.push([random_push(table, random, 200, 9000)], save, 1.0)
        committed = save == 0 or random.random() < 0.6
        snapshot.close(committed)
        if committed:
            apply_delta(rows, chunks)
            evictions += len(evicted_in(chunks))
            assert rows == expected
    assert evictions > 500


def test_a_full_snapshot_with_its_changes_is_also_a_delta(small_chunks):
    random, table, rows = np.random.default_rng(2), make(max_rows=2048, embedx_threshold=2), {}
    unchanged = evictions = 0
    for save in range(12):
        table.push([random_push(table, random, 700, 9000)], save, 1.0)
        expected, snapshot, chunks = content(table), table.snapshot(False, with_changes=True), []
        for chunk in snapshot.chunks():
            chunks.append(chunk)
            table.push([random_push(table, random, 100, 9000)], save, 1.0)
        snapshot.close(committed=save % 4 != 2)
        assert hashes_of(chunks) == expected
        if save % 4 != 2:
            apply_delta(
                rows, changes := [each for each in chunks if type(each) is not UnchangedRows]
            )
            assert rows == expected
            unchanged += len(expected) - len(hashes_of(changes))
            evictions += len(evicted_in(changes))
    assert min(unchanged, evictions) > 500


@pytest.mark.parametrize("delta", [False, True])
def test_a_writer_thread_sees_one_moment_while_the_table_changes_and_grows(small_chunks, delta):
    random, table, overlaps = np.random.default_rng(1), make(max_rows=90_000, embedx_threshold=2), 0
    push(table, range(30_000), show=30)
    rows = hashes_of(saved(table))
    with ThreadPoolExecutor(1) as writer:
        for save in range(5):
            table.push([random_push(table, random, 20_000, 200_000)], save, 1.0)
            expected, snapshot = content(table), table.snapshot(delta)
            writing = writer.submit(list, snapshot.chunks())
            while not writing.done():
                table.push([random_push(table, random, 2000, 200_000)], save, 1.0)
                overlaps += 1
            snapshot.close(committed=True)
            rows = rows if delta else {}
            apply_delta(rows, writing.result())
            assert rows == expected
    assert overlaps


def test_a_row_that_changes_while_the_writer_copies_it_keeps_its_old_value(monkeypatch):
    table = make(embedx_threshold=0)
    push(table, range(100))
    expected, snapshot, copy = content(table), table.snapshot(delta=False), table._storage.copy

    def copy_after_a_push(rows):
        monkeypatch.undo()
        push(table, range(40, 60))
        return copy(rows)

    table._storage.reserve(1000)
    monkeypatch.setattr(table._storage, "copy", copy_after_a_push)
    assert hashes_of(snapshot.chunks()) == expected
    snapshot.close(committed=False)
    assert content(table) != expected


@pytest.fixture
def at_the_cap(monkeypatch, small_chunks):
    """Return a table, its snapshot, which has preserved all that it may, and what that holds."""
    monkeypatch.setattr(snapshots, "MIN_PRESERVED_BYTES", 0)
    table = make(embedx_threshold=0)
    push(table, range(20_000))
    expected, snapshot = content(table), table.snapshot(delta=False)
    for start in range(0, 5000, 500):
        assert not snapshot.is_full
        push(table, range(start, start + 500))
    assert 0.2 <= snapshot.preserved_bytes / table.bytes <= 0.25
    assert snapshot.is_full
    return table, snapshot, expected


@pytest.mark.parametrize("writer", ["goes on", "fails"])
def test_a_full_snapshot_has_room_again_once_its_writer_moves(at_the_cap, writer):
    _, snapshot, expected = at_the_cap
    if writer == "goes on":
        assert hashes_of(snapshot.chunks()) == expected
    else:
        snapshot.close(committed=False)
    assert not snapshot.is_full


def test_an_abandoned_snapshot_preserves_nothing_and_fails_its_writer(at_the_cap):
    table, snapshot, _ = at_the_cap
    snapshot.abandon()
    push(table, range(5000, 6000))
    assert snapshot.preserved_bytes == 0
    with pytest.raises(PdtrainError, match="given up"):
        list(snapshot.chunks())


def test_closing_midway_ends_the_chunks_and_frees_the_table(small_chunks):
    table = make()
    push(table, range(20_000))
    snapshot = table.snapshot(delta=False)
    chunks = snapshot.chunks()
    next(chunks)
    with pytest.raises(RuntimeError, match="already"):
        table.snapshot(delta=False)
    snapshot.close(committed=False)
    snapshot.close(committed=True)  # too late to count
    assert list(chunks) == []
    assert len(hashes_of(saved(table, delta=True))) == 20_000
