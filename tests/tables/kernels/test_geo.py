from typing import get_args

import numpy as np
import pytest

from pdtrain.core.builtin.rules import RuleName
from pdtrain.recipe.tables import Rule
from tests.tables.helpers import as_keys, make, pull, push, push_of, rows_of, saved

KEYS = as_keys(range(50))


def state_of(table):
    state = np.empty((len(KEYS), table.state_width), np.float32)
    table.pull_state(KEYS, state)
    return state


def round_of(server, local, steps):
    """Train locally from the server's rows. Return the counts and the delta."""
    before = state_of(server)
    local.put_state(KEYS, before)
    for step in steps:
        local.push([step], 0, 1.0)
    return sum(step.unpacked()[0] for step in steps), state_of(local) - before


@pytest.mark.parametrize("name", get_args(RuleName))
@pytest.mark.parametrize("accessor", ["DownpourCtrDoubleAccessor", "DownpourSparseValueAccessor"])
def test_the_rounds_of_one_lane_equal_its_pushes(name, accessor):
    settings = {"accessor": accessor, "dim": 3, "optimizer": Rule(name=name)}
    server, local, direct = make(**settings), make(**settings), make(**settings)
    random = np.random.default_rng(0)
    for _ in range(3):
        steps = [push_of(direct, KEYS, 3, KEYS % 4, random.normal(size=(50, 4))) for _ in range(4)]
        server.merge_state(KEYS, *round_of(server, local, steps), 1.0, 0)
        for step in steps:
            direct.push([step], 0, 1.0)
    assert server.admitted == direct.admitted > 0
    np.testing.assert_allclose(state_of(server), state_of(direct), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(pull(server, KEYS), pull(direct, KEYS), rtol=1e-4, atol=1e-5)


def test_two_lanes_add_their_counts_in_full_and_their_weights_by_share():
    settings = {"dim": 2, "optimizer": Rule(name="sgd", lr=1.0), "embedx_threshold": 1.0}
    server, local = make(**settings), make(**settings)
    initial = pull(make(dim=2, embedx_threshold=0), KEYS)
    rounds = [round_of(server, local, [push_of(local, KEYS, 2, 1, g)] * 2) for g in (1.0, 3.0)]
    for counts, delta in rounds:
        server.merge_state(KEYS, counts, delta, 0.5, 0)
    assert {(row["show"], row["click"]) for row in rows_of(saved(server)).values()} == {(8, 4)}
    # Both lanes admitted the vector at their first step. Its initial value still counts once.
    np.testing.assert_allclose(pull(server, KEYS), initial - [4, 2, 2], rtol=1e-6)


def test_late_deltas_leave_adams_state_valid():
    settings = {"dim": 2, "embedx_threshold": 0, "optimizer": Rule(name="adam", beta2=0.5)}
    server, local = make(**settings), make(**settings)
    push(server, KEYS, gradient=10.0)
    counts, delta = round_of(server, local, [push_of(local, KEYS, gradient=0.0)] * 30)
    for _ in range(4):
        server.merge_state(KEYS, counts, delta, 0.5, 0)
    push(server, KEYS)
    assert np.isfinite(state_of(server)).all()


def test_merged_rows_are_in_the_next_delta_and_count_against_the_limit():
    server, keys = make(dim=0, max_rows=1024), as_keys(range(5000))
    snapshot = server.snapshot(delta=False)
    delta = np.ones((len(keys), server.state_width), np.float32)
    server.merge_state(keys, np.ones((len(keys), 2), np.float32), delta, 1.0, 0)
    assert list(snapshot.chunks()) == []
    snapshot.close(committed=True)
    assert len(rows_of(saved(server, delta=True))) == server.rows == 1024


def test_putting_state_forgets_the_last_round():
    local = make(dim=2)
    push(local, range(100, 9000))
    local.put_state(KEYS, state_of(make(dim=2)))
    assert local.rows == len(KEYS)
    assert not pull(local, range(100, 9000)).any()
