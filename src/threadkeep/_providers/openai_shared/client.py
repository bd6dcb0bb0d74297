"""Calls through OpenAI's SDK."""

from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.base import EmbeddingModel
from threadkeep._providers.connection import Operation, PairedConnection


class OpenAIConnection(PairedConnection):
    def _construct(self, *, is_async: bool) -> Any:
        sdk = self._import("openai")
        return sdk.AsyncOpenAI() if is_async else sdk.OpenAI()


class ChatConnection(OpenAIConnection):
    client_attribute = "chat"

    def _resource(self, client: Any, operation: Operation, arguments: Json) -> tuple[Any, str]:
        return client.chat.completions, "create"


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
