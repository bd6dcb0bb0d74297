"""Recognises the stream events that a caller appends, and makes one response of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from threadkeep._errors import InputError
from threadkeep._plain import Json, Refusal, plain
from threadkeep._providers.base import Format
from threadkeep._providers.registry import FORMATS


def assemble(events: Sequence[object], *, incomplete: bool) -> Json | None:
    """The response that a caller's list of events adds up to. None if it lists something else."""
    if not events or (format := _opened_by(events[0])) is None:
        return None
    assembler = format.assembler()
    for index, given in enumerate(events):
        event, had_ended = plain(assembler.unwrap(given), f"events[{index}]"), assembler.finished
        try:
            if type(event) is not dict or _is_message(event):
                raise Refusal("is not an event of the stream. Append it on its own.")
            reopens = index and assembler.opens_once and _opened_by(event)
            if reopens or (assembler.take(event) and had_ended):
                raise Refusal("belongs to another reply. Append each stream's events on their own.")
        except Refusal as refusal:
            raise refusal.as_error(f"events[{index}]") from None
    if not (assembler.finished or incomplete):
        raise InputError(
            "These events stop before the end of their reply. Read the stream to its end, or, if "
            "it broke off, keep what has arrived with incomplete=True."
        )
    try:
        return assembler.response(whole=assembler.finished)
    except Refusal as refusal:
        raise refusal.as_error("The stream") from None


def _opened_by(event: object) -> Format | None:
    def field(name: str) -> Any:
        return event.get(name) if isinstance(event, Mapping) else getattr(event, name, None)

    if field("role"):
        return None
    return next((format for format in FORMATS if format.assembler.opens(field)), None)


def _is_message(item: Json) -> bool:
    return "role" in item or str(item.get("type")).endswith(("_call", "_call_output"))
