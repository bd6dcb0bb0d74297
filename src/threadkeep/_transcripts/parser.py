"""Parses a transcript file: finds its conversations, whatever they are wrapped in.

Each is then read by the module of `readers` for its kind.
"""

import hashlib
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from threadkeep._errors import InputError
from threadkeep._parsing.files import STDIN, name_of, read_json
from threadkeep._parsing.json_text import MOST_WRAPPERS, Node
from threadkeep._providers.base import Format
from threadkeep._providers.fields import describe
from threadkeep._transcripts.conversation import Conversation, fingerprint
from threadkeep._transcripts.readers.fields import ID_KEYS, fill_times
from threadkeep._transcripts.readers.messages import read_messages
from threadkeep._transcripts.readers.requests import read_reply, read_request
from threadkeep._transcripts.readers.shapes import (
    REPLY_KEYS,
    asking_keys,
    holds_messages,
    is_message,
    messages_key,
)

_SHAPES = (
    "Give messages such as {'role': 'user', 'content': 'Hello'}: one a line, in an array, "
    "or under 'messages'."
)


def read_conversations(path: str, format: Format | None = None) -> list[Conversation]:
    """Read and check every conversation of a file. InputError names the file, line and place."""
    nodes = list(read_json(path))
    found = list(_among(nodes, (), format))
    if not found:
        raise InputError(f"{name_of(path)} is empty. {_SHAPES}")
    for number, conversation in enumerate(found, 1):
        conversation.id = conversation.id or _default_id(path, number, conversation)
    return found


def _default_id(path: str, number: int, conversation: Conversation) -> str:
    if path == STDIN:
        digest = hashlib.sha256(b"".join(map(fingerprint, conversation.turns)))
        return f"import-{digest.hexdigest()[:12]}"
    # The first has no number, so that it keeps its id when the file grows.
    # macOS may spell a Korean file name letter by letter, which no keyboard types.
    return unicodedata.normalize("NFC", Path(path).stem) + (f"-{number}" if number > 1 else "")


def _among(
    nodes: Sequence[Node], around: tuple[Node, ...], format: Format | None
) -> Iterator[Conversation]:
    """Read nodes that are all messages or all hold conversations, inside the objects `around`."""
    if nodes and is_message(nodes[0].value):
        yield from read_messages(nodes, around, format)
        return
    if len(nodes) > 1:
        # An id outside several conversations is not theirs. A user or a system prompt is.
        around = tuple(map(_without_ids, around))
    for node in nodes:
        if is_message(node.value):
            raise node.error(
                "is a single message, after whole conversations. Put it in one of them."
            )
        yield from _inside(node, around, format)


def _without_ids(node: Node) -> Node:
    return replace(node, value={k: v for k, v in node.value.items() if k not in ID_KEYS})


def _inside(node: Node, around: tuple[Node, ...], format: Format | None) -> Iterator[Conversation]:
    value = node.value
    if type(value) not in (list, dict) or len(node.path) > MOST_WRAPPERS:
        raise node.error(f"is {describe(value)}, not a message or a conversation. {_SHAPES}")
    if type(value) is list:
        yield from _among(node.children(), around, format)
        return
    replies = [key for key in REPLY_KEYS if value.get(key)]
    keys = asking_keys(value) or [key for key in replies if holds_messages(value[key])]
    if not keys:
        raise node.error(f"has neither a 'role' nor 'messages'. {_SHAPES}")
    if len(keys) > 1:
        raise _under_both(node, *keys[:2])
    inner, around = node.child(keys[0]), (node, *around)
    if keys[0] == messages_key(value):
        found = [read_request(inner, around, format)]
    else:
        found = list(_among([inner], around, format))
    answered = False
    for key in (key for key in replies if key != keys[0]):
        can_follow = len(found) == 1 and not answered
        turns = read_reply(node, key, found[0], format) if can_follow else []
        if turns:
            found[0].turns += turns
            fill_times(found[0].turns)
            answered = True
        elif holds_messages(value[key]):
            raise _under_both(node, keys[0], key)
    yield from found


def _under_both(node: Node, one: str, other: str) -> InputError:
    return node.error(
        f"has messages under both {one!r:.40} and {other!r:.40}. Keep one, "
        "or give each conversation as {'id': …, 'messages': […]}."
    )
