"""The real `pdtrain serve`, over real connections."""

import json
import signal
import socket

import numpy as np
import psutil
import pytest

from pdtrain.core.errors import InputError
from pdtrain.serving.server import run
from tests.serving.replay import ROWS
from tests.serving.server.client import Served, answer_on
from tests.support.site import Site, is_gone, until

BODY = json.dumps({"rows": ROWS[:1]}).encode()


@pytest.fixture(scope="module")
def served(saved, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("served")) as site:
        yield Served(site, saved.checkpoint, token="s3cret")


def test_tritonclient_works_with_its_defaults(served, saved):
    import tritonclient.http as triton

    rows, options = saved.eval_rows, {"headers": served.headers}
    with triton.InferenceServerClient(f"127.0.0.1:{served.port}") as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("ctr")
        assert client.get_server_metadata(**options)["name"] == "pdtrain"
        inputs = []
        for each in client.get_model_metadata("ctr", **options)["inputs"]:
            values = [row[each["name"]] for row in rows]
            if each["datatype"] == "BYTES":
                array = np.array(list(map(str, values)), object)
            else:
                array = np.array([np.nan if value == "" else value for value in values], np.float32)
            inputs.append(triton.InferInput(each["name"], array.shape, each["datatype"]))
            inputs[-1].set_data_from_numpy(array)
        result = client.infer("ctr", inputs, **options)
        assert result.as_numpy("predictions").tobytes() == saved.predictions.tobytes()
        with pytest.raises(triton.InferenceServerException, match='column "age" is missing'):
            client.infer("ctr", inputs[1:], **options)
        with pytest.raises(triton.InferenceServerException, match="the token is missing"):
            client.infer("ctr", inputs)


def test_a_lying_oversized_or_slow_request_is_refused_while_others_are_answered(served):
    cases = [
        (served.begin(BODY, len(BODY) + 1), 408, "shorter than its Content-Length"),
        (served.begin(b"POST /predict HTTP/1.1\r\nHo"), 408, "its headers did not end"),
        (served.begin(BODY, len(BODY) - 9), 400, "Content-Length is the body's length"),
        (served.begin(BODY, "-1"), 400, "not valid HTTP"),
        (served.begin(b"", 10**12), 413, "over the limit of 8 MiB"),
        (served.begin(b"GET / HTTP/1.1\r\nX: " + b"x" * 66_000), 431, "limit of 64 KiB"),
    ]
    served.begin(BODY[:9], len(BODY)).close()
    assert served.ask("/predict", BODY)[0] == 200
    assert served.ask("/predict", b" " * (9 << 20))[0] == 413
    assert served.request("POST", "/predict", iter([b" " * (1 << 20)] * 9))[0] == 413
    assert served.request("POST", "/predict", iter([BODY[:9], BODY[9:]]))[0] == 200
    for connection, status, reason in cases:
        found, answer = answer_on(connection)
        assert found == status and reason in answer["error"]
    assert served.ask("/predict", BODY)[0] == 200
    assert served.command.output.endswith(f":{served.port}\n")  # no flood can fill a log


def test_a_client_that_offers_http_2_is_answered_in_http_1(served):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMA"}
    expected = served.request("POST", "/predict", BODY)
    assert expected[0] == 200
    for body in (BODY, iter([BODY[:9], BODY[9:]])):
        assert served.request("POST", "/predict", body, offer) == expected
    head = "".join(f"{name}: {value}\r\n" for name, value in (served.headers | offer).items())
    whole = f"POST /predict HTTP/1.1\r\n{head}Content-Length: {len(BODY)}\r\n\r\n".encode() + BODY
    assert answer_on(served.begin(whole)) == (200, json.loads(expected[1]))


def refuses_connections(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_sigterm_lets_the_requests_that_have_begun_finish(site, saved, workers):
    served = Served(site, saved.checkpoint, "--workers", workers)
    in_body, in_head = served.begin(BODY[:9], len(BODY)), served.begin(b"GET /health HTTP/1.1\r\n")
    idle, expected = served.begin(b""), served.ask("/predict", BODY)
    served.command.process.terminate()
    until(lambda: refuses_connections(served.port))
    assert idle.recv(1) == b""
    in_body.sendall(BODY[9:])
    in_head.sendall(b"\r\n")
    assert answer_on(in_body) == expected
    assert answer_on(in_head)[1]["ready"] is False
    served.command.finish()


def test_beyond_loopback_it_needs_a_token_or_leave_to_go_without():
    with pytest.raises(InputError, match=r"Set PDTRAIN_SERVE_TOKEN .* or add --no-auth"):
        run.listen("0.0.0.0", 0, is_open_to_others=False)
    with run.listen("localhost", 0, is_open_to_others=False) as listener:
        port = listener.getsockname()[1]
        assert run.url_of(listener) == f"http://127.0.0.1:{port}"
        with pytest.raises(InputError, match=f"port {port}: Address already in use"):
            run.listen("127.0.0.1", port, is_open_to_others=False)


def test_a_checkpoint_cannot_be_followed(saved):
    with pytest.raises(InputError, match="nothing to follow"):
        run.wait_for_model(str(saved.checkpoint), print)


@pytest.mark.slow
def test_workers_share_their_metrics_are_replaced_and_end_with_their_parent(site, replay):
    served = Served(site, replay.path, "--follow", "--workers", 2)
    parent = psutil.Process(served.command.process.pid)

    def steps():
        return [value for key, value in served.metrics().items() if key[0] == "model_step"]

    until(lambda: steps() == [10, 10])
    parent.children()[0].kill()
    replay.move_head(3)
    until(lambda: steps() == [30, 30])
    assert "ended with status -9; starting another" in served.command.output
    workers = parent.children()
    parent.send_signal(signal.SIGKILL)
    until(lambda: all(is_gone(each.pid) for each in workers))
    assert len(workers) == 2
