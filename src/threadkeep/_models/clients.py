"""Connections through the official SDKs, which own authentication and retries."""

import importlib
import importlib.util
import inspect
import os
import sys
import threading
from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import closing
from typing import Any

from threadkeep._errors import InputError, missing_extra
from threadkeep._plain import Json, plain
from threadkeep._providers.base import without
from threadkeep._providers.connection import Connection, Operation
from threadkeep._providers.errors import reading_stream, translated, unreadable
from threadkeep._threads import call_detached, iterate_detached

_EXTRAS = {"converse": "bedrock", "openai-chat": "openai"}
_SDKS = {
    "anthropic": ["anthropic"],
    "bedrock": ["anthropic", "botocore"],
    "converse": ["boto3"],
    "openai": ["openai"],
    "openai-chat": ["openai"],
}
_CLIENT_ATTRIBUTES = {"converse": "converse", "openai": "responses", "openai-chat": "chat"}
_BETA_ARGUMENTS = {
    *("betas", "billing_policy", "compaction", "context_management", "fallback_credit_token"),
    *("fallbacks", "mcp_servers", "resumption", "server_timeout_minutes"),
}
_READ_SECONDS = 600
_CLAUDE_TOKENS_A_SECOND = 35  # the pace that Anthropic's SDK assumes


def connect(prefix: str, name: str, client: Any, async_client: Any) -> Connection:
    """Check the caller's clients, or that the SDK is there. Nothing is imported or contacted."""
    if client is None and async_client is None and not all(map(_is_installed, _SDKS[prefix])):
        raise _missing_sdk(prefix, name)
    for argument, given in (("client", client), ("async_client", async_client)):
        if given is None:
            continue
        if not hasattr(given, _CLIENT_ATTRIBUTES.get(prefix, "messages")):
            raise InputError(
                f"{argument}= is a {type(given).__name__}, which cannot call {name}. Pass a "
                "client of the SDK that the prefix names."
            )
        is_async = inspect.iscoroutinefunction(getattr(given, "close", None))
        if is_async != (argument == "async_client"):
            other = "async_client" if is_async else "client"
            raise InputError(f"Pass this {type(given).__name__} as {other}=, not {argument}=.")
    if prefix == "converse":
        if async_client is not None:
            raise InputError("boto3 has no async client. Pass client=, which runs on a thread.")
        return _Converse(prefix, name, client)
    kind = _OpenAI if prefix.startswith("openai") else _Anthropic
    return kind(prefix, name, client, async_client)


def _is_installed(module: str) -> bool:
    return bool(sys.modules.get(module) or importlib.util.find_spec(module))


def _missing_sdk(prefix: str, name: str) -> ImportError:
    return missing_extra(_EXTRAS.get(prefix, prefix), f"The model {name}")


class _Blocking(Connection):
    """A blocking client. It serves async callers from a thread."""

    def __init__(self, prefix: str, name: str, client: Any) -> None:
        self._prefix, self._name, self._client = prefix, name, client
        self._lock = threading.Lock()

    @abstractmethod
    def _new_client(self) -> Any: ...

    async def send_async(self, operation: Operation, arguments: Json) -> Json:
        return await call_detached(lambda: self.send(operation, arguments))

    def events_async(self, arguments: Json) -> AsyncGenerator[Json, None]:
        return iterate_detached(self.events(arguments))

    def _blocking_client(self) -> Any:
        with self._lock, translated(self._name):
            if self._client is None:
                self._client = self._new_client()
            return self._client

    def _import(self, module: str) -> Any:
        try:
            return importlib.import_module(module)
        except ImportError as error:
            raise _missing_sdk(self._prefix, self._name) from error


class _Converse(_Blocking):
    def _new_client(self) -> Any:
        session = self._import("boto3").Session(region_name=os.environ.get("AWS_REGION") or None)
        # botocore's defaults give up on a reply after 60 seconds, and keep only 10 connections.
        config = self._import("botocore.config").Config(
            read_timeout=_READ_SECONDS,
            connect_timeout=10,
            max_pool_connections=100,
            retries={"mode": os.environ.get("AWS_RETRY_MODE", "standard")},
        )
        return session.client("bedrock-runtime", config=config)

    def send(self, operation: Operation, arguments: Json) -> Json:
        client = self._blocking_client()
        with translated(self._name):
            call = client.count_tokens if operation == "count" else client.converse
            return without(call(**arguments), "ResponseMetadata")

    def events(self, arguments: Json) -> Generator[Json, None, None]:
        client = self._blocking_client()
        with translated(self._name):
            stream = client.converse_stream(**arguments)["stream"]
            with closing(stream), reading_stream(self._name):
                yield from stream


class _Paired(_Blocking):
    """Anthropic's or OpenAI's SDK, each of which has a blocking and an async client."""

    def __init__(self, prefix: str, name: str, client: Any, async_client: Any) -> None:
        super().__init__(prefix, name, client)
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
            raise InputError(f"{self._name} has only an async_client. Pass client= as well.")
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
            raise unreadable(self._name, "it is not a JSON object")
        return body

    def send(self, operation: Operation, arguments: Json) -> Json:
        client = self._blocking_client()
        with translated(self._name, client):
            return self._body(self._call(client, operation, arguments))

    def events(self, arguments: Json) -> Generator[Json, None, None]:
        client = self._blocking_client()
        with (
            translated(self._name, client),
            self._open(client, arguments) as stream,
            reading_stream(self._name, client),
        ):
            for event in stream:
                yield plain(event, "event")

    async def send_async(self, operation: Operation, arguments: Json) -> Json:
        if self._only_blocking:
            return await super().send_async(operation, arguments)
        client = await self._loop_client()
        with translated(self._name, client):
            return self._body(await self._call(client, operation, arguments))

    def events_async(self, arguments: Json) -> AsyncGenerator[Json, None]:
        return (super().events_async if self._only_blocking else self._native_events)(arguments)

    async def _native_events(self, arguments: Json) -> AsyncGenerator[Json, None]:
        client = await self._loop_client()
        with translated(self._name, client):
            async with await self._open(client, arguments) as stream:
                with reading_stream(self._name, client):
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
        with self._lock, translated(self._name):
            for ended in [known for known in list(self._by_loop) if known.is_closed()]:
                self._by_loop.pop(ended, None)
                self._closers.pop(ended, None)
            if loop not in self._by_loop:
                self._by_loop[loop] = self._construct(is_async=True)


async def _closing_with(
    loop: Any, clients: dict[Any, Any], closers: dict[Any, Any]
) -> AsyncGenerator[None, None]:
    """Closes a loop's client in time: asyncio finishes suspended generators before a loop ends."""
    try:
        yield
    finally:
        del closers[loop]
        await clients.pop(loop).close()


class _Anthropic(_Paired):
    def _construct(self, *, is_async: bool) -> Any:
        sdk = self._import("anthropic")
        if self._prefix == "anthropic":
            return sdk.AsyncAnthropic() if is_async else sdk.Anthropic()
        return sdk.AsyncAnthropicBedrock() if is_async else sdk.AnthropicBedrock()

    def _resource(self, client: Any, operation: Operation, arguments: Json) -> tuple[Any, str]:
        surface = client if _BETA_ARGUMENTS.isdisjoint(arguments) else client.beta
        return surface.messages, "count_tokens" if operation == "count" else "create"

    def _call(self, client: Any, operation: Operation, arguments: Json) -> Any:
        sdk = self._import("anthropic")
        if operation == "generate" and client.timeout == sdk.DEFAULT_TIMEOUT:
            # Without a timeout of ours, the SDK refuses to wait for a reply that may be long.
            seconds = max(_READ_SECONDS, arguments["max_tokens"] / _CLAUDE_TOKENS_A_SECOND)
            arguments = {"timeout": sdk.Timeout(seconds, connect=5.0), **arguments}
        return super()._call(client, operation, arguments)


class _OpenAI(_Paired):
    def _construct(self, *, is_async: bool) -> Any:
        sdk = self._import("openai")
        return sdk.AsyncOpenAI() if is_async else sdk.OpenAI()

    def _resource(self, client: Any, operation: Operation, arguments: Json) -> tuple[Any, str]:
        if self._prefix == "openai-chat":
            return client.chat.completions, "create"
        if operation == "count":
            return client.responses.input_tokens, "count"
        return client.responses, "compact" if operation == "compact" else "create"
