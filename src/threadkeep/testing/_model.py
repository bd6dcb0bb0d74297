"""A scripted model in the same process: the loopback server's provider, without the server."""

import json
import time
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from threadkeep._errors import InputError, ModelError
from threadkeep._models.model import Model
from threadkeep._providers.connection import Connection, Operation
from threadkeep._providers.errors import CallErrors, DamagedReplyError
from threadkeep._providers.parts import to_json
from threadkeep._providers.registry import PROVIDERS, FormatName, format_named
from threadkeep.testing._providers.base import (
    RefusalError,
    SimulatedApi,
    scripted_error,
)
from threadkeep.testing._providers.registry import APIS

from ._cache import PromptCache
from ._prompt import PromptReader, quarter_of_characters
from ._script import Fault, Json, Received, Script, Steps


class ScriptedModel(Model):
    """A Model that answers from a script, with no SDK and no socket.

    It takes LoopbackServer's scripts and options, and refuses what that refuses. `requests` lists
    what it was sent. With no SDK to retry, each Fault raises at once. An exception in a script
    function reaches the caller as it is. `name`, such as "anthropic:claude-opus-5", sets the format
    and that model's rules.
    """

    requests: list[Received]

    def __init__(
        self,
        script: Steps | None = None,
        *,
        format: FormatName | None = None,
        name: str | None = None,
        window: int | None = None,
        max_output: int | None = None,
        count_tokens: Callable[[str], int] = quarter_of_characters,
        bind_thinking: bool | None = None,
        cache_minimum: int | None = None,
        clock: Callable[[], float] = time.monotonic,
        **options: Any,
    ) -> None:
        self.requests = []
        shared = Script(script), PromptReader(count_tokens), PromptCache(clock, cache_minimum)
        self._apis = [kind(*shared, window or 200_000, bind_thinking) for kind in APIS]
        wanted = format_named(format or "anthropic")
        prefix = next(known.prefix for known in PROVIDERS.values() if known.format is wanted)
        super().__init__(
            name or f"{prefix}:scripted", window=window, max_output=max_output, **options
        )
        if format not in (None, self.format):
            raise InputError(f"{name} does not speak the format {format!r}. Give only the name.")

    def _connect(self, client: Any, async_client: Any) -> Connection:
        for api in self._apis:
            if api.format == self.format:
                return _Scripted(self, api, self._errors)
        raise InputError(f"The format {self.format} is not simulated. Script another model.")


class _Scripted(Connection):
    def __init__(self, model: ScriptedModel, api: SimulatedApi, errors: CallErrors) -> None:
        self._errors = errors
        self._model = model
        self._api = api

    def send(self, operation: Operation, arguments: Json) -> Json:
        request, fault = self._receive(operation, arguments, stream=False)
        time.sleep(fault.delay)
        return self._whole(request, fault)

    async def send_async(self, operation: Operation, arguments: Json) -> Json:
        import asyncio

        request, fault = self._receive(operation, arguments, stream=False)
        await asyncio.sleep(fault.delay)
        return self._whole(request, fault)

    def events(self, arguments: Json) -> Generator[Json, None, None]:
        request, fault = self._receive("generate", arguments, stream=True)
        time.sleep(fault.delay)
        for event in self._streamed(request, fault):
            yield event
            time.sleep(fault.pause)

    async def events_async(self, arguments: Json) -> AsyncGenerator[Json, None]:
        import asyncio

        request, fault = self._receive("generate", arguments, stream=True)
        await asyncio.sleep(fault.delay)
        for event in self._streamed(request, fault):
            yield event
            await asyncio.sleep(fault.pause)

    def _receive(
        self, operation: Operation, arguments: Json, *, stream: bool
    ) -> tuple[Received, Fault]:
        model = self._model
        sent = {key: value for key, value in arguments.items() if key != "timeout"}
        body = _copied(sent)
        body |= body.pop("extra_body", None) or {}
        body.pop("extra_query", None)
        headers = {key.lower(): value for key, value in body.pop("extra_headers", {}).items()}
        if betas := body.pop("betas", None):
            headers["anthropic-beta"] = ",".join(betas)
        request = Received(model.format, "", headers, body, model.id, operation, stream)
        self._api.from_sdk(request)
        model.requests.append(request)
        try:
            request.response, fault = self._api.respond(request)
        except RefusalError as refusal:
            request.violations += refusal.reasons
            raise self._error(request, refusal) from None
        return request, fault

    def _body(self, request: Received, fault: Fault) -> Json:
        if request.response is None:
            raise self._error(request, scripted_error(fault.status or 500))
        if fault.malformed:
            raise self._errors.unreadable("it is not JSON")
        return request.response

    def _whole(self, request: Received, fault: Fault) -> Json:
        body = self._body(request, fault)
        if fault.break_stream_after is not None:
            raise self._errors.unreadable("the connection dropped halfway")
        return _copied(body)

    def _streamed(self, request: Received, fault: Fault) -> Generator[Json, None, None]:
        events = list(self._api.events(request, self._body(request, fault)))
        for name, data in events[: fault.break_stream_after]:
            yield _copied(self._api.to_sdk(name, data))
        if fault.status:
            error = self._errors.reported(str(scripted_error(fault.status)), fault.status)
            raise DamagedReplyError(str(error), status=fault.status)
        if fault.break_stream_after is not None:
            raise DamagedReplyError(f"The connection to {self._model.name} dropped. Try again.")

    def _error(self, request: Received, refusal: RefusalError) -> ModelError:
        request.response = self._api.error(refusal)[1]
        return self._errors.reported(request.response, refusal.status)


def _copied(value: Json) -> Json:
    """As it would cross the wire."""
    copy: Json = json.loads(to_json(value))
    return copy
