from types import SimpleNamespace

import pytest

from pdtrain.core.progress import Progress, TaskQueue
from pdtrain.job.catalog import Catalog, CatalogEntry, StreamPlace
from pdtrain.master.stream import policy
from pdtrain.recipe.load import from_tree


def saved(catalog, size, reason="periodic", full=1000):
    """Save as a stream does, one entry after the head."""
    number = catalog.issued + 1
    is_delta = policy.chain_has_room(catalog, 0.5)
    place = StreamPlace(entries=number, pushes=0, days=0, bytes=size if is_delta else full)
    counts = {"step": 0, "examples": 0, "loss": None, "loss_sums": (0, 0), "epochs": 0}
    entry = CatalogEntry(
        number=number,
        reason=reason,
        is_delta=is_delta,
        parent=catalog.head,
        queue=TaskQueue(),
        stream=place,
        **counts,
    )
    return catalog.with_head(entry).rotated(3)


def fulls_among(count, size):
    catalog, fulls = Catalog(), []
    for _ in range(count):
        catalog = saved(catalog, size)
        fulls += [catalog.head] * (not catalog.head_entry.is_delta)
        assert len(catalog.entries) <= policy.MOST_DELTAS + 3
    return fulls


def test_a_full_checkpoint_is_due_by_the_size_of_the_deltas():
    assert fulls_among(25, size=50) == [1, 12, 23]
    assert fulls_among(5, size=900) == [1, 3, 5]
    assert fulls_among(310, size=0) == [1, 302]


def test_only_a_large_full_checkpoint_follows_its_last_delta_at_once():
    for full, expected in ((1000, []), (10**9, [4, 8])):
        catalog, at_once = Catalog(), []
        for _ in range(9):
            catalog = saved(catalog, full // 5, full=full)
            at_once += [catalog.head] * (policy.interval_start(catalog, 0.5, 7.0) != 7.0)
        assert at_once == expected


def test_a_manual_checkpoint_does_not_keep_the_log_from_being_trimmed():
    catalog = saved(saved(Catalog(), 100), 100, "manual")
    for _ in range(20):
        catalog = saved(catalog, 100)
    assert list(catalog.entries) == [1, 2, 19, 20, 21, 22]
    assert policy.first_needed_entry(catalog, 3) == 19


@pytest.mark.parametrize("train", ["in", "kafka://localhost:1/clicks"])
def test_bad_rows_are_limited_by_their_share_of_the_recent_rows(train):
    recipe = from_tree({"data": {"train": train, "follow": True, "max_bad_share": 0.001}})
    recent = policy.RecentBadRows()

    def excess(good, bad):
        lanes = [Progress(examples=good, bad_rows=bad, last_bad_row="x.csv:7: why")]
        generation = SimpleNamespace(number=1, lanes=lanes)
        state = {"recipe": recipe, "bad_rows": bad, "counts": (0, good), "generation": generation}
        return recent.excess(SimpleNamespace(**state))

    assert (excess(0, 0), excess(100, 10)) == (None, None)
    assert excess(100, 11).startswith("x.csv:7: why\n11 of the stream's last 111 rows are bad")
    assert ("data.skip" in excess(100, 11)) == (train == "in")
    assert not any(excess(good, good // 2000) for good in range(10**5, 10**8 + 1, 10**5))
    assert "1,500 of" in excess(10**8, 50_000 + 1000)
