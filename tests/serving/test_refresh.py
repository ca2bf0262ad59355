import shutil

import numpy as np
import pytest

import pdtrain
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.errors import PdtrainError
from pdtrain.serving.loaded import weights
from tests.serving.replay import ROWS


def assert_is(model, replay, number):
    step, predictions = replay.expected(number)
    assert model.step == step == replay.entries[number].step
    assert model.predict(ROWS, shared={"price": 0.5}).tobytes() == predictions.tobytes()


def move(model, replay, number):
    replay.move_head(number)
    assert model.refresh()
    assert_is(model, replay, number)
    assert not model.refresh()


def test_refresh_takes_up_deltas_with_their_evictions_and_reads_nothing_else(replay):
    model = pdtrain.load(replay.path)
    assert not model.refresh()
    shutil.rmtree(replay.checkpoint(1))
    evicted = [
        chunk["evicted"]
        for chunk in Checkpoint(str(replay.checkpoint(3))).own_chunks("users")
        if "evicted" in chunk
    ]
    assert len(np.concatenate(evicted)) > 50
    move(model, replay, 2)
    move(model, replay, 4)
    assert not np.array_equal(replay.expected(2)[1], replay.expected(4)[1])


def test_refresh_follows_a_rotation_and_a_restore(replay):
    model = pdtrain.load(replay.path)
    for number in (1, 2, 3, 4):
        replay.checkpoint(number).rename(replay.path / str(number))
    move(model, replay, 6)
    for number in (1, 2, 3, 4):
        (replay.path / str(number)).rename(replay.checkpoint(number))
    for number in (7, 2, 3, 8, 1):
        move(model, replay, number)


def test_every_prediction_during_a_merge_is_that_of_the_new_version(replay, monkeypatch):
    model, merge, pauses = pdtrain.load(replay.path), weights.TableChanges.merge, []

    class PredictingLock:
        def __enter__(self):
            assert_is(model, replay, number)
            pauses.append(number)

        def __exit__(self, *_):
            pass

    monkeypatch.setattr(weights, "_MERGED_AT_ONCE", 100)
    monkeypatch.setattr(
        weights.TableChanges, "merge", lambda self, _: merge(self, PredictingLock())
    )
    for number in (2, 3, 8, 1):
        move(model, replay, number)
        assert pauses.count(number) > 4


@pytest.mark.parametrize("name", ["table0-*", "table1-*", "dense-*", "manifest.json"])
def test_a_damaged_delta_is_refused_and_the_last_good_model_stays(replay, name):
    model = pdtrain.load(replay.path)
    move(model, replay, 2)
    file = max(replay.checkpoint(3).glob(name))
    content = bytearray(file.read_bytes())
    content[-5] ^= 1
    file.write_bytes(content)
    for head in (3, 4):
        replay.move_head(head)
        with pytest.raises(PdtrainError, match=f"{file} is damaged"):
            model.refresh()
        assert_is(model, replay, 2)
    move(model, replay, 6)


def test_a_delta_that_leaves_another_number_of_rows_is_not_trusted(replay):
    model = pdtrain.load(replay.path)
    table = model._weights.tables["users"]
    table.remove(table.keys_at(np.arange(table.places)))
    move(model, replay, 2)


def test_the_model_stays_while_its_job_is_away(replay, tmp_path):
    model = pdtrain.load(replay.path)
    replay.path.rename(tmp_path / "away")
    with pytest.raises(PdtrainError, match="does not exist"):
        model.refresh()
    assert_is(model, replay, 1)
    (tmp_path / "away").rename(replay.path)
    move(model, replay, 2)


def test_refresh_takes_up_another_model_that_has_replaced_the_job(replay, saved):
    model = pdtrain.load(replay.path)
    shutil.rmtree(replay.path)
    shutil.copytree(saved.job.path, replay.path)
    assert model.refresh()
    assert model.predict(saved.eval_rows).tolist() == saved.predictions[:, 0].tolist()


def test_a_checkpoint_that_was_named_has_nothing_newer(replay):
    model = pdtrain.load(replay.checkpoint(1))
    replay.move_head(2)
    assert not model.refresh()
    assert_is(model, replay, 1)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_checkpoint_that_the_job_removes_while_it_is_read_gives_way_to_the_next(
    replay, monkeypatch, is_loaded
):
    model, dense = is_loaded and pdtrain.load(replay.path), Checkpoint.dense

    def rotate_and_read(checkpoint):
        if checkpoint.manifest.number == 5:
            replay.move_head(8)
            shutil.rmtree(replay.checkpoint(5))
        return dense(checkpoint)

    replay.move_head(5)
    monkeypatch.setattr(Checkpoint, "dense", rotate_and_read)
    if model:
        model.refresh()
    assert_is(model or pdtrain.load(replay.path), replay, 8)
