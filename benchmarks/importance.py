"""`eval --importance` of 40 columns, against a plain evaluation of the same rows."""

import time
from pathlib import Path

from harness import Figures, pdtrain, side_by_side

from pdtrain import load
from pdtrain.cli.views.scoring_progress import ScoringProgress
from pdtrain.serving.analysis.evaluate import EvalOptions, evaluate_files

COLUMNS, ROWS = 40, 200_000
RECIPE = '[data]\ntrain = "train.csv"\nlabel = "label"\ndense = ["I*"]\n\n[model]\nkind = "dnn"\n'


class CountingProgress(ScoringProgress):
    reports = 0

    def shuffled(self, columns: int, total: int) -> None:
        assert total == COLUMNS
        self.reports += 1


def prepare(folder: Path, rows: int) -> None:
    """Criteo's 39 columns, and one more id."""
    pdtrain("synth", folder / "data", "--rows", rows, "--seed", 1)
    names = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 28))]
    with open(folder / "train.csv", "w") as file:
        print(*names, sep=",", file=file)
        for part in sorted((folder / "data" / "train").iterdir()):
            for number, line in enumerate(part.read_text().splitlines()):
                print(*line.split("\t"), f"x{number % 1000}", sep=",", file=file)
    (folder / "recipe.toml").write_text(RECIPE)
    pdtrain("launch", folder / "recipe.toml", "--job-dir", folder / "job")


def run(work: Path, rows: int = ROWS) -> Figures:
    """In this process and with the model loaded, so that no start-up flatters the ratio."""
    folder = work / f"importance-{rows}"
    if not (folder / "job" / "result.json").exists():
        prepare(folder, rows)
    model = load(folder / "job")

    def timed(importance: bool) -> Figures:
        began, progress = time.process_time(), CountingProgress("eval", bar=False)
        options = EvalOptions(importance=importance)
        result = evaluate_files(model, [str(folder / "train.csv")], options, progress)
        assert result["rows"] == result.get("importance_rows", rows) == rows
        return {"CPU seconds": time.process_time() - began, "progress reports": progress.reports}

    timed(False)
    return side_by_side({"eval": lambda: timed(False), "importance": lambda: timed(True)})
