"""Tells the user's words from what a node, a tool or a middleware wrote in the user's role.

LangGraph keeps no author. So a message is the user's if its words came into the run from outside:
in the input, or in the answer to an interrupt.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Command
from pydantic import BaseModel

from threadkeep.integrations._langgraph_rows.borrowed import MAX_DEPTH
from threadkeep.integrations.langgraph._checkpointer.message_copies import MessageCopy, MessageSlot

_SOURCE = "lc_source"  # LangChain's mark on a message that the user did not type
# Those of its PIIMiddleware. The last starts only with a word, or a long word takes quadratic time.
_MASK = re.compile(r"\[REDACTED_\w+\]|<\w+_hash:\w+>|(?<!\S)\S*\*{4}\S*")
_WORD = re.compile(r"\w+")


class RunInput:
    """What a run was given. Unless it `sees_every_run`, a new message may be an earlier run's."""

    def __init__(self, given: Any, messages_key: str, *, sees_every_run: bool) -> None:
        self._given = given
        self._key = messages_key
        self._sees_every_run = sees_every_run

    @cached_property
    def texts(self) -> set[str]:
        given: Any = self._given
        answer = None
        if isinstance(given, Command):
            answer, given = given.resume, given.update
        # Beside the messages, an input holds the application's own data.
        fields = given if isinstance(given, Mapping) else getattr(given, "__dict__", {})
        return set(_strings([fields.get(self._key) or given, answer]))

    def precedes(self, item: MessageCopy, conversation: Sequence[MessageCopy]) -> bool:
        """Whether the message was written after this input, and so by the run."""
        if self._sees_every_run:
            return True
        place = conversation.index(item)
        if place and isinstance(conversation[place - 1].message, ToolMessage):
            return True
        held = [bool(said := _said(one.message)) and said <= self.texts for one in conversation]
        return any(held[:place]) and not any(held[place:])


def is_by_framework(
    item: MessageCopy,
    conversation: Sequence[MessageCopy],
    dropped: Sequence[MessageSlot],
    input: RunInput | None,
) -> bool:
    """Tell whether the run wrote this user message. `dropped` leave the session as it comes."""
    message = item.message
    if item.slot:
        return item.slot.by_framework
    if source := getattr(message, "additional_kwargs", {}).get(_SOURCE):
        return bool(source != "user")
    earlier = [(slot.by_framework, slot.items[-1].message) for slot in dropped]
    if (id := _id(message)) and any(marked and _id(old) == id for marked, old in earlier):
        return True
    if input is None or not (unheard := _said(message) - input.texts):
        return False
    # A node may shorten or mask what the user said, and it is still theirs.
    own = (old for marked, old in earlier if not marked and not isinstance(old, ToolMessage))
    sources = [_words(text) for text in input.texts.union(*map(_said, own))]
    if all(any(words <= source for source in sources) for words in map(_words, unheard)):
        return False
    return input.precedes(item, conversation)


def _id(message: Any) -> object:
    return message.get("id") if isinstance(message, dict) else message.id


def _said(message: Any) -> set[str]:
    content = message.get("content") if isinstance(message, dict) else message.content
    blocks = content if isinstance(content, list) else [content]
    texts = (block.get("text") if isinstance(block, dict) else block for block in blocks)
    return {text for text in texts if isinstance(text, str) and text}


def _words(text: str) -> set[str]:
    return set(_WORD.findall(_MASK.sub(" ", text).casefold()))


def _strings(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        return
    if isinstance(value, BaseMessage):
        value = [value.content]
    elif isinstance(value, BaseModel) or is_dataclass(value):
        value = getattr(value, "__dict__", {})
    members = value.values() if isinstance(value, Mapping) else value
    if isinstance(value, Mapping | list | tuple) and depth < MAX_DEPTH:
        for member in members:
            yield from _strings(member, depth + 1)
