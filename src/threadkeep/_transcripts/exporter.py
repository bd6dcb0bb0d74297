"""Writes a session as one conversation of a transcript, which an import reads back."""

from collections.abc import Sequence
from typing import Any

from threadkeep._context.inputs import last_inputs
from threadkeep._log import descriptions
from threadkeep._log.delegations import is_private
from threadkeep._log.pins import read_pins_and_notes
from threadkeep._log.reader import Reader
from threadkeep._log.state import read_index
from threadkeep._log.tools.ledger import open_runs
from threadkeep._log.writer import Log
from threadkeep._messages.convert import convert, convert_tools
from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.parts import to_base64
from threadkeep._transcripts.conversation import DETAILS, UNFINISHED, TimedMessage, stored_turns


class ExportedSession(Json):
    """A session's conversation as plain JSON. `lost` says what the transcript could not carry."""

    lost: Sequence[str] = ()


def export(log: Log, target: Format | None, at: int | None) -> ExportedSession:
    """Export the messages as they were stored or, with a `target`, converted to that format."""
    private = log.read(is_private)  # a subagent's session too, since an import gives it no parent
    title = descriptions.read(log).title
    return log.read(lambda reader: _export(reader, target, private, title), at)


def _export(
    reader: Reader, target: Format | None, private: bool, title: str | None
) -> ExportedSession:
    turns, inputs = stored_turns(reader), last_inputs(reader)
    tools, lost = inputs and inputs.tools, []
    if target:
        messages = convert(((turn.seq, turn.record) for turn in turns), target)
        lost = [f"{reader.name}, {loss}" for loss in messages.lost]
        written = [_write_message(message) for message in messages]
        tools = tools and convert_tools(tools, target)
    else:
        written = [_write_message(turn.record.value, turn) for turn in turns]
    pinned = {posted.pinned for posted in read_pins_and_notes(reader)}
    others = {
        "pins": True in pinned,
        "notes": False in pinned,
        "state": read_index(reader).holders,
        "the system= prompt": inputs and inputs.system,
    }
    if left := [what for what, held in others.items() if held]:
        lost.append(f"{reader.name}: a transcript has no place for {', '.join(left)}")
    details = [detail for _, detail in written]
    optional = {
        "user": reader.meta.user,
        "app": reader.meta.app,
        "private": private,
        "title": title,
        "archived": reader.head.archived,
        UNFINISHED: bool(open_runs(reader)),
        "tools": tools,
    }
    exported = ExportedSession(
        id=reader.meta.id,
        **{key: value for key, value in optional.items() if value},
        messages=[message for message, _ in written],
        **({DETAILS: details} if any(details) else {}),
    )
    exported.lost = lost
    return exported


def _write_message(value: Json, turn: TimedMessage | None = None) -> tuple[Json, Json]:
    """Give a message with its bytes in base64, and the details that an import restores it by."""
    paths: list[list[str | int]] = []

    def encode(member: Any, path: list[str | int]) -> Any:
        if isinstance(member, dict):
            return {key: encode(inner, [*path, key]) for key, inner in member.items()}
        if isinstance(member, list):
            return [encode(inner, [*path, index]) for index, inner in enumerate(member)]
        if isinstance(member, bytes):
            paths.append(path)
            return to_base64(member)
        return member

    message = encode(value, [])
    details: Json = {"bytes": paths}
    if turn:
        record = turn.record
        details |= {
            "at": turn.at and turn.at.isoformat(),
            "format": record.format.name,
            "incomplete": record.incomplete,
        }
        details |= {"by_framework": record.by_framework, "by_agent": record.by_agent}
    return message, {key: detail for key, detail in details.items() if detail}
