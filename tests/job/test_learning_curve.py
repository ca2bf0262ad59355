import json
from types import SimpleNamespace

from pdtrain.core.progress import Epoch
from pdtrain.job.learning_curve import LearningCurve, read_tail

NO_STREAM = {"progressive": None, "lag": None, "warnings": ()}


def status(time, step, epochs=0, generation=1, checkpoint_step=None, state="running"):
    history = tuple(Epoch(10 * (n + 1), 0.5, {"auc": 0.7}) for n in range(epochs))
    return SimpleNamespace(**locals(), **NO_STREAM, examples=step * 8, examples_per_s=1.0, loss=0.5)


def events(points):
    return [(point.event, point.step) for point in points]


def test_points_come_at_the_interval_however_short_the_epochs(tmp_path):
    curve = LearningCurve(path := tmp_path / "metrics.jsonl", every=2)
    for second in range(4):
        curve.extend(status(second, 10 * second + 5, epochs=second))
    curve.extend(status(9, 35, epochs=3))
    curve.extend(status(19, 35, epochs=3))  # a stall adds nothing
    assert events(read_tail(path)) == [
        *[("train", 5), ("epoch", 10), ("epoch", 20)],
        *[("train", 25), ("epoch", 30), ("train", 35)],
    ]


def test_a_new_master_drops_a_torn_line_and_repeats_no_epoch(tmp_path):
    LearningCurve(path := tmp_path / "metrics.jsonl", every=0).extend(status(0, 15, epochs=1))
    path.write_bytes(path.read_bytes() + b'{"time":1,"ev')
    curve = LearningCurve(path, every=0)
    for _ in range(2):
        curve.extend(status(1, 20, epochs=2, state="finished"))
    lines = [json.loads(line)["event"] for line in path.read_text().splitlines()]
    assert lines == ["epoch", "train", "epoch", "end"]


def test_a_rollback_takes_back_the_points_beyond_its_checkpoint(tmp_path):
    curve = LearningCurve(path := tmp_path / "metrics.jsonl", every=0)
    curve.extend(status(0, 25, epochs=2))
    curve.extend(status(1, 12, epochs=1, generation=2, checkpoint_step=12, state="recovering"))
    curve.extend(status(2, 21, epochs=2, generation=2, checkpoint_step=12))
    assert events(read_tail(path)) == [
        ("epoch", 10),
        ("rollback", 12),
        ("epoch", 20),
        ("train", 21),
    ]
    assert len(path.read_text().splitlines()) == 6
