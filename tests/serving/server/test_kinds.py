"""The server gives each kind of model's own predictions, by both routes."""

import pytest

import pdtrain
from tests.serving.saved import COLUMNS, make_rows, save_trained, write_csv
from tests.serving.server.client import InProcess
from tests.serving.test_predict import MODULE

TWO_LABELS = {"label": ["label", "buy"]}
ATTENTION = {
    "items": {"slots": ["item"], "dim": 4},
    "users": {"slots": ["user"], "dim": 4},
    "history": {"slots": ["history"], "table": "items", "pooling": "attention", "query": "item"},
}
KINDS = {
    "lr": ({}, {"kind": "lr"}),
    "regression": ({"label_scaling": "auto"}, {"kind": "dcn_v2", "task": "regression"}),
    "multiclass": ({}, {"kind": "dlrm", "task": "multiclass"}),
    "several labels": (TWO_LABELS, {"kind": "dnn"}),
    "mmoe": (TWO_LABELS, {"kind": "mmoe"}),
    "esmm": (TWO_LABELS, {"kind": "esmm"}),
    "attention": ({}, {"kind": "dnn", "embeddings": ATTENTION}),
    "two_tower": ({"label": None}, {"kind": "two_tower", "item": ["item"]}),
    "torch": ({}, {"kind": "torch", "module": "Net"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_answers_as_the_model_that_was_saved(kind, tmp_path):
    (data, model), file = KINDS[kind], None
    if kind == "torch":
        pytest.importorskip("torch")
        (file := tmp_path / "net.py").write_text(MODULE)
        model = model | {"file": str(file)}
    rows = make_rows(300, 0, classes=3 if kind == "multiclass" else 2)
    rows = [row | {"buy": int(row["label"] and row["item"] < 6)} for row in rows]
    path = str(write_csv(tmp_path / "rows.csv", rows, [*COLUMNS, "buy"]))
    columns = {"dense": ["age", "price"], "sparse": ["user", "item", "history"]}
    data = {"train": path, "eval": path, "label": "label", "order": "files"} | columns | data
    data = {key: value for key, value in data.items() if value}
    tree = {"data": data | {"lists": {"history": "|"}}, "model": {"hidden": [8]} | model}
    _, checkpoint, expected = save_trained(tmp_path, tree)
    server = InProcess(pdtrain.load(checkpoint, model_file=file))

    width = expected.shape[1]
    assert width == {"multiclass": 3}.get(kind, 2 if "buy" in data.get("label", ()) else 1)
    shaped = expected if width > 1 else expected[:, 0]
    assert server.predict(rows=rows)["predictions"] == shaped.tolist()
    assert server.ask("/v2/models/m")[1]["outputs"][0]["shape"] == [-1, *shaped.shape[1:]]
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [300], "data": [str(r[name]) for r in rows]}
        for name in COLUMNS
    ]
    (output,) = server.ask("/v2/models/m/infer", {"inputs": inputs})[1]["outputs"]
    assert (output["shape"], output["data"]) == (list(shaped.shape), expected.ravel().tolist())
