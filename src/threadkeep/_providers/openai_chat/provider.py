"""The `openai-chat:` models: their SDK's arguments."""

from typing import TYPE_CHECKING, Any, ClassVar

from threadkeep._plain import Json
from threadkeep._providers.openai_chat.format import OpenAIChat
from threadkeep._providers.openai_shared.provider import OpenAIProvider, named_schema

if TYPE_CHECKING:
    from threadkeep._providers.connection import Connection
    from threadkeep._providers.errors import CallErrors


class ChatProvider(OpenAIProvider):
    prefix = "openai-chat"
    format = OpenAIChat()
    stream_defaults: ClassVar[Json] = {"stream_options": {"include_usage": True}}

    def connect(self, errors: "CallErrors", client: Any, async_client: Any) -> "Connection":
        from threadkeep._providers.openai_shared.client import ChatConnection

        return ChatConnection(errors, client, async_client)

    def output_limit(self, tokens: int) -> Json:
        return {"max_completion_tokens": tokens}

    def structured_output(self, schema: Json) -> Json:
        return {"response_format": {"type": "json_schema", "json_schema": named_schema(schema)}}
