"""Tells what a JSON value is: a message, a response, or something that holds messages."""

from typing import Any

from threadkeep._parsing.json_text import MOST_WRAPPERS
from threadkeep._providers.registry import FORMATS
from threadkeep._transcripts.conversation import DETAILS
from threadkeep._transcripts.readers import gemini, langchain, sharegpt, vercel

DIALECTS = (vercel, langchain, sharegpt, gemini)
"""The readers of libraries' messages, which stand wherever a provider's may."""

KINDS = (
    "Import reads files of Claude Code, Codex, ChatGPT, claude.ai, the Vercel AI SDK, LangChain, "
    "ShareGPT, Gemini, SWE-agent, OpenHands and mem0, and messages such as "
    "{'role': 'user', 'content': 'Hello'}: one a line, in an array, or under 'messages'."
)

REPLY_KEYS = ("response", "output", "choices", "completion")

REQUEST_SETTINGS = (
    "system",
    "instructions",
    "system_prompt",
    "tools",
    "toolConfig",
    "systemInstruction",
    "system_instruction",
    "config",
)

_SAID_UNDER = frozenset(("content", "tool_calls", "parts", "toolInvocations"))


def is_message(value: Any) -> bool:
    if type(value) is not dict or "messages" in value:
        return False
    if "role" in value or is_envelope(value) or _is_roleless(value):
        return True
    if is_response(value):
        return not asking_keys(value)
    return _is_item(value) and not messages_key(value) and not _has_role_inside(value)


def _is_roleless(value: dict[str, Any]) -> bool:
    return langchain.recognises(value) or sharegpt.recognises(value)


def is_response(value: dict[str, Any]) -> bool:
    return any(format.is_response(value) for format in FORMATS)


def _is_item(value: dict[str, Any]) -> bool:
    """Whether it is an item of the Responses API, or a message whose role is missing."""
    return "type" in value or "content" in value or "parts" in value


def _has_role_inside(value: dict[str, Any]) -> bool:
    return any(holds_messages(member) for member in value.values())


def holds_messages(value: Any, depth: int = 0) -> bool:
    if type(value) is dict:
        speaks = type(value.get("role")) is str and bool(value.keys() & _SAID_UNDER)
        speaks = speaks or _is_roleless(value)
        if speaks or type(value.get("messages")) is list or ("model" in value and "input" in value):
            return True
        value = list(value.values())
    if type(value) is not list or depth >= MOST_WRAPPERS:
        return False
    return any(holds_messages(member, depth + 1) for member in value)


def asking_keys(value: dict[str, Any]) -> list[str]:
    """List the members that hold messages, other than a reply."""
    own, skipped = messages_key(value), (*REPLY_KEYS, *REQUEST_SETTINGS, DETAILS)
    others = [k for k in value if k != own and k not in skipped and holds_messages(value[k])]
    # Some APIs wrap every result beside an empty list of notices, called "messages".
    return [own, *others] if own and (value[own] or not others) else others


def messages_key(value: dict[str, Any]) -> str | None:
    if "messages" in value:
        return "messages"
    if type(value.get("contents")) is list and "role" not in value:
        return "contents"
    return "input" if type(value.get("input")) in (str, list) and "call_id" not in value else None


def is_envelope(value: Any) -> bool:
    """Whether it is a line of a log that holds its message under "message"."""
    return type(value) is dict and "role" not in value and type(value.get("message")) is dict
