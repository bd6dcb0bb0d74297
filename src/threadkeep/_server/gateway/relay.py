"""The network side of one call to the gateway: call the upstream, and pass its answer on."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import httpx2
from starlette.types import Send

from threadkeep import BudgetError, InputError, ModelError, NotFoundError, ThreadkeepError
from threadkeep._plain import Json, Refusal
from threadkeep._providers.errors import is_overflow, refuses_thinking
from threadkeep._providers.wire import Splicer, Wire
from threadkeep._server import logger
from threadkeep._server.gateway.events import (
    elements,
    event_in,
    frame_of,
    frames,
    is_last,
    object_in,
)
from threadkeep._server.gateway.pool import Pool
from threadkeep._server.gateway.turn import MOST_READS, Turn
from threadkeep._server.gateway.upstreams import Headers, passed_on
from threadkeep._server.http.encoding import encode_plain
from threadkeep._server.http.errors import HttpError

Post = Callable[[Headers, bytes], Awaitable[httpx2.Response]]

_OWN_HEADERS = (b"date", b"server")


class Answer:
    """The response to the client, which may be begun only once."""

    def __init__(self, send: Send, wire: Wire) -> None:
        self._send = send
        self.wire = wire
        self.status = 0
        self.is_events = False
        self.is_over = False
        self.headers: Headers = []
        """Ours, which go beside the upstream's."""

    async def begin(self, status: int, headers: Headers) -> None:
        if not self.status:
            self.status, headers = status, headers + self.headers
            await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        self.is_over = last
        if data or last:
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        """Send a whole body. In a stream that has begun, it can only be an error."""
        if self.is_events:
            error = object_in(body) or self.wire.error(status, "upstream_failed", f"HTTP {status}")
            body = frame_of(self.wire.error_event(error), self.wire.names_events)
        await self.begin(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, last=True)

    async def copy(self, response: httpx2.Response) -> None:
        """Pass a response on as it arrives, byte for byte."""
        try:
            length = [h for h in response.headers.raw if h[0].lower() == b"content-length"]
            headers = passed_on(response.headers.raw, *_OWN_HEADERS) + length
            await self.begin(response.status_code, headers)
            async for chunk in response.aiter_raw():
                await self.write(chunk)
            await self.write(b"", last=True)
        finally:
            await response.aclose()


class Relay:
    """Calls the model until it has a reply for the client, which is logged before its end goes."""

    def __init__(
        self, turn: Turn, pool: Pool, post: Post, headers: Headers, answer: Answer
    ) -> None:
        self._turn = turn
        self._wire = turn.wire
        self._pool = pool
        self._post = post
        self._headers = headers
        self._answer = answer
        self._splicer: Splicer | None = None
        self._retried: set[str] = set()
        self._sent: Json | None = None  # None for the client's own bytes

    async def run(self, request: Json | None, given: bytes) -> None:
        self._sent = request
        while not self._answer.is_over:
            if len(self._turn.responses) > MOST_READS + 1:
                raise HttpError(502, "model_failed", "The model kept reading results. Try again.")
            self._name_session()
            body = given if self._sent is None else encode_plain(self._sent)
            response = await self._post(self._headers, body)
            # Under the same key, the upstream would answer our next call with this one's reply.
            self._headers = [one for one in self._headers if b"idempotency" not in one[0]]
            try:
                headers = passed_on(response.headers.raw, b"content-encoding", *_OWN_HEADERS)
                kind, asked = response.headers.get("content-type", ""), self._turn.prompt.stream
                is_events = "text/event-stream" in kind.lower() if kind else asked == "events"
                if response.is_success and (is_events or asked == "array"):
                    await self._stream(response, headers, is_events)
                else:
                    await self._whole(response.status_code, headers, await response.aread())
            finally:
                await response.aclose()

    @property
    def _rewrites(self) -> bool:
        """Whether the client's answer may differ from the upstream's bytes."""
        return self._sent is not None and bool(self._turn.hidden or self._turn.prompt.previous)

    def _restored(self, value: Json) -> Json:
        prompt = self._turn.prompt
        return self._wire.restored(prompt, value) if prompt.previous else value

    def _name_session(self) -> None:
        id = quote(self._turn.thread.session.id, safe="~:/@")
        others = [one for one in self._answer.headers if one[0] != b"x-threadkeep-session"]
        self._answer.headers = [*others, (b"x-threadkeep-session", id.encode())]

    async def _whole(self, status: int, headers: Headers, body: bytes) -> None:
        if status >= 300:
            if await self._recovers(status, body.decode("utf-8", "replace")):
                return
        else:
            shown = await self._finish(response := object_in(body) or {})
            if shown is None:
                return
            if shown and self._rewrites and (restored := self._restored(shown)) != response:
                body = encode_plain(restored)
        self._name_session()
        await self._answer.whole(status, headers, body)

    async def _finish(self, response: Json) -> Json | None:
        """Log a response, and give the client's reply. With None, the next request is ready."""
        try:
            shown = await self._pool.finish(self._turn.finish, response)
        except (InputError, Refusal, NotFoundError) as error:
            # The reply is the client's even if we cannot read it, or its session was just deleted.
            logger.warning("A reply was passed on and not logged: %s", type(error).__name__)
            return response
        if shown is None:
            self._sent = await self._pool.run(self._turn.request)
        return shown

    async def _recovers(self, status: int | None, said: str) -> bool:
        """Make the request ready to be tried again, once for each refusal that we can mend."""
        if is_overflow(said, status):
            cause = "overflowed"
        elif refuses_thinking(ModelError(said, status=status)):
            cause = "thinking_refused"
        else:
            return False
        if self._sent is None or cause in self._retried or (status or 400) >= 500:
            return False
        self._retried.add(cause)
        try:
            mended = await self._pool.run(partial(self._turn.request, **{cause: True}))
        except BudgetError:
            return False
        is_new, self._sent = mended != self._sent, mended
        return is_new

    async def _stream(self, response: httpx2.Response, headers: Headers, is_events: bool) -> None:
        turn, wire, answer = self._turn, self._wire, self._answer
        if turn.hidden and self._splicer is None:
            self._splicer = wire.splicer(turn.hidden)
        await answer.begin(response.status_code, headers)
        answer.is_events = is_events
        assembler = wire.format.assembler()
        # Held while the prompt may yet be refused.
        opening: list[bytes] | None = [] if is_events else None
        ending: list[bytes] = []  # held until the reply is durable
        is_readable = True
        try:
            async for arrived in (frames if is_events else elements)(response.aiter_bytes()):
                ready: list[bytes] = []
                for frame in arrived:
                    event = event_in(frame)
                    problem = event and (assembler.failure(event) or event.get("error"))
                    if opening is not None and problem and await self._recovers(None, str(problem)):
                        return
                    ends = problem or ending or (wire.is_ending(event) if event else is_last(frame))
                    opens = opening is not None and bool(event and wire.is_opening(event))
                    if event and not event.get("error"):
                        try:
                            assembler.take(event)
                        except Refusal:
                            is_readable = False
                    if opening is not None and opens:
                        opening.append(frame)
                        continue
                    if event and opening is not None:
                        ready, opening = [*ready, *opening], None
                    (ending if ends or assembler.finished else ready).append(frame)
                await answer.write(b"".join(map(self._shown, ready)))
        except BaseException as error:
            if not (assembler.finished and isinstance(error, httpx2.HTTPError)):
                if assembler.begun:
                    await response.aclose()
                    with suppress(ThreadkeepError, Refusal):
                        partial_reply = assembler.response(whole=assembler.finished)
                        await self._pool.finish(turn.keep_partial, partial_reply)
                raise
        whole: Json = {}
        with suppress(Refusal):
            whole = assembler.response(whole=assembler.finished and is_readable)
        shown = await self._finish(whole) if assembler.begun else {}
        last = [*map(self._shown, opening or ())]
        if self._splicer and assembler.finished:
            last += (self._ended(self._splicer, frame, shown) for frame in ending)
            self._splicer.next_call()
        else:
            last += map(self._shown, ending)
        await answer.write(b"".join(last), last=shown is not None)

    def _shown(self, frame: bytes) -> bytes:
        if not self._rewrites or (event := event_in(frame)) is None:
            return frame
        if self._splicer:
            return self._framed(self._splicer.show(event))
        return frame if self._restored(event) == event else self._framed(event)

    def _ended(self, splicer: Splicer, frame: bytes, whole: Json | None) -> bytes:
        if (event := event_in(frame)) is None:
            return b"" if whole is None else frame
        return self._framed(splicer.end(event, whole))

    def _framed(self, event: Json | None) -> bytes:
        return frame_of(self._restored(event), self._wire.names_events) if event else b""
