"""A model that PaddlePaddle 3.0.0 saved, through the command line."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.paddle_roundtrip import write_recipe


def pdtrain(*arguments):
    command = [Path(sys.executable).with_name("pdtrain"), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def recipe(shared_data, tmp_path):
    return write_recipe(shared_data / "paddle_saved/data", tmp_path)


def test_an_imported_model_scores_paddles_own_auc_and_exports_paddles_own_dense_files(
    shared_data, recipe, tmp_path
):
    save, job, out = shared_data / "paddle_saved/dnn", tmp_path / "job", tmp_path / "out"
    imported = pdtrain("checkpoint", "import", save, "--recipe", recipe, "--job-dir", job)
    assert imported.returncode == 0, imported.stderr
    metrics = json.loads(pdtrain("eval", job, tmp_path / "eval.txt", "--json").stdout)
    assert (metrics["rows"], round(metrics["auc"], 4)) == (2000, 0.5505)
    assert pdtrain("export", job, "--format", "paddle", "--output", out).returncode == 0
    assert json.loads((out / "pdtrain.json").read_text())["tables"]["embedding"]["rows"] == 13_286
    for name in (f"dnn_plugin/fc_{layer}.{kind}_0" for layer in range(3) for kind in "wb"):
        assert (out / name).read_bytes() == (save / name).read_bytes()


def test_a_cut_shard_is_named_and_nothing_is_imported(shared_data, recipe, tmp_path):
    save, job = tmp_path / "save", tmp_path / "job"
    shutil.copytree(shared_data / "paddle_saved/dnn", save, copy_function=shutil.copyfile)
    shard = save / "000/part-000-00009.gz"
    shard.write_bytes(shard.read_bytes()[:-1000])
    failed = pdtrain("checkpoint", "import", save, "--recipe", recipe, "--job-dir", job)
    assert failed.returncode == 2
    assert "part-000-00009.gz:" in failed.stderr
    assert not job.exists()
