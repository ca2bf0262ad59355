"""The script and the commands of docs/week.md, as they are written there."""

import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pdtrain.checkpoint.published_folder import PublishedFolder
from pdtrain.cli.main import app
from tests.support.site import Job, is_gone, until

PAGE = (Path(__file__).parents[2] / "docs" / "week.md").read_text()
MONDAY, TUESDAY, WEDNESDAY, THURSDAY = (f"2026-03-0{day}" for day in range(2, 6))
RECIPE = """
model = { kind = "lr" }
train = { batch_size = 16 }
cluster = { trainers = 1, pservers = 1 }
[data]
label = "click"
"""


def write_day(folder, day, rows, *, flipped=False, with_city=False):
    draw = random.Random(day)
    for part, count in (("train", rows), ("holdout", 1500)):
        lines = [["click", "user", "item", "city"]]
        for _ in range(count):
            user, item, city = draw.randrange(30), draw.randrange(10), draw.randrange(2)
            chance = 0.05 + 0.3 * (user % 2) + 0.15 * (item % 2) + 0.45 * city
            lines.append(
                [str(int((draw.random() < chance) != flipped)), f"u{user}", f"i{item}", f"c{city}"]
            )
        (path := folder / "logs" / day / part).mkdir(parents=True)
        text = "".join(",".join(line[: 3 + with_city]) + "\n" for line in lines)
        (path / "part-0.csv").write_text(text)


def commands_of(day):
    """Run a day's commands in this process, and return what they printed."""
    block = re.search(rf"## {day}:.*?```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    results = [CliRunner().invoke(app, shlex.split(line)[1:]) for line in block.splitlines()]
    assert [(each.exception, each.exit_code) for each in results] == [(None, 0)] * len(results)
    return [each.stdout for each in results]


@pytest.mark.slow
def test_the_nightly_script_survives_a_kill_broken_labels_a_new_column_and_a_rollback(
    tmp_path, monkeypatch
):
    folder = tmp_path / "my models"
    folder.mkdir()
    (script := folder / "nightly.sh").write_text(
        re.search(r"```bash\n(.*?)```", PAGE, re.DOTALL)[1]
    )
    script.chmod(0o755)
    (folder / "ctr.toml").write_text(RECIPE)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(folder)

    def night(day, expect=0):
        done = subprocess.run([script, day], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == expect, done.stderr
        return done.stdout + done.stderr

    def live():
        version = PublishedFolder("live").read()
        return Path(version.current.source).parents[1].name, version.number

    write_day(folder, MONDAY, 2000)
    night(MONDAY)
    assert live() == (MONDAY, 1)

    (folder / "last-day").unlink()  # as if it had been killed just after the first switch
    write_day(folder, TUESDAY, 40_000)
    tuesday = Job(folder / "jobs" / TUESDAY)
    with subprocess.Popen([script, TUESDAY], start_new_session=True) as first_try:
        try:
            nodes = tuesday.at_step(1).nodes
        finally:
            os.killpg(first_try.pid, signal.SIGKILL)
    until(lambda: all(is_gone(node.identity.pid) for node in nodes))
    assert not (tuesday.path / "result.json").exists() and live() == (MONDAY, 1)
    night(TUESDAY)
    assert live() == (TUESDAY, 2) and MONDAY in tuesday.result["source"]["path"]
    (folder / "last-day").write_text(MONDAY)  # as if it had been killed just after the switch
    assert "already the current model" in night(TUESDAY) and live() == (TUESDAY, 2)

    write_day(folder, WEDNESDAY, 8000, flipped=True)
    said = night(WEDNESDAY, expect=1)
    assert 'warning: the label "click" looks reversed' in said and "rows look reversed" in said
    without_rows = CliRunner().invoke(app, ["publish", f"jobs/{WEDNESDAY}", "live"])
    assert "look reversed" in str(without_rows.exception) and live() == (TUESDAY, 2)

    write_day(folder, THURSDAY, 4000, with_city=True)
    (folder / "ctr.toml").write_text(
        RECIPE + re.search(r"```toml\n\[data\](.*?)```", PAGE, re.DOTALL)[1]
    )
    assert "added: slot city" in night(THURSDAY) and live() == (THURSDAY, 3)
    jobs, compared, examined = commands_of("Thursday")
    assert re.search(rf"{THURSDAY} +finished .* lr +4,000 +AUC 0\.\d+ .*B +{TUESDAY}", jobs)
    assert re.search(rf"jobs/{THURSDAY} +\+0\.\d+ ±0\.\d+\*", compared) and "+city" in compared
    assert "metrics by city" in examined
    assert max(map(len, (jobs + compared + examined).splitlines())) <= 80
    recorded = CliRunner().invoke(app, ["compare", "live", f"jobs/{MONDAY}", "--json"])
    assert (
        json.loads(recorded.stdout)["models"][0]["eval"] == Job(f"jobs/{THURSDAY}").result["eval"]
    )
    assert "not be of the same rows" in recorded.stderr

    holdout = Path(f"logs/{THURSDAY}/holdout/part-0.csv").read_text()
    Path("other ids.csv").write_text(re.sub(r",u(\d)", r",U\1", holdout))
    unlike = CliRunner().invoke(app, ["compare", "live", "--eval", "other ids.csv"])
    assert re.search(r'warning: .*"user"', unlike.stderr) and unlike.exit_code == 0

    commands_of("Friday")
    assert "is done" in night(THURSDAY) and live() == (TUESDAY, 4)
    commands_of("Saturday")
    assert live() == (f"{TUESDAY}-erased", 5) and len(os.listdir("live/models")) == 1
