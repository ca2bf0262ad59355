"""Make `stat.svg`: train on synthetic data, slow one trainer down, and record `pdtrain stat`.

python docs/stat_picture.py
"""

import io
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

RECIPE = """
[job]
name = "criteo-deepfm"

[data]
format = "criteo"
train = "data/train"
eval = "data/eval.tsv"

[model]
kind = "deepfm"

[train]
epochs = 4

[checkpoint]
every = 400
"""
COLOUR_AT_80_COLUMNS = {"COLUMNS": "80", "FORCE_COLOR": "1", "TERM": "xterm-256color"}


def pdtrain(folder: str, *arguments: str, **environment: str) -> str:
    command = [sys.executable, "-m", "pdtrain", *arguments]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True)


def slow_down(pid: int, done: threading.Event) -> None:
    while not done.wait(0.05):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.05)
        os.kill(pid, signal.SIGCONT)


def record(folder: str) -> str:
    pdtrain(folder, "synth", "data", "--rows", "1000000")
    Path(folder, "recipe.toml").write_text(RECIPE)
    pdtrain(folder, "launch", "recipe.toml", "--detach")
    done = threading.Event()
    try:
        while not (stat := json.loads(pdtrain(folder, "stat", "--json")))["eval"]:
            if stat["state"] in ("failed", "crashed"):
                sys.exit(f"the job has {stat['state']}")
            time.sleep(1)
        slowing = threading.Thread(target=slow_down, args=(stat["nodes"][-1]["pid"], done))
        slowing.start()
        time.sleep(7)
        return pdtrain(folder, "stat", **COLOUR_AT_80_COLUMNS)
    finally:
        done.set()
        pdtrain(folder, "stop", "--no-checkpoint")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        output = record(scratch)
    console = Console(file=io.StringIO(), record=True, width=80)
    console.print(Text.from_ansi(output.rstrip()), no_wrap=True)
    picture = console.export_svg(title="pdtrain stat", unique_id="stat")
    # The picture must fetch nothing, so it uses the reader's own monospace font.
    picture = re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    Path(__file__).with_name("stat.svg").write_text(picture)
