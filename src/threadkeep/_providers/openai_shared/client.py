"""Calls through OpenAI's SDK."""

from typing import Any
from urllib.parse import urlsplit

from threadkeep._plain import Json
from threadkeep._providers.base import EmbeddingModel
from threadkeep._providers.connection import Operation, PairedConnection
from threadkeep._providers.openai_shared.profile import CHAT_PROFILE
from threadkeep._providers.profile import facts_of

_OPENAI_HOSTS = (".openai.com", ".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")


class OpenAIConnection(PairedConnection):
    def _construct(self, *, is_async: bool) -> Any:
        sdk = self._import("openai")
        return sdk.AsyncOpenAI() if is_async else sdk.OpenAI()


class ChatConnection(OpenAIConnection):
    client_attribute = "chat"

    def _resource(self, client: Any, operation: Operation, arguments: Json) -> tuple[Any, str]:
        return client.chat.completions, "create"

    def _call(self, client: Any, operation: Operation, arguments: Json) -> Any:
        return super()._call(client, operation, _with_limit_named(client, arguments))

    def _open(self, client: Any, arguments: Json) -> Any:
        return super()._open(client, _with_limit_named(client, arguments))


def _with_limit_named(client: Any, arguments: Json) -> Json:
    """OpenAI's reasoning models refuse `max_tokens`, and many servers ignore its successor."""
    vendor = facts_of(CHAT_PROFILE, arguments["model"]).get("vendor")
    # A deployment may have any name.
    host = urlsplit(str(getattr(client, "base_url", ""))).hostname or ""
    if vendor == "openai" or (vendor is None and host.endswith(_OPENAI_HOSTS)):
        return arguments
    return {"max_tokens" if k == "max_completion_tokens" else k: v for k, v in arguments.items()}


class ResponsesConnection(OpenAIConnection):
    client_attribute = "responses"

    def _resource(self, client: Any, operation: Operation, arguments: Json) -> tuple[Any, str]:
        if operation == "count":
            return client.responses.input_tokens, "count"
        return client.responses, "compact" if operation == "compact" else "create"


def embedder(name: str) -> EmbeddingModel:
    import openai

    # A query is embedded on the way to a reply, which the SDK's ten minutes would hold up.
    client = openai.OpenAI(timeout=30)

    def embed(texts: list[str], _: bool) -> Any:
        data = client.embeddings.create(model=name, input=texts).data
        return [item.embedding for item in sorted(data, key=lambda item: item.index)]

    return embed
