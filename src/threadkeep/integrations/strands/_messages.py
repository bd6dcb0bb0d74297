"""Strands' messages, which are Converse's with more kinds of block."""

import marshal
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from strands.tools._tool_helpers import generate_missing_tool_result_content

from threadkeep._context import wording
from threadkeep._messages.convert import carry_media, convert
from threadkeep._messages.record import Record
from threadkeep._plain import Json, Refusal, plain
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Call, Media, Message, Part, Result, Text, Thinking
from threadkeep._providers.registry import ANTHROPIC, CHAT, CONVERSE, RESPONSES
from threadkeep.integrations.adapter._history import Stored
from threadkeep.integrations.adapter._link import by_class, copied
from threadkeep.integrations.adapter._translation import Outgoing, Pair, reply_record, user_record

NAME = "strands"
_FORMATS = {
    "AnthropicModel": ANTHROPIC,
    "BedrockModel": CONVERSE,
    "OpenAIResponsesModel": RESPONSES,
}


def format_of(model: object) -> Format:
    return by_class(model, _FORMATS, CHAT)


def to_record(given: object, format: Format, model: str | None, stop: str | None) -> Record:
    message = plain(given, "message")
    try:
        parts = [pair.part for pair in _pairs(message) if pair.part]
    except Refusal as refusal:
        raise refusal.as_error("message") from None
    if message["role"] != "assistant":
        return user_record(parts, format).carrying(NAME, message)
    stop = "content_filtered" if stop == "refusal" else stop  # Claude's word, which Converse lacks
    reported = {"stopReason": stop or "end_turn", "usage": message.get("metadata", {}).get("usage")}
    outcome = replace(CONVERSE.outcome(reported, Message("assistant", parts)), model=model)
    return reply_record(parts, format, outcome).carrying(NAME, message)


def original(stored: Stored) -> Json | None:
    """A copy, which Strands may change."""
    message: Json | None = marshal.loads(stored.derived(NAME, _freeze))
    return message


def _freeze(stored: Stored) -> bytes:
    return marshal.dumps(stored.copy().original(NAME))


def pairs_of(stored: Stored) -> list[Pair] | None:
    def read(stored: Stored) -> list[Pair] | None:
        return None if (message := original(stored)) is None else _pairs(message)

    return stored.derived(f"{NAME} pairs", read)


def to_history(history: Iterable[Stored]) -> list[Json]:
    messages: list[Json] = []
    foreign: list[Stored] = []
    for stored in history:
        if (message := original(stored)) is None:
            foreign.append(stored)
            continue
        if foreign:
            messages += _converted(foreign)
            foreign.clear()
        messages.append(message)
    return messages + _converted(foreign)


def _converted(foreign: Iterable[Stored]) -> list[Json]:
    return [
        {"role": message["role"], "content": [_with_status(b) for b in message["content"]]}
        for message in convert(((stored.entry.seq, stored.copy()) for stored in foreign), CONVERSE)
        if message["role"] != "system"
    ]


def unknown_outcomes(message: Json) -> list[Json]:
    """A message that answers this one's calls, if it has any."""
    calls = [block["toolUse"]["toolUseId"] for block in message["content"] if "toolUse" in block]
    results = [_block(Result(call, [Text(wording.UNKNOWN_OUTCOME)])) for call in calls]
    return [{"role": "user", "content": results}] if results else []


def admit_unknown_outcomes(message: Json) -> None:
    """Strands records a cancelled tool as one that failed, though its effect may have happened."""
    for block in message["content"]:
        result = block.get("toolResult")
        if result and [block] == generate_missing_tool_result_content([result["toolUseId"]]):
            result["content"] = [{"text": wording.UNKNOWN_OUTCOME}]


def to_request(messages: Iterable[Outgoing], marker: Json) -> list[Json]:
    request: list[Json] = []
    for message in messages:
        pairs: Sequence[Pair] = message.pairs
        if message.role == "system":
            said = "\n".join(pair.part.text for pair in pairs if isinstance(pair.part, Text))
            pairs = [Pair(wording.marked("system", said), None)]
        blocks = [native or _block(part) for part, native in pairs if not _is_blank(part)]
        blocks += [marker] if message.cached else []
        role = "assistant" if message.role == "assistant" else "user"
        if request and request[-1]["role"] == role:
            request[-1]["content"] += blocks
        else:
            request.append({"role": role, "content": blocks})
    return copied(request)


def _is_blank(part: Part | None) -> bool:
    return isinstance(part, Text) and not part.text.strip()


def _pairs(message: Json) -> list[Pair]:
    # Markers that were saved with messages would pile up past the provider's limit.
    blocks = [block for block in message["content"] if "cachePoint" not in block]
    pairs = [Pair(_read(block), block) for block in blocks]
    if pairs and message["role"] == "user" and not any(pair.part for pair in pairs):
        pairs[0] = Pair(wording.marked("content", ", ".join(blocks[0])), blocks[0])
    return pairs


def _read(block: Json) -> Part | None:
    if len(block) != 1:
        return None
    if provided := block.get("reasoningContent", {}).get("providerData"):
        data = provided["data"]
        if "summary" in data or "encrypted_content" in data:
            return Thinking("", data.get("encrypted_content"), data)
    return _bare(CONVERSE.read({"role": "user", "content": [block]}).parts[0])


def _bare(part: Part) -> Part | None:
    """Without its Converse block, so that any format can write it."""
    if isinstance(part, Result):
        return Result(part.id, [p for one in part.parts if (p := _bare(one))], part.is_error)
    if isinstance(part, Media):
        return replace(part, mime=part.real_mime, raw=None)
    return replace(part, raw=None) if isinstance(part, Text | Call | Thinking) else None


def _block(part: Any) -> Json:
    def writable(one: Part) -> Part:
        if isinstance(one, Result):
            return Result(one.id, [writable(p) for p in one.parts if _bare(p)], one.is_error)
        if isinstance(one, Media):
            return carry_media(one, "user", CONVERSE, lambda _: None)
        return replace(one, raw=None)

    return _with_status(CONVERSE.write(Message("user", [writable(part)]))[0]["content"][0])


def _with_status(block: Json) -> Json:
    return (
        {"toolResult": {"status": "success", **block["toolResult"]}}
        if "toolResult" in block
        else block
    )
