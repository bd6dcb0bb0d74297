"""Reads LangChain's messages, as `messages_to_dict`, `dumpd` or `model_dump` writes them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import Call, Part, Result, Role, Usage
from threadkeep._providers.usage import tier_of
from threadkeep._transcripts.building import REASONING, Turn, as_text, call, document
from threadkeep._transcripts.conversation import TimedMessage
from threadkeep._transcripts.readers.fields import TIME_KEYS, chat_usage, time_of, tokens
from threadkeep._transcripts.source import Source

NAME = "LangChain"

_ROLES: dict[str, Role] = {
    "human": "user",
    "user": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
}
_KINDS = ("human", "ai", "system", "tool", "function", "chat", "generic", "remove")
# A reply's calls stand under `tool_calls` too.
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call", "invalid_tool_call", "tool_call_chunk")


def recognises(value: Json) -> bool:
    kind, fields = _opened(value)
    return kind in _KINDS and "role" not in value and type(fields) is dict and "content" in fields


def _opened(value: Json) -> tuple[str, Any]:
    kind, fields = value.get("type"), value.get("data", value)
    if kind == "constructor" and type(value.get("id")) is list and value["id"]:
        kind, fields = value["id"][-1], value.get("kwargs")
    return str(kind).lower().removesuffix("chunk").removesuffix("message"), fields


def read(nodes: Sequence[Node], source: Source) -> list[TimedMessage]:
    turns: list[TimedMessage] = []
    calls: list[Call] = []
    for index, node in enumerate(nodes):
        if not recognises(node.value):
            raise node.error("is not a message of LangChain, as others beside it are.")
        kind, fields = _opened(node.value)
        kind = fields["role"].lower() if kind in ("chat", "generic") else kind
        extra = fields.get("additional_kwargs") or {}
        turn = Turn(source, node, _time(node))
        parts = _parts(turn, fields["content"], is_output=kind in ("tool", "function"))
        if kind == "remove":
            source.skip("'remove' messages")
        elif _ROLES.get(kind) == "assistant":
            calls = _calls(fields, extra, index)
            turns += turn.reply([*parts, *calls], *_model_and_usage(fields))
        elif kind == "tool" or (kind == "function" and calls):
            id = fields.get("tool_call_id") or calls[0].id
            turns += turn.result(id, parts, failed=fields.get("status") == "error")
        else:
            # Middleware names itself in the messages that it adds, such as a summary.
            by_program = kind not in _ROLES or "lc_source" in extra
            turns += turn.said(_ROLES.get(kind, "user"), parts, by_program=by_program)
    return turns


def _time(node: Node) -> datetime | None:
    """LangChain keeps no times, but applications put them beside a message or inside it."""
    at = time_of(node, *TIME_KEYS)
    for key in ("data", "kwargs", "additional_kwargs"):
        if type(node.value.get(key)) is dict:
            node = node.child(key)
            at = at or time_of(node, *TIME_KEYS)
    return at


def _parts(turn: Turn, content: Any, *, is_output: bool = False) -> list[Part]:
    """Read content blocks. A tool's output may also be any JSON."""
    parts: list[Part] = []
    for given in content if isinstance(content, list) else [content or ""]:
        block: Json = {"text": given} if isinstance(given, str) else given
        kind = block.get("type", "text") if type(block) is dict else None
        is_text = kind in ("text", "input_text", "output_text")
        if is_text and (not is_output or block.keys() >= {"type", "text"} or len(block) == 1):
            parts.append(as_text(block.get("text", block)))
        elif kind == "tool_result" and "tool_use_id" in block:
            output = _parts(turn, block.get("content"), is_output=True)
            parts.append(Result(block["tool_use_id"], output, block.get("is_error") is True))
        elif kind in ("text-plain", "file") and "text" in block:
            parts.append(document(block.get("title"), block["text"]))
        elif kind in ("image", "image_url", "file", "document", "audio", "video", "media"):
            parts.append(_file(turn, block))
        elif is_output:
            parts.append(as_text(block))
        elif kind not in _CALL_BLOCKS:
            is_thought = "thinking" in block["type"] or "reasoning" in block["type"]
            turn.source.skip(REASONING if is_thought else f"{kind!r} blocks")
    return parts


def _file(turn: Turn, block: Json) -> Part:
    inner = block.get("source") or block.get(block["type"]) or block
    inner = {"url": inner} if isinstance(inner, str) else inner
    name = inner.get("filename") or block.get("title")
    if inner.get("type") == "text":
        return document(name, inner["data"])
    mime = inner.get("mime_type") or inner.get("mimeType") or inner.get("media_type")
    mime = mime or ("image/png" if block["type"].startswith("image") else None)
    data = inner.get("base64") or inner.get("data")
    url = (
        inner.get("url") or inner.get("file_data") or (data and f"data:{mime or ''};base64,{data}")
    )
    return turn.file(name, mime, url)


def _calls(fields: Json, extra: Json, index: int) -> list[Call]:
    made = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]
    # Before it had a form of its own, LangChain kept the provider's.
    made = made or [{**one["function"], "id": one["id"]} for one in extra.get("tool_calls") or ()]
    made = made or list(filter(None, [extra.get("function_call")]))
    if not made and isinstance(fields["content"], list):
        made = [one for one in fields["content"] if text_at(one, "type") in _CALL_BLOCKS]
    return [
        call(
            one.get("call_id") or one.get("id") or f"call_{index}_{number}",
            one.get("name") or "",
            one.get("args") or one.get("arguments") or one.get("input"),
        )
        for number, one in enumerate(made)
    ]


def _model_and_usage(fields: Json) -> tuple[str | None, Usage | None]:
    facts, used = fields.get("response_metadata") or {}, fields.get("usage_metadata")
    model = text_at(facts, "model_name") or text_at(facts, "model") or text_at(facts, "model_id")
    if not used:
        return model, _providers_usage(facts)

    def detail(key: str) -> int:
        return tokens(used, "input_token_details", key)

    tier, long = tier_of(facts.get("service_tier")), detail("ephemeral_1h_input_tokens")
    read = detail("cache_read") or detail(f"{facts.get('service_tier')}_cache_read")
    written = detail("cache_creation") or detail("ephemeral_5m_input_tokens") + long
    counts = tokens(used, "input_tokens"), tokens(used, "output_tokens"), read, written
    return model, Usage(*counts, cache_write_1h=long, tier=tier)


def _providers_usage(facts: Json) -> Usage | None:
    """Before it had a form of its own, LangChain kept OpenAI's, Anthropic's or, in JS, a third."""
    used = facts.get("token_usage") or facts.get("usage") or facts.get("tokenUsage")
    read, written = (tokens(used, f"cache_{key}_input_tokens") for key in ("read", "creation"))
    sent = tokens(used, "promptTokens") or tokens(used, "input_tokens") + read + written
    received = tokens(used, "completionTokens") or tokens(used, "output_tokens")
    return chat_usage(used) or (Usage(sent, received, read, written) if sent or received else None)
