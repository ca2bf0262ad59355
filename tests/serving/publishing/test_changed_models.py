"""The gate and `compare` between models whose labels, columns or modules differ."""

import json

import pytest

from pdtrain.core.errors import InputError, PdtrainError
from tests.labels.funnel import funnel
from tests.serving.saved import save_trained

MODULE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, slots, dense, outputs):
        super().__init__()
        self.{name} = torch.nn.Linear(sum(slots.values()), outputs)

    def forward(self, embeddings, dense):
        return self.{name}(torch.cat(list(embeddings.values()), dim=1))
"""


@pytest.fixture(scope="module")
def rows():
    return funnel(4000)[0].to_pandas()[["click", "buy", "user", "item"]]


def trained(folder, rows, *, header=True, model=(), **data):
    """Return the checkpoint, and its file of rows."""
    folder.mkdir()
    rows.to_csv(file := folder / "rows.csv", index=False, header=header)
    data = {"train": str(file), "eval": str(file), "label": "click", "dense": []} | data
    data |= {} if header else {"columns": list(rows)}
    return save_trained(folder, {"data": data, "model": dict(model) or {"kind": "fm"}})[1], file


def auc_of(run, model, file, *options):
    return json.loads(run("evaluate", model, file, "--json", *options).stdout)["auc"]


def test_a_label_that_stays_is_compared_when_another_has_left_the_files(
    rows, run, publish, tmp_path
):
    both, file = trained(tmp_path / "both", rows, label=["buy", "click"])
    publish(both, "--eval", file)
    expected = json.loads(run("evaluate", both, file, "--json").stdout)["labels"]["click"]["auc"]
    later = rows.drop(columns="buy").assign(again=rows.index % 2)
    blind, file = trained(tmp_path / "blind", later, label=["click", "again"], sparse=["user"])
    with pytest.raises(PdtrainError, match=rf"AUC of click is .* current model's {expected:.4f}"):
        publish(blind, "--eval", file, "--any-label")
    changes = publish(blind, "--eval", file, "--any-label", "--max-drop", "auc=1")["gate"][
        "changes"
    ]
    assert {each["label"] for each in changes if each["current"] is not None} == {"click"}


def test_a_label_that_means_something_else_is_not_compared(rows, publish, tmp_path):
    rows = rows.drop(columns="buy")
    publish(trained(tmp_path / "clicks", rows)[0])
    misses, file = trained(tmp_path / "misses", rows, positive=0, sparse=["user"])
    changes = publish(misses, "--eval", file, "--any-label")["gate"]["changes"]
    assert changes and all(each["current"] is None for each in changes)


@pytest.mark.parametrize("columns", [["click", "city", "item", "user"], ["click", "city", "user"]])
def test_a_file_without_a_header_is_read_by_the_columns_that_fit_it(
    rows, run, publish, live, tmp_path, columns
):
    old, _ = trained(tmp_path / "old", rows[["click", "user", "item"]], header=False)
    later = rows.assign(city=rows["item"].str.replace("i", "c"))[columns]
    new, file = trained(tmp_path / "new", later, header=False)
    named = later.assign(item=later.get("item", ""))
    named.to_csv(tmp_path / "named.csv", index=False)
    expected = auc_of(run, old, tmp_path / "named.csv")
    publish(old)
    shown = run("publish", new, live, "--eval", file, "--json")
    assert json.loads(shown.stdout)["gate"]["changes"][0]["current"] == pytest.approx(expected)
    assert ("by the data.columns of the new model" in shown.stderr) == (len(columns) == 3)
    if len(columns) == 4:
        compared = json.loads(run("compare", old, new, "--eval", file, "--json").stdout)["models"]
        assert {each["model"]: each["eval"]["auc"] for each in compared}[str(old)] == expected


@pytest.mark.slow
def test_each_torch_model_is_run_with_its_own_file(rows, run, publish, live, tmp_path):
    pytest.importorskip("torch")
    models, options = [], []
    for name in ("older", "newer"):
        (module := tmp_path / f"{name}.py").write_text(MODULE.format(name=name))
        model = {"kind": "torch", "file": str(module), "module": "Net"}
        checkpoint, file = trained(tmp_path / name, rows.drop(columns="buy"), model=model)
        models.append(checkpoint)
        options.append(("--model-file", module))
    publish(models[0], "--eval", file, *options[0])
    with pytest.raises(InputError, match=r"cannot score the current model: .*Repeat --model-file"):
        publish(models[1], "--eval", file, *options[1])
    auc = publish(models[1], "--eval", file, *options[1], *options[0])["gate"]["changes"][0]
    assert auc["current"] == auc_of(run, models[0], file, *options[0])
    assert auc["new"] == auc_of(run, live, file, *options[1])
