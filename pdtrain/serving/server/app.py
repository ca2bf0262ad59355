"""The server's routes, as a bare ASGI application: a framework would halve its speed."""

import hmac
import re
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from pdtrain.core.errors import InputError
from pdtrain.serving.server import limits, metrics, open_inference
from pdtrain.serving.server.batcher import RequestBatcher
from pdtrain.serving.server.limits import RefusedRequest
from pdtrain.serving.server.service import ModelService

T = TypeVar("T")
Message = dict[str, Any]
Headers = dict[bytes, bytes]

TOKEN_VARIABLE = "PDTRAIN_SERVE_TOKEN"
_JSON = b"application/json"
_ROUTES = {
    "/predict": "predict",
    "/metrics": "metrics",
    "/v2": "server",
    "/health": "health",
    "/v2/health/live": "health",
    "/v2/health/ready": "health",
}
_MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(?:/(ready|infer))?")
_SCORING = ("predict", "infer")


class _PredictRequest(msgspec.Struct, forbid_unknown_fields=True):
    rows: list[dict[str, Any]] | None = None
    columns: dict[str, Any] | None = None
    shared: dict[str, Any] | None = None


_PREDICT_REQUEST = msgspec.json.Decoder(_PredictRequest)
_INFERENCE_REQUEST = msgspec.json.Decoder(open_inference.InferenceRequest)


class Application:
    """Answers one worker's requests. Each is scored in one go, with one version of the model."""

    def __init__(
        self, service: ModelService, token: str | None, say: Callable[[str], None]
    ) -> None:
        self._service, self._batcher, self._say = service, RequestBatcher(service), say
        self._token = token.encode(errors="surrogateescape") if token else None
        self._failures: set[type[Exception]] = set()  # each kind is shown once
        self.is_draining = False

    async def __call__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        began, figures, headers = time.perf_counter(), self._service.figures, dict(scope["headers"])
        route, name, version = _route_of(scope["path"])
        status, more_headers = 200, [(b"connection", b"close")] if self.is_draining else []
        try:
            self._admit(route, scope, headers)
            if route not in _SCORING:
                status, content = self._describe(route, name, version)
            elif (body := await _read_body(headers, receive)) is None:
                return
            else:
                answer = await (
                    self._infer(body, headers, name, version)
                    if route == "infer"
                    else self._predict(body)
                )
                content = msgspec.json.encode(answer)
                figures.add_latency(time.perf_counter() - began)
        except RefusedRequest as error:
            status, content = error.status, error_content(error)
            more_headers += error.headers
        except InputError as error:
            status, content = 400, error_content(error)
        except Exception as error:
            status, content = 500, error_content(f"the server failed: {error!r}"[:1000])
            if type(error) not in self._failures:
                self._failures.add(type(error))
                self._say(f"a request failed:\n{traceback.format_exc()}")
        figures.add_request(route, status)
        kind = metrics.CONTENT_TYPE if (route, status) == ("metrics", 200) else _JSON
        more_headers += (b"content-type", kind), (b"content-length", b"%d" % len(content))
        await send({"type": "http.response.start", "status": status, "headers": more_headers})
        await send({"type": "http.response.body", "body": content})

    def _admit(self, route: str, scope: Message, headers: Headers) -> None:
        if self._token and route != "health":
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
                raise RefusedRequest(
                    401,
                    f"the token is {'wrong' if scheme else 'missing'}; send the server's "
                    f"{TOKEN_VARIABLE} in the header `Authorization: Bearer TOKEN`",
                    (b"www-authenticate", b"Bearer"),
                )
        if route == "unknown":
            raise RefusedRequest(
                404,
                f"there is no route {scope['path'][:200]}; there are POST /predict, /health, "
                "/metrics, and the Open Inference Protocol under /v2",
            )
        allowed = ("POST",) if route in _SCORING else ("GET", "HEAD")
        if scope["method"] not in allowed:
            reason = f"this route takes {allowed[0]}, not {scope['method']}"
            raise RefusedRequest(405, reason, (b"allow", ", ".join(allowed).encode()))

    def _describe(self, route: str, name: str, version: str | None) -> tuple[int, bytes]:
        service, model = self._service, self._service.model
        if route == "metrics":
            return 200, service.metrics_text()
        if route == "server":
            return 200, msgspec.json.encode(open_inference.SERVER_METADATA)
        with model.lock:
            _require_version(version, model.step)
            if route == "model":
                described = open_inference.model_metadata(name, model.recipe.data, service.width)
                return 200, msgspec.json.encode(described)
            health = {"live": True, "ready": not self.is_draining, "step": model.step}
        content = msgspec.json.encode(({"name": name} if name else {}) | health)
        return 503 if self.is_draining else 200, content

    async def _predict(self, body: bytes) -> Message:
        request = _decode(_PREDICT_REQUEST, body)
        if (request.rows is None) == (request.columns is None):
            raise InputError('send either "rows": [{…}, …] or "columns": {name: […], …}')
        cells = request.rows if request.columns is None else request.columns
        predictions, step = await self._batcher.score(cells or [], request.shared or {})
        values = predictions if predictions.shape[1] > 1 else predictions[:, 0]
        return {"predictions": values.tolist(), "step": step}

    async def _infer(
        self, body: bytes, headers: Headers, name: str, version: str | None
    ) -> Message:
        length = headers.get(b"inference-header-content-length", b"%d" % len(body))
        if not (length.isdigit() and len(length) < 20 and int(length) <= len(body)):
            raise InputError(
                f"Inference-Header-Content-Length is {length[:40].decode('latin-1')}, "
                f"but the whole body has {len(body):,} bytes"
            )
        request = _decode(_INFERENCE_REQUEST, body[: int(length)])
        binary, data = memoryview(body)[int(length) :], self._service.model.recipe.data
        columns, shared = open_inference.columns_of(request, binary, data)
        predictions, step = await self._batcher.score(columns, shared)
        _require_version(version, step)
        return open_inference.inference_response(request, name, step, predictions)


def error_content(reason: object) -> bytes:
    return msgspec.json.encode({"error": str(reason).encode(errors="replace").decode()})


def _route_of(path: str) -> tuple[str, str, str | None]:
    """Return the route, and the model's name and version if the path has them."""
    path = path.removesuffix("/")
    if route := _ROUTES.get(path):
        return route, "", None
    if found := _MODEL_PATH.fullmatch(path):
        return {"ready": "health", "infer": "infer"}.get(found[3], "model"), found[1], found[2]
    return "unknown", "", None


def _require_version(version: str | None, step: int) -> None:
    if version not in (None, str(step)):
        raise RefusedRequest(
            404, f"the model's version is its step, which is now {step}; leave the version out"
        )


async def _read_body(headers: Headers, receive: Callable[[], Awaitable[Message]]) -> bytes | None:
    """Return None if the connection has ended."""
    limits.require_bytes_within_limit(int(headers.get(b"content-length", 0)))
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise RefusedRequest(415, "the body has a Content-Encoding; send it uncompressed")
    parts, size = [], 0
    while (message := await receive())["type"] == "http.request":
        parts.append(message["body"])
        limits.require_bytes_within_limit(size := size + len(parts[-1]))
        if not message["more_body"]:
            return b"".join(parts)
    return None


def _decode(decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        shape = '; a request is {"rows": [{column: value, …}, …]}' * (decoder is _PREDICT_REQUEST)
        raise InputError(f"the JSON is not a request: {str(error)[:300]}{shape}") from None
    except msgspec.DecodeError as error:
        hint = "; JSON has no NaN, so send null" * (b"NaN" in body)
        raise InputError(f"the body is not valid JSON: {error}{hint}") from None
    except UnicodeError:
        raise InputError("the body is not valid JSON: it is not UTF-8") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None
