"""The loopback server: every provider's HTTP API on one local port."""

import contextlib
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any, Self

from threadkeep._errors import ThreadkeepError
from threadkeep.testing._providers.base import (
    RefusalError,
    SimulatedApi,
    encoded,
    new_id,
    scripted_error,
)
from threadkeep.testing._providers.registry import APIS, unrouted

from ._cache import PromptCache
from ._prompt import PromptReader, quarter_of_characters
from ._script import Fault, Received, Script, Steps


class LoopbackServer:
    """Anthropic, Bedrock, Gemini and OpenAI on 127.0.0.1, with their rules and a scripted model.

    `script` is a list of replies and faults, or a function of the received request that returns
    one; the function may run on several threads at once. Without a script, every reply is "OK".
    `window` is the largest prompt accepted, by `count_tokens`. `bind_thinking` and `cache_minimum`
    override what the model's name implies. `clock` gives the seconds by which the cache expires.

    The server runs inside a `with` block. An exception in the script is sent to the client as a
    400, and raised again when the block ends.

    It serves replies, streams and token counts, and OpenAI's compaction and embeddings. Refused
    requests, counts and embeddings use no step of the script. A request that only compacts uses
    one, whose text is the summary.
    """

    requests: list[Received]

    def __init__(
        self,
        script: Steps | None = None,
        *,
        window: int = 200_000,
        count_tokens: Callable[[str], int] = quarter_of_characters,
        bind_thinking: bool | None = None,
        cache_minimum: int | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.requests = []
        shared = Script(script), PromptReader(count_tokens), PromptCache(clock, cache_minimum)
        self._apis = {kind: kind(*shared, window, bind_thinking) for kind in APIS}
        self._listener: _Listener | None = None

    def __enter__(self) -> Self:
        if self._listener:
            raise ThreadkeepError("This LoopbackServer is already running: enter it only once.")
        self._listener = _Listener(self._apis, self.requests)
        # The interval bounds how long leaving the block takes.
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        listener, self._listener = self._running(), None
        listener.closing.set()
        listener.shutdown()
        listener.server_close()
        if listener.failures:
            raise listener.failures[0]

    @property
    def url(self) -> str:
        """The base URL for Anthropic, Bedrock and Gemini clients. OpenAI's adds "/v1"."""
        return f"http://127.0.0.1:{self._running().server_address[1]}"

    @property
    def env(self) -> dict[str, str]:
        """Environment variables that point every SDK here, with dummy credentials."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "loopback",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "loopback",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GOOGLE_VERTEX_BASE_URL": self.url,
            "GOOGLE_API_KEY": "loopback",
            "GOOGLE_GENAI_USE_VERTEXAI": "false",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "AWS_ACCESS_KEY_ID": "loopback",
            "AWS_SECRET_ACCESS_KEY": "loopback",
            "AWS_SESSION_TOKEN": "loopback",
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def _running(self) -> "_Listener":
        if self._listener is None:
            raise ThreadkeepError("This LoopbackServer is not running: use it in a `with` block.")
        return self._listener


# Not http.server's HTTPServer, which looks its own name up in the DNS.
class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, apis: Mapping[type, SimulatedApi], requests: list[Received]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.apis = apis
        self.requests = requests
        self.closing = threading.Event()
        self.failures: list[BaseException] = []


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener
    api: SimulatedApi

    def handle(self) -> None:
        # A client that times out or cancels hangs up; that is its test's business.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: `requests` is the log."""

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received("", self.path, headers, {})
        payload = self.rfile.read(int(headers.get("content-length", 0)))
        try:
            try:
                self._decode(request, payload)
            finally:
                self.server.requests.append(request)
            body, fault = self.api.respond(request)
            frames = self.api.frames(request, body, fault) if request.stream and body else []
            whole = encoded(body or {}, fault)
        except RefusalError as refusal:
            request.violations += refusal.reasons
            self._refuse(request, refusal)
            return
        # pytest's own failures are not Exceptions. A 400 keeps the SDKs from retrying.
        except BaseException as failure:  # noqa: BLE001
            self.server.failures.append(failure)
            self._refuse(request, RefusalError(f"The loopback server failed: {failure!r}"))
            return
        request.response = body
        if self.server.closing.wait(fault.delay):
            self.close_connection = True
        elif body is None:
            self._refuse(request, scripted_error(fault.status or 500))
        elif request.stream:
            self._stream(frames, fault)
        else:
            self._send(200, {}, whole, broken=fault.break_stream_after is not None)

    def _decode(self, request: Received, payload: bytes) -> None:
        path = self.path.partition("?")[0]
        for api in self.server.apis.values():
            if operation := api.route(path, payload):
                self.api, request.format, request.operation = api, api.format, operation
                return api.decode(request, payload)
        self.api = self.server.apis[unrouted(path)]
        raise RefusalError(f"path: the loopback server does not serve {path}", status=404)

    def _refuse(self, request: Received, refusal: RefusalError) -> None:
        headers, body = self.api.error(refusal)
        request.response = body
        self._send(refusal.status, headers, encoded(body, Fault()))

    def _send(
        self, status: int, headers: Mapping[str, str], payload: bytes, *, broken: bool = False
    ) -> None:
        framing = {"Content-Type": "application/json", "Content-Length": str(len(payload))}
        self._begin(status, {**headers, **framing})
        self.wfile.write(payload[: len(payload) // 2] if broken else payload)

    def _stream(self, frames: list[bytes], fault: Fault) -> None:
        self._begin(200, {"Content-Type": self.api.stream_type, "Transfer-Encoding": "chunked"})
        for frame in frames:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(frame), frame))
            if self.server.closing.wait(fault.pause):
                return
        if fault.break_stream_after is None or fault.status:
            self.wfile.write(b"0\r\n\r\n")

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        ids = dict.fromkeys(("request-id", "x-request-id", "x-amzn-RequestId"), new_id("req"))
        # One request a connection, so that no thread outlives the server waiting on a client.
        for name, value in {**headers, **ids, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
