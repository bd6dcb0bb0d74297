"""Recognises other libraries' messages, so that a refusal can name the shape and the remedy."""

import re
from collections.abc import Iterator

from threadkeep._plain import Json
from threadkeep._providers.fields import text_at

_VERCEL = (
    "It looks like a Vercel AI SDK message. Append the provider's own request and response, or "
    "convert it to a provider's format."
)
_GEMINI = (
    "It looks like Gemini's format, where a message has the role 'user' or 'model', and a list of "
    "objects under 'parts'."
)
_LANGCHAIN = (
    "It looks like LangChain's form of a message. Convert it with convert_to_openai_messages(), "
    "or use threadkeep.integrations.langgraph."
)
_PYDANTIC_AI = "It looks like a Pydantic AI message. Use threadkeep.integrations.pydantic_ai."
_OLLAMA = (
    "It looks like Ollama's own format. Call Ollama through its OpenAI-compatible API, where an "
    "image is an 'image_url' block."
)

_VERCEL_KEYS = frozenset(("toolInvocations", "experimental_attachments", "toolCallId", "mediaType"))
_VERCEL_TYPES = re.compile(r"(?:tool|data|source|step)-.+|dynamic-tool|redacted-reasoning")
_LANGCHAIN_KEYS = frozenset(("lc", "additional_kwargs", "response_metadata", "source_type"))
_LANGCHAIN_TYPES = frozenset(
    (
        *("human", "ai", "tool_call", "tool_call_chunk", "invalid_tool_call", "non_standard"),
        *("server_tool_call", "server_tool_call_chunk", "text-plain", "reasoning_content"),
    )
)
_GEMINI_KEYS = re.compile(
    r"candidates|(?:inline|file)(?:_d|D)ata|function(?:_r|R)esponse|functionCall"
    r"|executable(?:_c|C)ode|code(?:_execution_r|ExecutionR)esult"
)


def advice_for(message: Json) -> str | None:
    """Whose message it seems to be and what to do about it, if its shape tells."""
    blocks = list(_blocks(message))
    if any("part_kind" in block for block in blocks):
        return _PYDANTIC_AI
    if found := next(filter(None, map(library_of, [message, *blocks])), None):
        return found
    if message.get("parts"):
        return _VERCEL if any("type" in block for block in blocks) else _GEMINI
    if message.get("role") == "model":
        return _GEMINI
    if message.get("images") or message.get("thinking") or {"message", "done"} <= message.keys():
        return _OLLAMA if "type" not in message else None
    return None


def library_of(block: Json) -> str | None:
    """The advice for a block or a message that has the marks of another library."""
    kind = text_at(block, "type")
    if kind in _LANGCHAIN_TYPES or not _LANGCHAIN_KEYS.isdisjoint(block):
        return _LANGCHAIN
    if kind in ("image", "audio", "video", "file") and ("base64" in block or "mime_type" in block):
        return _LANGCHAIN
    if _VERCEL_TYPES.fullmatch(kind or "") or not _VERCEL_KEYS.isdisjoint(block):
        return _VERCEL
    if kind == "image" and "image" in block:
        return _VERCEL
    if kind is None and any(_GEMINI_KEYS.fullmatch(key) for key in block):
        return _GEMINI
    return None


def _blocks(message: Json) -> Iterator[Json]:
    for key in ("content", "parts", "tool_calls"):
        if type(held := message.get(key)) is list:
            yield from (block for block in held if type(block) is dict)
