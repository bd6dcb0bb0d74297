"""Reads the fields that stand beside the messages: ids, users, times and usage."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from threadkeep._log.catalog import MAX_ID_LENGTH
from threadkeep._parsing.json_text import Node
from threadkeep._parsing.times import to_moment
from threadkeep._plain import Refusal
from threadkeep._providers.fields import count
from threadkeep._providers.parts import Usage
from threadkeep._transcripts.conversation import TimedMessage

TIME_KEYS = ("timestamp", "created_at", "createdAt", "created", "at", "time", "ts", "date")

SESSION_KEYS = (
    *("session_id", "sessionId", "conversation_id", "conversationId"),
    *("thread_id", "threadId", "chat_id", "chatId", "session"),
)

USER_KEYS = ("user_id", "userId", "user")


ID_KEYS = (*SESSION_KEYS, "id")


def first_of(node: Node, keys: Iterable[str]) -> Node | None:
    """Find the first of these members that is filled in."""
    members = node.value if type(node.value) is dict else {}
    return next((node.child(key) for key in keys if members.get(key) not in (None, "")), None)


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


def time_of(node: Node, *keys: str) -> datetime | None:
    time = first_of(node, keys)
    return read_moment(time) if time and time.value else None


def tokens(usage: object, *path: str) -> int:
    """Read a count, which is 0 if it is missing. One that is no number would pass for that."""
    figure = usage = with_whole_numbers(usage)
    for key in path:
        figure = figure.get(key) if type(figure) is dict else None
    if type(figure) in (str, float) and figure != "":
        raise ValueError(f"{path[-1]} is {figure!r:.40}, and must be a count of tokens or null")
    return count(usage, *path)


def with_whole_numbers(usage: Any) -> Any:
    """A file that went through a table may spell 12 as 12.0 or "12"."""
    if type(usage) is dict:
        return {key: with_whole_numbers(figure) for key, figure in usage.items()}
    is_whole = type(usage) in (str, float) and re.fullmatch(r"[0-9]{1,12}(\.0)?", str(usage))
    return int(float(usage)) if is_whole else usage


def role_of(node: Node, *known: str) -> str:
    role = node.child("role")
    if (name := str(role.value).strip().lower()) not in known:
        raise role.error(f"is {role.value!r:.40}. It must be one of {', '.join(known)}.")
    return name


def chat_usage(usage: object) -> Usage | None:
    """Read usage in the words of Chat Completions, with the cache writes that LiteLLM adds."""
    sent, received = tokens(usage, "prompt_tokens"), tokens(usage, "completion_tokens")
    read = tokens(usage, "prompt_tokens_details", "cached_tokens")
    written = tokens(usage, "cache_creation_input_tokens")
    return Usage(sent, received, read, written) if sent or received else None
