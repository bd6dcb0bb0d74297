"""The message model, for translating between a framework's own messages and stored records.

A format is given by its name, as in `Session.context`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from threadkeep._context.wording import RESULT_LOST, UNKNOWN_OUTCOME, marked, stray_result
from threadkeep._errors import InputError
from threadkeep._messages import record
from threadkeep._messages.convert import carry, carry_media, convert, stand_in
from threadkeep._messages.record import Record
from threadkeep._plain import Json, Refusal, fingerprint, plain
from threadkeep._providers.base import Format
from threadkeep._providers.gemini.parts import UNSIGNED, signature_of, signed
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    Message,
    Opaque,
    Outcome,
    Part,
    Result,
    Text,
    Thinking,
    Tool,
    to_base64,
    to_json,
)
from threadkeep._providers.registry import (
    ANTHROPIC,
    CHAT,
    CONVERSE,
    GEMINI,
    RESPONSES,
    FormatName,
    format_named,
)
from threadkeep.integrations.adapter._collector import building
from threadkeep.integrations.adapter._history import StoredMessage, bodies
from threadkeep.integrations.adapter._translation import Outgoing, Pair, content_key

__all__ = [
    "RESULT_LOST",
    "UNKNOWN_OUTCOME",
    "UNSIGNED",
    "Call",
    "Compaction",
    "FormatName",
    "Media",
    "Message",
    "Opaque",
    "Outcome",
    "Outgoing",
    "Pair",
    "Part",
    "Record",
    "Result",
    "Text",
    "Thinking",
    "Tool",
    "convert_message",
    "fingerprint",
    "fit_media",
    "format_of",
    "marked",
    "plain",
    "read_message",
    "read_outcome",
    "reply_record",
    "response_record",
    "signature_of",
    "signed",
    "stand_in",
    "stray_result",
    "to_items",
    "to_json",
    "to_record",
    "user_record",
    "write_message",
]


def format_of(model: object, by_class: Mapping[str, FormatName]) -> FormatName:
    """Look a framework's model up by the names of its classes. Any other takes "openai-chat".

    It goes by name because importing such a class would import its provider's SDK.
    """
    names = (kind.__name__ for kind in type(model).__mro__)
    return next((by_class[name] for name in names if name in by_class), "openai-chat")


def read_message(item: Json, format: FormatName) -> Message:
    """Read one message that is written in `format`. Raises InputError if it is malformed."""
    try:
        return format_named(format).read(item)
    except Refusal as refusal:
        raise refusal.as_error("message") from None


def read_outcome(response: Json, parts: Sequence[Part], format: FormatName) -> Outcome:
    """Read the stop reason and usage of a response in `format`, whose content is `parts`."""
    return format_named(format).outcome(response, Message("assistant", parts))


def write_message(message: Message, format: FormatName) -> list[Json]:
    """Write a message in `format`, where it may become several. Any `raw` must be in `format`."""
    return format_named(format).write(message)


def convert_message(message: Message, source: FormatName, target: FormatName) -> Message:
    """Return a message that was read in one format as another can write it."""
    return carry(message, format_named(source), format_named(target), lambda _: None)


def fit_media(media: Media, format: FormatName) -> Part:
    """Return an image or file as `format` can write it for the user, or else as text."""
    return carry_media(media, "user", format_named(format), lambda _: None)


def to_items(history: Sequence[StoredMessage], format: FormatName) -> list[Json]:
    """Convert stored messages to `format`. They are copies, which the caller may change."""
    target = format_named(format)
    if not target.itemised:
        return convert(((stored.seq, stored.copy()) for stored in history), target)
    items: list[Json] = []
    with building(len(history)):
        for body in bodies(history):
            if body[0] == target.code and not body[2]:  # a lone item, which needs no conversion
                items.append(body[1])
            else:
                items += convert([(0, Record.from_body(body))], target)
    return items


def to_record(item: object, format: FormatName | None = None, *, place: str = "message") -> Record:
    """Check a provider's message or response, as `Session.append` does. Errors name `place`."""
    return record.to_record(item, place, format_named(format) if format else None)


def user_record(parts: Sequence[Part], format: FormatName) -> Record:
    """Make a record of the user's words and of tool results, for a model that takes `format`."""
    target = format_named(format)
    # Only these two formats hold several results, and the user's words, in one message.
    stored = CONVERSE if target is CONVERSE else ANTHROPIC

    def storable(part: Part) -> Part:
        if isinstance(part, Result):
            return replace(part, parts=[storable(inner) for inner in part.parts])
        if isinstance(part, Media) and not (stored.accepts(part) and target.accepts(part)):
            return Text(content_key(part))
        return part

    return Record(stored, stored.write(Message("user", [storable(p) for p in parts]))[0])


def reply_record(parts: Sequence[Part], format: FormatName, outcome: Outcome) -> Record:
    """Make a record of a reply, as the provider would have sent it, with usage and stop reason.

    A part's `raw` must be in `format`. For OpenAI's reasoning, its id will do.
    """
    target = format_named(format)
    kept = [
        written
        for part in parts
        if (written := _thinking(part, target) if isinstance(part, Thinking) else part)
        and not isinstance(part, Media | Result)
    ]
    return response_record(target.write(Message("assistant", kept)), format, outcome)


def response_record(items: list[Json], format: FormatName, outcome: Outcome) -> Record:
    """Like `reply_record`, for a reply that is written in `format` already."""
    target = format_named(format)
    stop, usage = outcome.stop, outcome.usage
    prompt, output = (usage.input, usage.output) if usage else (0, 0)
    read, written = (usage.cache_read, usage.cache_write) if usage else (0, 0)
    details = {"cached_tokens": read, "cache_write_tokens": written}
    fresh = max(prompt - read - written, 0)
    which = {"wants_tools": 1, "cut_off": 2, "refused": 3}.get(stop or "", 0)
    value: Json
    if target is ANTHROPIC:
        reason = ("end_turn", "tool_use", "max_tokens", "refusal")[which]
        value = {**items[0], "stop_reason": reason}
        counts: Json = {"input_tokens": fresh, "output_tokens": output}
        counts |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    elif target is CONVERSE:
        reason = ("end_turn", "tool_use", "max_tokens", "content_filtered")[which]
        value = {"output": {"message": items[0]}, "stopReason": reason}
        counts = {"inputTokens": fresh, "outputTokens": output, "totalTokens": prompt + output}
        counts |= {"cacheReadInputTokens": read, "cacheWriteInputTokens": written}
    elif target is CHAT:
        reason = ("stop", "tool_calls", "length", "content_filter")[which]
        value = {"choices": [{"message": items[0], "finish_reason": reason}]}
        counts = {"prompt_tokens": prompt, "completion_tokens": output}
        counts["prompt_tokens_details"] = details
    elif target is RESPONSES:
        value = {"output": items}
        if reason := ("", "", "max_output_tokens", "content_filter")[which]:
            value |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        counts = {"input_tokens": prompt, "output_tokens": output, "input_tokens_details": details}
    elif target is GEMINI:
        reason = ("STOP", "STOP", "MAX_TOKENS", "SAFETY")[which]
        content = items[0] if items else {"role": "model", "parts": []}
        value = {"candidates": [{"content": content, "finishReason": reason}]}
        value["modelVersion"] = outcome.model
        value["usageMetadata"] = {
            "promptTokenCount": prompt,
            "candidatesTokenCount": output,
            "cachedContentTokenCount": read,
        }
        return Record(target, value, is_response=True, incomplete=stop is None)
    else:
        raise InputError(f"A reply cannot be made up in {format!r}. Give to_record() the real one.")
    if outcome.model:
        value["model"] = outcome.model
    if prompt or output:
        value["usage"] = counts
    return Record(target, value, is_response=True, incomplete=stop is None)


def _thinking(part: Thinking, format: Format) -> Part | None:
    text, seal = part.text, part.seal
    raw: Json
    if format is GEMINI:
        return signed(part, seal) if text or seal else None
    if format is CHAT:
        return Thinking(text, "", {"reasoning_content": text}) if text else None
    if format is RESPONSES:
        if not part.raw:
            return None
        summary = [{"type": "summary_text", "text": text}] if text else []
        sealed: Json = {"encrypted_content": seal} if seal else {}
        raw = {"type": "reasoning", "summary": summary, **sealed, **part.raw}
    elif not seal:
        return None
    elif format is CONVERSE:
        sealed = {"reasoningText": {"text": text, "signature": seal}}
        raw = {"reasoningContent": {"redactedContent": seal} if type(seal) is bytes else sealed}
    elif isinstance(seal, bytes):
        raw = {"type": "redacted_thinking", "data": to_base64(seal)}
    elif part.raw and part.raw.get("type") == "redacted_thinking":
        raw = part.raw
    else:
        raw = {"type": "thinking", "thinking": text, "signature": seal}
    return Thinking(text, seal, raw)
