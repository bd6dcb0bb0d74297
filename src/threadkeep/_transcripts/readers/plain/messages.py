"""Reads a list of messages, or a log with a message on each line, which may mix sessions."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from threadkeep._messages.record import Record
from threadkeep._parsing.json_text import Node
from threadkeep._parsing.spool import Slot, Spool
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Opaque
from threadkeep._transcripts.authorship import by_author
from threadkeep._transcripts.building import checked_record
from threadkeep._transcripts.conversation import Conversation, TimedMessage
from threadkeep._transcripts.readers.fields import (
    SESSION_KEYS,
    TIME_KEYS,
    USER_KEYS,
    first_of,
    is_true,
    read_moment,
    read_name,
    time_of,
)
from threadkeep._transcripts.readers.plain.settings import to_conversation
from threadkeep._transcripts.readers.plain.shapes import (
    DIALECTS,
    KINDS,
    asking_keys,
    is_envelope,
    is_response,
)
from threadkeep._transcripts.source import Source

_ROLE_WORDS = ("user", "human", "assistant", "ai", "system", "tool")

_DEEPEST_REPLY = 3  # choices[0].message


def read_messages(
    nodes: Iterable[Node], around: tuple[Node, ...], source: Source
) -> Iterator[Conversation]:
    """Read one conversation, or one for each session that the messages name."""
    for session, members in _by_session(nodes):
        turns, kind = read_turns(members, source)
        conversation = to_conversation(members[0], turns, around, source.format, kind)
        conversation.id = session or conversation.id
        apps = {read_name(first_of(line, ["app"])) for line in members} - {""}
        if len(apps) > 1:
            raise members[0].error("begins a session whose lines name several apps. Give it one.")
        conversation.app = conversation.app or next(iter(apps), None)
        conversation.private |= any(is_true(first_of(line, ["private"])) for line in members)
        users = _users(members)
        conversation.is_group = len(users) > 1
        if len(users) == 1:  # a group's chat is no one member's
            conversation.user = conversation.user or users.pop()
        yield conversation


def _by_session(nodes: Iterable[Node]) -> Iterator[tuple[str, list[Node]]]:
    """Sort lines into sessions. They wait on disk, since a log may be larger than memory."""
    groups: dict[str, list[tuple[Node, Slot | None]]] = {}
    session, spool = "", Spool()
    for node in nodes:
        value = node.value
        if type(value) is dict and "role" not in value and _is_call_or_conversation(value):
            raise node.error("is a conversation, after single messages. Give it a file of its own.")
        session = read_name(first_of(node, SESSION_KEYS)) or session
        slot = spool.put(node.text.encode("utf-8", "surrogatepass")) if node.is_record else None
        held = replace(node, value=None, text="") if slot else node
        groups.setdefault(session, []).append((held, slot))

    def restored(node: Node, slot: Slot) -> Node:
        text = spool.get(slot).decode("utf-8", "surrogatepass")
        return replace(node, value=json.loads(text), text=text)

    for session, members in groups.items():
        yield session, [restored(node, slot) if slot else node for node, slot in members]


def read_turns(nodes: Sequence[Node], source: Source) -> tuple[list[TimedMessage], str]:
    """Read a conversation's messages, and name their kind."""
    inner = [node.child("message") if is_envelope(node.value) else node for node in nodes]
    objects = [node.value for node in inner if type(node.value) is dict]
    for dialect in DIALECTS if len(objects) == len(nodes) else ():
        if any(map(dialect.recognises, objects)):
            turns = dialect.read(inner, source)
            lines = {
                id(one): line for one, line in zip(inner, nodes, strict=True) if one is not line
            }
            for turn in turns:
                line = lines.get(id(turn.node))
                turn.at = (line and time_of(line, *TIME_KEYS)) or turn.at
            return turns, dialect.NAME
    read = (read_message(node, source.format) for node in nodes)
    return [replace(t, record=one) for t in read for one in by_author(t.record)], "messages"


def read_message(node: Node, format: Format | None) -> TimedMessage:
    """Read a message as people write it, and take out its time and its session's id."""
    time = first_of(node, TIME_KEYS)
    if is_envelope(node.value):
        node = node.child("message")
        time = time or first_of(node, TIME_KEYS)
    value = _with_plain_roles(node.value)
    if type(value) is dict and "role" not in value and value.get("type") in _ROLE_WORDS:
        raise node.error(f"has a 'type' in place of a 'role'. {KINDS}")
    record = checked_record(node, value, format)
    if not record.is_response:
        _require_known(node, record)
        kept = {key: member for key, member in value.items() if key not in TIME_KEYS + SESSION_KEYS}
        record = record if len(kept) == len(value) else checked_record(node, kept, format)
    return TimedMessage(record, read_moment(time) if time else None, node=node)


def _require_known(node: Node, record: Record) -> None:
    """Any object with a type could be a new item of a provider's, and in a file it seldom is."""
    part = None if "role" in record.value else next(iter(record.message.parts), None)
    if not isinstance(part, Opaque) or part.type in record.format.opaque_items:
        return
    if not (
        part.type.endswith(("_call", "_call_output")) and record.value.keys() & {"id", "call_id"}
    ):
        raise node.error(f"has the type {part.type!r:.60}, so it is no message. {KINDS}")


def _with_plain_roles(value: Any, depth: int = 0) -> Any:
    """Put the role of a message, or of a response's messages, in lower case."""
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


def _is_call_or_conversation(value: dict[str, Any]) -> bool:
    return "messages" in value or (is_response(value) and bool(asking_keys(value)))


def _users(lines: Sequence[Node]) -> set[str]:
    """Collect the users named. A reply may name the bot, so it counts only if no other does."""
    asking, replying = set[str](), set[str]()
    for line in lines:
        if name := read_name(first_of(line, USER_KEYS)):
            said = line.value["message"] if is_envelope(line.value) else line.value
            role = str(said.get("role") or said.get("from") or said.get("type")).strip().lower()
            (asking if role in ("user", "human", "system", "tool") else replying).add(name)
    return asking or replying
