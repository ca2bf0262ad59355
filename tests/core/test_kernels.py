"""Kernels are compiled once, with a notice, wherever pdtrain is installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pdtrain

USE_A_KERNEL = """
import numpy as np
from pdtrain.cli.views.output import announce_compilation
from pdtrain.protocol.codecs import codec_for
announce_compilation()
print(codec_for("bf16").narrow(np.float32([[1]]))[0][0, 0])
"""


def test_help_imports_no_kernels():
    command = [sys.executable, "-X", "importtime", "-m", "pdtrain", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "launch" in done.stdout
    assert "typer" in imported
    assert not imported & {"numba", "numpy", "zmq", "pyarrow", "torch"}


def test_a_read_only_install_without_a_home_compiles_once_and_says_so(tmp_path):
    source = Path(pdtrain.__file__).parent
    shutil.copytree(source, tmp_path / "pdtrain", ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the way stops root too, which permissions would not.
    for folder in [each for each in tmp_path.glob("pdtrain/**") if each.is_dir()]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "temp").mkdir()
    places = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "temp")}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", USE_A_KERNEL],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"], **places},
            capture_output=True,
            text=True,
            check=True,
        )
        for _ in range(2)
    )
    assert first.stdout == second.stdout == f"{0x3F80}\n"
    assert first.stderr.count("compiling kernels") == 1
    assert second.stderr == ""
    assert list((tmp_path / "temp").rglob("*.nbc"))


def test_kernels_go_to_the_chosen_cache_though_the_package_is_writable(tmp_path):
    variables = os.environ | {"PDTRAIN_CACHE_DIR": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", USE_A_KERNEL], env=variables, check=True)
    assert list((tmp_path / "kernels").rglob("*.nbc"))


COMPILE_AHEAD = """
import pathlib, sys, time
import numpy as np, psutil
from pdtrain.launch import compile_ahead
from pdtrain.protocol.codecs import codec_for
compile_ahead.usable_cores = lambda: 2
with compile_ahead.compiling_ahead():
    print(len(psutil.Process().children()))
    codec_for("bf16").narrow(np.float32([[1]]))
    print(len(psutil.Process().children()))
    for cache in map(pathlib.Path, sys.argv[1:]):
        while all("half_precision" in each.name for each in cache.rglob("*.nbc")):
            time.sleep(0.05)
print(len(psutil.Process().children()))
"""


@pytest.mark.slow
def test_another_process_compiles_the_nodes_kernels_only_if_one_is_missing(tmp_path):
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", COMPILE_AHEAD, *arguments],
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
            text=True,
        )
        for arguments in ([tmp_path], [])
    )
    assert (first.split(), second.split()) == (["0", "1", "0"], ["0", "0", "0"])


def test_a_launch_from_text_imports_no_arrow_and_nothing_that_only_uses_a_model(site):
    output = site.run(*site.launching(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "pdtrain.models.network" in imported
    assert not imported & {
        "pyarrow",
        "asyncio",
        "pdtrain.serving",
        "pdtrain.models.layers.histories",
    }
