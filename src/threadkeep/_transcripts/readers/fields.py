"""Reads the fields that stand beside the messages: ids, users, times, a system prompt and tools."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from threadkeep._errors import InputError
from threadkeep._log.catalog import MAX_ID_LENGTH
from threadkeep._messages.convert import convert_tools
from threadkeep._messages.record import Record, to_record
from threadkeep._parsing.json_text import Node
from threadkeep._parsing.times import to_moment
from threadkeep._plain import Refusal, plain
from threadkeep._providers.base import Format
from threadkeep._providers.registry import FORMATS, PLAIN
from threadkeep._transcripts.conversation import UNFINISHED, Conversation, TimedMessage, main_format

TIME_KEYS = ("timestamp", "created_at", "createdAt", "created", "at", "time", "ts", "date")

SESSION_KEYS = (
    *("session_id", "sessionId", "conversation_id", "conversationId"),
    *("thread_id", "threadId", "chat_id", "chatId", "session"),
)

USER_KEYS = ("user_id", "userId", "user")


ID_KEYS = (*SESSION_KEYS, "id")

# Beside a whole conversation, "time" and the like are as often how long it took.
_STARTED_KEYS = ("created_at", "createdAt", "created", "timestamp", "date")


def to_conversation(
    node: Node, turns: list[TimedMessage], around: tuple[Node, ...], format: Format | None
) -> Conversation:
    """Complete a conversation from the objects `around` its messages, the nearest first."""

    def member(*keys: str) -> Node | None:
        return next(filter(None, (first_of(holder, keys) for holder in around)), None)

    if (system := member("system", "instructions", "system_prompt")) and system.value:
        record = checked_record(system, {"role": "system", "content": system.value}, None)
        if not turns or turns[0].record.value != record.value:
            turns.insert(0, TimedMessage(record, node=system))
    elif texts := _wrapped_system(around):
        record = checked_record(node, {"role": "system", "content": "\n\n".join(texts)}, None)
        turns.insert(0, TimedMessage(record, node=node))
    if not any(turn.at for turn in turns) and turns and (time := member(*_STARTED_KEYS)):
        turns[0].at = read_moment(time)
    fill_times(turns)

    detected, format = format is None, format or main_format(turn.record.format for turn in turns)
    if detected and format is PLAIN:
        # Plain text alone does not tell the format, but a request's own keys do.
        format = next((f for f in FORMATS if f.telling_key and member(f.telling_key)), PLAIN)
    config = member("config")
    tools = member("tools", "toolConfig") or (first_of(config, ["tools"]) if config else None)
    user, model = member(*USER_KEYS), member("model", "modelId")
    return Conversation(
        node,
        turns,
        format,
        read_name(member(*ID_KEYS)),
        read_name(user) or None,
        _tools(tools, format),
        model.value if model and type(model.value) is str else None,
        app=read_name(member("app")) or None,
        private=is_true(member("private")),
        has_unfinished_calls=is_true(member(UNFINISHED)),
    )


def _wrapped_system(around: tuple[Node, ...]) -> list[str]:
    """The system prompt of a request whose format keeps it under a key of its own."""
    for body in (holder.value for holder in around if type(holder.value) is dict):
        for format in FORMATS:
            is_own = format.messages_key == format.telling_key and format.telling_key in body
            if is_own and (texts := format.system_texts(body)):
                return texts
    return []


def first_of(node: Node, keys: Iterable[str]) -> Node | None:
    """Find the first of these members that is filled in."""
    members = node.value if type(node.value) is dict else {}
    return next((node.child(key) for key in keys if members.get(key) not in (None, "")), None)


def checked_record(node: Node, value: object, format: Format | None) -> Record:
    try:
        return to_record(value, node.place or "message", format)
    except InputError as error:
        raise InputError(f"{node.where()}: {error}") from None


def read_moment(node: Node) -> datetime:
    try:
        return to_moment(node.value)
    except Refusal as refusal:
        raise node.error(refusal.cause) from None


def read_name(node: Node | None) -> str:
    if node is None:
        return ""
    node = first_of(node, ["id"]) or node
    if type(node.value) not in (str, int) or len(str(node.value)) > MAX_ID_LENGTH:
        raise node.error(f"must be a string of at most {MAX_ID_LENGTH:,} characters, or a number.")
    return str(node.value)


def is_true(node: Node | None) -> bool:
    if node is not None and type(node.value) is not bool:
        raise node.error("must be true or false.")
    return node is not None and node.value is True


def fill_times(turns: Sequence[TimedMessage]) -> None:
    """Give a message with no time its neighbour's, rather than the time of the import."""
    last = next((turn.at for turn in turns if turn.at), None)
    for turn in turns:
        turn.at = last = turn.at or last


def _tools(node: Node | None, format: Format) -> Any:
    if node is None:
        return None
    try:
        return convert_tools(plain(node.value, "tools"), format)
    except InputError as error:
        raise InputError(f"{node.where()}: {error}") from None
