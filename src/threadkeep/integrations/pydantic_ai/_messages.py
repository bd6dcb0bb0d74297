"""Pydantic AI's requests and responses."""

import json
import mimetypes
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, cast

import pydantic_core
from pydantic_ai import messages as ai

from threadkeep import Usage
from threadkeep.integrations.adapter import StoredMessage, building, messages
from threadkeep.integrations.adapter.messages import (
    UNKNOWN_OUTCOME,
    Call,
    FormatName,
    Media,
    Outcome,
    Outgoing,
    Pair,
    Part,
    Record,
    Result,
    Text,
    Thinking,
    marked,
    plain,
    reply_record,
    signature_of,
    signed,
    stand_in,
    stray_result,
    user_record,
)

NAME = "pydantic-ai"
_FORMATS: dict[str, FormatName] = {
    "AnthropicModel": "anthropic",
    "BedrockConverseModel": "converse",
    "GoogleModel": "gemini",
    "OpenAIResponsesModel": "openai-responses",
}
_FIXED = frozenset({str, int, bool, bytes, datetime, type(None)})
_STOPS: dict[object, Any] = {"length": "cut_off", "content_filter": "refused"}
_URLS: dict[Any, Any] = {
    "image": ai.ImageUrl,
    "document": ai.DocumentUrl,
    "audio": ai.AudioUrl,
    "video": ai.VideoUrl,
}


def format_of(model: Any) -> FormatName:
    while hasattr(model, "wrapped"):
        model = model.wrapped
    return messages.format_of(model, _FORMATS)


def to_record(message: ai.ModelMessage, format: FormatName, *, prompted: bool = True) -> Record:
    """`prompted` is false for a request that cannot hold the user's prompt."""
    parts = [pair.part for pair in _pairs(message, format) if pair.part]
    if isinstance(message, ai.ModelRequest):
        by_user = prompted and _may_be_users(message)
        has_more = any(not isinstance(part, Result) for part in parts)
        record = replace(user_record(parts, format), by_framework=has_more and not by_user)
    else:
        used = message.usage
        usage = Usage(
            used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
        )
        stop = _STOPS.get(
            message.finish_reason, "wants_tools" if message.tool_calls else "finished"
        )
        # Pydantic AI runs the calls of a reply whose stream ended early, so such a one must stand.
        ended_early = message.state == "incomplete" and not message.tool_calls
        broke_off = ended_early or message.state == "interrupted"
        outcome = Outcome(None if broke_off else stop, usage, message.model_name)
        record = reply_record(parts, format, outcome)
    dumped = json.loads(ai.ModelMessagesTypeAdapter.dump_json([message]))[0]
    return replace(record, value=plain(record.value, "message")).carrying(NAME, dumped)


def _may_be_users(request: ai.ModelRequest) -> bool:
    return not _answers_tools(request) and any(
        isinstance(part, ai.UserPromptPart | ai.SpeechPart) for part in request.parts
    )


def _answers_tools(request: ai.ModelRequest) -> bool:
    return any(isinstance(part, ai.ToolReturnPart) for part in request.parts)


def original(stored: StoredMessage) -> ai.ModelMessage | None:
    return stored.derived(NAME, _revive)


def _revive(stored: StoredMessage) -> ai.ModelMessage | None:
    if (dumped := stored.copy().original(NAME)) is None:
        return None
    return ai.ModelMessagesTypeAdapter.validate_json(pydantic_core.to_json([dumped]))[0]


def pairs_of(stored: StoredMessage) -> list[Pair] | None:
    if (message := original(stored)) is None:
        return None
    return stored.derived(f"{NAME} pairs", lambda one: _pairs(message, one.record.format.name))


def standing_parts(messages: Sequence[ai.ModelMessage]) -> list[ai.SystemPromptPart]:
    """The system prompt, which Pydantic AI keeps at the front of the first request."""
    found = []
    for part in messages[0].parts if messages else ():
        if not isinstance(part, ai.SystemPromptPart):
            break
        found.append(part)
    return found


def to_history(history: Sequence[StoredMessage]) -> list[ai.ModelMessage]:
    writer = _Writer()
    with building(len(history)):
        for stored in history:
            if own := original(stored):
                writer.written.append(_copy(own))
            else:
                message = stored.record.message
                writer.add(message.role, [Pair(part, None) for part in message.parts])
    return writer.written


def to_messages(outgoing: Iterable[Outgoing]) -> list[ai.ModelMessage]:
    writer = _Writer()
    for one in outgoing:
        if one.whole and (own := original(one.whole)):
            writer.written.append(_copy(own))
        else:
            writer.add(one.role, one.pairs)
    return writer.written


def _copy(value: Any) -> Any:
    """A copy that a run may change, since revived messages are kept. deepcopy is too slow."""
    kind = type(value)
    if kind is list:
        return [v if type(v) in _FIXED else _copy(v) for v in value]
    if kind is dict:
        return {key: v if type(v) in _FIXED else _copy(v) for key, v in value.items()}
    if not (hasattr(kind, "__dataclass_fields__") and hasattr(value, "__dict__")):
        return value
    duplicate = object.__new__(kind)
    vars(duplicate).update(_copy(vars(value)))
    return duplicate


class _Writer:
    """Writes messages from their parts, each as one with the message before it on the same side."""

    def __init__(self) -> None:
        self.written: list[ai.ModelMessage] = []
        self._names: dict[str, str] = {}  # of tools, by call
        self._named = 0  # how many messages those were read from

    def add(self, role: str, pairs: Sequence[Pair]) -> None:
        message: ai.ModelMessage
        if role == "assistant":
            said = [_copy(native) or _reply_part(part) for part, native in pairs]
            message = ai.ModelResponse([part for part in said if part])
        else:
            self._read_names()
            parts = [_copy(n) or _request_part(p, role == "system", self._names) for p, n in pairs]
            message = ai.ModelRequest(_joined([part for part in parts if part]))
        if self.written and type(last := self.written[-1]) is type(message):
            self.written[-1] = replace(last, parts=cast(Any, [*last.parts, *message.parts]))
        else:
            self.written.append(message)

    def _read_names(self) -> None:
        for message in self.written[self._named :]:
            if isinstance(message, ai.ModelResponse):
                self._names.update((c.tool_call_id, c.tool_name) for c in message.tool_calls)
        self._named = len(self.written)


def unknown_outcomes(messages: Sequence[ai.ModelMessage]) -> list[ai.ModelRequest]:
    """A request that answers the last response's open calls, if it has any."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, ai.ModelRequest):
            answered |= {p.tool_call_id for p in message.parts if isinstance(p, ai.ToolReturnPart)}
            continue
        results = [
            ai.ToolReturnPart(call.tool_name, UNKNOWN_OUTCOME, call.tool_call_id)
            for call in message.tool_calls
            if call.tool_call_id not in answered
        ]
        return [ai.ModelRequest(results)] if results else []
    return []


def _pairs(message: ai.ModelMessage, format: str) -> list[Pair]:
    if isinstance(message, ai.ModelResponse):
        pairs = [Pair(_read_reply(part, format), part) for part in message.parts]
        return _with_signatures(pairs) if format == "gemini" else pairs
    # Beside results, a "user prompt" is what a tool returned with them, and no word of the user's.
    by_tool = _answers_tools(message)
    pairs = []
    for part in message.parts[len(standing_parts([message])) :]:
        if isinstance(part, ai.UserPromptPart):
            is_text = isinstance(part.content, str)
            for item in [part.content] if is_text else part.content:
                read = _read_content(item)
                if by_tool and isinstance(read, Text):
                    read = stray_result(read.text)
                if not isinstance(item, ai.CachePoint):  # saved ones would pile up
                    pairs.append(
                        Pair(read, part if is_text else replace(part, content=[cast(Any, item)]))
                    )
        else:
            pairs.append(Pair(_read_request(part), part))
    if pairs and not any(pair.part for pair in pairs):
        pairs[0] = Pair(marked("system", pairs[0].native.part_kind), pairs[0].native)
    return pairs


def _with_signatures(pairs: list[Pair]) -> list[Pair]:
    """Pydantic AI keeps Gemini's signature of a part with it, or with the thinking before it."""
    found, pending = [], None
    for part, native in pairs:
        signature = (getattr(native, "provider_details", None) or {}).get("thought_signature")
        signature, pending = signature or pending, getattr(native, "signature", None)
        if isinstance(part, Thinking):
            found.append(Pair(Thinking(part.text, signature), native))
        else:
            found.append(Pair(part and signed(part, signature), native))
    return found


def _read_request(part: Any) -> Part | None:
    if isinstance(part, ai.ToolReturnPart):
        said = Text(part.model_response_str(wrap_if_error=False))
        files = [_read_content(file) for file in part.files]
        return Result(part.tool_call_id, [said, *files], part.outcome in ("failed", "retried"))
    if hasattr(part, "model_response"):  # a retry, which answers a call if it names a tool
        if getattr(part, "tool_name", None):
            return Result(part.tool_call_id, [Text(part.model_response())], True)
        return marked("system", part.model_response())
    content = (
        part.model_content() if hasattr(part, "model_content") else getattr(part, "content", None)
    )
    text = getattr(content, "content", content)
    return marked("system", text) if isinstance(text, str) and text else None


def _read_content(item: Any) -> Part:
    if isinstance(item, str | ai.TextContent):
        return Text(item if isinstance(item, str) else item.content)
    if isinstance(item, ai.BinaryContent):
        kind: Any = item.media_type.partition("/")[0]
        return Media(kind if kind in _URLS else "document", item.media_type, item.data)
    for kind, type_ in _URLS.items():
        if isinstance(item, type_):
            return Media(kind, url=item.url)
    return marked("file", getattr(item, "file_id", item.kind))


def _read_reply(part: Any, format: str) -> Part | None:
    # OpenAI ties a reply's items to its reasoning by their ids.
    linked = {"id": part.id} if format == "openai-responses" and getattr(part, "id", None) else None
    if isinstance(part, ai.TextPart):
        content = [{"type": "output_text", "text": part.content, "annotations": []}]
        item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
        return Text(part.content, linked and item | linked)
    if isinstance(part, ai.ToolCallPart):
        return Call(part.tool_call_id, part.tool_name, part.args or {}, linked)
    if not isinstance(part, ai.ThinkingPart):
        return None
    if part.id == "redacted_content" and part.signature:
        return Thinking("", part.signature.encode())
    if part.id == "redacted_thinking":
        return Thinking("", part.signature, {"type": "redacted_thinking", "data": part.signature})
    return Thinking(part.content, part.signature, linked)


def _reply_part(part: Part | None) -> Any:
    if isinstance(part, Call):
        call = ai.ToolCallPart(part.name, part.input, part.id)
        if signature := signature_of(part):
            call.provider_name, call.provider_details = "google", {"thought_signature": signature}
        return call
    return ai.TextPart(part.text) if isinstance(part, Text) else None


def _request_part(part: Part | None, is_system: bool, names: dict[str, str]) -> Any:
    if isinstance(part, Result):
        files = [_content(inner) for inner in part.parts if isinstance(inner, Media)]
        content = [part.text, *files] if files else part.text
        name = names.get(part.id, "unknown")
        return ai.ToolReturnPart(
            name, content, part.id, outcome="failed" if part.is_error else "success"
        )
    if isinstance(part, Text):
        return ai.SystemPromptPart(part.text) if is_system else ai.UserPromptPart(part.text)
    return ai.UserPromptPart([_content(part)]) if isinstance(part, Media) else None


def _content(media: Media) -> Any:
    if media.content and media.real_mime:
        return ai.BinaryContent(media.content, media_type=media.real_mime)
    if not media.url:
        return stand_in(media).text
    usual = "image/jpeg" if media.kind == "image" else "application/pdf"
    mime = media.mime or mimetypes.guess_type(media.url)[0] or usual
    return _URLS[media.kind](media.url, media_type=mime)


def _joined(parts: list[Any]) -> list[Any]:
    """Some models would send each of the user's parts as a message of its own."""
    joined: list[Any] = []
    for part in parts:
        if joined and all(isinstance(p, ai.UserPromptPart) for p in (joined[-1], part)):
            both = [
                [p.content] if isinstance(p.content, str) else p.content for p in (joined[-1], part)
            ]
            joined[-1] = replace(joined[-1], content=[*both[0], *both[1]])
        else:
            joined.append(part)
    return joined
