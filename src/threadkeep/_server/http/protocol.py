"""HTTP/1.1 on httptools, with three things that uvicorn's protocol for it lacks.

It bounds a request's head, takes a path of over 64 KB, and reads the body of a request that offers
an upgrade, as Java's client and `curl --http2` do.
"""

from typing import Any
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from threadkeep._server.settings import MAX_HEAD_BYTES

_LONGEST_URL = 2**16 - 1  # that httptools can split


class Protocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unparsed = 0  # bytes since the last head ended, or the last piece of a body

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._unparsed += len(data)
        try:
            self._feed(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._refuse("Invalid HTTP request received.")
            return
        if self._unparsed > MAX_HEAD_BYTES:
            self._refuse(f"The request's path and headers are over {MAX_HEAD_BYTES:,} bytes.")

    def _feed(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = data[upgrade.args[0] :]
            # The parser stops at an offer to upgrade, so a new one reads the head without it.
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            lines = [b"%b %b HTTP/%b" % (method, self.url, version)]
            lines += (b"%b: %b" % header for header in self.headers if header[0] != b"upgrade")
            self.parser = httptools.HttpRequestParser(self)
            self.parser.feed_data(b"\r\n".join([*lines, b"", b""]))

    def _refuse(self, message: str) -> None:
        self.logger.warning(message)
        self.send_400_response(message)

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        if self.parser.should_upgrade():
            return
        if len(url := self.url) <= _LONGEST_URL:
            super().on_headers_complete()
            return
        path, _, query = url.partition(b"?")
        decoded, self.url = unquote(path.decode("ascii")), b"/"
        super().on_headers_complete()  # the task that it starts has not run yet
        self.scope.update({"path": decoded, "raw_path": path, "query_string": query})

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
