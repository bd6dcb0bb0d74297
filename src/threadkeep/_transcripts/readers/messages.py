"""Reads a list of messages, or a log with a message on each line, which may mix sessions."""

from collections.abc import Iterator, Sequence
from typing import Any

from threadkeep._parsing.json_text import Node
from threadkeep._providers.base import Format
from threadkeep._transcripts.conversation import Conversation, TimedMessage
from threadkeep._transcripts.readers.fields import (
    SESSION_KEYS,
    TIME_KEYS,
    USER_KEYS,
    checked_record,
    first_of,
    is_true,
    read_moment,
    read_name,
    to_conversation,
)
from threadkeep._transcripts.readers.shapes import asking_keys, is_envelope, is_response

_ROLE_WORDS = ("user", "human", "assistant", "ai", "system", "tool")

_DEEPEST_REPLY = 3  # choices[0].message


def read_messages(
    nodes: Sequence[Node], around: tuple[Node, ...], format: Format | None
) -> Iterator[Conversation]:
    """Read one conversation, or one for each session that the messages name."""
    groups: dict[str, list[Node]] = {}
    session = ""
    for node in nodes:
        value = node.value
        if type(value) is dict and "role" not in value and _is_call_or_conversation(value):
            raise node.error("is a conversation, after single messages. Give it a file of its own.")
        session = read_name(first_of(node, SESSION_KEYS)) or session
        groups.setdefault(session, []).append(node)
    for session, members in groups.items():
        turns = [read_message(node, format) for node in members]
        conversation = to_conversation(members[0], turns, around, format)
        conversation.id = session or conversation.id
        apps = {read_name(first_of(line, ["app"])) for line in members} - {""}
        if len(apps) > 1:
            raise members[0].error("begins a session whose lines name several apps. Give it one.")
        conversation.app = conversation.app or next(iter(apps), None)
        conversation.private |= any(is_true(first_of(line, ["private"])) for line in members)
        users = _users(members, turns)
        conversation.is_group = len(users) > 1
        if len(users) == 1:  # a group's chat is no one member's
            conversation.user = conversation.user or users.pop()
        yield conversation


def read_message(node: Node, format: Format | None) -> TimedMessage:
    """Read a message as people write it, and take out its time and its session's id."""
    time = first_of(node, TIME_KEYS)
    if is_envelope(node.value):
        node = node.child("message")
        time = time or first_of(node, TIME_KEYS)
    value = _with_plain_roles(node.value)
    if type(value) is dict and "role" not in value and value.get("type") in _ROLE_WORDS:
        raise node.error("has a 'type' in place of a 'role'. Give it as {'role': …, 'content': …}.")
    record = checked_record(node, value, format)
    if not record.is_response:
        kept = {key: member for key, member in value.items() if key not in TIME_KEYS + SESSION_KEYS}
        record = record if len(kept) == len(value) else checked_record(node, kept, format)
    return TimedMessage(record, read_moment(time) if time else None, node=node)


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


def _users(lines: Sequence[Node], turns: Sequence[TimedMessage]) -> set[str]:
    """Collect the users named. A reply may name the bot, so it counts only if no other does."""
    asking, replying = set[str](), set[str]()
    for line, turn in zip(lines, turns, strict=True):
        if name := read_name(first_of(line, USER_KEYS)):
            (replying if turn.record.message.role == "assistant" else asking).add(name)
    return asking or replying
