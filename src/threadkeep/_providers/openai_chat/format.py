"""Reads and writes the messages of Chat Completions, and places its cache markers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from types import MappingProxyType
from typing import Any

from threadkeep._plain import Json, Refusal
from threadkeep._providers.base import CachePlan, Format
from threadkeep._providers.fields import (
    each,
    has_block,
    inside,
    member,
    optional,
    raw_of,
    read_role,
    text_at,
    without,
)
from threadkeep._providers.openai_chat import vendors
from threadkeep._providers.openai_chat.stream import ChatAssembler
from threadkeep._providers.openai_shared import format as shared
from threadkeep._providers.openai_shared.profile import CHAT_PROFILE, REASONING_KEYS
from threadkeep._providers.openai_shared.tokens import openai_tokens
from threadkeep._providers.openai_shared.usage import read_usage
from threadkeep._providers.parts import (
    Call,
    Media,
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
)
from threadkeep._providers.profile import Rules

_ROLES: dict[str, Role] = {**shared.ROLES, "tool": "user", "function": "user"}
# Servers make up their own finish reasons. The first match counts, and None is a failure.
_STOPS: tuple[tuple[str, Stop | None], ...] = (
    (r"error|fail|abort|cancel|insufficient|malformed|unexpected|time_?out", None),
    (r"context", "overflowed"),
    (r"filter|sensitive|safety|refus|recitation|block|prohibited|guardrail|spii", "refused"),
    (r"length|max_|limit|too_many", "cut_off"),
    # Snowflake leaves it empty.
    (r"^$|^(stop|end|eo[stm]|complete|finished)|tool|function_call", "finished"),
    (r"", "cut_off"),
)
_OWN_KEYS = ("tool_calls", "tool_call_id", "function_call", "refusal", "reasoning_content")
_OWN_BLOCKS = ("image_url", "input_audio", "file", "refusal")
# What compatible servers add.
_SERVERS_BLOCKS = (
    *("document_url", "video_url", "audio_url", "file_url", "input_video"),
    *("image_embeds", "audio_embeds", "reference"),
)
_AUDIO_TYPES = {"audio/wav": "wav", "audio/mp3": "mp3"}
_REQUEST_KEYS = ("role", "content", "name", "extra_content")  # calls are written from the parts
_CALL_KEYS = ("id", "type", "extra_content")
_TOOL_KEYS = (*_REQUEST_KEYS, "tool_call_id")


class OpenAIChat(shared.OpenAIFormat):
    name = "openai-chat"
    code = 2
    assembler = ChatAssembler
    token_profile = openai_tokens(file=210, reasoning_tool_prompt=105)
    profile = CHAT_PROFILE
    max_id_length = 40
    names_speakers = True
    read_blocks = ("text", *_OWN_BLOCKS)
    opaque_blocks = (*_SERVERS_BLOCKS, "thinking")
    beside_text = MappingProxyType(
        {
            **Format.beside_text,
            "audio": "a spoken reply stays with its provider; any transcript is carried",
        }
    )

    def claims(self, item: Json) -> bool:
        return (
            item.get("role") in ("tool", "function", "developer")
            or any(key in item for key in _OWN_KEYS)
            or any(item.get(key) for key in REASONING_KEYS)
            or has_block(item, _is_own_block)
        )

    def is_response(self, value: Json) -> bool:
        return "choices" in value and "role" not in value

    def items_of(self, response: Json) -> list[Json]:
        messages = each(response, "choices", lambda choice: member(choice, "message", dict))
        if not messages:
            raise Refusal("is empty, so the response holds no message to append.", "choices")
        return messages[:1]

    def failure_reason(self, response: Json) -> str | None:
        choice: Json = next(iter(response.get("choices") or ()), {})
        reason, error = text_at(choice, "finish_reason"), choice.get("error")
        said = [reason and f"its finish_reason is {reason!r}", text_at(error, "message") or error]
        return ": ".join(map(str, filter(None, said))) or None

    def outcome(self, response: Json, message: Message) -> Outcome:
        choice = response["choices"][0]
        stop: Stop | None = None
        if (reason := text_at(choice, "finish_reason")) is not None and not choice.get("error"):
            stop = next(found for words, found in _STOPS if re.search(words, reason.lower()))
        if stop == "finished" and message.calls:
            stop = "wants_tools"
        if stop and choice["message"].get("refusal"):
            stop = "refused"
        usage = read_usage(response, "prompt_tokens", "completion_tokens")
        return Outcome(stop, usage, text_at(response, "model"), usage.input if usage else None)

    def read(self, item: Json) -> Message:
        role = read_role(item, _ROLES)
        may_be_empty = role == "assistant" or item["role"] in ("tool", "function")
        content = (optional if may_be_empty else member)(item, "content", str, list)
        parts: list[Part] = [Text(content)] if type(content) is str else []
        if type(content) is list:
            parts = each(item, "content", _read_block)
        if item["role"] == "tool":
            return Message(role, [Result(member(item, "tool_call_id", str), parts, raw=item)])
        if item["role"] == "function":
            return Message(role, [Result(f"call_{member(item, 'name', str)}", parts)])
        if len(item) > 2 or content is None:
            parts = [*_read_thinking(item), *parts, *_read_extras(item)]
        return Message(role, parts, optional(item, "name", str), item)

    def keys_read(self, item: Json) -> tuple[str, ...]:
        if item["role"] in ("tool", "function"):
            return _TOOL_KEYS
        keys = (*_REQUEST_KEYS, *_OWN_KEYS, *REASONING_KEYS)
        return (*keys, "audio") if item["role"] == "assistant" else keys

    def write(self, message: Message) -> list[Json]:
        if message.raw and len(message.raw) == 2 and len(message.parts) == 1:
            [part] = message.parts
            if type(part) is Text and not part.raw and type(message.raw.get("content")) is str:
                return [{**message.raw, "content": part.text}]  # the commonest, written quickly
        results, calls = message.results, message.calls
        written = [_write_result(result) for result in results]
        # A tool message holds only text, so its images and files follow in a user message.
        lifted = [part for r in results for part in r.parts if isinstance(part, Media)]
        said = [*lifted, *filter(_is_content, message.parts)]
        if results and not said:
            return written
        item = without(message.raw or {}, "tool_calls", "function_call", *REASONING_KEYS)
        item.setdefault("role", message.role)
        item["content"] = shared.write_content(said, _write_block) if said or not calls else None
        if message.speaker:
            item["name"] = re.sub(r"[\s<|\\/>]+", "_", message.speaker)[:64]
        else:
            item.pop("name", None)
        for part in message.parts:
            if isinstance(part, Thinking) and not _is_content(part):
                item.update(raw_of(part))
        if calls:
            item["tool_calls"] = [_write_call(call) for call in calls]
        return [*written, item]

    def accepts(self, media: Media) -> bool:
        if media.kind == "image":
            return bool(media.url or (media.data and media.mime))
        if media.kind == "audio":
            return bool(media.data) and media.mime in _AUDIO_TYPES
        is_pdf = bool(media.data) and media.mime == "application/pdf"
        return media.kind == "document" and (is_pdf or bool(media.openai_file))

    def tidy(self, message: Message) -> Message:
        raw = message.raw and _request_keys(message.raw)
        return Message(message.role, list(map(_tidied, message.parts)), message.speaker, raw)

    def read_tool(self, tool: Json) -> Tool | None:
        return inside(tool, "function", shared.read_function) if "function" in tool else None

    def write_tool(self, tool: Tool) -> Json:
        return {"type": "function", "function": shared.write_function(tool)}

    def request(self, system: Sequence[Message], tools: Any, messages: list[Json]) -> Json:
        leading = [item for message in system for item in self.write(message)]
        return {**({"tools": tools} if tools else {}), "messages": leading + messages}

    def apply_rules(self, request: Json, rules: Rules) -> None:
        request["messages"] = vendors.fit(request["messages"], rules)

    def mark_cache(self, request: Json, plan: CachePlan) -> None:
        leading = list(takewhile(lambda m: _ROLES[m["role"]] == "system", request["messages"]))
        shared.mark_system(request, leading[-1] if leading else None, "text", plan)


def _is_own_block(block: Json) -> bool:
    kind = block.get("type")
    # Anthropic's thinking is a string, and Mistral's a list of blocks.
    is_mistrals = kind == "thinking" and type(block.get("thinking")) is list
    return kind in _OWN_BLOCKS or kind in _SERVERS_BLOCKS or is_mistrals


def _request_keys(item: Json) -> Json:
    allowed = _TOOL_KEYS if item["role"] == "tool" else _REQUEST_KEYS
    return {key: value for key, value in item.items() if key in allowed}


def _tidied(part: Part) -> Part:
    if isinstance(part, Result) and part.raw:
        return Result(part.id, part.parts, raw=_request_keys(part.raw))
    if isinstance(part, Call) and part.raw:
        kind = "custom" if part.raw.get("type") == "custom" else "function"
        # The name and the arguments are written from the part.
        kept: Json = {
            key: {} if key == kind else part.raw[key]
            for key in part.raw
            if key in (kind, *_CALL_KEYS)
        }
        return replace(part, raw=kept)
    return part


def _is_content(part: Part) -> bool:
    """Whether it is written as a block. Mistral's thinking is, and others' stands beside them."""
    if isinstance(part, Thinking):
        return "type" in raw_of(part)
    return isinstance(part, Text | Media | Opaque)


def _read_block(block: Json) -> Part:
    match member(block, "type", str):
        case "text":
            return Text(member(block, "text", str), block)
        case "refusal":
            return Text(member(block, "refusal", str), block)
        case "image_url" if type(block.get("image_url")) is str:
            return shared.media_at("image", block["image_url"], {})
        case "image_url":
            url = inside(block, "image_url", lambda image: member(image, "url", str))
            return shared.media_at("image", url, block)
        case "input_audio":
            data = inside(block, "input_audio", lambda audio: member(audio, "data", str))
            return Media("audio", f"audio/{block['input_audio'].get('format')}", data, raw=block)
        case "file":
            return inside(block, "file", lambda file: shared.read_file(file, block))
        case "thinking" if type(thought := block.get("thinking")) is list:
            return Thinking("".join(text_at(one, "text") or "" for one in thought), "", block)
        case kind:
            return Opaque(kind, block)


def _read_thinking(item: Json) -> list[Part]:
    return [
        Thinking(text_at(item, key) or "", "", {key: item[key]})
        for key in REASONING_KEYS
        if item.get(key)
    ]


def _read_extras(item: Json) -> list[Part]:
    said = text_at(item, "refusal") or text_at(item.get("audio"), "transcript")
    parts: list[Part] = [Text(said)] if said else []
    if optional(item, "tool_calls", list):
        parts += each(item, "tool_calls", _read_call)
    if any((optional(item, "function_call", dict) or {}).values()):  # Snowflake's is blank
        name, arguments = inside(item, "function_call", _read_function)
        parts.append(Call(f"call_{name}", name, arguments))
    return parts


def _read_function(function: Json) -> tuple[str, Any]:
    return member(function, "name", str), optional(function, "arguments", str, dict)


def _read_call(call: Json) -> Call:
    call_id = member(call, "id", str)
    if call.get("type") == "custom":
        name = inside(call, "custom", lambda custom: member(custom, "name", str))
        return Call(call_id, name, text_at(call["custom"], "input") or "", call)
    return Call(call_id, *inside(call, "function", _read_function), call)


def _write_call(call: Call) -> Json:
    raw = {**without(call.raw or {}, "index"), "id": call.id}
    kind, key = ("custom", "input") if raw.get("type") == "custom" else ("function", "arguments")
    body = {**raw.get(kind, {}), "name": call.name, key: call.arguments}
    return {**raw, "type": kind, kind: body}


def _write_result(result: Result) -> Json:
    text = [part for part in result.parts if isinstance(part, Text)]
    content = (
        shared.write_content(text, _write_block) if text or not result.parts else "(attached below)"
    )
    return {**(result.raw or {}), "role": "tool", "tool_call_id": result.id, "content": content}


def _write_block(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    assert isinstance(part, Media)
    if part.kind == "image":
        return {"type": "image_url", "image_url": {"url": shared.url_of(part)}}
    if part.kind == "audio":
        audio = {"data": part.encoded, "format": _AUDIO_TYPES[part.mime or ""]}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "file", "file": shared.write_file(part)}
