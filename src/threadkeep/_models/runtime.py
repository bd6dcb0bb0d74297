"""Lets logic around model calls be written once, as `async def`, and run either way."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import aclosing, closing
from typing import Any, Protocol, TypeVar

from threadkeep._errors import ContextOverflowError, InputError, ModelError
from threadkeep._messages.record import Record
from threadkeep._messages.streams import Assembler, Delta, assembler_for
from threadkeep._models import arguments
from threadkeep._models.completion import BrokenStreamError, Completion, DamagedReplyError
from threadkeep._models.model import Model
from threadkeep._models.tracing import model_span
from threadkeep._plain import Json, Refusal
from threadkeep._providers.connection import Operation
from threadkeep._providers.errors import reported, unreadable
from threadkeep._providers.parts import Usage
from threadkeep._providers.registry import format_named

T = TypeVar("T")


class Hop(Protocol):
    def __call__(self, work: Callable[[], T], /) -> Awaitable[T]: ...


class Runtime(ABC):
    """Model calls and storage calls. Code written against it must await nothing else.

    A `request` is what `context.request` gives, and may also hold `betas`, `context_management`
    or `compaction`. It is never changed. Calls raise ModelError once the SDK's own retries are
    spent, and ContextOverflowError for a prompt that is too long.
    """

    @abstractmethod
    async def storage(self, work: Callable[[], T]) -> T:
        """Run blocking storage code."""

    @abstractmethod
    async def _send(self, model: Model, operation: Operation, sent: Json) -> Json: ...

    @abstractmethod
    def _events(self, model: Model, sent: Json) -> AsyncGenerator[Json, None]: ...

    async def complete(
        self,
        model: Model,
        request: Json,
        *,
        max_output: int | None = None,
        schema: Json | None = None,
    ) -> Completion:
        """One whole reply. `schema` is a JSON schema for the provider to hold its text to."""
        sent = arguments.to_generate(model, request, max_output, schema)
        with model_span(model, request, arguments.output_limit(model, max_output)) as span:
            with span.current():
                response = await self._send(model, "generate", sent)
            return span.report(_completion(model, response))

    async def stream(
        self, model: Model, request: Json, *, max_output: int | None = None
    ) -> AsyncGenerator[Delta | Completion, None]:
        """Deltas as they arrive, then the Completion. Close it if you leave early (`aclosing`).

        A failure after the first event raises BrokenStreamError, with what had arrived.
        """
        sent = arguments.to_stream(model, request, max_output)
        assembler = assembler_for(model.format)
        with model_span(model, request, arguments.output_limit(model, max_output)) as span:
            try:
                async with aclosing(span.over(self._events(model, sent))) as events:
                    async for event in events:
                        for delta in _take(model, assembler, event):
                            yield delta
                if not assembler.finished:
                    raise DamagedReplyError(f"{model.name} ended its stream early. Try again.")
            except ModelError as error:
                if not assembler.begun or isinstance(error, ContextOverflowError):
                    raise
                partial = _record(model, _assembled(model, assembler, False), incomplete=True)
                message = f"The reply broke off. {error}"
                raise BrokenStreamError(message, record=partial, status=error.status) from error
            completion = span.report(_completion(model, _assembled(model, assembler, True)))
        yield completion

    async def count_tokens(self, model: Model, request: Json) -> int | None:
        """The provider's count of the prompt. None where it has none, or fails to give one."""
        if (sent := arguments.to_count(model, request)) is None:
            return None
        try:
            response = await self._send(model, "count", sent)
        except ModelError:
            # The caller has an estimate, and a fault that matters shows in the call that follows.
            return None
        tokens = response.get("input_tokens", response.get("inputTokens"))
        return tokens if type(tokens) is int and tokens > 0 else None

    async def compact(self, model: Model, request: Json) -> Completion:
        """The provider's own compaction, now: Anthropic's on demand, or `responses.compact`.

        Raises InputError for a model with neither. Anthropic reports a failed compaction as a
        reply with no Compaction part, which is returned so that its usage can be recorded.
        """
        if model.format == "anthropic":
            return await self.complete(model, arguments.asking_for_compaction(request))
        if model.format != "openai-responses":
            raise InputError(
                f"{model.name} has no compaction of its own. Use threadkeep's summaries, or an "
                "anthropic:, bedrock: or openai: model."
            )
        with model_span(model, request, None) as span:
            with span.current():
                response = await self._send(model, "compact", arguments.to_compact(model, request))
            return span.report(_completion(model, response))


class SyncRuntime(Runtime):
    """Blocks and never suspends. Drive it with `run_sync` or `iterate_sync`."""

    async def storage(self, work: Callable[[], T]) -> T:
        return work()

    async def _send(self, model: Model, operation: Operation, sent: Json) -> Json:
        return model._connection.send(operation, sent)

    async def _events(self, model: Model, sent: Json) -> AsyncGenerator[Json, None]:
        with closing(model._connection.events(sent)) as events:
            for event in events:
                yield event


class AsyncRuntime(Runtime):
    """Runs on asyncio, and its model calls can be cancelled. `hop` runs storage off the loop."""

    def __init__(self, hop: Hop) -> None:
        self._in_executor = hop

    async def storage(self, work: Callable[[], T]) -> T:
        return await self._in_executor(work)

    async def _send(self, model: Model, operation: Operation, sent: Json) -> Json:
        return await model._connection.send_async(operation, sent)

    def _events(self, model: Model, sent: Json) -> AsyncGenerator[Json, None]:
        return model._connection.events_async(sent)


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that uses a SyncRuntime. It needs no loop, and disturbs none."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    coroutine.close()
    raise RuntimeError("Code under a SyncRuntime awaited something that needs an event loop.")


def iterate_sync(generator: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """The items of an async generator that uses a SyncRuntime. Closing this closes that."""
    try:
        while True:
            try:
                item = run_sync(generator.asend(None))
            except StopAsyncIteration:
                return
            yield item
    finally:
        run_sync(generator.aclose())


def _take(model: Model, assembler: Assembler, event: Json) -> list[Delta]:
    if not isinstance(event, dict):
        raise unreadable(model.name, "an event is not a JSON object")
    if event.get("type") == "error":
        raise reported(model.name, event)
    if event.get("type") == "response.failed":
        response = event.get("response")
        problem = response.get("error") if isinstance(response, dict) else None
        raise reported(model.name, problem or "no reason was given")
    try:
        return assembler.take(event)
    except Refusal as refusal:
        raise unreadable(model.name, str(refusal.as_error("an event"))) from None


def _assembled(model: Model, assembler: Assembler, whole: bool) -> Json:
    try:
        return assembler.response(whole=whole)
    except Refusal as refusal:
        raise unreadable(model.name, str(refusal.as_error("the stream"))) from None


def _record(model: Model, response: Json, *, incomplete: bool = False) -> Record:
    record = Record(format_named(model.format), response, True, incomplete)
    try:
        _ = record.outcome
    except Refusal as refusal:
        raise unreadable(model.name, str(refusal.as_error("response"))) from None
    return record


def _completion(model: Model, response: Json) -> Completion:
    # Responses, and some gateways, report a failure inside a 200.
    if response.get("error"):
        raise reported(model.name, response["error"])
    record = _record(model, response)
    outcome = record.outcome
    if outcome is None or outcome.stop is None:
        raise unreadable(model.name, "it does not say how the reply ended.")
    return Completion(record, outcome.stop, outcome.usage or Usage(0, 0))
