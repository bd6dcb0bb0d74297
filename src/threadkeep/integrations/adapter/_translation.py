"""Between a framework's own messages and the log, for frameworks that have their own kind.

A message is stored in a provider's format, and carries the framework's own. A request is built
from the stored form, and whatever it left unchanged is then swapped for the framework's own part,
so that signatures, ids and content that no format knows still reach the provider.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from threadkeep._context.explain import Context
from threadkeep._messages.record import Record
from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.parts import (
    Call,
    Media,
    Message,
    Outcome,
    Part,
    Result,
    Role,
    Text,
    Thinking,
    to_base64,
)
from threadkeep._providers.registry import ANTHROPIC, CHAT, CONVERSE, RESPONSES
from threadkeep.integrations.adapter._history import Stored


class Pair(NamedTuple):
    """A part as we read it and as the framework holds it. Either may be missing."""

    part: Part | None
    native: Any


@dataclass(frozen=True, slots=True)
class Outgoing:
    """One message of a request. A part with no `native` has to be written from its fields."""

    role: Role
    pairs: list[Pair]
    whole: Stored | None = None  # the stored reply, when it goes exactly as it came
    cached: bool = False  # a cache marker belongs at its end


def user_record(parts: Sequence[Part], target: Format) -> Record:
    """Only these two formats hold several results, and the user's words, in one message."""
    format = CONVERSE if target is CONVERSE else ANTHROPIC

    def storable(part: Part) -> Part:
        if isinstance(part, Result):
            return replace(part, parts=[storable(inner) for inner in part.parts])
        if isinstance(part, Media) and not (format.accepts(part) and target.accepts(part)):
            return Text(_stand_in(part))
        return part

    return Record(format, format.write(Message("user", [storable(p) for p in parts]))[0])


def reply_record(parts: Sequence[Part], format: Format, outcome: Outcome) -> Record:
    """The response as that provider would have sent it, with its usage and stop reason.

    A part has a `raw` only in that format. For OpenAI's reasoning, its id will do.
    """
    kept = [
        written
        for part in parts
        if (written := _thinking(part, format) if isinstance(part, Thinking) else part)
        and not isinstance(part, Media | Result)
    ]
    return response_record(format.write(Message("assistant", kept)), format, outcome)


def response_record(items: list[Json], format: Format, outcome: Outcome) -> Record:
    stop, usage = outcome.stop, outcome.usage
    prompt, output = (usage.input, usage.output) if usage else (0, 0)
    read, written = (usage.cache_read, usage.cache_write) if usage else (0, 0)
    details = {"cached_tokens": read, "cache_write_tokens": written}
    fresh = max(prompt - read - written, 0)
    which = {"wants_tools": 1, "cut_off": 2, "refused": 3}.get(stop or "", 0)
    value: Json
    if format is ANTHROPIC:
        reason = ("end_turn", "tool_use", "max_tokens", "refusal")[which]
        value = {**items[0], "stop_reason": reason}
        counts: Json = {"input_tokens": fresh, "output_tokens": output}
        counts |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    elif format is CONVERSE:
        reason = ("end_turn", "tool_use", "max_tokens", "content_filtered")[which]
        value = {"output": {"message": items[0]}, "stopReason": reason}
        counts = {"inputTokens": fresh, "outputTokens": output, "totalTokens": prompt + output}
        counts |= {"cacheReadInputTokens": read, "cacheWriteInputTokens": written}
    elif format is CHAT:
        reason = ("stop", "tool_calls", "length", "content_filter")[which]
        value = {"choices": [{"message": items[0], "finish_reason": reason}]}
        counts = {"prompt_tokens": prompt, "completion_tokens": output}
        counts["prompt_tokens_details"] = details
    else:
        value = {"output": items}
        if reason := ("", "", "max_output_tokens", "content_filter")[which]:
            value |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        counts = {"input_tokens": prompt, "output_tokens": output, "input_tokens_details": details}
    if outcome.model:
        value["model"] = outcome.model
    if prompt or output:
        value["usage"] = counts
    return Record(format, value, is_response=True, incomplete=stop is None)


def _thinking(part: Thinking, format: Format) -> Thinking | None:
    text, seal = part.text, part.seal
    raw: Json
    if format is CHAT:
        return Thinking(text, "", {"reasoning_content": text}) if text else None
    if format is RESPONSES:
        if not part.raw:
            return None
        summary = [{"type": "summary_text", "text": text}] if text else []
        sealed = {"encrypted_content": seal} if seal else {}
        raw = {"type": "reasoning", "summary": summary, **sealed, **part.raw}
    elif not seal:
        return None
    elif format is CONVERSE:
        signed = {"reasoningText": {"text": text, "signature": seal}}
        raw = {"reasoningContent": {"redactedContent": seal} if type(seal) is bytes else signed}
    elif isinstance(seal, bytes):
        raw = {"type": "redacted_thinking", "data": to_base64(seal)}
    elif part.raw and part.raw.get("type") == "redacted_thinking":
        raw = part.raw
    else:
        raw = {"type": "thinking", "thinking": text, "signature": seal}
    return Thinking(text, seal, raw)


def outgoing(
    context: Context, history: Sequence[Stored], pairs_of: Callable[[Stored], list[Pair] | None]
) -> Iterator[Outgoing]:
    """The request's messages. `pairs_of` gives None for a message from elsewhere."""
    facts = context._facts
    format, kept = facts.target.format, {version.seq for version in facts.plan.kept}
    shown = {
        s.entry.seq: s for s in history if s.entry.seq >= facts.plan.start or s.entry.seq in kept
    }
    own = _OwnParts()
    for stored in shown.values():
        if stored.record.message.role == "user":
            own.add(pairs_of(stored) or [])
    marked = _marked_messages(context.request, format)
    for place, piece in enumerate(facts.layout.pieces):
        seq, message = piece.seq, piece.message
        if message.role != "assistant":
            pairs = [pair for part in message.parts for pair in own.take(part)]
            yield Outgoing(message.role, pairs, cached=place in marked)
        elif (reply := shown.get(seq)) and reply.record.format is format:
            yield _reply(message, reply, pairs_of(reply))
        else:
            yield Outgoing("assistant", _said(message))


def system_text(context: Context) -> str:
    """The system prompt in use, which may be one that was logged as a message."""
    return "\n\n".join(message.text for message in context._facts.layout.system)


def _reply(message: Message, stored: Stored, pairs: list[Pair] | None) -> Outgoing:
    if pairs is None or stored.record.incomplete:
        return Outgoing("assistant", _said(message))
    if _essence(message) == _essence(stored.record.message):
        return Outgoing("assistant", pairs, stored)
    # OpenAI refuses reasoning without the ids of what followed it, which a rewritten part lacks.
    thinks = stored.record.format is not RESPONSES and Thinking in map(type, message.parts)
    thinking = [pair for pair in pairs if thinks and isinstance(pair.part, Thinking)]
    return Outgoing("assistant", thinking + _said(message))


def _said(message: Message) -> list[Pair]:
    return [Pair(part, None) for part in message.parts if isinstance(part, Text | Call)]


def _essence(message: Message) -> list[object]:
    return [
        (part.id, part.name, part.input) if isinstance(part, Call) else type(part)
        for part in message.parts
        if not isinstance(part, Text) or part.text.strip()
    ]


def _marked_messages(request: Json, format: Format) -> set[int]:
    """Only these formats mark messages, and they write one message for each piece."""
    messages = request["messages"] if format in (ANTHROPIC, CONVERSE) else []
    return {i for i, m in enumerate(messages) if any(format.marker in b for b in m["content"])}


class _OwnParts:
    """The framework's parts on the user's side, found again by what they hold."""

    def __init__(self) -> None:
        self._groups: defaultdict[object, deque[tuple[Pair, list[Pair]]]] = defaultdict(deque)

    def add(self, pairs: list[Pair]) -> None:
        """A part that we cannot read travels with the one before it, or else with the first."""
        group: list[Pair] = []
        started = False
        for pair in pairs:
            if pair.part is not None:
                group, started = [] if started else group, True
                self._groups[_key(pair.part)].append((pair, group))
            group.append(pair)

    def take(self, part: Part) -> list[Pair]:
        if not (found := self._groups.get(_key(part))):
            return [Pair(part, None)] if isinstance(part, Text | Media | Result) else []
        pair, group = found.popleft()
        if _held(part) != _held(pair.part):  # the request shortened it
            return [Pair(part, None) if one is pair else one for one in group]
        return group


def _held(part: Part | None) -> list[object]:
    inner = part.parts if isinstance(part, Result) else ()
    return [_key(one) for one in inner if not isinstance(one, Text) or one.text.strip()]


def _key(part: Part) -> object:
    if isinstance(part, Result):
        return (part.id,)
    if isinstance(part, Media):
        return _stand_in(part)
    return part.text if isinstance(part, Text) else None


def _stand_in(media: Media) -> str:
    """Stored for content that no format takes. It differs for each, to find the content again."""
    if (text := media.readable_text) is not None:
        return text
    digest = hashlib.sha256(media.content or (media.url or "").encode()).hexdigest()
    return f"[{media.kind} {digest[:12]}]"
