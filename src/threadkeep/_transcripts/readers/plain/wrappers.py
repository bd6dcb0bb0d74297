"""Finds the conversations among values that are messages, or that wrap them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from threadkeep._errors import InputError
from threadkeep._parsing.json_text import MOST_WRAPPERS, Node
from threadkeep._providers.fields import describe, text_at
from threadkeep._transcripts.conversation import Conversation
from threadkeep._transcripts.readers.fields import ID_KEYS, fill_times
from threadkeep._transcripts.readers.plain.messages import read_messages
from threadkeep._transcripts.readers.plain.requests import read_reply, read_request
from threadkeep._transcripts.readers.plain.shapes import (
    KINDS,
    REPLY_KEYS,
    asking_keys,
    holds_messages,
    is_message,
    is_response,
    messages_key,
)
from threadkeep._transcripts.source import Source

_FILES_BESIDE = ("image", "images", "videos", "audios")
_ASKED_UNDER = ("instruction", "prompt", "question", "query", "user_input", "user_message")


def read(
    nodes: Iterable[Node], source: Source, around: tuple[Node, ...] = ()
) -> Iterator[Conversation]:
    """Read nodes that are all messages or all hold conversations, inside the objects `around`."""
    rest = iter(nodes)
    first = list(islice(rest, 2))
    nodes = chain(first, rest)
    if first and is_message(first[0].value):
        yield from read_messages(nodes, around, source)
        return
    if len(first) > 1:
        # An id outside several conversations is not theirs. A user or a system prompt is.
        around = tuple(map(_without_ids, around))
    for node in nodes:
        if is_message(node.value):
            raise node.error(
                "is a single message, after whole conversations. Put it in one of them."
            )
        yield from _inside(node, around, source, is_alone=len(first) == 1)


def _without_ids(node: Node) -> Node:
    return replace(node, value={k: v for k, v in node.value.items() if k not in ID_KEYS})


def _inside(
    node: Node, around: tuple[Node, ...], source: Source, *, is_alone: bool
) -> Iterator[Conversation]:
    value = node.value
    if type(value) not in (list, dict) or len(node.path) > MOST_WRAPPERS:
        raise node.error(f"is {describe(value)}, not a message or a conversation. {KINDS}")
    if type(value) is list:
        yield from read(node.children(), source, around)
        return
    replies = [key for key in REPLY_KEYS if value.get(key)]
    keys = asking_keys(value) or [key for key in replies if holds_messages(value[key])]
    if not keys and value.get("conversations") == []:
        source.skip("empty conversations")
        return
    if not keys:
        raise node.error(f"has neither a 'role' nor 'messages', and is of no known kind. {KINDS}")
    if len(keys) > 1:
        raise _under_both(node, *keys[:2])
    inner, around = node.child(keys[0]), (node, *around)
    if keys[0] == messages_key(value):
        found = [read_request(inner, around, source)]
    else:
        found = list(read([inner], source, around))
    for files in filter(None, map(value.get, _FILES_BESIDE)):
        source.skip("attachments that are only named", len(files) if type(files) is list else 1)
    answered = False
    for key in (key for key in replies if key != keys[0]):
        can_follow = len(found) == 1 and not answered
        turns = read_reply(node, key, found[0], source.format) if can_follow else []
        if turns:
            found[0].turns += turns
            fill_times(found[0].turns)
            answered = True
        elif holds_messages(value[key]):
            raise _under_both(node, keys[0], key)
    _require_question_read(node, inner, found)
    if not (is_alone or answered) and is_message(inner.value) and not is_response(inner.value):
        raise node.error(
            f"holds one message under {keys[0]!r:.40}, and would be a conversation of its own. "
            "If it is a line of a log, put the message under 'message'."
        )
    yield from found


def _require_question_read(node: Node, inner: Node, found: list[Conversation]) -> None:
    """Data sets and logs keep the question as a bare text, beside what looks like a model call."""
    said = [turn.record.message for one in found for turn in one.turns]
    if type(inner.value) is str or not any(message.role == "user" for message in said):
        for key in _ASKED_UNDER:
            if (text := text_at(node.value, key)) and not any(text in one.text for one in said):
                raise node.child(key).error(f"is in no message, and would be lost. {KINDS}")


def _under_both(node: Node, one: str, other: str) -> InputError:
    return node.error(
        f"has messages under both {one!r:.40} and {other!r:.40}. Keep one, "
        "or give each conversation as {'id': …, 'messages': […]}."
    )
