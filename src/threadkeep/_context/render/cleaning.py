"""Makes one message acceptable to the target, whatever stands around it."""

from dataclasses import replace

from threadkeep._context import wording
from threadkeep._messages.convert import Report, carry, carry_media
from threadkeep._messages.record import Record
from threadkeep._providers.base import Format
from threadkeep._providers.fields import without
from threadkeep._providers.parts import (
    Call,
    Media,
    Message,
    Opaque,
    Part,
    Result,
    Role,
    Text,
    Thinking,
)
from threadkeep._providers.registry import MARKERS

# Blocks that some format reads. One that was left unread is misplaced, or of another format.
_READ_BLOCKS = frozenset(
    (
        *("text", "image", "document", "tool_use", "tool_result", "thinking", "redacted_thinking"),
        *("image_url", "file", "refusal", "input_text", "output_text", "input_image", "input_file"),
        *("message", "function_call", "function_call_output", "reasoning"),
    )
)


def cleaned(record: Record, target: Format, report: Report) -> Message:
    message = record.message
    if record.incomplete:
        report("the reply broke off, so only its text is sent")
        said = [Text(f"{message.text}\n{wording.BROKE_OFF}")] if message.text.strip() else []
        message = Message(message.role, said)
    message = carry(message, record.format, target, report)
    if record.format is target:
        message = target.tidy(message)
    parts = [p for part in message.parts if (p := _part(part, message.role, target, report))]
    if any(isinstance(part, Thinking) and part.seal is None for part in parts):
        report("thinking without a signature cannot be sent")
        parts = [part for part in parts if not isinstance(part, Thinking)]
    return message.having(parts)


def _is_sendable(media: Media, target: Format) -> bool:
    return target.takes_back(media) if media.raw else target.accepts(media)


def _part(part: Part, role: Role, target: Format, report: Report) -> Part | None:
    # Markers that were logged with a message would pile up past the provider's limit.
    if isinstance(part, Opaque) and part.type in MARKERS:
        return None
    if part.raw and not MARKERS.isdisjoint(part.raw):
        part = replace(part, raw=without(part.raw, *MARKERS))
    if isinstance(part, Opaque) and part.type in _READ_BLOCKS:
        report(f"a '{part.type}' block has no place here in {target.name}")
        return None
    if isinstance(part, Text) and not part.text.strip():
        return None
    if isinstance(part, Media) and not (role == "user" and _is_sendable(part, target)):
        return _part(carry_media(part, role, target, report), role, target, report)
    if isinstance(part, Result):
        inner = [p for one in part.parts if (p := _part(one, role, target, report))]
        if not inner and target.strict_turns:
            inner = [Text(wording.NO_OUTPUT)]
        return replace(part, parts=inner)
    if isinstance(part, Call) and part.given in (None, ""):
        return replace(part, given={})
    return part
