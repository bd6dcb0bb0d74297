"""A message with its time: read from a session or a file, and written to a file."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from threadkeep._api.sessions.session import Session
from threadkeep._errors import InputError
from threadkeep._log import edits
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record, to_record
from threadkeep._parsing.json_text import Node
from threadkeep._parsing.times import to_moment
from threadkeep._plain import Json, Refusal
from threadkeep._providers.base import Format
from threadkeep._providers.parts import from_base64, to_base64
from threadkeep._providers.registry import PLAIN, format_named
from threadkeep._storage import clock

DETAILS = "threadkeep"
"""The key under which an export lists, for each message, what plain JSON would lose."""
UNFINISHED = "unfinished_calls"
"""The key by which an export says that its unanswered tool calls may have run, or be forbidden."""

TIME_KEYS = ("timestamp", "created_at", "createdAt", "created", "at", "time", "ts", "date")
SESSION_KEYS = (
    *("session_id", "sessionId", "conversation_id", "conversationId"),
    *("thread_id", "threadId", "chat_id", "chatId", "session"),
)
USER_KEYS = ("user_id", "userId", "user")
_ROLE_WORDS = ("user", "human", "assistant", "ai", "system", "tool")
_DEEPEST_REPLY = 3  # choices[0].message


@dataclass(slots=True)
class Turn:
    record: Record
    at: datetime | None = None
    seq: int = 0  # in a session
    node: Node | None = None  # in a file


def stored_turns(reader: Reader) -> list[Turn]:
    """A session's history, with its edits applied."""
    return [
        Turn(
            Record.from_body(found.body(reader)),
            clock.to_datetime(found.original.at, found.original.offset),
            found.original.seq,
        )
        for found in edits.standing(reader.entries(), Kind.MESSAGE)
    ]


def last_inputs(session: Session, at: int | None = None) -> Json:
    """The format, system prompt, tools, model and policy of the last request, if there was one."""
    entry = session._log.read(lambda reader: reader.latest(EntryIndex.INPUTS), at)
    return session.entries(entry.seq, limit=1)[0].data if entry else {}


def main_format(turns: Iterable[Turn]) -> Format:
    # Plain text is stored as Chat Completions whatever it came from, so any other format tells.
    return next((turn.record.format for turn in turns if turn.record.format is not PLAIN), PLAIN)


def is_envelope(value: Any) -> bool:
    """Whether it is a line of a log that holds its message under "message"."""
    return type(value) is dict and "role" not in value and type(value.get("message")) is dict


def first_of(node: Node, keys: Iterable[str]) -> Node | None:
    """The first of these members that is filled in."""
    members = node.value if type(node.value) is dict else {}
    return next((node.child(key) for key in keys if members.get(key) not in (None, "")), None)


def read_turn(node: Node, format: Format | None) -> Turn:
    """A message as people write it. Its time and its session's id are not part of the message."""
    time = first_of(node, TIME_KEYS)
    if is_envelope(node.value):
        node = node.child("message")
        time = time or first_of(node, TIME_KEYS)
    value = _with_plain_roles(node.value)
    if type(value) is dict and "role" not in value and value.get("type") in _ROLE_WORDS:
        raise node.error("has a 'type' in place of a 'role'. Give it as {'role': …, 'content': …}.")
    record = check(node, value, format)
    if not record.is_response:
        kept = {key: member for key, member in value.items() if key not in TIME_KEYS + SESSION_KEYS}
        record = record if len(kept) == len(value) else check(node, kept, format)
    return Turn(record, read_moment(time) if time else None, node=node)


def _with_plain_roles(value: Any, depth: int = 0) -> Any:
    """Of a message, or of those that a response holds."""
    if depth > _DEEPEST_REPLY:
        return value
    if type(value) is list:
        return [_with_plain_roles(member, depth + 1) for member in value]
    if type(value) is dict and type(value.get("role")) is str:
        return {**value, "role": value["role"].strip().lower()}
    if type(value) is dict and "type" not in value:
        holders = (key for key in ("choices", "output", "message") if key in value)
        return value | {key: _with_plain_roles(value[key], depth + 1) for key in holders}
    return value


def read_moment(node: Node) -> datetime:
    try:
        return to_moment(node.value)
    except Refusal as refusal:
        raise node.error(refusal.cause) from None


def check(node: Node, value: object, format: Format | None) -> Record:
    try:
        return to_record(value, node.place or "message", format)
    except InputError as error:
        raise InputError(f"{node.where()}: {error}") from None


def write_exported(value: Json, turn: Turn | None = None) -> tuple[Json, Json]:
    """A message with its bytes in base64, and the details that `read_exported` needs."""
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
        details |= {"at": turn.at, "format": record.format.name, "incomplete": record.incomplete}
        details |= {"by_framework": record.by_framework, "by_agent": record.by_agent}
    return message, {key: detail for key, detail in details.items() if detail}


def read_exported(node: Node, details: Node) -> Turn:
    """A message exactly as it was stored."""
    try:
        for *steps, last in details.value.get("bytes", ()):
            holder = node.value
            for step in steps:
                holder = holder[step]
            holder[last] = from_base64(holder[last])
            if holder[last] is None:
                raise ValueError("not base64")
        named = details.value.get("format")
        format = format_named(named) if named else None
    except (LookupError, TypeError, ValueError, AttributeError):
        raise details.error(f"does not match its message. Remove '{DETAILS}' to go on.") from None
    record = check(node, node.value, format)
    record.incomplete |= details.value.get("incomplete") is True
    record.by_framework |= details.value.get("by_framework") is True
    record.by_agent |= details.value.get("by_agent") is True
    time = first_of(details, ["at"])
    return Turn(record, read_moment(time) if time else None, node=node)
