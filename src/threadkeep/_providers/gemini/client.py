"""Calls to Gemini through the google-genai SDK, on the Gemini API or on Vertex AI."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any

from pydantic import ValidationError

from threadkeep._errors import InputError
from threadkeep._plain import Json, plain
from threadkeep._providers.connection import READ_SECONDS, Operation, PairedConnection
from threadkeep._providers.fields import without
from threadkeep._providers.gemini.spelling import on_the_wire
from threadkeep._providers.stream import present

_ATTEMPTS = 3  # as the other SDKs make. This one makes one unless it is told otherwise.


class GeminiConnection(PairedConnection):
    client_attribute = "caches"

    def _construct(self, *, is_async: bool) -> Any:
        options = {"timeout": READ_SECONDS * 1000, "retry_options": {"attempts": _ATTEMPTS}}
        client = self._import("google.genai").Client(http_options=options)
        return client.aio if is_async else client

    def _resource(self, client: Any, operation: Operation, arguments: Json) -> tuple[Any, str]:
        return client.models, "count_tokens" if operation == "count" else "generate_content"

    def _call(self, client: Any, operation: Operation, arguments: Json) -> Any:
        resource, method = self._resource(client, operation, arguments)
        if operation != "count":
            arguments = self._checked(arguments)
        elif not resource.vertexai:
            arguments = _as_whole_request(arguments)
        return getattr(resource, method)(**arguments)

    def _open(self, client: Any, arguments: Json) -> Any:
        return client.models.generate_content_stream(**self._checked(arguments))

    def _checked(self, arguments: Json) -> Json:
        # The SDK would run tools itself, out of the log's sight.
        config = {**arguments["config"], "automatic_function_calling": {"disable": True}}
        try:
            config = self._import("google.genai.types").GenerateContentConfig(**config)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"The SDK refused the call to {self.errors.model}: "
                f"{'.'.join(map(str, first['loc']))}: {first['msg']}. Check the model's options."
            ) from None
        return {**arguments, "config": config}

    def _body(self, response: Any) -> Json:
        return present(plain(response, "response"))

    # The SDK sends a stream's request only when the first chunk is asked for.

    def events(self, arguments: Json) -> Generator[Json, None, None]:
        client = self._blocking_client()
        with self.errors.translated(client), closing(self._open(client, arguments)) as stream:
            if (first := next(stream, None)) is not None:
                yield self._body(first)
            with self.errors.reading_stream(client):
                yield from map(self._body, stream)

    async def _native_events(self, arguments: Json) -> AsyncGenerator[Json, None]:
        client = await self._loop_client()
        with self.errors.translated(client):
            async with aclosing(await self._open(client, arguments)) as stream:
                if (first := await anext(stream, None)) is not None:
                    yield self._body(first)
                with self.errors.reading_stream(client):
                    async for chunk in stream:
                        yield self._body(chunk)


def _as_whole_request(arguments: Json) -> Json:
    """The Gemini API counts a system prompt and tools only as fields of a whole request."""
    config = arguments["config"]
    if not (settings := on_the_wire(without(config, "http_options"))):
        return arguments
    model = f"models/{arguments['model'].removeprefix('models/')}"
    whole = {"model": model, "contents": arguments["contents"], **settings}
    options = {**config.get("http_options", {}), "extra_body": {"generateContentRequest": whole}}
    return {**arguments, "config": {"http_options": options}}
