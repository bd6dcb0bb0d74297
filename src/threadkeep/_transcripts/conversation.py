"""What a transcript holds once it is parsed: conversations of messages, each with its time."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from threadkeep._log import edits
from threadkeep._log.entries import Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._parsing.json_text import Node
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Usage, to_base64
from threadkeep._providers.registry import PLAIN
from threadkeep._storage import clock

DETAILS = "threadkeep"
"""The key under which an export lists, for each message, what plain JSON would lose."""
UNFINISHED = "unfinished_calls"
"""The key by which an export says that its unanswered tool calls may have run, or be forbidden."""


@dataclass(slots=True)
class TimedMessage:
    """A checked message, with its time and its place in a session or in a file."""

    record: Record
    at: datetime | None = None
    seq: int = 0  # in a session
    node: Node | None = None  # in a file


@dataclass(frozen=True, slots=True)
class OtherCall:
    """Usage that belongs to no one reply, such as a compaction's or the total of a run."""

    model: str
    usage: Usage
    at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Statement:
    """A memory that another system's model wrote about a user."""

    text: str
    at: datetime | None = None
    expires: datetime | None = None


@dataclass(slots=True)
class Conversation:
    """One conversation of a file. `node` is where it starts, for errors."""

    node: Node
    turns: list[TimedMessage]
    format: Format
    id: str = ""
    user: str | None = None
    tools: Any = None
    model: str | None = None
    is_group: bool = False
    """Its messages name several users."""
    app: str | None = None
    private: bool = False
    has_unfinished_calls: bool = False
    kind: str = "messages"
    title: str | None = None
    archived: bool = False
    branches: list[list[TimedMessage]] = field(default_factory=list)
    """The lines that an edit, a retry or a rewind left behind, each from the first message on."""
    may_branch: bool = False
    """Its id is a vendor's, so a stored session that differs from it is another line of it."""
    copied_from: str | None = None
    """The id of the conversation whose messages it starts with."""
    first_reply: str | None = None
    """What identifies its first reply, which only copies of it share."""
    other_calls: list[OtherCall] = field(default_factory=list)
    memories: list[Statement] = field(default_factory=list)


def stored_turns(reader: Reader) -> list[TimedMessage]:
    """Read a session's messages, with its edits applied."""
    return [
        TimedMessage(
            Record.from_body(found.body(reader)),
            clock.to_datetime(found.original.at, found.original.offset),
            found.original.seq,
        )
        for found in edits.standing(reader.entries(), Kind.MESSAGE)
    ]


def main_format(formats: Iterable[Format]) -> Format:
    """Tell a conversation's format from its messages'. That of plain text says nothing."""
    return next((format for format in formats if format is not PLAIN), PLAIN)


def fingerprint(turn: TimedMessage, *, may_grow: bool = False) -> bytes:
    """Hash a message, whatever its time, its order of keys or its spelling of bytes.

    With `may_grow` a response is known by its start, since an agent logs it piece by piece.
    """
    record = turn.record
    start = may_grow and record.is_response and (record.value.get("id") or record.items[:1])
    text = json.dumps(start or record.items, sort_keys=True, default=to_base64)
    return hashlib.sha256(text.encode()).digest()
