import asyncio
import json
import struct
import threading

import numpy as np
import pytest

import pdtrain
from pdtrain.serving.server import limits
from tests.serving.replay import ROWS
from tests.serving.server.client import InProcess
from tests.support.site import until

ROW = {"age": 30, "price": 0.5, "user": "u1", "item": 3, "history": [1, 2]}
INFER = "/v2/models/ctr/infer"


@pytest.fixture
def server(saved):
    return InProcess(pdtrain.load(saved.checkpoint))


def without(row, *names):
    return {name: value for name, value in row.items() if name not in names}


def test_rows_and_columns_get_the_saved_models_predictions(server, saved):
    rows, step = saved.eval_rows, server.service.model.step
    expected = {"predictions": saved.predictions[:, 0].tolist(), "step": step}
    assert server.predict(rows=rows) == expected
    assert (
        server.predict(columns={name: [row[name] for row in rows] for name in rows[0]}) == expected
    )
    mixed = [{name.upper(): value for name, value in rows[0].items()}, *rows[1:]]
    assert server.predict(rows=mixed) == expected
    assert server.predict(rows=[]) == {"predictions": [], "step": step}


def test_shared_values_hold_for_every_candidate(server):
    shared, items = without(ROW, "item"), list(range(12))
    expected = server.service.model.predict({"item": items}, shared=shared).tolist()
    assert len(set(expected)) == 12
    assert server.predict(columns={"item": items}, shared=shared)["predictions"] == expected
    rows = [{"item": item, "user": "another"} for item in items]
    assert server.predict(rows=rows, shared=shared)["predictions"] == expected


@pytest.mark.parametrize("with_bad", [False, True])
def test_requests_that_come_together_are_scored_together_and_keep_their_own_answers(
    server, saved, monkeypatch, with_bad
):
    rows, expected = saved.eval_rows, saved.predictions[:, 0].tolist()
    bodies = [{"rows": rows[:1]}, {"rows": rows[1:4]}]
    bodies += [{"columns": {name: [value] for name, value in rows[4].items()}}]
    bodies += [{"rows": [rows[0] | {"age": "old"}]}] * with_bad
    score, calls = server.service.score, []
    monkeypatch.setattr(server.service, "score", lambda *a: calls.append(a) or score(*a))

    async def ask_all():
        asking = [server.handle("POST", "/predict", json.dumps(each).encode()) for each in bodies]
        return [json.loads(content) for _, content in await asyncio.gather(*asking)]

    answers = asyncio.run(ask_all())
    assert [each["predictions"] for each in answers[:3]] == [
        expected[:1],
        expected[1:4],
        expected[4:5],
    ]
    assert len(calls) == (5 if with_bad else 1)
    assert all(each["error"].startswith('row 1: column "age"') for each in answers[3:])


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"rows": [{"age": 1]}', 400, "not valid JSON"),
        (b'{"rows": [{"age": NaN}]}', 400, "JSON has no NaN"),
        (b'{"rows": [{"user": "\xff"}]}', 400, "UTF-8"),
        (b'{"rows": [{"age": ' + b"[" * 100_000, 400, "nested too deeply"),
        (b'{"rows": [{"age": 1e999}]}', 400, "out of range"),
        ([ROW], 400, "Expected `object`, got `array`"),
        ({"instances": [ROW]}, 400, "unknown field `instances`"),
        (ROW, 400, 'a request is {"rows": [{'),
        ({"shared": ROW}, 400, 'send either "rows"'),
        ({"rows": [ROW, 7]}, 400, "$.rows[1]"),
        (
            {"rows": [ROW, ROW | {"usr": 1}]},
            400,
            'row 2: unknown column "usr" (did you mean "user"',
        ),
        ({"rows": [ROW | {"label": 1}, ROW | {"x": 1}]}, 400, 'row 2: unknown column "x"'),
        ({"rows": [ROW], "shared": {"x": 1}}, 400, 'shared: unknown column "x"'),
        ({"rows": [ROW, without(ROW, "item")]}, 400, 'row 2: column "item" is missing'),
        ({"rows": [ROW | {"USER": 1, "User": 2}, {}]}, 400, 'row 2: column "age" is missing'),
        ({"rows": [ROW, ROW | {"age": "old"}]}, 400, 'row 2: column "age": "old" is not a finite'),
        ({"rows": [ROW | {"price": 1e39}]}, 400, 'row 1: column "price"'),
        ({"rows": [ROW | {"user": [1]}]}, 400, 'row 1: column "user" cannot take a list'),
        ({"rows": [ROW | {"user": {"a": 1}}]}, 400, 'row 1: column "user" cannot take a dict'),
        ({"rows": [ROW | {"history": [[1]]}]}, 400, 'column "history" cannot take a list of lists'),
        ({"rows": [ROW], "shared": {"user": [1]}}, 400, 'shared: column "user" cannot take'),
        ({"columns": {"item": 3}}, 400, 'column "item" must be a list'),
        ({"columns": {"item": [3], "user": []}}, 400, '"item" has 1 values, but "user" has 0'),
        ({"columns": {"item": [3]}}, 400, 'column "age" is missing'),
        ({"rows": [{}] * 10_001}, 413, "10,001 rows, and the limit is 10,000"),
        ({"rows": [{}] * 9000, "shared": ROW | {"history": "1|" * 999}}, 413, "once for each row"),
        (b" " * (limits.MAX_BODY_BYTES + 1), 413, "over the limit of 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(server, body, status, reason):
    found, answer = server.ask("/predict", body)
    assert (found, list(answer)) == (status, ["error"]) and reason in answer["error"]
    assert len(server.predict(rows=[ROW])["predictions"]) == 1
    assert server.said == []


def test_a_wrong_route_method_or_encoding_is_named(server):
    assert server.ask("/score", {})[0] == server.ask("/v2/models/m/versions/1", None)[0] == 404
    assert server.ask("/predict") == (405, {"error": "this route takes POST, not GET"})
    assert server.ask("/predict", b"x", {"Content-Encoding": "gzip"})[0] == 415


def test_a_failure_of_the_model_is_a_500_and_is_shown_once(server, monkeypatch):
    monkeypatch.setattr(server.service.model, "predict_batch", lambda *_: 1 / 0)
    assert [server.ask("/predict", {"rows": [ROW]})[0] for _ in range(2)] == [500, 500]
    assert len(server.said) == 1 and "ZeroDivisionError" in server.said[0]


def test_with_a_token_only_health_is_open(saved):
    server = InProcess(pdtrain.load(saved.checkpoint), token="s3cret")
    for path, body in (("/predict", {"rows": [ROW]}), ("/metrics", None), ("/v2", None)):
        assert "the token is missing" in server.ask(path, body)[1]["error"]
        for wrong in ("Bearer s3cre", "Bearer ", "Basic s3cret", "s3cret", "Bearer s3crét"):
            status, answer = server.ask(path, body, {"Authorization": wrong})
            assert status == 401 and "the token is wrong" in answer["error"]
    assert server.ask("/predict", {"rows": [ROW]}, {"Authorization": "bearer s3cret"})[0] == 200
    assert server.ask("/v2/health/ready")[1].items() >= {"live": True, "ready": True}.items()


def tensor(name, datatype, shape, data=None, size=None):
    content = {"data": data} if size is None else {"parameters": {"binary_data_size": size}}
    return {"name": name, "datatype": datatype, "shape": shape, **content}


def test_tensors_may_be_flat_nested_padded_or_shared(server):
    inputs = [
        tensor("age", "FP32", [2, 1], [[30], [None]]),
        tensor("price", "FP64", [1], [0.5]),
        tensor("user", "BYTES", [], ["u1"]),
        tensor("item", "INT64", [2, 1], [3, 4]),
        tensor("history", "BYTES", [2, 2], ["1", "2", "5", ""]),
    ]
    status, answer = server.ask(INFER, {"id": "q7", "inputs": inputs, "model_name": "ctr"})
    expected = server.predict(rows=[ROW, ROW | {"age": None, "item": 4, "history": [5]}])
    assert (status, answer["id"], answer["model_version"]) == (200, "q7", str(expected["step"]))
    assert answer["outputs"] == [tensor("predictions", "FP32", [2], expected["predictions"])]


@pytest.mark.parametrize(
    ("inputs", "binary", "reason"),
    [
        ([], b"", "`inputs` is empty"),
        ([tensor("age", "FP32", [1], [1])] * 2, b"", 'input "age": it is there twice'),
        ([tensor("age", "FP31", [1], [1])], b"", '"FP31" is none of BYTES'),
        ([tensor("age", "FP32", [2], [1])], b"", "its shape is [2], but it has 1 values"),
        ([tensor("age", "FP32", [1, 2**60], [1])], b"", "but it has 1 values"),
        ([tensor("age", "FP32", [-1], [1])], b"", "$.inputs[0].shape[0]"),
        ([tensor("age", "FP32", [1, 1, 1], [1])], b"", "must be [rows] or [rows, values]"),
        ([tensor("age", "FP32", [1])], b"", "neither `data` nor"),
        ([tensor("age", "INT32", [2], [1, "x"])], b"", 'value 2 is "x", which is not INT32'),
        ([tensor("history", "INT32", [2, 2], [[1, 2, 3], [4]])], b"", "rows differ in length"),
        ([tensor("age", "FP32", [1], size=8)], b"1234", "only 4 bytes are left"),
        ([tensor("age", "FP32", [1], size=4)], b"123456", "2 bytes follow the last"),
        ([tensor("age", "FP32", [1], size=3)], b"123", "no whole number of float32"),
        ([tensor("age", "FP32", [1], size=4)], struct.pack("<f", np.inf), "not a finite number"),
        ([tensor("user", "BYTES", [1], size=5)], b"\xff\xff\xff\xffa", "reaches past"),
        ([tensor("user", "BYTES", [1], size=2)], b"\1\0", "reaches past"),
        ([tensor("user", "BYTES", [1], size=5)], b"\1\0\0\0\xff", "value 1 is not UTF-8"),
        ([tensor("age", "FP32", [1], [1])], b"", 'column "price" is missing'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tensor_is_refused_with_its_cause(server, inputs, binary, reason):
    head = json.dumps({"inputs": inputs}).encode()
    length = {"Inference-Header-Content-Length": str(len(head))}
    status, answer = server.ask(INFER, head + binary, length)
    assert status == 400 and reason in answer["error"]


@pytest.mark.parametrize("length", ["3", "-1", "many", "9" * 5000], ids=len)
def test_a_wrong_length_of_the_inference_header_is_refused(server, length):
    status, answer = server.ask(INFER, b"{}", {"Inference-Header-Content-Length": length})
    assert status == 400 and "the whole body has 2 bytes" in answer["error"]


def test_metrics_count_requests_and_unseen_keys_and_name_a_column_that_has_changed(replay):
    server = InProcess(pdtrain.load(replay.path))
    for row in ROWS[:100]:
        server.predict(rows=[row])
    assert not [key for key in server.metrics() if key[0] == "data_warning"]

    server = InProcess(server.service.model)
    for number, row in enumerate(ROWS[:100]):
        server.predict(rows=[row | {"item": f"new{number}", "price": row["price"] * 1000}])
    server.ask("/predict", {})
    figures = server.metrics()
    assert figures["requests_total", "0", "predict", "200"] == figures["rows_total", "0"] == 100
    assert figures["requests_total", "0", "predict", "400"] == 1
    assert figures["latency_seconds_bucket", "0", "+Inf"] == 100
    assert figures["unseen_keys_total", "0", "item"] == figures["keys_total", "0", "item"] == 100
    assert figures["unseen_keys_total", "0", "history"] == 0 < figures["keys_total", "0", "history"]
    assert figures["model_step", "0"] == 10 and figures["model_age_seconds", "0"] > 0
    warned = {key[2:] for key in server.metrics() if key[0] == "data_warning"}
    assert warned == {("item", "unseen_keys"), ("price", "rescaled_column")}
    assert len(server.said) == 2 and '"price" are about' in server.said[0]


def test_a_follower_serves_on_through_a_damaged_delta_and_an_absent_job(replay, tmp_path):
    server, stopped = InProcess(pdtrain.load(replay.path)), threading.Event()
    follower = threading.Thread(target=server.service.follow, args=[stopped])

    def wait_for(number, is_stale):
        step, predictions = replay.expected(number)
        wanted = {("model_step", "0"): step, ("model_stale", "0"): is_stale}
        until(lambda: server.metrics().items() >= wanted.items())
        answer = server.predict(rows=ROWS, shared={"price": 0.5})
        assert answer == {"predictions": predictions.tolist(), "step": step}

    follower.start()
    try:
        max(replay.checkpoint(3).glob("table*")).write_bytes(b"damaged")
        replay.move_head(4)
        wait_for(2, is_stale=True)
        replay.move_head(6)
        wait_for(6, is_stale=False)
        replay.path.rename(tmp_path / "away")
        wait_for(6, is_stale=True)
    finally:
        stopped.set()
        follower.join()
    assert ["is damaged" in server.said[0], server.said[1]] == [True, "serving step 60"]


def test_a_follower_tells_at_once_of_a_restore_and_seldom_of_newer_steps(replay):
    server, stopped = InProcess(pdtrain.load(replay.path)), threading.Event()
    follower = threading.Thread(target=server.service.follow, args=[stopped])
    follower.start()
    try:
        for updates, number in enumerate((3, 4, 2), 1):
            replay.move_head(number)
            until(lambda wanted=updates: server.service.figures.updates == wanted)
    finally:
        stopped.set()
        follower.join()
    assert server.said == ["serving step 30", "serving step 20"]
