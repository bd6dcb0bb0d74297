"""What a session is to show, given what it shows now and the messages that a node holds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import dropwhile, takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, convert_to_messages

from threadkeep import InputError
from threadkeep.integrations.adapter.messages import to_record
from threadkeep.integrations.langgraph._checkpointer.message_copies import MessageCopy
from threadkeep.integrations.langgraph._checkpointer.message_sync import SessionMessages

MessageChoice = Callable[[SessionMessages, list[MessageCopy]], list[MessageCopy] | None]
"""Chooses what the session is to show, or gives None if it cannot show the node's messages."""


def steady(messages: Sequence[Any]) -> list[Any]:
    """LangChain gives a converted message a fresh id, which would make it new at every call."""
    return [
        message if isinstance(message, BaseMessage) else _steady(message) for message in messages
    ]


def _steady(message: Any) -> Any:
    if type(message) is dict:
        with suppress(InputError):
            to_record(message)
            return message
    return convert_to_messages([message])[0].model_copy(update={"id": None})


def is_system(message: Any) -> bool:
    if isinstance(message, dict):
        return message.get("role") in ("system", "developer")
    return isinstance(message, SystemMessage)


def without_prompt(messages: Sequence[Any]) -> list[Any]:
    """Leading system messages are a request's system prompt, and no part of its conversation."""
    return list(dropwhile(is_system, messages))


def under_prompt(choose: MessageChoice) -> MessageChoice:
    """The session keeps any leading system messages of its own."""

    def chosen(history: SessionMessages, items: list[MessageCopy]) -> list[MessageCopy] | None:
        prompt = takewhile(lambda item: is_system(item.message), history.items)
        return choose(history, [*prompt, *items])

    return chosen


def extending(
    history: SessionMessages, items: list[MessageCopy], *, may_begin: bool
) -> list[MessageCopy] | None:
    """New messages may go ahead of the checkpoint that will hold them, or else withdraw them."""
    known = history.items
    if known == items:
        return items
    may_lead = not history.changed_at and bool(known or may_begin)
    return items if may_lead and items[: len(known)] == known else None


def continuing(history: SessionMessages, items: list[MessageCopy]) -> list[MessageCopy]:
    """With no checkpointer, a run holds its own messages only, unless its caller resent all."""
    known = history.items
    said = list(dropwhile(lambda item: is_system(item.message), items))
    first = getattr(said[0].message, "id", None) if said else None
    for start, item in enumerate(known if said else ()):
        is_tail = item is said[0] and known[start:] == said[: len(known) - start]
        if is_tail or (first and getattr(item.message, "id", None) == first):
            return keeping_foreign(history, [*known[:start], *said])
    return items if any(_is_reply(item.message) for item in said) else [*known, *said]


def _is_reply(message: Any) -> bool:
    if isinstance(message, dict):
        return message.get("role") == "assistant"
    return isinstance(message, AIMessage)


def keeping_foreign(history: SessionMessages, items: list[MessageCopy]) -> list[MessageCopy]:
    """Messages that other code wrote stay, each after the message that it followed."""
    wanted = set(items)
    after: defaultdict[MessageCopy | None, list[MessageCopy]] = defaultdict(list)
    previous = None
    for slot in history.slots:
        if slot.items[-1] in wanted:
            previous = slot.items[-1]
        elif slot.is_foreign:
            after[previous] += slot.items
    merged = after.pop(None, [])
    for item in items:
        merged += [item, *after.pop(item, ())]
    return merged
