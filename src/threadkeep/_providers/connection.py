"""The port between a model and whatever answers for it, and the bases of the SDKs' connections.

The official SDKs own authentication and retries.
"""

import importlib
import importlib.util
import inspect
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from threadkeep._errors import InputError, missing_extra
from threadkeep._plain import Json, plain
from threadkeep._threads import call_detached, iterate_detached

if TYPE_CHECKING:
    from threadkeep._providers.errors import CallErrors

READ_SECONDS = 600

Operation = Literal["generate", "count", "compact"]


class Connection(ABC):
    """Takes the keyword arguments of an SDK's call, and gives plain JSON. Raises ModelError."""

    @abstractmethod
    def send(self, operation: Operation, arguments: Json) -> Json: ...

    @abstractmethod
    async def send_async(self, operation: Operation, arguments: Json) -> Json: ...

    @abstractmethod
    def events(self, arguments: Json) -> Generator[Json, None, None]:
        """The provider's stream events. Closing the generator closes the response."""

    @abstractmethod
    def events_async(self, arguments: Json) -> AsyncGenerator[Json, None]: ...


class BlockingConnection(Connection):
    """A connection through a blocking client. It serves async callers from a thread."""

    client_attribute: ClassVar[str]  # tells this SDK's clients from those of another
    has_async_client: ClassVar[bool] = False

    def __init__(self, errors: "CallErrors", client: Any, async_client: Any) -> None:
        """Check the caller's clients, or that the SDK is there. Nothing is imported or called."""
        self.errors, self._client, self._lock = errors, client, threading.Lock()
        modules = errors.provider.sdk_modules if client is None and async_client is None else ()
        if not all(sys.modules.get(name) or importlib.util.find_spec(name) for name in modules):
            raise self._missing_sdk()
        for argument, given in (("client", client), ("async_client", async_client)):
            if given is not None:
                self._check_client(argument, given)
        if async_client is not None and not self.has_async_client:
            sdk = errors.provider.sdk_modules[0]
            raise InputError(f"{sdk} has no async client. Pass client=, which runs on a thread.")

    def _check_client(self, argument: str, given: object) -> None:
        kind = type(given).__name__
        if not hasattr(given, self.client_attribute):
            raise InputError(
                f"{argument}= is a {kind}, which cannot call {self.errors.model}. Pass a client "
                "of the SDK that the prefix names."
            )
        is_async = inspect.iscoroutinefunction(_closer(given))
        if is_async != (argument == "async_client"):
            other = "async_client" if is_async else "client"
            raise InputError(f"Pass this {kind} as {other}=, not {argument}=.")

    def _missing_sdk(self) -> ImportError:
        return missing_extra(self.errors.provider.extra, f"The model {self.errors.model}")

    @abstractmethod
    def _new_client(self) -> Any: ...

    async def send_async(self, operation: Operation, arguments: Json) -> Json:
        return await call_detached(lambda: self.send(operation, arguments))

    def events_async(self, arguments: Json) -> AsyncGenerator[Json, None]:
        return iterate_detached(self.events(arguments))

    def _blocking_client(self) -> Any:
        with self._lock, self.errors.translated():
            if self._client is None:
                self._client = self._new_client()
            return self._client

    def _import(self, module: str) -> Any:
        try:
            return importlib.import_module(module)
        except ImportError as error:
            raise self._missing_sdk() from error


class PairedConnection(BlockingConnection):
    """A connection through an SDK like Anthropic's or OpenAI's, which has an async client too."""

    has_async_client = True

    def __init__(self, errors: "CallErrors", client: Any, async_client: Any) -> None:
        super().__init__(errors, client, async_client)
        self._async_client = async_client
        # A client made from the environment might reach another account than the caller's does.
        self._only_blocking = client is not None and async_client is None
        self._by_loop: dict[Any, Any] = {}
        self._closers: dict[Any, AsyncGenerator[None, None]] = {}

    @abstractmethod
    def _construct(self, *, is_async: bool) -> Any: ...

    @abstractmethod
    def _resource(self, client: Any, operation: Operation, arguments: Json) -> tuple[Any, str]:
        """The part of the client that does this, and its method's name."""

    def _new_client(self) -> Any:
        if self._async_client is not None:
            raise InputError(f"{self.errors.model} has only an async_client. Pass client= as well.")
        return self._construct(is_async=False)

    def _call(self, client: Any, operation: Operation, arguments: Json) -> Any:
        # The raw body is stored, not the SDK's reading of it.
        resource, method = self._resource(client, operation, arguments)
        return getattr(resource.with_raw_response, method)(**arguments)

    def _open(self, client: Any, arguments: Json) -> Any:
        return self._resource(client, "generate", arguments)[0].create(**arguments, stream=True)

    def _body(self, response: Any) -> Json:
        body = response.http_response.json()
        if not isinstance(body, dict):
            raise self.errors.unreadable("it is not a JSON object")
        return body

    def send(self, operation: Operation, arguments: Json) -> Json:
        client = self._blocking_client()
        with self.errors.translated(client):
            return self._body(self._call(client, operation, arguments))

    def events(self, arguments: Json) -> Generator[Json, None, None]:
        client = self._blocking_client()
        with (
            self.errors.translated(client),
            self._open(client, arguments) as stream,
            self.errors.reading_stream(client),
        ):
            for event in stream:
                yield plain(event, "event")

    async def send_async(self, operation: Operation, arguments: Json) -> Json:
        if self._only_blocking:
            return await super().send_async(operation, arguments)
        client = await self._loop_client()
        with self.errors.translated(client):
            return self._body(await self._call(client, operation, arguments))

    def events_async(self, arguments: Json) -> AsyncGenerator[Json, None]:
        return (super().events_async if self._only_blocking else self._native_events)(arguments)

    async def _native_events(self, arguments: Json) -> AsyncGenerator[Json, None]:
        client = await self._loop_client()
        with self.errors.translated(client):
            async with await self._open(client, arguments) as stream:
                with self.errors.reading_stream(client):
                    async for event in stream:
                        yield plain(event, "event")

    async def _loop_client(self) -> Any:
        """A client for the running loop, since connections belong to the loop that opened them."""
        import asyncio

        if self._async_client is not None:
            return self._async_client
        loop = asyncio.get_running_loop()
        if loop not in self._closers:
            # Importing an SDK takes about a second, too long to block the loop.
            await call_detached(lambda: self._add_client(loop))
            if loop not in self._closers:
                self._closers[loop] = _closing_with(loop, self._by_loop, self._closers)
                await anext(self._closers[loop])
        return self._by_loop[loop]

    def _add_client(self, loop: Any) -> None:
        with self._lock, self.errors.translated():
            for ended in [known for known in list(self._by_loop) if known.is_closed()]:
                self._by_loop.pop(ended, None)
                self._closers.pop(ended, None)
            if loop not in self._by_loop:
                self._by_loop[loop] = self._construct(is_async=True)


def _closer(client: object) -> Any:
    return getattr(client, "close", None) or getattr(client, "aclose", None)


async def _closing_with(
    loop: Any, clients: dict[Any, Any], closers: dict[Any, Any]
) -> AsyncGenerator[None, None]:
    """Closes a loop's client in time: asyncio finishes suspended generators before a loop ends."""
    try:
        yield
    finally:
        del closers[loop]
        await _closer(clients.pop(loop))()
