"""Each target as a figure of one benchmark's results, and its bound."""

from collections.abc import Callable
from typing import NamedTuple

from harness import Figures


class Target(NamedTuple):
    what: str
    figure: Callable[[Figures], float]
    least: float | None = None
    most: float | None = None

    def is_met(self, value: float) -> bool:
        return value >= self.least if self.most is None else value <= self.most


def ratio(one: str, other: str, name: str = "samples_per_s") -> Callable[[Figures], float]:
    return lambda figures: figures[one][name] / figures[other][name]


def behind(one: str, *others: str) -> Callable[[Figures], float]:
    return lambda figures: max(figures[other]["auc"] for other in others) - figures[one]["auc"]


def at(*path: str) -> Callable[[Figures], float]:
    return lambda figures: at(*path[1:])(figures[path[0]]) if path else float(figures)


def _direct(kind: str) -> list[Target]:
    def growth(name: str) -> Callable[[Figures], float]:
        return lambda f: f[kind][f"100 M rows, {name}"] / f[kind][f"1 M rows, {name}"]

    return [
        Target(f"{kind}: first step, 100 M rows ÷ 1 M", growth("first step s"), most=1.5),
        Target(f"{kind}: trainer's memory, 100 M rows ÷ 1 M", growth("trainer MiB"), most=1.2),
        Target(f"{kind}: bytes in the cache", at(kind, "cache bytes"), most=0),
        Target(f"{kind}: a trainer's share, from disk", at(kind, "share read from disk"), most=0.3),
        Target(f"{kind}: a trainer's share, from S3", at(kind, "share read from S3"), most=0.3),
        Target(f"{kind}: requests before the first step", at(kind, "requests"), most=100),
    ]


def _against_release(case: str, least: float) -> list[Target]:
    old = f"{case}, 0.1.0"
    return [
        Target(f"{case}, examples/s ÷ 0.1.0's", ratio(case, old), least=least),
        Target(f"{case}, AUC behind 0.1.0", behind(case, old), most=0.005),
        Target(f"{case}, peak memory ÷ 0.1.0's", ratio(case, old, "peak_rss_mb"), most=1),
    ]


def _flat_memory(command: str) -> Target:
    growth = ratio("10 M rows", "1 M rows", "peak MiB")
    return Target(f"{command}: memory, 10 M rows ÷ 1 M", lambda f: growth(f[command]), most=1.2)


TARGETS = {
    "large_model": list(map(_flat_memory, ["--from", "forget", "publish", "publish, gated"])),
    "importance": [
        Target(
            "importance of 40 columns ÷ eval", ratio("importance", "eval", "CPU seconds"), most=40
        ),
        Target("its reports of progress", at("importance", "progress reports"), least=40),
    ],
    "first_model": [
        Target("adult: AUC after init", at("adult", "pdtrain", "auc"), least=0.925),
        Target("flights: AUC after init", at("flights", "pdtrain", "auc"), least=0.8),
    ],
    "direct": [
        *(target for kind in ("text", "gzip", "parquet") for target in _direct(kind)),
        Target("lr, direct ÷ indexed", ratio("lr direct", "lr indexed"), least=0.95),
        Target("dnn, direct ÷ indexed", ratio("dnn direct", "dnn indexed"), least=0.95),
    ],
    "stream": [
        *(
            Target(f"{kind}: backlog ÷ batch job", ratio(f"{kind} stream", f"{kind} batch"), 0.9)
            for kind in ("lr", "dnn", "saving dnn", "large dnn")
        ),
        *(
            Target(f"files {files}: {what}, late ÷ early", at(files, what), most=1.1)
            for files in ("deleted", "kept")
            for what in ("memory", "job directory")
        ),
    ],
    "compare": [
        Target("dnn, examples/s ÷ PyTorch's", ratio("pdtrain dnn", "torch dnn"), least=2.8),
        Target("dnn, examples/s ÷ Paddle's", ratio("pdtrain dnn", "paddle dnn"), least=3.5),
        Target("dnn ÷ its matrix products", ratio("pdtrain dnn", "matrix products"), least=0.5),
        Target(
            "dnn, AUC behind the best", behind("pdtrain dnn", "torch dnn", "paddle dnn"), most=0.005
        ),
        Target("lr, examples/s ÷ VW's from text", ratio("pdtrain lr", "vw text"), least=4),
        Target("lr, examples/s ÷ VW's from its cache", ratio("pdtrain lr", "vw cache"), least=1),
        Target("lr, AUC behind VW", behind("pdtrain lr", "vw text"), most=0.005),
        Target(
            "PyTorch's whole command ÷ dnn's", ratio("torch dnn", "pdtrain dnn", "wall_s"), least=2
        ),
        Target("VW's whole command ÷ lr's", ratio("vw text", "pdtrain lr", "wall_s"), least=2),
        Target(
            "launch to first step ÷ one cached kernel",
            lambda f: f["pdtrain lr, index cached"]["first_step_s"] / f["one kernel"]["wall_s"],
            most=2.5,
        ),
        Target(
            "peak memory ÷ Paddle's", ratio("pdtrain dnn", "paddle dnn", "peak_rss_mb"), most=0.5
        ),
    ],
    "step": [
        *_against_release("lr", 1.7),
        *(
            each
            for kind in ("dnn", "deepfm", "dcn_v2", "dlrm")
            for each in _against_release(kind, 1.4)
        ),
        *_against_release("wide dnn", 1),
        Target("one lane, two threads ÷ one", ratio("2 threads", "1 thread"), least=1.4),
        Target("dnn over CURVE ÷ 0.1.0's", ratio("two hosts", "two hosts, 0.1.0"), least=1.3),
        Target("seconds of a first launch", at("first launch", "wall_s"), most=25),
    ],
    "scale": [
        Target("10 M rows ÷ 1 M, examples/s", ratio("10 M rows", "1 M rows"), least=0.85),
        Target(
            "4 × 8 nodes ÷ 1 × 2",
            ratio("4 pservers, 8 trainers", "1 pserver, 2 trainers"),
            least=0.6,
        ),
        Target(
            "the master's share of a core",
            at("4 pservers, 8 trainers", "master_core_share"),
            most=0.03,
        ),
    ],
    "capacity": [
        Target("a save's stall ÷ its write", at("save", "stall_share"), most=0.1),
        Target("a save's memory ÷ the tables'", at("save", "extra_memory_share"), most=0.25),
        Target("a delta ÷ its changed rows", at("save", "delta_per_changed_bytes"), most=1.5),
        Target(
            "100 M keys: GB to train and save", at("100 M keys", "train_and_save_peak_gb"), most=12
        ),
        Target("100 M keys: GB to restore", at("100 M keys", "restore_peak_gb"), most=12),
    ],
    "recovery": [
        Target("kills", at("kills"), least=100),
        Target("the same digest", at("same_digest"), least=1),
        Target("seconds from a trainer's kill, longest", at("trainer_longest_s"), most=1),
        Target("seconds from a pserver's kill, longest", at("pserver_longest_s"), most=5),
    ],
    "tables": [
        Target("bytes per admitted row", at("bytes_per_admitted_row"), most=100),
        Target("bytes per other row", at("bytes_per_bare_row"), most=64),
    ],
    "formats": [
        Target("formats that are too slow", lambda f: len(f["missed"]), most=0),
        Target(
            "direct: rows/s of Parquet ÷ criteo text",
            lambda f: ratio("parquet", "criteo", "direct_rows_per_s")(f["formats"]),
            least=1,
        ),
    ],
    "frames": [
        Target("ms to predict 500 rows from pandas", at("pandas", "cpu_ms"), most=3),
        Target("ms to predict 500 rows from Polars", at("polars", "cpu_ms"), most=3),
    ],
    "labels": [
        Target("mmoe ÷ PyTorch", at("mmoe over torch"), least=2),
    ],
    "kuairand": [
        Target("mmoe, AUC behind a label's own dnn", at("AUC behind"), most=0.003),
        Target("mmoe's whole command ÷ the three dnn's", at("share of wall_s"), most=0.5),
        Target("mmoe's training ÷ the three dnn's", at("share of train_s"), most=0.5),
    ],
    "movietweetings": [
        Target("attention: AUC", at("attention", "auc"), least=0.69),
        Target("two_tower: recall@20", at("two_tower", "recall@20"), least=0.24),
    ],
    "histories": [
        Target("attention ÷ PyTorch", at("attention over torch"), least=2),
        Target("two_tower ÷ PyTorch", at("two_tower over torch"), least=2),
        Target("MB to retrieve among a million items", at("retrieve", "peak_rss_mb"), most=1500),
    ],
    "serve": [
        *(
            Target(f"{phase}: seconds until served, longest", at(phase, "longest_delay_s"), most=5)
            for phase in ("shared cores", "own core", "large deltas", "full checkpoint")
        ),
        Target(
            "one-row requests/s of one worker",
            at("shared cores", "one row", "requests_per_s"),
            least=2000,
        ),
        *(
            Target(f"{phase}: 500 {form}, ms at p99", at(phase, form, "p99_ms"), most=10)
            for phase in ("shared cores", "own core")
            for form in ("columns", "rows")
        ),
        Target("failed requests", at("failures"), most=0),
        Target("more memory for a delta", at("large deltas", "extra_memory_share"), most=0.25),
    ],
    "timers": [
        Target("timers' cost for lr", at("lr_counted_cost"), most=0.02),
        Target("timers' cost for deepfm", at("deepfm_counted_cost"), most=0.02),
        Target("seconds of stat, beside a running job", at("stat_s_running"), most=0.5),
    ],
}
