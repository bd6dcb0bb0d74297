"""Reads and writes the messages of Bedrock's Converse API, and places its cache markers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from threadkeep._plain import Json, Refusal
from threadkeep._providers.base import LOST_CITATIONS, CachePlan, Format
from threadkeep._providers.bedrock.profile import CONVERSE_PROFILE
from threadkeep._providers.bedrock.stream import ConverseAssembler
from threadkeep._providers.bedrock.tokens import CONVERSE_TOKENS
from threadkeep._providers.bedrock.turns import arranged, sort_of
from threadkeep._providers.fields import (
    as_list,
    count,
    each,
    has_block,
    inside,
    member,
    optional,
    raw_of,
    read_role,
    seal_at,
    text_at,
)
from threadkeep._providers.markers import MarkerStyle, place_markers
from threadkeep._providers.parts import (
    Call,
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
    Usage,
    from_base64,
    join_text,
    leaves,
    to_json,
)
from threadkeep._providers.profile import Rules
from threadkeep._providers.usage import tier_of

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_STOPS: dict[str, Stop] = {
    "tool_use": "wants_tools",
    "max_tokens": "cut_off",
    "malformed_model_output": "cut_off",
    "malformed_tool_use": "cut_off",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
    "model_context_window_exceeded": "overflowed",
}
_OFFICE = "application/vnd.openxmlformats-officedocument"
_MIME_TYPES: dict[MediaKind, dict[str, str]] = {
    "image": {name: f"image/{name}" for name in ("png", "jpeg", "gif", "webp")},
    "document": {
        "pdf": "application/pdf",
        "csv": "text/csv",
        "doc": "application/msword",
        "docx": f"{_OFFICE}.wordprocessingml.document",
        "xls": "application/vnd.ms-excel",
        "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
        "html": "text/html",
        "txt": "text/plain",
        "md": "text/markdown",
    },
    "audio": {"wav": "audio/wav", "mp3": "audio/mp3"},
    "video": {"mp4": "video/mp4", "webm": "video/webm"},
}


class Converse(Format):
    name = "converse"
    code = 1
    assembler = ConverseAssembler
    token_profile = CONVERSE_TOKENS
    profile = CONVERSE_PROFILE
    marker = "cachePoint"
    takes_bytes = True
    takes_tool_config = True
    strict_turns = True
    merges_user_turns = True
    most_in_a_message = MappingProxyType({"image": 20, "document": 5})
    flags_errors = True
    system_messages = "never"
    read_blocks = (
        *("text", "json", "image", "document", "audio", "video"),
        *("toolUse", "toolResult", "reasoningContent", "citationsContent"),
    )
    opaque_blocks = ("guardContent", "cachePoint", "searchResult", "toolAddition", "toolRemoval")
    opaque_in_results = ("searchResult", "cachePoint")
    beside_text = MappingProxyType(
        {
            **Format.beside_text,
            "citationsContent": LOST_CITATIONS,
            "guardContent": "the mark for a guardrail stays with Bedrock; the text is carried",
        }
    )
    stand_in_tool = Tool(
        "no_tool", "No tools are available. Never call this.", {"type": "object", "properties": {}}
    )

    def claims(self, item: Json) -> bool:
        return has_block(item, lambda block: "type" not in block)

    def is_response(self, value: Json) -> bool:
        return isinstance(value.get("output"), dict) and "role" not in value and "type" not in value

    def items_of(self, response: Json) -> list[Json]:
        return [inside(response, "output", lambda output: member(output, "message", dict))]

    def outcome(self, response: Json, message: Message) -> Outcome:
        reason = text_at(response, "stopReason")
        stop = _STOPS.get(reason, "finished") if reason else None
        if stop == "finished" and message.calls:
            stop = "wants_tools"
        usage = response.get("usage")
        if not isinstance(usage, dict):
            return Outcome(stop)
        prompt, output = count(usage, "inputTokens"), count(usage, "outputTokens")
        read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
        # Models differ on whether inputTokens includes the cached part. The total tells.
        if prompt + output != count(usage, "totalTokens") or prompt < read + written:
            prompt += read + written
        by_ttl = {
            text_at(one, "ttl"): count(one, "inputTokens")
            for one in as_list(usage.get("cacheDetails"))
        }
        tier = tier_of(
            text_at(response.get("serviceTier"), "type"),
            text_at(response.get("performanceConfig"), "latency"),
        )
        hour = by_ttl.get("1h", 0) if any(by_ttl.values()) else None
        used = Usage(prompt, output, read, written, cache_write_1h=hour, tier=tier)
        return Outcome(stop, used, prompt_size=prompt)

    def read(self, item: Json) -> Message:
        role = read_role(item, _ROLES)
        return Message(role, each(item, "content", _read_block), text_at(item, "name"), item)

    def write(self, message: Message) -> list[Json]:
        return [{"role": message.role, "content": [_write_block(p) for p in message.parts]}]

    def accepts(self, media: Media) -> bool:
        return bool(media.content) and _format_of(media) is not None

    def takes_back(self, media: Media) -> bool:
        body = raw_of(media)[media.kind]
        if media.kind in ("audio", "video"):  # Bedrock knows more of these types than we convert
            return any(body["source"].values())
        is_named = body.get("format", "txt") in tuple(_MIME_TYPES[media.kind])
        return is_named and any(body["source"].values()) and super().takes_back(media)

    def finish(self, messages: list[Message], used: set[str]) -> list[Message]:
        def named(part: Part) -> Part:
            if isinstance(part, Result) and any(isinstance(p, Media) for p in part.parts):
                return replace(part, parts=[named(inner) for inner in part.parts])
            if not (isinstance(part, Media) and part.kind == "document"):
                return part
            name = base = _document_name(part)
            copy = len(used)
            while name in used:
                copy += 1
                name = f"{base} ({copy})"
            used.add(name)
            raw = part.raw and {"document": {**part.raw["document"], "name": name}}
            return replace(part, name=name, raw=raw)

        finished = []
        for message in messages:
            if not any(type(part) is Media for part in leaves(message.parts)):
                finished.append(message)
                continue
            parts = [named(part) for part in message.parts]
            has_document = any(isinstance(p, Media) and p.kind == "document" for p in parts)
            if has_document and not any(map(_is_text_block, parts)):
                parts.append(Text("(document)"))
            finished.append(message.having(parts))
        return finished

    def read_tool(self, tool: Json) -> Tool | None:
        if "toolSpec" not in tool:
            return None
        return inside(
            tool,
            "toolSpec",
            lambda spec: Tool(
                member(spec, "name", str),
                optional(spec, "description", str),
                inside(spec, "inputSchema", lambda schema: member(schema, "json", dict)),
            ),
        )

    def write_tool(self, tool: Tool) -> Json:
        described = {"description": tool.description} if tool.description else {}
        return {"toolSpec": {"name": tool.name, **described, "inputSchema": {"json": tool.schema}}}

    def is_hosted_tool(self, tool: Json) -> bool:
        return len(tool) == 1 and isinstance(next(iter(tool.values())), dict)

    def request(self, system: Sequence[Message], tools: Any, messages: list[Json]) -> Json:
        request: Json = {}
        if tools:
            request["toolConfig"] = tools if isinstance(tools, dict) else {"tools": tools}
        if blocks := [_write_block(part) for message in system for part in message.parts]:
            request["system"] = blocks
        return {**request, "messages": messages}

    def apply_rules(self, request: Json, rules: Rules) -> None:
        request["messages"] = list(arranged(request["messages"], rules))

    def sorts_of(self, media: Media, in_result: bool) -> tuple[str, ...]:
        block = media.raw or {media.kind: {"format": _format_of(media), "source": {}}}
        # Bedrock fetches a result's document itself. Any other place in S3 goes to the model.
        is_fetched = in_result and media.kind == "document"
        in_s3 = "s3Location" in block[media.kind]["source"] and not is_fetched
        return (sort_of(block), "s3") if in_s3 else (sort_of(block),)

    def mark_cache(self, request: Json, plan: CachePlan) -> None:
        tools = request.get("toolConfig", {}).get("tools", [])
        place_markers(_STYLE, plan, tools, request.get("system", []), request["messages"])


def _is_text_block(part: Part) -> bool:
    return isinstance(part, Text) and (not part.raw or "text" in part.raw)


def _add_marker(blocks: list[Json], marker: Json) -> None:
    # Bedrock refuses one straight after a document or a video.
    end = len(blocks)
    while end and ("document" in blocks[end - 1] or "video" in blocks[end - 1]):
        end -= 1
    if end and "reasoningContent" not in blocks[end - 1]:
        blocks.insert(end, {"cachePoint": marker})


_STYLE = MarkerStyle(
    lambda block: marker if isinstance(marker := block.get("cachePoint"), dict) else None,
    _add_marker,
    "default",
)


def _read_block(block: Json) -> Part:
    if "type" in block:
        raise Refusal("has a 'type', which a Converse block has not. Keep to one format.")
    if len(block) != 1:
        raise Refusal(
            "must have a 'type', or be a Converse block with exactly one key, such as 'text'."
        )
    kind = next(iter(block))
    if kind == "text":
        return Text(member(block, kind, str), block)
    if kind == "json":
        # Only an object may stand here, so anything else is sent as its text.
        return Text(to_json(block[kind]), block if type(block[kind]) is dict else None)
    if kind == "guardContent" and isinstance(block[kind], dict):
        said = text_at(block[kind].get("text"), "text")
        return Text(said, block) if said else Opaque(kind, block)
    if kind in _MIME_TYPES:
        return inside(block, kind, lambda body: _read_media(kind, block, body))
    if kind in _READERS:
        return inside(block, kind, lambda body: _READERS[kind](block, body))
    return Opaque(kind, block)


def _read_call(block: Json, body: Json) -> Part:
    call_id, name = member(body, "toolUseId", str), member(body, "name", str)
    if body.get("type") == "server_tool_use":
        member(body, "input", dict)
        return Opaque("server_tool_use", block, opens=call_id)
    return Call(call_id, name, body.get("input"), block)


def _read_result(block: Json, body: Json) -> Part:
    call_id, parts = member(body, "toolUseId", str), each(body, "content", _read_block)
    if body.get("type"):
        return Opaque("server_tool_result", block, closes=call_id)
    return Result(call_id, parts, body.get("status") == "error", block)


def _read_thinking(block: Json, body: Json) -> Part:
    text = body.get("reasoningText")
    seal = seal_at(text, "signature") or optional(body, "redactedContent", bytes, str) or None
    return Thinking(text_at(text, "text") or "", seal, block)


def _read_cited(block: Json, body: Json) -> Part:
    parts = each(body, "content", _read_block) if body.get("content") else []
    return Text(join_text(parts), block)


_READERS = {
    "toolUse": _read_call,
    "toolResult": _read_result,
    "reasoningContent": _read_thinking,
    "citationsContent": _read_cited,
}


def _read_media(kind: MediaKind, block: Json, body: Json) -> Media:
    mime = _MIME_TYPES[kind].get(text_at(body, "format") or "")
    source = member(body, "source", dict)
    data = inside(body, "source", lambda s: optional(s, "bytes", bytes, str))
    if (text := text_at(source, "text")) is not None:
        data, mime = text.encode("utf-8", "replace"), "text/plain"
    return Media(kind, mime, data, name=text_at(body, "name"), raw=block)


def _format_of(media: Media) -> str | None:
    known = (name for name, mime in _MIME_TYPES[media.kind].items() if mime == media.mime)
    return next(known, "txt" if media.readable_text else None)


def _document_name(media: Media) -> str:
    words = re.sub(r"[^A-Za-z0-9()\[\]-]+", " ", media.name or "")[:150].split()
    return " ".join(words) or "document"


def _write_block(part: Part) -> Json:
    if isinstance(part, Call):
        return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.input}}
    if isinstance(part, Result):
        body: Json = {"toolUseId": part.id, "content": [_write_block(p) for p in part.parts]}
        if part.is_error or (part.raw and "status" in part.raw["toolResult"]):
            body["status"] = "error" if part.is_error else "success"
        return {"toolResult": body}
    if isinstance(part, Text) and not part.raw:
        return {"text": part.text}
    if isinstance(part, Media) and not part.raw:
        named = {"name": _document_name(part)} if part.kind == "document" else {}
        return {part.kind: {"format": _format_of(part), **named, "source": {"bytes": part.content}}}
    # JSON files hold bytes as base64, as the wire does, and boto3 would encode that a second time.
    if isinstance(part, Media) and isinstance(part.data, str) and part.content:
        return {part.kind: {**raw_of(part)[part.kind], "source": {"bytes": part.content}}}
    if isinstance(part, Thinking) and text_at(raw_of(part)["reasoningContent"], "redactedContent"):
        return {"reasoningContent": {"redactedContent": from_base64(str(part.seal))}}
    return raw_of(part)
