import json
import os
import pty
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import pdtrain
from pdtrain.cli.commands import use_model
from pdtrain.cli.views import scoring_progress
from pdtrain.core.errors import InputError
from tests.serving.saved import COLUMNS, PDTRAIN, table_of, train_and_save, write_csv


@pytest.fixture
def with_bad_rows(saved, tmp_path):
    rows = [dict(row) for row in saved.eval_rows]
    rows[4]["price"] = rows[9]["price"] = "cheap"
    return write_csv(tmp_path / "bad.csv", rows)


def test_predict_prints_the_saved_models_float32_in_its_shortest_digits(saved, run):
    result = run("predict", saved.job.path, saved.eval_file)
    assert result.stdout.splitlines() == [str(each) for each in saved.predictions[:, 0]]
    assert result.stderr == ""


def test_a_loaded_model_keeps_to_one_thread_unless_asked(site):
    row = {"user": "u1", "item": "i2", "site": "s", "price": 0.5}
    job, rows = site.train(model__hidden=[256, 256]), [row] * 500
    before, one, three = set(threading.enumerate()), pdtrain.load(job), pdtrain.load(job, threads=3)
    expected = one.predict(rows)
    assert set(threading.enumerate()) <= before
    assert three.predict(rows).tobytes() == expected.tobytes()
    assert len(set(threading.enumerate()) - before) == 2
    with pytest.raises(InputError, match="threads must be"):
        pdtrain.load(job, threads=0)


def test_predict_needs_no_labels_and_keeps_columns_and_order_across_files(saved, run, tmp_path):
    rows = saved.eval_rows * 20
    columns = [name for name in reversed(COLUMNS) if name != "label"]
    first, second = (
        write_csv(tmp_path / "b.csv", rows[:4500], columns),
        write_csv(tmp_path / "a.csv", rows[4500:]),
    )
    table = table_of(
        run("predict", saved.checkpoint, first, second, "--keep", "user", "--keep", "id").stdout
    )
    assert table[:, :2].tolist() == [[row["user"], row["id"]] for row in rows]
    np.testing.assert_allclose(
        table[:, 2].astype(float), np.tile(saved.predictions[:, 0], 20), atol=1e-6
    )


def test_a_kept_value_adds_no_line_or_column(saved, run, tmp_path):
    file = write_csv(tmp_path / "odd.csv", [saved.eval_rows[0] | {"id": "a\tb\nc\\d"}])
    assert table_of(run("predict", saved.checkpoint, file, "--keep", "id").stdout)[
        :, 0
    ].tolist() == [r"a\tb\nc\\d"]


@pytest.mark.parametrize("is_named", [False, True])
def test_a_kept_value_cannot_act_on_a_terminal(saved, run, tmp_path, monkeypatch, is_named):
    file = write_csv(tmp_path / "odd.csv", [saved.eval_rows[0] | {"id": "é\x1b[2J\x9b\x07."}])
    assert "é\x1b[2J\x9b\x07.\t" in run("predict", saved.checkpoint, file, "--keep", "id").stdout
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "w") as output:
        monkeypatch.setattr(sys, "stdout", output)
        name = os.ttyname(terminal) if is_named else "-"
        use_model.predict(str(saved.checkpoint), [str(file)], ["id"], name)
        assert shown.readline().decode().startswith("é\\x1b[2J\\x9b\\x07.\t0.")


def test_a_file_without_rows_gives_no_lines_and_no_metrics(saved, run, tmp_path):
    file = write_csv(tmp_path / "empty.csv", [])
    assert run("predict", saved.checkpoint, file).stdout == ""
    assert json.loads(run("evaluate", saved.checkpoint, file, "--json").stdout)["auc"] is None


def test_allowed_bad_rows_get_nan_and_are_listed(saved, run, with_bad_rows):
    result = run("predict", saved.checkpoint, with_bad_rows, "--keep", "id", "--max-bad-rows", 2)
    table = table_of(result.stdout)
    assert len(table) == 300
    assert table[table[:, 1] == "nan", 0].tolist() == ["r4", "r9"]
    assert "bad.csv:6" in result.stderr
    assert "2 of 300 rows were bad" in result.stderr


def test_too_many_bad_rows_leave_an_earlier_output_as_it_was(saved, run, with_bad_rows, tmp_path):
    output = tmp_path / "scores.tsv"
    run("predict", saved.checkpoint, saved.eval_file, "--output", output)
    before = output.read_text()
    assert len(before.splitlines()) == 300
    with pytest.raises(InputError, match=r"(?s)bad\.csv:11.*cheap.*--max-bad-rows"):
        run("predict", saved.checkpoint, with_bad_rows, "--output", output, "--max-bad-rows", 1)
    assert output.read_text() == before
    assert sorted(os.listdir(tmp_path)) == ["bad.csv", "scores.tsv"]


@pytest.mark.parametrize(
    ("name", "text"), [("bad.csv", "also an input"), (".", "a folder"), ("a/b", "does not exist")]
)
def test_an_output_that_cannot_work_is_refused(saved, run, with_bad_rows, tmp_path, name, text):
    with pytest.raises(InputError, match=text):
        run("predict", saved.checkpoint, with_bad_rows, "--output", tmp_path / name)


def test_a_named_pipe_as_output_is_written_to_and_not_replaced(saved, run, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    run("predict", saved.checkpoint, saved.eval_file, "--output", pipe)
    with open(reader) as file:
        assert len(file.readlines()) == 300


def test_progress_goes_to_standard_error(saved, run, monkeypatch):
    monkeypatch.setattr(scoring_progress, "_LINE_SECONDS", 0)
    result = run("predict", saved.checkpoint, saved.eval_file)
    assert "predict: 300 rows" in result.stderr
    assert "rows" not in result.stdout


def test_predict_reads_standard_input_and_ends_quietly_when_its_reader_does(saved, tmp_path):
    with (
        open(write_csv(tmp_path / "long.csv", saved.eval_rows * 100)) as file,
        subprocess.Popen(
            [PDTRAIN, "predict", saved.checkpoint, "-"],
            stdin=file,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process,
    ):
        assert float(process.stdout.readline()) == pytest.approx(saved.predictions[0, 0], abs=1e-6)
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_eval_gives_the_metrics_of_the_predictions(saved, run, with_bad_rows):
    labels, scores = np.array([row["label"] for row in saved.eval_rows]), saved.predictions[:, 0]
    metrics = json.loads(run("evaluate", saved.checkpoint, saved.eval_file, "--json").stdout)
    auc = (np.sign(scores[labels == 1][:, None] - scores[labels == 0]).mean() + 1) / 2
    logloss = -np.log(np.where(labels, scores, 1 - scores)).mean()
    calibration = scores.mean() / labels.mean()
    new_users = np.mean([int(row["user"][1:]) >= 30 for row in saved.eval_rows])
    assert metrics.pop("unseen")["user"] == pytest.approx(new_users)
    assert metrics == pytest.approx(
        {"rows": 300, "auc": auc, "logloss": logloss, "calibration": calibration}, abs=1e-6
    )
    assert auc > 0.7
    assert (
        "on 298 rows (2 bad)"
        in run("evaluate", saved.checkpoint, with_bad_rows, "--max-bad-rows", 5).stdout
    )


def test_a_multiclass_model_predicts_a_chance_per_class(run, tmp_path):
    saved = train_and_save(tmp_path, kind="lr", task="multiclass")
    table = table_of(run("predict", saved.checkpoint, saved.eval_file).stdout)
    assert table.shape == (300, 3)
    assert (table.astype(np.float32) == saved.predictions).all()
    assert (pdtrain.load(saved.checkpoint).predict(saved.eval_rows) == saved.predictions).all()
    assert (
        json.loads(run("evaluate", saved.checkpoint, saved.eval_file, "--json").stdout)["accuracy"]
        > 0.5
    )


def test_load_predicts_python_rows_from_many_threads(saved):
    model = pdtrain.load(saved.job.path)
    parts = [saved.eval_rows[start : start + 7] for start in range(0, 300, 7)]
    with ThreadPoolExecutor(4) as pool:
        predictions = np.concatenate(list(pool.map(model.predict, parts)))
    np.testing.assert_allclose(predictions, saved.predictions[:, 0], atol=1e-6)
    assert model.predict([]).shape == (0,)
    with pytest.raises(InputError, match=r"row 1.*price"):
        model.predict([saved.eval_rows[0] | {"price": "cheap"}])


def test_load_predicts_frames_with_shared_values(saved):
    model, frame = pdtrain.load(saved.job.path), pd.read_csv(saved.eval_file)
    np.testing.assert_allclose(model.predict(frame), saved.predictions[:, 0], atol=1e-6)
    shared = model.predict(frame.drop(columns="user"), shared={"user": "u3"})
    assert (shared == model.predict([row | {"user": "u3"} for row in saved.eval_rows])).all()
    assert model.predict(frame[:0]).shape == (0,)


def test_the_serving_commands_are_defined_without_numpy():
    code = "import sys, pdtrain.cli.commands.use_model; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


MODULE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, slots, dense, outputs):
        super().__init__()
        self.out = torch.nn.Linear(sum(slots.values()) + dense, outputs)

    def forward(self, embeddings, dense):
        return self.out(torch.cat([*embeddings.values(), dense], 1))
"""


def test_a_torch_checkpoint_runs_only_the_file_that_the_user_names(run, tmp_path):
    pytest.importorskip("torch")
    (original := tmp_path / "net.py").write_text(MODULE)
    saved = train_and_save(tmp_path, kind="torch", file=str(original), module="Net")
    original.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(InputError, match="--model-file"):
        run("predict", saved.checkpoint, saved.eval_file)
    run("export", saved.checkpoint, "--format", "parquet", "--output", tmp_path / "export")

    (named := tmp_path / "named.py").write_text(MODULE)
    table = table_of(
        run("predict", saved.checkpoint, saved.eval_file, "--model-file", named).stdout
    )
    assert (table.astype(np.float32) == saved.predictions).all()
    assert not (tmp_path / "ran").exists()
    named.write_text(MODULE.replace("outputs)\n", "2)\n"))
    with pytest.raises(InputError, match=r"out\.bias is \[1\] there and \[2\] here"):
        pdtrain.load(saved.checkpoint, model_file=named)
