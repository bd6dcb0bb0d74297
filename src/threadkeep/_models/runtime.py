"""Lets logic around model calls be written once, as `async def`, and run either way."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import aclosing, closing, suppress
from typing import Any, Protocol, TypeVar

from threadkeep._errors import ContextOverflowError, InputError, ModelError
from threadkeep._messages.record import Record
from threadkeep._models import arguments
from threadkeep._models.completion import BrokenStreamError, Completion
from threadkeep._models.model import Model
from threadkeep._models.tracing import model_span
from threadkeep._plain import Json, Refusal
from threadkeep._providers.connection import Operation
from threadkeep._providers.errors import DamagedReplyError
from threadkeep._providers.parts import Usage
from threadkeep._providers.registry import PROVIDERS, one_of
from threadkeep._providers.stream import Assembler, Delta

T = TypeVar("T")


class OffLoop(Protocol):
    """Runs blocking code away from the event loop, as `Executor.run` does."""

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
        limit = arguments.output_limit(model, max_output)
        sent = arguments.to_generate(model, request, limit, schema)
        with model_span(model, request, limit) as span:
            with span.current():
                response = await self._send(model, "generate", sent)
            return span.report(_completion(model, response))

    async def stream(
        self,
        model: Model,
        request: Json,
        *,
        max_output: int | None = None,
        on_leaving: Callable[[Record], object] | None = None,
    ) -> AsyncGenerator[Delta | Completion, None]:
        """Deltas as they arrive, then the Completion. Close it if you leave early (`aclosing`).

        A failure after the first event raises BrokenStreamError, with what had arrived. If the
        stream is closed, cancelled or interrupted, `on_leaving` is given that instead.
        """
        limit = arguments.output_limit(model, max_output)
        sent = arguments.to_stream(model, request, limit)
        assembler = model._provider.format.assembler()
        with model_span(model, request, limit) as span:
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
            except BaseException:
                if on_leaving and assembler.begun:
                    with suppress(ModelError):  # what had arrived may make no sense yet
                        so_far = _assembled(model, assembler, False)
                        on_leaving(_record(model, so_far, incomplete=True))
                raise
            completion = span.report(_completion(model, _assembled(model, assembler, True)))
        yield completion

    async def count_tokens(self, model: Model, request: Json) -> int | None:
        """The provider's count of the prompt. None where it has none, or fails to give one."""
        if not model._provider.count_arguments:
            return None
        try:
            response = await self._send(model, "count", arguments.to_count(model, request))
        except ModelError:
            # The caller has an estimate, and a fault that matters shows in the call that follows.
            return None
        tokens = model._provider.read_count(response)
        return tokens if type(tokens) is int and tokens > 0 else None

    async def compact(self, model: Model, request: Json) -> Completion:
        """The provider's own compaction, now: in a call that generates or in one of its own.

        Raises InputError for a model with neither. A failed compaction may come as a
        reply with no Compaction part, which is returned so that its usage can be recorded.
        """
        if asking := model._provider.compaction_request:
            return await self.complete(model, {**asking, **request})
        if not model._provider.compact_arguments:
            able = one_of(sorted(f"{p.prefix}:" for p in PROVIDERS.values() if p.format.compacts))
            raise InputError(
                f"{model.name} has no compaction of its own. Use threadkeep's summaries, or an "
                f"{able} model."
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
    """Runs on asyncio, and its model calls can be cancelled. Storage runs in an executor."""

    def __init__(self, in_executor: OffLoop) -> None:
        self._in_executor = in_executor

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
        raise model._errors.unreadable("an event is not a JSON object")
    if problem := assembler.failure(event):
        raise model._errors.reported(problem)
    try:
        return assembler.take(event)
    except Refusal as refusal:
        raise model._errors.unreadable(str(refusal.as_error("an event"))) from None


def _assembled(model: Model, assembler: Assembler, whole: bool) -> Json:
    try:
        return assembler.response(whole=whole)
    except Refusal as refusal:
        raise model._errors.unreadable(str(refusal.as_error("the stream"))) from None


def _record(model: Model, response: Json, *, incomplete: bool = False) -> Record:
    record = Record(model._provider.format, response, True, incomplete)
    try:
        _ = record.outcome
    except Refusal as refusal:
        raise model._errors.unreadable(str(refusal.as_error("response"))) from None
    return record


def _completion(model: Model, response: Json) -> Completion:
    # Responses, and some gateways, report a failure inside a 200.
    if response.get("error"):
        raise model._errors.reported(response["error"])
    record = _record(model, response)
    outcome = record.outcome
    if outcome is None or outcome.stop is None:
        if reason := record.format.failure_reason(response):
            raise model._errors.gave_up(reason)
        raise model._errors.unreadable("it does not say how the reply ended.")
    return Completion(record, outcome.stop, record.usage or Usage(0, 0))
