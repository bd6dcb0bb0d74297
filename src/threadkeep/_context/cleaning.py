"""Makes one message acceptable to the target, whatever stands around it."""

from dataclasses import replace

from threadkeep._context import wording
from threadkeep._formats.base import Format, without
from threadkeep._formats.convert import Report, carry, stand_in
from threadkeep._formats.parts import (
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
from threadkeep._formats.record import Record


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


def _part(part: Part, role: Role, target: Format, report: Report) -> Part | None:
    # Markers that were logged with a message would pile up past the provider's limit.
    if isinstance(part, Opaque) and part.type == target.marker:
        return None
    if part.raw and target.marker in part.raw:
        part = replace(part, raw=without(part.raw, target.marker))
    if isinstance(part, Text) and not part.text.strip():
        return None
    if isinstance(part, Media) and role != "user":
        report(f"only the user's side may hold this {part.kind}")
        return stand_in(part)
    if isinstance(part, Result):
        inner = [p for one in part.parts if (p := _part(one, role, target, report))]
        if not inner and target.strict_turns:
            inner = [Text(wording.NO_OUTPUT)]
        return replace(part, parts=inner)
    if isinstance(part, Call) and part.given in (None, ""):
        return replace(part, given={})
    return part
