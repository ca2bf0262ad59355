import pytest

import pdtrain
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.serving.publishing.limits import Drop, drop_limits
from tests.serving.saved import make_rows, save_trained, train_and_save, write_csv


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(publish, live, *arguments):
    before = contents(live)
    with pytest.raises(PdtrainError, match="was not published") as raised:
        publish(*arguments)
    assert raised.value.exit_status == 1 and contents(live) == before
    return str(raised.value)


def test_a_model_trained_on_flipped_labels_is_not_published(models, publish, live):
    assert "worse than guessing" in refusal(publish, live, models.flipped, "--eval", models.rows)
    assert not live.exists()
    publish(models.first, "--eval", models.rows)
    assert "against the current" in refusal(publish, live, models.flipped, "--eval", models.rows)
    on_its_own_labels = refusal(publish, live, models.flipped, "--eval", models.flipped_rows)
    assert "look reversed" in on_its_own_labels


def test_force_publishes_and_says_so_and_a_good_model_then_passes(models, publish):
    publish(models.first)
    forced = publish(models.flipped, "--eval", models.rows, "--force")
    assert forced["gate"]["failures"] and forced["version"]["models"][0]["forced"]
    assert publish(models.second, "--eval", models.rows)["state"] == "published"


def test_a_drop_is_allowed_up_to_its_limit(models, publish, live):
    publish(models.first)
    on_rows = (models.weak, "--eval", models.rows)
    assert "where 0.01 is allowed" in refusal(publish, live, *on_rows)
    text = refusal(publish, live, *on_rows, "--max-drop", "auc=0.5", "--max-drop", "logloss=5%")
    assert "logloss" in text and "AUC" not in text
    auc = publish(*on_rows, "--max-drop", "auc=0.5")["gate"]["changes"][0]
    assert auc["metric"] == "auc" and auc["current"] - auc["new"] > 0.2 > auc["margin"] > 0


def test_a_model_that_ranks_well_but_is_badly_calibrated_is_refused(
    models, publish, live, tmp_path
):
    rows = [row for n, row in enumerate(make_rows(3000, 6)) if not row["label"] or n % 5 == 0]
    rare = write_csv(tmp_path / "rare.csv", rows)
    assert "badly calibrated" in refusal(publish, live, models.first, "--eval", rare)
    assert publish(models.first, "--eval", rare, "--max-miscalibration", 9)["state"] == "published"


def test_a_day_that_has_lost_most_of_its_positives_is_not_published(
    models, publish, live, tmp_path
):
    def lossy(rows):
        return [row | {"label": row["label"] * (n % 20 == 0)} for n, row in enumerate(rows)]

    broken = train_and_save(tmp_path / "broken", lossy(make_rows(2000, 10)))
    on_rows = ("--eval", write_csv(tmp_path / "lossy.csv", lossy(make_rows(3000, 11))))
    publish(models.first, "--eval", models.rows)
    assert 'lost positives of "label"' in refusal(publish, live, broken, *on_rows)
    lifted = ("--max-miscalibration", 99, "--max-drop", "auc=inf")
    assert publish(broken, *on_rows, *lifted)["state"] == "published"


def test_rows_with_one_label_cannot_vouch_for_a_model(models, publish, live, tmp_path):
    zeros = write_csv(tmp_path / "zeros.csv", [row | {"label": 0} for row in make_rows(50, 7)])
    assert "AUC is undefined" in refusal(publish, live, models.first, "--eval", zeros)
    with pytest.raises(InputError, match="no rows"):
        publish(models.first, "--eval", write_csv(tmp_path / "empty.csv", []))


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_the_other_tasks_are_judged_by_their_own_metrics(task, models, publish, live, tmp_path):
    classes = 3 if task == "multiclass" else 2
    shifted = [
        row | {"label": (row["label"] + 1) % classes} for row in make_rows(2000, 1, 30, classes)
    ]
    good, bad = (
        train_and_save(tmp_path / name, rows, task=task)
        for name, rows in (("good", None), ("bad", shifted))
    )
    on_rows = ("--eval", write_csv(tmp_path / "rows.csv", make_rows(1000, 8, 30, classes)))
    assert "worse than guessing" in refusal(publish, live, bad, *on_rows)
    publish(good, *on_rows)
    name = "RMSE" if task == "regression" else "accuracy"
    assert f"its {name} is" in (text := refusal(publish, live, bad, *on_rows))
    assert "against the current" in text
    with pytest.raises(InputError, match=rf"label \(binary\).*label \({task}.*--any-label"):
        publish(models.first, *on_rows)


def test_a_model_of_another_label_replaces_the_current_one_only_if_asked(
    models, publish, live, tmp_path
):
    rows = [row | {"buy": row["item"] % 2} for row in make_rows(1000, 9)]
    file = str(write_csv(tmp_path / "buy.csv", rows, ["buy", "item"]))
    _, buy, _ = save_trained(tmp_path, {"data": {"train": file, "eval": file, "label": "buy"}})
    publish(models.first)
    with pytest.raises(InputError, match=r"predicts buy .* predicts label"):
        publish(buy)
    assert publish(buy, "--any-label", "--eval", file)["state"] == "published"


@pytest.mark.parametrize(
    ("option", "why"),
    [("auc", "METRIC=AMOUNT"), ("auc=-1", "not negative"), ("auc=nan", "METRIC=AMOUNT"),
     ("AUC=1", 'did you mean "auc"'), ("rmse=1", "choose from auc, logloss")],
)  # fmt: skip
def test_a_limit_that_cannot_hold_is_refused(saved, option, why):
    with pytest.raises(InputError, match=why):
        drop_limits(pdtrain.load(saved.checkpoint).recipe, [option])


def test_a_share_is_of_the_current_models_value():
    assert Drop(0.02, is_share=True).allowed(50.0) == 1.0 == Drop(1.0).allowed(50.0)


def test_only_the_current_model_may_read_a_column_that_has_gone(
    models, run, publish, live, tmp_path
):
    file = str(write_csv(tmp_path / "rows.csv", make_rows(2000, 9), ["label", "user"]))
    _, narrow, _ = save_trained(tmp_path, {"data": {"train": file, "eval": file, "label": "label"}})
    with pytest.raises(InputError, match=r'cannot score the new model: .* no column "age"'):
        publish(models.first, "--eval", file)
    publish(models.first)
    shown = run("publish", narrow, live, "--eval", file, "--max-drop", "auc=0.05")
    assert "the current model reads an input that is not there as missing" in shown.stderr
    assert "as version 2" in shown.stdout
