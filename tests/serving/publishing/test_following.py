import pytest

import pdtrain
from pdtrain.core.errors import PdtrainError
from tests.serving.replay import ROWS
from tests.serving.server.client import InProcess


def test_a_server_takes_up_each_publication_and_rollback_but_no_damaged_one(
    models, publish, live, run
):
    publish(models.first)
    model, rows = pdtrain.load(live), models.first.eval_rows
    server = InProcess(model)

    def assert_serves(expected):
        assert server.predict(rows=rows)["predictions"] == expected.predictions[:, 0].tolist()

    assert not model.refresh()
    assert_serves(models.first)
    publish(models.second, "--force")  # which has other tables
    assert model.refresh() and not model.refresh()
    assert_serves(models.second)
    run("publish", "--rollback", live)
    assert model.refresh()
    assert_serves(models.first)

    path = publish(models.weak, "--force")["version"]["models"][0]["path"]
    next((live / path).glob("*.parquet")).write_bytes(b"damaged")
    with pytest.raises(PdtrainError, match="is damaged"):
        model.refresh()
    assert_serves(models.first)


def test_publications_of_one_job_change_the_model_in_place(replay, publish, live):
    publish(replay.checkpoint(4), "--force")
    model = pdtrain.load(live)
    recipe = model.recipe
    publish(replay.checkpoint(7), "--force")
    assert model.refresh() and model.recipe is recipe
    step, predictions = replay.expected(7)
    assert model.step == step
    assert model.predict(ROWS, shared={"price": 0.5}).tobytes() == predictions.tobytes()
