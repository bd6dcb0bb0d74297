"""A message or a response as it is stored: verbatim, with its format's name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from threadkeep._errors import InputError
from threadkeep._messages.foreign import advice_for
from threadkeep._messages.framework_metadata import restore, subtract
from threadkeep._messages.streams import assemble
from threadkeep._messages.unread import refuse_unread
from threadkeep._plain import MAX_BATCH_BYTES, Allowance, Json, Refusal, plain
from threadkeep._providers.base import Format
from threadkeep._providers.fields import describe
from threadkeep._providers.parts import (
    Call,
    Message,
    Opaque,
    Outcome,
    Result,
    Thinking,
    Usage,
    leaves,
)
from threadkeep._providers.registry import FORMATS, PLAIN, format_coded

MAX_BATCH_MESSAGES = 1_000_000
MAX_BATCH_VALUES = 10_000_000

_RESPONSE, _INCOMPLETE, _BY_FRAMEWORK, _BY_AGENT = 1, 2, 4, 8


class _Flagged(msgspec.Struct, array_like=True, gc=False):
    format: msgspec.Raw
    value: msgspec.Raw
    flags: int


_read_flags = msgspec.msgpack.Decoder(_Flagged).decode


def may_be_response(packed: bytes) -> bool:
    """Tell from a packed body, without unpacking its message. A blob may be anything."""
    try:
        return bool(_read_flags(packed).flags & _RESPONSE)
    except msgspec.DecodeError:
        return True


@dataclass
class Record:
    """A message, or a whole response, in the format and the form that it was given in."""

    format: Format
    value: Json
    is_response: bool = False
    incomplete: bool = False
    # A framework's name, and what its own message holds beyond `value`.
    framework_metadata: list[Any] | None = None
    by_framework: bool = False  # a framework wrote it in the user's role
    by_agent: bool = False  # an Agent logged this reply, and so logs the start of each of its calls

    @property
    def items(self) -> list[Json]:
        """The messages, as they were given."""
        return self.format.items_of(self.value) if self.is_response else [self.value]

    @cached_property
    def message(self) -> Message:
        read = self.format.read_response if self.is_response else self.format.read
        message = read(self.value)
        message.by_framework = self.by_framework
        return message

    @property
    def is_reply(self) -> bool:
        return self.message.role == "assistant"

    @cached_property
    def outcome(self) -> Outcome | None:
        return self.format.outcome(self.value, self.message) if self.is_response else None

    @property
    def usage(self) -> Usage | None:
        """What the call used, marked if that is not all known. None for a bare message."""
        if (outcome := self.outcome) is None:
            return None
        usage = outcome.usage or Usage(0, 0)
        is_whole = outcome.stop is not None and (usage.input or usage.output)
        return usage if is_whole else replace(usage, unreported=1)

    def carrying(self, framework: str, original: Any) -> "Record":
        """This record, able to give back a framework's own message, which is plain JSON."""
        return replace(self, framework_metadata=[framework, subtract(original, self.value)])

    def original(self, framework: str) -> Any:
        """What `carrying` was given, or None if the message did not come from that framework."""
        if self.framework_metadata is None or self.framework_metadata[0] != framework:
            return None
        return restore(self.framework_metadata[1], self.value)

    def body(self) -> list[Any]:
        flags = _RESPONSE * self.is_response | _INCOMPLETE * self.incomplete
        flags |= _BY_FRAMEWORK * self.by_framework | _BY_AGENT * self.by_agent
        return [self.format.code, self.value, flags, *(self.framework_metadata or ())]

    @classmethod
    def from_body(cls, body: list[Any]) -> "Record":
        code, value, flags, *rest = body
        framework_metadata = rest[:2] if len(rest) > 1 else None  # then, a reply's request id
        return cls(
            format_coded(code),
            value,
            is_response=bool(flags & _RESPONSE),
            incomplete=bool(flags & _INCOMPLETE),
            framework_metadata=framework_metadata,
            by_framework=bool(flags & _BY_FRAMEWORK),
            by_agent=bool(flags & _BY_AGENT),
        )


def to_records(given: object, format: Format | None, incomplete: bool = False) -> list[Record]:
    """Check a message, a response or a list of them. `incomplete` applies to the replies."""
    if isinstance(given, list | tuple):
        given = assemble(given, incomplete=incomplete) or given
    if not isinstance(given, list | tuple):
        records = [to_record(given, "message", format)]
    else:
        records = list(_batch(given, format))
    if incomplete:
        replies = [record for record in records if record.message.role == "assistant"]
        if not replies:
            raise InputError("incomplete=True marks an assistant's reply, and this is not one.")
        for reply in replies:
            reply.incomplete = True
    return records


def _batch(given: Sequence[object], format: Format | None) -> Iterator[Record]:
    size, parts = 0, 0
    if len(given) > MAX_BATCH_MESSAGES:
        raise InputError(f"The batch has over {MAX_BATCH_MESSAGES:,} messages. Append it in parts.")
    for index, one in enumerate(given):
        spent = Allowance()
        yield to_record(one, f"messages[{index}]", format, spent)
        size, parts = size + spent.size, parts + spent.values
        if size > MAX_BATCH_BYTES or parts > MAX_BATCH_VALUES:
            raise InputError(
                f"messages[{index}] takes the batch past {MAX_BATCH_BYTES >> 20} MB or "
                f"{MAX_BATCH_VALUES:,} parts. Append it in smaller batches."
            )


def to_record(
    given: object,
    place: str,
    format: Format | None = None,
    allowance: Allowance | None = None,
    *,
    logged: bool = False,
) -> Record:
    """Check one message or response. What was `logged` once must still pass, unread or not."""
    value = plain(given, place, allowance)
    if type(value) is not dict:
        raise InputError(
            f"{place} is {describe(value)}. Give an SDK response, or a message such as "
            "{'role': 'user', 'content': 'Hello'}."
        )
    try:
        record = _detect(value, format)
        _check_sides(record.message)
        if not record.is_response and not logged:
            refuse_unread(record.format, value, record.message)
    except Refusal as refusal:
        if advice := advice_for(value):
            refusal.cause += f" {advice}"
        raise refusal.as_error(place) from None
    record.incomplete = record.outcome is not None and record.outcome.stop is None
    return record


def _detect(value: Json, format: Format | None) -> Record:
    if len(value) == 2 and type(value.get("content")) is str and format is None:
        return Record(PLAIN, value)
    if any(known.assembler.is_event(value) for known in FORMATS):
        raise Refusal(
            "is one event of a stream. Append the final message, or a list of all its events."
        )
    for candidate in [format] if format else FORMATS:
        if candidate.is_response(value):
            return Record(candidate, value, is_response=True)
    if "role" not in value and "content" in value and "id" not in value and "call_id" not in value:
        raise Refusal("is missing. It must be 'user', 'assistant', 'system' or 'tool'.", "role")
    return Record(format or next((f for f in FORMATS if f.claims(value)), PLAIN), value)


def _check_sides(message: Message) -> None:
    for part in message.parts:
        is_providers_call = isinstance(part, Opaque) and part.opens is not None
        if (is_providers_call or isinstance(part, Call | Thinking)) and message.role != "assistant":
            raise Refusal("holds a tool call or thinking, which only an assistant message may.")
        if isinstance(part, Result):
            if message.role != "user":
                raise Refusal("holds a tool result, which belongs in a user or tool message.")
            if any(isinstance(inner, Call | Result | Thinking) for inner in leaves([part])):
                raise Refusal("holds a tool result with more than text and media inside it.")
