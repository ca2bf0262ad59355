"""A regression on large labels, from `init` to its exports."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

import pdtrain
from pdtrain.check.init.propose import write_recipe
from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.core.errors import RecipeError
from pdtrain.models.onnx import to_onnx
from pdtrain.paddle.import_model import read_scaling
from pdtrain.serving.export import export_checkpoint
from tests.prepare.launching import prepare
from tests.support.site import Site


def write_sales(path, base):
    random = np.random.default_rng(0)
    shops = random.integers(0, 4, 400)
    sales = base + 1000 * shops + random.normal(0, 100, 400)
    rows = [
        f"{y:.1f},s{shop},{random.random():.3f}\n" for y, shop in zip(sales, shops, strict=True)
    ]
    path.write_text("sales,shop,price\n" + "".join(rows))


def test_predictions_metrics_and_exports_are_in_the_labels_units(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    with Site(tmp_path) as site:
        write_sales(tmp_path / "sales.csv", 500_000)
        settings = ["cluster={pservers=1, trainers=1}", "train.epochs=4", "model.kind=lr"]
        settings += ["data.buckets.price=4", "tables.features.optimizer.lr=0.3"]
        (tmp_path / "recipe.toml").unlink()
        write_recipe([str(tmp_path / "sales.csv")], ["sales"], tmp_path / "recipe.toml", settings)
        job = site.train("first")
        assert job.result["eval"]["rmse"] < 300
        assert 100**2 < job.status.history[0].loss < 1200**2
        rows = [{"shop": f"s{shop}", "price": 0.5} for shop in range(4)]
        predictions = pdtrain.load(job.path).predict(rows)
        assert predictions == pytest.approx(500_000 + 1000 * np.arange(4), abs=400)

        first = open_checkpoint(str(job.path))
        mean, spread = first.recipe.data.label_scaling
        export_checkpoint(first, "parquet", tmp_path / "out")
        network = json.loads((tmp_path / "out" / "manifest.json").read_text())["network"]
        assert (network["label_mean"], network["label_spread"]) == (mean, spread)

        graph, shapes = to_onnx(first.recipe, np.zeros_like(first.dense()[0]))
        inputs = {
            name: np.full([size if isinstance(size, int) else 1 for size in shape], 1, np.float32)
            for name, shape in shapes.items()
        }
        # Each of the two slots adds its embed_w of 1.
        (output,) = onnxruntime.InferenceSession(graph).run(None, inputs)
        assert output.item() == pytest.approx(mean + 2 * spread)

        write_sales(tmp_path / "later.csv", 500_500)
        data = prepare(site, "second", job, data__train="later.csv")[0].recipe.data
        assert (data.label_scaling, data.buckets) == ((mean, spread), first.recipe.data.buckets)

        export_checkpoint(first, "paddle", tmp_path / "paddle")
        assert read_scaling(tmp_path / "paddle", data)
        for key, other in (("label_scaling", (0.0, 2.0)), ("buckets", {"price": [0.1]})):
            with pytest.raises(RecipeError, match=rf"data\.{key}.* was trained with \["):
                read_scaling(tmp_path / "paddle", replace(data, **{key: other}))
