"""Strands' messages, which are Converse's with more kinds of block."""

import marshal
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from strands.tools._tool_helpers import generate_missing_tool_result_content

from threadkeep.integrations.adapter import StoredMessage, building, messages
from threadkeep.integrations.adapter.messages import (
    UNKNOWN_OUTCOME,
    UNSIGNED,
    Call,
    FormatName,
    Media,
    Message,
    Outgoing,
    Pair,
    Part,
    Record,
    Result,
    Text,
    Thinking,
    fit_media,
    marked,
    plain,
    read_message,
    read_outcome,
    reply_record,
    signature_of,
    signed,
    to_items,
    user_record,
    write_message,
)

NAME = "strands"
_SIGNATURE = "reasoningSignature"  # where a call keeps Gemini's thought signature
_FORMATS: dict[str, FormatName] = {
    "AnthropicModel": "anthropic",
    "BedrockModel": "converse",
    "GeminiModel": "gemini",
    "OpenAIResponsesModel": "openai-responses",
}


def copied(value: Any) -> Any:
    """A deep copy of plain JSON, many times faster than copy.deepcopy."""
    return marshal.loads(marshal.dumps(value))


def format_of(model: object) -> FormatName:
    return messages.format_of(model, _FORMATS)


def to_record(given: object, format: FormatName, model: str | None, stop: str | None) -> Record:
    message = plain(given, "message")
    parts = [pair.part for pair in _pairs(message) if pair.part]
    if message["role"] != "assistant":
        return user_record(parts, format).carrying(NAME, message)
    if format == "gemini":
        parts = [
            signed(part, block["toolUse"].get(_SIGNATURE)) if isinstance(part, Call) else part
            for part, block in _pairs(message)
            if part
        ]
    stop = "content_filtered" if stop == "refusal" else stop  # Claude's word, which Converse lacks
    reported = {"stopReason": stop or "end_turn", "usage": message.get("metadata", {}).get("usage")}
    outcome = replace(read_outcome(reported, parts, "converse"), model=model)
    return reply_record(parts, format, outcome).carrying(NAME, message)


def original(stored: StoredMessage) -> dict[str, Any] | None:
    """A copy, which Strands may change."""
    message: dict[str, Any] | None = marshal.loads(stored.derived(NAME, _freeze))
    return message


def _freeze(stored: StoredMessage) -> bytes:
    return marshal.dumps(stored.copy().original(NAME))


def pairs_of(stored: StoredMessage) -> list[Pair] | None:
    def read(stored: StoredMessage) -> list[Pair] | None:
        return None if (message := original(stored)) is None else _pairs(message)

    return stored.derived(f"{NAME} pairs", read)


def to_history(history: Sequence[StoredMessage]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    foreign: list[StoredMessage] = []
    with building(len(history)):
        for stored in history:
            if (message := original(stored)) is None:
                foreign.append(stored)
                continue
            if foreign:
                messages += _converted(foreign)
                foreign.clear()
            messages.append(message)
        return messages + _converted(foreign)


def _converted(foreign: Sequence[StoredMessage]) -> list[dict[str, Any]]:
    return [
        {"role": message["role"], "content": [_with_status(b) for b in message["content"]]}
        for message in to_items(foreign, "converse")
        if message["role"] != "system"
    ]


def unknown_outcomes(message: dict[str, Any]) -> list[dict[str, Any]]:
    """A message that answers this one's calls, if it has any."""
    calls = [block["toolUse"]["toolUseId"] for block in message["content"] if "toolUse" in block]
    results = [_block(Result(call, [Text(UNKNOWN_OUTCOME)])) for call in calls]
    return [{"role": "user", "content": results}] if results else []


def admit_unknown_outcomes(message: dict[str, Any]) -> None:
    """Strands records a cancelled tool as one that failed, though its effect may have happened."""
    for block in message["content"]:
        result = block.get("toolResult")
        if result and [block] == generate_missing_tool_result_content([result["toolUseId"]]):
            result["content"] = [{"text": UNKNOWN_OUTCOME}]


def to_request(messages: Iterable[Outgoing], marker: dict[str, Any]) -> list[dict[str, Any]]:
    request: list[dict[str, Any]] = []
    for message in messages:
        pairs: Sequence[Pair] = message.pairs
        if message.role == "system":
            said = "\n".join(pair.part.text for pair in pairs if isinstance(pair.part, Text))
            pairs = [Pair(marked("system", said), None)]
        blocks = [native or _block(part) for part, native in pairs if not _is_blank(part)]
        blocks += [marker] if message.cached else []
        role = "assistant" if message.role == "assistant" else "user"
        if request and request[-1]["role"] == role:
            request[-1]["content"] += blocks
        else:
            request.append({"role": role, "content": blocks})
    sent: list[dict[str, Any]] = copied(request)
    return sent


def sign_calls(request: list[dict[str, Any]]) -> None:
    """Gemini 3 refuses a reply whose first call is unsigned, as one from another model is."""
    for message in request:
        if calls := [block["toolUse"] for block in message["content"] if "toolUse" in block]:
            calls[0][_SIGNATURE] = calls[0].get(_SIGNATURE) or UNSIGNED


def _is_blank(part: Part | None) -> bool:
    return isinstance(part, Text) and not part.text.strip()


def _pairs(message: dict[str, Any]) -> list[Pair]:
    # Markers that were saved with messages would pile up past the provider's limit.
    blocks = [block for block in message["content"] if "cachePoint" not in block]
    pairs = [Pair(_read(block), block) for block in blocks]
    if pairs and message["role"] == "user" and not any(pair.part for pair in pairs):
        pairs[0] = Pair(marked("content", ", ".join(blocks[0])), blocks[0])
    return pairs


def _read(block: dict[str, Any]) -> Part | None:
    if len(block) != 1:
        return None
    if provided := block.get("reasoningContent", {}).get("providerData"):
        data = provided["data"]
        if "summary" in data or "encrypted_content" in data:
            return Thinking("", data.get("encrypted_content"), data)
    return _bare(read_message({"role": "user", "content": [block]}, "converse").parts[0])


def _bare(part: Part) -> Part | None:
    """Without its Converse block, so that any format can write it."""
    if isinstance(part, Result):
        return Result(part.id, [p for one in part.parts if (p := _bare(one))], part.is_error)
    if isinstance(part, Media):
        return replace(part, mime=part.real_mime, raw=None)
    return replace(part, raw=None) if isinstance(part, Text | Call | Thinking) else None


def _block(part: Any) -> dict[str, Any]:
    def writable(one: Part) -> Part:
        if isinstance(one, Result):
            return Result(one.id, [writable(p) for p in one.parts if _bare(p)], one.is_error)
        if isinstance(one, Media):
            return fit_media(one, "converse")
        return replace(one, raw=None)

    [written] = write_message(Message("user", [writable(part)]), "converse")
    if isinstance(part, Call) and (signature := signature_of(part)):
        written["content"][0]["toolUse"][_SIGNATURE] = signature
    return _with_status(written["content"][0])


def _with_status(block: dict[str, Any]) -> dict[str, Any]:
    return (
        {"toolResult": {"status": "success", **block["toolResult"]}}
        if "toolResult" in block
        else block
    )
