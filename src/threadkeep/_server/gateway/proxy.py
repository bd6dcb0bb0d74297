"""The middleware that takes every request under an upstream's name, and leaves the rest alone."""

import asyncio
import time
from functools import partial
from urllib.parse import unquote

import httpx2
from prometheus_client import Counter
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadkeep import InputError, OwnershipError
from threadkeep._plain import Json, Refusal
from threadkeep._providers.wire import Wire
from threadkeep._providers.wires import WIRES
from threadkeep._server import logger
from threadkeep._server.gate import record
from threadkeep._server.gateway.clients import identify
from threadkeep._server.gateway.events import object_in
from threadkeep._server.gateway.pool import Pool
from threadkeep._server.gateway.relay import Answer, Relay
from threadkeep._server.gateway.stored import StoredResponses
from threadkeep._server.gateway.thread import Client
from threadkeep._server.gateway.turn import Turn
from threadkeep._server.gateway.upstreams import Upstream, passed_on
from threadkeep._server.http.body import read_body
from threadkeep._server.http.encoding import encode_plain
from threadkeep._server.http.errors import HttpError, describe, forbidden
from threadkeep._server.service import Service


class Gateway:
    def __init__(
        self, app: ASGIApp, service: Service, upstreams: dict[str, Upstream], taken: set[str]
    ) -> None:
        self._app = app
        self._service = service
        self._upstreams = upstreams
        self._taken = taken
        self._pool = Pool()
        self._tokens = Counter(
            "threadkeep_gateway_tokens",
            "When only recording, the tokens of the requests as given, and as we would send them.",
            ["request"],
            registry=service.metrics.registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, partial(self._close_before_exit, send))
            return
        name, slash, rest = scope["raw_path"][1:].partition(b"/")
        upstream, path = self._upstreams.get(name.decode("latin-1")), slash + rest
        route = (upstream.path if upstream else "/" + unquote(name)) + unquote(path)
        wire = next((one for one in WIRES if one.route.search(route)), None)
        is_servers = unquote(name) in self._taken and route.count("/") > 3
        if upstream is None and (wire is None or is_servers):
            await self._app(scope, receive, send)
            return
        request, began = Request(scope, receive), time.perf_counter()
        telling = (one for one in WIRES if (one.telling_header or "") in request.headers)
        answer = Answer(send, wire or next(telling, WIRES[0]))
        with self._service.metrics.in_flight.track_inprogress():
            try:
                await self._answer(request, upstream, path, wire, answer)
            except ClientDisconnect:
                answer.status = answer.status or 499
            except Exception as error:  # noqa: BLE001 (uvicorn would log its text)
                is_upstreams = upstream and isinstance(error, httpx2.HTTPError)
                await _fail(answer, upstream.failure(error) if upstream and is_upstreams else error)
            finally:
                label = f"/{upstream.name}/{wire.format.name if wire else '*'}" if upstream else "-"
                seconds = time.perf_counter() - began
                record(self._service.metrics, scope["method"], label, answer.status, seconds)

    async def _close_before_exit(self, send: Send, message: Message) -> None:
        if message["type"] == "lifespan.shutdown.complete":
            await asyncio.gather(*(one.close() for one in self._upstreams.values()))
        await send(message)

    async def _answer(
        self,
        request: Request,
        upstream: Upstream | None,
        path: bytes,
        wire: Wire | None,
        answer: Answer,
    ) -> None:
        client = await identify(request, self._service, upstream.name if upstream else "")
        if upstream is None:
            names = ", ".join(f"/{name}" for name in self._upstreams)
            raise HttpError(404, "not_found", f"Start the path with an upstream's name: {names}.")
        url = upstream.url_for(path, request.scope["query_string"])
        body = await read_body(request, self._service.settings.max_body)
        work = asyncio.create_task(
            self._forward(request, client, upstream, url, body, wire, answer)
        )
        left = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
        finally:
            left.cancel()
            if not (work.done() or answer.is_over):
                work.cancel()
            await asyncio.wait([work])
        if work.cancelled():
            raise ClientDisconnect
        work.result()

    async def _forward(
        self,
        request: Request,
        client: Client,
        upstream: Upstream,
        url: httpx2.URL,
        body: bytes,
        wire: Wire | None,
        answer: Answer,
    ) -> None:
        if client.has_user_token:
            await self._pool.run(self._refuse_others, client, request, url, body)
        begun = None
        if wire and request.method == "POST":
            begun = await self._pool.run(self._begin, client, wire, url, body)
            answer.headers += [] if begun else [(b"x-threadkeep-logged", b"false")]
        if begun is None:
            headers = passed_on(request.headers.raw)
            await answer.copy(await upstream.send(request.method, url, headers, body))
            return
        turn, built = begun
        if turn.tokens:
            given, ours = turn.tokens
            self._tokens.labels("given").inc(given)
            self._tokens.labels("ours").inc(ours)
            answer.headers.append((b"x-threadkeep-tokens", b"%d" % given))
            answer.headers.append((b"x-threadkeep-tokens-saved", b"%d" % (given - ours)))
            logger.info("Sent about %d tokens as given, and would have sent %d.", given, ours)
        # The reply has to be read here, so it may not come in an encoding that only the client has.
        headers = passed_on(request.headers.raw, b"accept-encoding")
        headers.append((b"accept-encoding", b"gzip"))
        post = partial(upstream.send, "POST", url)
        await Relay(turn, self._pool, post, headers, answer).run(built, body)

    def _begin(
        self, client: Client, wire: Wire, url: httpx2.URL, given: bytes
    ) -> tuple[Turn, Json | None] | None:
        """Log a request, and build ours. One that we cannot read is the upstream's to judge."""
        store, settings = self._service.store, self._service.settings
        try:
            if (body := object_in(given)) is None:
                raise Refusal("is not a JSON object.")
            prompt = wire.read(url.path, url.query.decode("latin-1"), body)
            turn = Turn(store, client, wire, body, prompt, settings.policy, settings.record_only)
        except OwnershipError:
            raise forbidden("That session is another user's or app's. Name another.") from None
        except (Refusal, InputError, RecursionError):
            logger.warning("A request that could not be read was passed on, and not logged.")
            return None
        return turn, turn.first_request()

    def _refuse_others(
        self, client: Client, request: Request, url: httpx2.URL, body: bytes
    ) -> None:
        given = object_in(body)
        is_json = "json" in request.headers.get("content-type", "")
        if "content-encoding" in request.headers or (body and is_json and given is None):
            raise InputError("With a user's token, a body must be a JSON object, uncompressed.")
        ids = [id for wire in WIRES for id in wire.named_ids(given or {})]
        ids += [*url.path.split("/"), *(value for _, value in url.params.multi_items())]
        StoredResponses(self._service.store, client).refuse_others(ids)


async def _fail(answer: Answer, error: Exception) -> None:
    """Answer with an error of ours, in the protocol's own form. Its words say whose it is."""
    status, said = describe(error, trusted=False)
    if answer.is_over or (answer.status and not answer.is_events):
        return  # uvicorn drops the connection, which tells the client that the body is cut
    code, message = f"threadkeep_{said['code']}", f"threadkeep gateway: {said['message']}"
    extra = error.headers if isinstance(error, HttpError) else None
    headers = [(name.lower().encode(), value.encode()) for name, value in (extra or {}).items()]
    headers += [(b"content-type", b"application/json"), (b"x-threadkeep-error", code.encode())]
    await answer.whole(status, headers, encode_plain(answer.wire.error(status, code, message)))
