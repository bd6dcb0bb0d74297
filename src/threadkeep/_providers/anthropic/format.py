"""Reads and writes the messages of Anthropic's Messages API, and places its cache markers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from threadkeep._errors import InputError
from threadkeep._plain import Json
from threadkeep._providers.anthropic.profile import CLAUDE_PROFILE
from threadkeep._providers.anthropic.reduction import add_edits
from threadkeep._providers.anthropic.stream import AnthropicAssembler
from threadkeep._providers.anthropic.tokens import CLAUDE_TOKENS
from threadkeep._providers.anthropic.usage import read_usage
from threadkeep._providers.base import CachePlan, Format
from threadkeep._providers.fields import (
    each,
    has_block,
    inside,
    member,
    optional,
    raw_of,
    read_role,
    seal_at,
    text_at,
    without,
)
from threadkeep._providers.markers import MarkerStyle, place_markers
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    MediaKind,
    Message,
    Opaque,
    Outcome,
    Part,
    Result,
    Role,
    Stop,
    Text,
    Thinking,
    Tool,
    join_text,
    open_ids,
)
from threadkeep._providers.profile import Rules

if TYPE_CHECKING:
    from threadkeep._providers.reduction import ProviderReduction

_LEAST_COMPACT_AT = 50_000
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_STOPS: dict[str, Stop] = {
    "tool_use": "wants_tools",
    "max_tokens": "cut_off",
    "schema_enforcement_failed": "cut_off",
    "server_timeout": "cut_off",
    "refusal": "refused",
    "model_context_window_exceeded": "overflowed",
    "pause_turn": "paused",
    "compaction": "paused",
}
_SYSTEM_KEYS = ("clear_at", "output_config")
_MESSAGE_KEYS = ("role", "content", *_SYSTEM_KEYS)
# Keeps a system message that only changes settings from being left out as empty.
_SETTINGS = "output_config"
_MARKABLE = ("text", "image", "document", "tool_use", "tool_result", "search_result")


class Anthropic(Format):
    name = "anthropic"
    code = 0
    assembler = AnthropicAssembler
    token_profile = CLAUDE_TOKENS
    profile = CLAUDE_PROFILE
    telling_key = "system"
    longest_tool_name = 128
    marker = "cache_control"
    takes_plain_text = True
    edits_context = True
    compacts = True
    strict_turns = True
    pauses = True
    flags_errors = True
    system_messages = "by-model"
    read_blocks = (
        *("text", "image", "document", "tool_use", "tool_result"),
        *("thinking", "redacted_thinking", "connector_text"),
    )
    opaque_blocks = (
        *("search_result", "container_upload", "compaction", "fallback"),
        *("mcp_tool_listing", "tool_addition", "tool_removal"),
    )
    opaque_in_results = ("search_result", "tool_reference", "browser_state")

    def claims(self, item: Json) -> bool:
        # Asked last, so any block that the other formats did not know is ours.
        return not item.keys().isdisjoint(_SYSTEM_KEYS) or has_block(
            item, lambda b: b.get("type") != "text" or "cache_control" in b or "citations" in b
        )

    def is_response(self, value: Json) -> bool:
        return value.get("role") == "assistant" and (
            "stop_reason" in value or (value.get("type") == "message" and "usage" in value)
        )

    def items_of(self, response: Json) -> list[Json]:
        return [{"role": "assistant", "content": member(response, "content", list, str)}]

    def outcome(self, response: Json, message: Message) -> Outcome:
        reason = text_at(response, "stop_reason")
        stop = _STOPS.get(reason, "finished") if reason else None
        if stop == "finished" and message.calls:
            stop = "wants_tools"
        usage, prompt = read_usage(response)
        return Outcome(stop, usage, text_at(response, "model"), prompt)

    def read(self, item: Json) -> Message:
        role = read_role(item, _ROLES)
        if role == "system" and item.get(_SETTINGS) and not item.get("content"):
            return Message(role, [Opaque(_SETTINGS, None)], raw=item)
        content = member(item, "content", str, list)
        parts = [Text(content)] if type(content) is str else each(item, "content", _read_block)
        return Message(role, _without_declined(parts), text_at(item, "name"), item)

    def keys_read(self, item: Json) -> tuple[str, ...]:
        return (*_MESSAGE_KEYS, "name")

    def write(self, message: Message) -> list[Json]:
        content = [_write_block(part) for part in message.parts if _is_block(part)]
        return [{**(message.raw or {}), "role": message.role, "content": content}]

    def accepts(self, media: Media) -> bool:
        on_the_web = (media.url or "").startswith("http")
        if media.kind == "image":
            return on_the_web or (bool(media.data) and media.mime in _IMAGE_TYPES)
        is_pdf = bool(media.data) and media.mime == "application/pdf"
        return media.kind == "document" and (on_the_web or is_pdf or bool(media.readable_text))

    def takes_back(self, media: Media) -> bool:
        is_encoded = raw_of(media)["source"]["type"] == "base64"
        return super().takes_back(media) and not (is_encoded and media.readable_text)

    def tidy(self, message: Message) -> Message:
        raw = message.raw and {k: v for k, v in message.raw.items() if k in _MESSAGE_KEYS}
        if raw and message.role != "system":
            raw = without(raw, *_SYSTEM_KEYS)
        parts = [
            _uncited(part) if message.role == "user" else part
            for part in message.parts
            if not _is_empty_compaction(part)
        ]
        return Message(message.role, parts, message.speaker, raw)

    def read_tool(self, tool: Json) -> Tool | None:
        if "input_schema" not in tool:
            return None
        name, schema = member(tool, "name", str), member(tool, "input_schema", dict)
        return Tool(name, optional(tool, "description", str), schema)

    def write_tool(self, tool: Tool) -> Json:
        described = {"description": tool.description} if tool.description else {}
        return {"name": tool.name, **described, "input_schema": tool.schema}

    def is_hosted_tool(self, tool: Json) -> bool:
        return isinstance(tool.get("type"), str) and tool["type"] != "custom"

    def request(self, system: Sequence[Message], tools: Any, messages: list[Json]) -> Json:
        request: Json = {"tools": tools} if tools else {}
        parts = [part for message in system for part in message.parts if _is_block(part)]
        if len(parts) == 1 and parts[0].raw is None:
            request["system"] = join_text(parts)
        elif parts:
            request["system"] = [_write_block(part) for part in parts]
        return {**request, "messages": messages}

    def apply_rules(self, request: Json, rules: Rules) -> None:
        # The API refuses a reference to a tool that it was not given. With no tools here, the
        # caller may yet add them, and an MCP server's have no names in the request.
        tools = request.get("tools")
        if not tools or any(tool.get("type") == "mcp_toolset" for tool in tools):
            return
        names = {tool.get("name") for tool in tools}
        for message in request["messages"]:
            for block in message["content"]:
                if block["type"] == "tool_result" and type(content := block["content"]) is list:
                    block["content"] = _with_known_tools(content, names)

    def resume(self, request: Json, responses: Sequence[Json]) -> None:
        # Only while it is needed: a container expires, and its id would then fail every request.
        named = (text_at(response.get("container"), "id") for response in reversed(responses))
        if (container := next(filter(None, named), None)) and _is_under_way(request["messages"]):
            request["container"] = container

    def mark_cache(self, request: Json, plan: CachePlan) -> None:
        system = request.get("system", [])
        if isinstance(system, str):
            system = [{"type": "text", "text": system}]
            if plan.system:
                request["system"] = system
        # A message that the next turn hides would take its cache entry with it.
        lasting = [m for m in request["messages"] if m["content"] and not _is_fleeting(m)]
        place_markers(_STYLE, plan, request.get("tools", []), system, lasting)

    def add_reduction(self, request: Json, wanted: "ProviderReduction") -> None:
        add_edits(request, wanted)

    def check_reduction(self, wanted: "ProviderReduction") -> None:
        if wanted.compact_at and wanted.compact_at < _LEAST_COMPACT_AT:
            raise InputError(
                f"Anthropic's compact_at is at least {_LEAST_COMPACT_AT:,}. Raise it, or use "
                "compact_on_demand_at."
            )


def _with_known_tools(content: list[Json], names: set[Any]) -> list[Json]:
    kept = [b for b in content if b["type"] != "tool_reference" or b.get("tool_name") in names]
    return kept or [{"type": "text", "text": "[The tools that were found are no longer offered.]"}]


def _is_under_way(messages: list[Json]) -> bool:
    """Whether the provider has paused, or one of its own tools has yet to give a result."""
    replies = [message["content"] for message in messages if message["role"] == "assistant"]
    if not replies:
        return False
    called_by_code = any(
        text_at(block.get("caller"), "tool_id")
        for block in replies[-1]
        if block["type"] == "tool_use"
    )
    running = open_ids([_read_block(block) for reply in replies for block in reply])
    return bool(running) or called_by_code or messages[-1]["role"] == "assistant"


def _is_fleeting(message: Json) -> bool:
    return message.get("clear_at") == "next_user_message"


def _is_block(part: Part) -> bool:
    return not isinstance(part, Opaque) or part.raw is not None


def _without_declined(parts: Sequence[Part]) -> Sequence[Part]:
    """When a model declines midway and another takes over, its calls and thinking are void."""
    switches = [
        i for i, part in enumerate(parts) if type(part) is Opaque and part.type == "fallback"
    ]
    if not switches:
        return parts
    declined, unfinished = parts[: switches[-1]], open_ids(parts)
    kept = (
        part
        for part in declined
        if not isinstance(part, Call | Thinking) and getattr(part, "opens", None) not in unfinished
    )
    return [*kept, *parts[switches[-1] :]]


def _add_marker(blocks: list[Json], marker: Json) -> None:
    for block in reversed(blocks):
        is_tool = "input_schema" in block and not block.get("defer_loading")
        if is_tool or block.get("type") in _MARKABLE:
            block["cache_control"] = marker
            return


_STYLE = MarkerStyle(
    lambda block: marker if isinstance(marker := block.get("cache_control"), dict) else None,
    _add_marker,
    "ephemeral",
)


def _is_empty_compaction(part: Part) -> bool:
    """Null content, which marks a failed one, is replayed. An empty string is refused."""
    raw = part.raw or {}
    return raw.get("type") == "compaction" and raw.get("content") == ""


def _uncited(part: Part) -> Part:
    if isinstance(part, Result):
        return replace(part, parts=[_uncited(inner) for inner in part.parts])
    if isinstance(part, Text) and part.raw and "citations" in part.raw:
        return replace(part, raw=without(part.raw, "citations"))
    return part


def _read_block(block: Json) -> Part:
    match member(block, "type", str):
        case "text":
            return Text(member(block, "text", str), block)
        case "tool_use":
            call_id, name = member(block, "id", str), member(block, "name", str)
            return Call(call_id, name, optional(block, "input", dict, str), block)
        case "tool_result":
            content = optional(block, "content", str, list)
            parts = each(block, "content", _read_block) if type(content) is list else []
            failed = block.get("is_error") is True or block.get("status") == "failed"
            parts = [Text(content)] if type(content) is str else parts
            return Result(member(block, "tool_use_id", str), parts, failed, block)
        case "image":
            return inside(block, "source", lambda source: _read_media("image", block, source))
        case "document":
            return inside(block, "source", lambda source: _read_media("document", block, source))
        case "thinking":
            return Thinking(member(block, "thinking", str), seal_at(block, "signature"), block)
        case "redacted_thinking":
            return Thinking("", seal_at(block, "data"), block)
        case "connector_text":  # bound to its prefix, as thinking is
            return Thinking(text_at(block, "connector_text") or "", "", block)
        case "compaction" if optional(block, "content", str):
            signed = bool(block.get("signature"))
            return Compaction(block["content"], text_at(block, "encrypted_content"), signed, block)
        case kind if kind.endswith("_tool_use"):
            return Opaque(kind, block, opens=member(block, "id", str))
        case kind if kind.endswith("_tool_result"):
            return Opaque(kind, block, closes=member(block, "tool_use_id", str))
        case kind:
            return Opaque(kind, block, closes=text_at(block, "tool_use_id"))


def _read_media(kind: MediaKind, block: Json, source: Json) -> Media:
    media = Media(kind, text_at(source, "media_type"), name=text_at(block, "title"), raw=block)
    match member(source, "type", str):
        case "base64":
            media.data = member(source, "data", str, bytes)
        case "url":
            media.url = member(source, "url", str)
        case "text":
            media.data = member(source, "data", str).encode("utf-8", "replace")
            media.mime = "text/plain"
        case "content":
            text = member(source, "content", str, list)
            if type(text) is list:
                text = join_text(each(source, "content", _read_block))
            media.data, media.mime = text.encode("utf-8", "replace"), "text/plain"
    return media


def _write_block(part: Part) -> Json:
    if isinstance(part, Call):
        fields = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.input}
        return {**(part.raw or {}), **fields}
    if isinstance(part, Result):
        block = {**(part.raw or {}), "type": "tool_result", "tool_use_id": part.id}
        if len(part.parts) == 1 and isinstance(part.parts[0], Text) and not part.parts[0].raw:
            block["content"] = part.text
        else:
            block["content"] = [_write_block(inner) for inner in part.parts]
        return {**block, "is_error": True} if part.is_error and not part.raw else block
    if isinstance(part, Text) and not part.raw:
        return {"type": "text", "text": part.text}
    if isinstance(part, Media) and not part.raw:
        titled = {"title": part.name} if part.name and part.kind == "document" else {}
        return {"type": part.kind, "source": _write_source(part), **titled}
    return raw_of(part)


def _write_source(media: Media) -> Json:
    if not media.data:
        return {"type": "url", "url": media.url}
    if (text := media.readable_text) is not None:
        return {"type": "text", "media_type": "text/plain", "data": text}
    return {"type": "base64", "media_type": media.mime, "data": media.encoded}
