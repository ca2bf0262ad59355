"""Talking to a server: one in this process without a socket, or the real command."""

import asyncio
import http.client
import json
import os
import re
import socket

from prometheus_client.parser import text_string_to_metric_families

from pdtrain.serving.server.app import Application
from pdtrain.serving.server.metrics import SharedFigures
from pdtrain.serving.server.service import ModelService
from tests.support.site import until


class Client:
    """`request` returns the status and the content."""

    def ask(self, path, body=None, headers=()):
        body = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        status, content = self.request("GET" if body is None else "POST", path, body, dict(headers))
        return status, json.loads(content)

    def predict(self, **body):
        status, answer = self.ask("/predict", body)
        assert status == 200, answer
        return answer

    def metrics(self):
        """Return the values by name without its prefix, and then by the labels' values."""
        found = {}
        for family in text_string_to_metric_families(self.request("GET", "/metrics")[1].decode()):
            for name, labels, value, *_ in family.samples:
                key = (name.removeprefix("pdtrain_serve_"), labels.pop("worker"))
                found[(*key, *(labels[label] for label in sorted(labels)))] = value
        return found


class InProcess(Client):
    def __init__(self, model, token=None):
        self.said = []
        self.service = ModelService(model, SharedFigures(1), 0, self.said.append)
        self._app = Application(self.service, token, self.said.append)

    def request(self, *arguments):
        return asyncio.run(self.handle(*arguments))

    async def handle(self, method, path, body=None, headers=()):
        pairs = [(name.lower().encode(), value.encode()) for name, value in dict(headers).items()]
        sent = []

        async def receive():
            return {"type": "http.request", "body": body, "more_body": False}

        async def send(message):
            sent.append(message)

        await self._app({"method": method, "path": path, "headers": pairs}, receive, send)
        return sent[0]["status"], sent[1]["body"]


class Served(Client):
    """`pdtrain serve` on a free port. The site ends it."""

    def __init__(self, site, *arguments, token=""):
        environment = os.environ | {"PDTRAIN_SERVE_TOKEN": token}
        self.command = site.start("serve", *arguments, "--port", 0, env=environment)
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.port = int(until(self._port, "the server's URL"))

    def _port(self):
        assert self.command.process.poll() is None, self.command.output
        found = re.search(r"^http://[\d.]+:(\d+)\n", self.command.output, re.MULTILINE)
        return found and found[1]

    def request(self, method, path, body=None, headers=()):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=100)
        try:
            connection.request(method, path, body, self.headers | dict(headers))
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def begin(self, content, length=None):
        """Send bytes on a new connection: with a `length`, after the head of a POST."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=100)
        fields = self.headers | {"Host": "test", "Content-Length": length}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        head = b"" if length is None else f"POST /predict HTTP/1.1\r\n{head}\r\n".encode()
        connection.sendall(head + content)
        return connection


def answer_on(connection):
    with connection:
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, json.loads(response.read())
