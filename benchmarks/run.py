"""Runs benchmarks, one at a time, and holds their figures against the targets.

    make bench                 # the comparison with the peers and 0.1.0, and the scaling
    make bench ARGS=all        # or any of the names that --help lists

Figures go to standard output and to WORK/NAME.json. It exits 1 if a target is missed.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in every node

import argparse
import importlib
import json
import sys
from pathlib import Path

from harness import Figures, workload
from targets import TARGETS

NAMES = ["compare", "step", "scale", "capacity", "recovery", "tables", "formats", "timers"]
NAMES += ["pserver", "modes", "sizing", "direct", "frames", "first_model"]
NAMES += ["histories", "serve", "large_model", "importance", "stream"]
NAMES += ["labels", "kuairand", "movietweetings"]


def plot(figures: Figures, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 2.3), layout="constrained")
    models = {
        "dnn": {"pdtrain dnn": "pdtrain", "torch dnn": "PyTorch", "paddle dnn": "Paddle"},
        "lr": {"pdtrain lr": "pdtrain", "vw cache": "VW, cache", "vw text": "VW, text"},
    }
    for panel, (model, names) in zip(panels, models.items(), strict=True):
        rates = [figures[name]["samples_per_s"] / 1000 for name in names]
        bars = panel.barh(list(names.values()), rates, color=["#1f6feb", "#9aa4b2", "#9aa4b2"])
        panel.bar_label(bars, fmt="%.0f", padding=3)
        panel.set(title=f"{model}: thousand examples/s", xticks=[], xlim=(0, 1.12 * max(rates)))
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(["all", *NAMES]))
    parser.add_argument("--work", type=Path, default=Path(__file__).with_name(".work"))
    arguments = parser.parse_args()
    names = NAMES if "all" in arguments.names else arguments.names or NAMES[:3]
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    work, verdicts = arguments.work.resolve(), []
    work.mkdir(parents=True, exist_ok=True)
    if set(names) - {"first_model", "large_model", "importance", "kuairand", "movietweetings"}:
        workload(work)
    for name in names:
        figures = importlib.import_module(name).run(work)
        (work / f"{name}.json").write_text(
            text := json.dumps(figures, indent=1, ensure_ascii=False)
        )
        print(f"{name}: {text}", flush=True)
        verdicts += [(target, target.figure(figures)) for target in TARGETS.get(name, ())]
        if name == "compare":
            plot(figures, work / "performance.svg")
    for target, value in verdicts:
        bound = f"≥ {target.least}" if target.most is None else f"≤ {target.most}"
        verdict = "met" if target.is_met(value) else "MISSED"
        print(f"{target.what:44} {value:9.4g} {bound:>8}  {verdict}")
    return int(not all(target.is_met(value) for target, value in verdicts))


if __name__ == "__main__":
    sys.exit(main())
