import json
import shutil

import numpy as np
import pytest

import pdtrain
from pdtrain.checkpoint import published_folder
from pdtrain.checkpoint.published_folder import PublishedFolder
from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.core.errors import InputError, PdtrainError
from tests.support.inspection import flip_a_byte


def is_current(model, folder):
    return np.array_equal(pdtrain.load(folder).predict(model.eval_rows), model.predictions[:, 0])


def test_a_folder_is_complete_without_its_job_and_can_be_moved(
    models, run, publish, live, tmp_path
):
    copy = shutil.copytree(models.first.checkpoint, tmp_path / "000001")
    publish(copy)
    shutil.rmtree(copy)
    moved = live.rename(tmp_path / "moved")
    for command in (("predict",), ("evaluate", "--json")):
        outputs = [run(*command, each, models.rows) for each in (moved, models.first.checkpoint)]
        assert outputs[0].stdout == outputs[1].stdout
    assert publish(moved)["version"]["models"][0]["source"] == str(copy)
    assert is_current(models.first, live)
    with pytest.raises(InputError, match="is a published folder"):
        open_checkpoint(live)


def test_the_history_is_short_and_a_rollback_goes_back_one(models, run, publish, live):
    for model in (models.flipped, models.weak, models.first, models.second):
        publish(model)
    assert publish(models.second)["state"] == "unchanged"
    assert len(list((live / "models").iterdir())) == 3
    for earlier in (models.first, models.weak):
        undo = run("publish", "--rollback", live).stderr.split("pdtrain ")[-1].split()
        assert is_current(earlier, live)
    with pytest.raises(PdtrainError, match="no earlier model"):
        run("publish", "--rollback", live)
    history = run("publish", "--history", live).stdout
    assert (history.count("withdrawn"), history.count("current")) == (2, 1)
    run(*undo)
    assert is_current(models.first, live) and len(list((live / "models").iterdir())) == 2
    assert PublishedFolder(str(live)).read().current.source == str(models.first.checkpoint)
    publish(models.second, "--keep", 1)
    assert len(list((live / "models").iterdir())) == 1


def test_a_lower_keep_drops_earlier_models_even_if_the_current_one_stays(
    models, run, publish, live
):
    for model in (models.weak, models.first, models.second):
        publish(model)
    run("publish", "--rollback", live)
    assert publish(models.first)["state"] == "unchanged"
    sources = [each["source"] for each in publish(models.first, "--keep", 2)["version"]["models"]]
    assert sources == [str(models.first.checkpoint), str(models.weak.checkpoint)]
    assert len(list((live / "models").iterdir())) == 2 and is_current(models.first, live)


def test_damage_is_named_and_can_be_published_over(models, run, publish, live):
    def damage(name):
        flip_a_byte(live / PublishedFolder(str(live)).read().current.path / name)

    publish(models.second)
    damage("features.parquet")
    mended = publish(models.second, "--eval", models.rows)
    assert (mended["state"], len(mended["version"]["models"])) == ("published", 1)
    damage("features.parquet")
    publish(models.weak)
    with pytest.raises(PdtrainError, match=r"features\.parquet is damaged"):
        run("publish", "--rollback", live)
    damage("dense.safetensors")
    with pytest.raises(PdtrainError, match=r"dense\.safetensors is damaged"):
        publish(models.first, "--eval", models.rows)
    publish(models.first, "--eval", models.rows, "--force")
    (live / "versions" / "000005.json").write_text("{")
    with pytest.raises(PdtrainError, match=r"000005\.json is damaged; remove it"):
        pdtrain.load(live)
    (live / "versions" / "000005.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(PdtrainError, match="upgrade pdtrain"):
        pdtrain.load(live)


def test_a_writer_far_behind_does_not_count_as_published(models, publish, live, monkeypatch):
    monkeypatch.setattr(published_folder, "_KEPT_VERSIONS", 2)
    publish(models.first)
    stale = (folder := PublishedFolder(str(live))).read()
    for model in (models.second, models.weak):
        publish(model)
    assert not (live / "versions" / "000001.json").exists()
    assert not folder.switch(stale) and is_current(models.weak, live)


def test_what_is_no_place_to_publish_in_is_left_alone(models, run):
    first = models.first
    for arguments, why in [
        ((first.checkpoint, first.job.path), "is not a published folder"),
        ((first.checkpoint, models.rows), "is a file"),
        ((first.job.path, first.job.path / "live"), "has not finished"),
        ((first.checkpoint,), "name a model and a folder"),
        (("--rollback", first.job.path), "nothing has been published"),
        ((first.checkpoint, first.job.path / "live", "--max-drop", "auc=1"), "add --eval"),
        ((first.checkpoint, first.job.path / "live", "--eval", "-"), "name a file"),
    ]:
        with pytest.raises(InputError, match=why):
            run("publish", *arguments)
    assert not {"live", "models"} & {path.name for path in first.job.path.iterdir()}
