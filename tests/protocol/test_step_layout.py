"""Vectors that are not admitted stay off the wire, and no bit of the model shows it."""

import numpy as np
import pytest

from pdtrain.core.progress import Progress
from pdtrain.models.network import Network, PulledParameters
from pdtrain.protocol.frames import MalformedFrame
from pdtrain.pserver.shard import GradientShard
from pdtrain.recipe.load import with_overrides
from pdtrain.tables.table import Push
from pdtrain.telemetry.timers import Timers
from pdtrain.trainer.compute import GradientModel
from tests.models.cases import make_batch, make_recipe
from tests.tables.helpers import content

TIMERS = Timers(enabled=False)
DIM = 9


def recipe_with(*overrides):
    recipe = make_recipe("deepfm", train={"clip_norm": 0.01})
    return with_overrides(recipe, ["cluster.pservers=1", *overrides])


def new_shard(recipe):
    return GradientShard(recipe, Network(recipe, TIMERS).layout, 0, 0, None, 1, TIMERS)


def exchange(recipe, shard, batch):
    """Return what the shard keeps of a batch's pull, its answer, and the push that follows."""
    model = GradientModel(recipe, TIMERS)
    prepared = model.prepare([batch], training=True)
    [pull] = model.encode(None, prepared)
    kept, answer = shard.pull(shard.decode(pull, None, 0, pull=True)[1], b"")
    [push] = model.encode(model.compute(0, Progress(), prepared, [answer]), None)
    return kept, answer, push


def apply(shard, step, *exchanges):
    pushes = [shard.decode(push, kept, 24, pull=False)[0] for kept, _, push in exchanges]
    shard.apply(pushes, step, step)


@pytest.mark.parametrize(
    "admission",
    [
        ["tables.features.embedx_threshold=0"],
        ["tables.features.embedx_threshold=2"],
        ["tables.features.admission=probability", "tables.features.admission_probability=0.3"],
    ],
)
def test_the_model_is_the_one_that_whole_rows_give(admission):
    recipe = recipe_with(*admission, "tables.features.optimizer.name=adam")
    shard, reference, network = new_shard(recipe), new_shard(recipe), Network(recipe, TIMERS)
    [table], [whole] = shard.tables, reference.tables
    for step in range(6):
        batches = [make_batch(recipe, seed=2 * step + lane, distinct=300) for lane in range(2)]
        pushes, dense = [], shard.dense.state[0].copy()
        for batch in batches:
            lookup = network.lookup(batch, 1)
            [found] = lookup.tables
            rows, counts, [places] = reference.tables.pull([found.keys], training=True)
            gradients = network.train(batch, lookup, PulledParameters(rows, counts, dense), (0, 0))
            pushes.append(Push.of_rows(found.keys, places, found.counts, gradients.rows[0].copy()))
        whole.push(pushes, step, 1.0)
        apply(shard, step, *(exchange(recipe, shard, batch) for batch in batches))
    assert table.admitted > 20
    assert content(table) == content(whole)


def test_each_way_a_step_has_the_admitted_vectors_alone():
    recipe = recipe_with("tables.features.admission=count", "tables.features.embedx_threshold=2")
    shard, batch = new_shard(recipe), make_batch(recipe, distinct=300)
    before = exchange(recipe, shard, batch)
    apply(shard, 0, before)
    after, [table] = exchange(recipe, shard, batch), shard.tables
    assert 0 < table.admitted < table.rows / 2
    for then, now in zip(before[1:], after[1:], strict=True):
        assert len(now) - len(then) == pytest.approx(DIM * table.admitted, abs=1)  # padding


def test_a_push_follows_its_own_pull_though_vectors_have_been_admitted_since():
    recipe = recipe_with("tables.features.admission=count", "tables.features.embedx_threshold=1")
    shard, batch = new_shard(recipe), make_batch(recipe)
    late, [table] = exchange(recipe, shard, batch), shard.tables
    apply(shard, 0, exchange(recipe, shard, batch))
    apply(shard, 1, exchange(recipe, shard, batch))
    [before], *_ = shard.tables.pull(late[0].keys, training=True)
    apply(shard, 2, late)
    [after], *_ = shard.tables.pull(late[0].keys, training=True)
    assert table.admitted == table.rows
    assert (after[:, 0] != before[:, 0]).all()
    assert (after[:, 1:] == before[:, 1:]).all()


def test_a_push_stays_as_it_is_while_another_lane_computes():
    recipe = recipe_with()
    shard, model = new_shard(recipe), GradientModel(recipe, TIMERS)
    pushes, sent = [], []
    for lane in range(2):
        batch = model.prepare([make_batch(recipe, seed=lane)], training=True)
        _, answer = shard.pull(shard.decode(*model.encode(None, batch), None, 0, True)[1], b"")
        pushes += model.encode(model.compute(lane, Progress(), batch, [answer]), None)
        sent.append(pushes[-1].tobytes())
    assert [each.tobytes() for each in pushes] == sent


@pytest.mark.parametrize("wire", ["fp32", "fp16", "bf16"])
def test_a_push_of_other_keys_or_of_another_length_is_refused(wire):
    recipe = recipe_with(f"cluster.wire={wire}")
    shard = new_shard(recipe)
    kept, _, push = exchange(recipe, shard, make_batch(recipe, distinct=300))
    *_, other = exchange(recipe, shard, make_batch(recipe, distinct=20))
    shard.decode(push, kept, 24, pull=False)
    for wrong in (other, push[:-2], push[:5], push[:0], np.append(push, push[:2])):
        with pytest.raises(MalformedFrame):
            shard.decode(wrong, kept, 24, pull=False)
    for count in (1, 1 << 40, (1 << 64) - 1):
        with pytest.raises(MalformedFrame):
            shard.decode(np.append(push, np.uint64([count]).view(np.float32)), kept, 24, pull=True)


@pytest.mark.parametrize("wire", ["fp32", "fp16"])
def test_whatever_word_of_a_push_is_wrong_it_is_refused_or_applied(wire):
    recipe = recipe_with(f"cluster.wire={wire}", "tables.features.embedx_threshold=0")
    shard, refused = new_shard(recipe), 0
    kept, _, push = exchange(recipe, shard, make_batch(recipe, distinct=20))
    header = np.flatnonzero(push.view(np.int32) == len(kept.keys[0]))[0]
    for at in range(header, len(push)):
        for value in (-1, 0, 1, (1 << 31) - 1):
            (spoilt := push.copy()).view(np.int32)[at] = value
            try:
                shard.apply([shard.decode(spoilt, kept, 24, pull=False)[0]], 0, 0)
            except MalformedFrame:
                refused += 1
    assert refused >= 12
