"""uvicorn's HTTP connection, with limits on a request's time and on its headers' size."""

import http

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pdtrain.serving.server.app import error_content
from pdtrain.serving.server.limits import IDLE_SECONDS, MAX_HEAD_BYTES, REQUEST_SECONDS

TICK_SECONDS = 0.25


class LimitedConnection(HttpToolsProtocol):
    """It counts ticks and reads no clock, so a client is not blamed for the server's own pauses."""

    _is_receiving = False  # a request has begun to arrive, and is not whole yet
    _is_in_body = False
    _ticks = _head_bytes = 0
    _head_without_upgrade = b""

    def data_received(self, data: bytes) -> None:
        if not self._is_receiving:
            self._is_receiving, self._ticks = True, 0
        self._unset_keepalive_if_required()
        self._parse(data)
        if self._is_receiving and not self._is_in_body and not self.pipeline:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse(431, f"the headers are over the limit of {MAX_HEAD_BYTES >> 10} KiB")

    def _parse(self, data: bytes) -> None:
        """Java and `curl --http2` offer HTTP/2. The parser stops there, and would lose the body."""
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade + data[upgrade.args[0] :]
                self._head_without_upgrade = b""
            except httptools.HttpParserError:
                self._refuse(
                    400,
                    "this is not valid HTTP/1.1; check that Content-Length is the body's length "
                    "in bytes",
                )
                return

    def on_message_begin(self) -> None:
        self._is_receiving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and b"upgrade" in dict(self.headers):
            version = f"HTTP/{self.parser.get_http_version()}".encode()
            start = [self.parser.get_method(), self.url, version]
            fields = [b": ".join(each) for each in self.headers if each[0] != b"upgrade"]
            self._head_without_upgrade = b"\r\n".join([b" ".join(start), *fields, b"", b""])
            return
        super().on_headers_complete()
        self._is_in_body = True

    def on_message_complete(self) -> None:
        if self._head_without_upgrade:
            return
        self._is_receiving = self._is_in_body = False
        self._ticks = self._head_bytes = 0
        super().on_message_complete()

    def shutdown(self) -> None:
        """A request that has begun to arrive is still answered."""
        if self._is_in_body or not self._is_receiving:
            super().shutdown()

    def tick(self) -> None:
        self._ticks += 1
        seconds = self._ticks * TICK_SECONDS
        if self._is_receiving and seconds > REQUEST_SECONDS:
            cause = (
                "the body is shorter than its Content-Length, or comes too slowly"
                if self._is_in_body
                else "its headers did not end"
            )
            self._refuse(408, f"the request did not arrive within {REQUEST_SECONDS} s: {cause}")
        elif seconds > IDLE_SECONDS:  # also one that never sent a byte, or reads no answers
            self.transport.abort()

    def _refuse(self, status: int, reason: str) -> None:
        is_answered = self._is_in_body and self.cycle.response_started
        if not is_answered and not self.transport.is_closing():
            content = error_content(reason)
            head = (
                f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}\r\nconnection: close\r\n"
                f"content-type: application/json\r\ncontent-length: {len(content)}\r\n\r\n"
            )
            self.transport.write(head.encode() + content)
        if self.cycle:
            self.cycle.disconnected = True  # so that the application sends nothing more
        self._is_receiving = False
        self.transport.close()
