import numpy as np
import pytest

from pdtrain.models.onnx import to_onnx
from tests.models.cases import counts_of, make_batch, make_recipe, prepare, row_of, variants

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def inputs_of(recipe, batch):
    offsets = batch.offsets if len(batch.offsets) else np.arange(len(batch.keys) + 1)
    values = batch.values if len(batch.values) else np.ones(len(batch.keys))
    inputs, slots = {"dense": batch.dense}, recipe.data.slots
    for name, embedding in recipe.model.embeddings.items():
        shape, table = (
            (len(batch), len(embedding.slots), 3),
            list(recipe.tables).index(embedding.table),
        )
        rows, counts, scales = (
            np.zeros((*shape, recipe.tables[embedding.table].width)),
            np.zeros((*shape, 2)),
            np.zeros(shape),
        )
        lengths = inputs[f"{name}.lengths"] = np.zeros(shape[:2])
        for row, field in np.ndindex(shape[:2]):
            cell = row * len(slots) + sorted(map(slots.index, embedding.slots))[field]
            keys = range(offsets[cell], offsets[cell + 1])[-(embedding.max_length or 0) :]
            lengths[row, field] = len(keys)
            for number, at in enumerate(keys):
                rows[row, field, number] = row_of(
                    batch.keys[at], table, recipe.tables[embedding.table].width
                )
                counts[row, field, number] = counts_of(batch.keys[at])
                scales[row, field, number] = values[at] / (
                    len(keys) if embedding.pooling == "mean" else 1
                )
        inputs |= {f"{name}.rows": rows, f"{name}.counts": counts, f"{name}.scales": scales}
    return inputs


@pytest.mark.parametrize(
    ("recipe", "ragged"),
    [*variants(), (make_recipe("dnn", dropout=0.5, data={"negative_rate": 0.2}), False)],
)
def test_onnxruntime_predicts_what_the_network_does(recipe, ragged):
    assert_onnx_agrees(recipe, ragged)


def assert_onnx_agrees(recipe, ragged):
    batch = make_batch(recipe, 10, ragged=ragged)
    network, lookup, pulled = prepare(recipe, batch)
    model, shapes = to_onnx(recipe, pulled.dense)
    onnx.checker.check_model(model, full_check=True)
    inputs = inputs_of(recipe, batch)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (scores,) = session.run(None, {name: inputs[name].astype(np.float32) for name in shapes})
    np.testing.assert_allclose(scores, network.predict(batch, lookup, pulled), atol=1e-5)
