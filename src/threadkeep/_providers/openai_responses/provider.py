"""The `openai:` models: their SDK's arguments. OpenAI's embedders share the prefix."""

from typing import TYPE_CHECKING, Any, ClassVar

from threadkeep._plain import Json
from threadkeep._providers.base import TRANSPORT_ARGUMENTS, EmbeddingModel
from threadkeep._providers.openai_responses.format import OpenAIResponses
from threadkeep._providers.openai_shared.provider import OpenAIProvider, named_schema

if TYPE_CHECKING:
    from threadkeep._providers.connection import Connection
    from threadkeep._providers.errors import CallErrors

_PROMPT = ("model", "input", "instructions", "tools", "reasoning", *TRANSPORT_ARGUMENTS)


class ResponsesProvider(OpenAIProvider):
    prefix = "openai"
    format = OpenAIResponses()
    embedding_modules = ("openai",)
    # The log is the only copy. Reasoning comes back encrypted, so it can still be replayed.
    generate_defaults: ClassVar[Json] = {"store": False}
    count_arguments = ("text", "tool_choice", "parallel_tool_calls", *_PROMPT)
    compact_arguments = (
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
        *("safety_identifier", "service_tier", "extra_body"),
        *_PROMPT,
    )

    def connect(self, errors: "CallErrors", client: Any, async_client: Any) -> "Connection":
        from threadkeep._providers.openai_shared.client import ResponsesConnection

        return ResponsesConnection(errors, client, async_client)

    def output_limit(self, tokens: int) -> Json:
        return {"max_output_tokens": tokens}

    def structured_output(self, schema: Json) -> Json:
        return {"text": {"format": {"type": "json_schema", **named_schema(schema)}}}

    def load_embedder(self, model: str) -> EmbeddingModel:
        from threadkeep._providers.openai_shared.client import embedder

        return embedder(model)
