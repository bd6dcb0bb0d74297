"""Keeps track of the messages that runs hold, so that a long thread is not copied for each run.

A copy is lent again only if it is unchanged, and nothing else refers to it or to any list or dict
in it. So no one can tell it from a new one.
"""

from gc import get_referents
from sys import getrefcount
from typing import Any

from threadkeep.integrations._langgraph_rows.trees import ATOMS
from threadkeep.integrations.adapter import building
from threadkeep.integrations.langgraph._checkpointer.message_copies import (
    MessageCopies,
    MessageCopy,
    copies_of,
)

_WORTH_WATCHING = 100
_LOANS = 2  # a caller often holds one run's result until the next has ended


class _Watch:
    """Messages that equalled their private copies, and a quick way to see that they still do.

    It notes what each object in them holds, and compares that by identity and in bulk.
    """

    def __init__(self) -> None:
        self.messages: list[Any] = []
        self.items: list[MessageCopy] = []
        self.opaque: list[int] = []  # the places of those that hold more than plain data
        self._shells: list[Any] = []  # each message object, and the dict of its fields
        self._in_shells: list[Any] = []
        self._filled: list[Any] = []  # the lists and dicts within them
        self._in_filled: list[Any] = []
        self._empty: list[Any] = []

    def add(self, message: Any, item: MessageCopy) -> list[Any]:
        """Returns all that can be changed in the message, or nothing if that is not known."""
        self.messages.append(message)
        self.items.append(item)
        nested: list[Any] = []
        shells, members = [], [message]
        if type(message) is not dict:
            shells = [message, vars(message)]
            members = [message.__pydantic_extra__, *vars(message).values()]
        if (shells and message.__pydantic_private__) or not _gather(members, nested):
            self.opaque.append(len(self.items) - 1)
            return []
        self._shells += shells
        self._in_shells += get_referents(*shells)
        for one in nested:
            if one:
                self._filled.append(one)
                self._in_filled.append(one.copy())
            else:
                self._empty.append(one)
        return [*shells, *nested, message.__pydantic_fields_set__] if shells else nested

    def covers(self, messages: list[Any], items: list[MessageCopy], start: int) -> bool:
        """Whether those from `start` on begin with its own, and are as they were."""
        end = start + len(self.items)
        try:
            return (
                items[start:end] == self.items
                and messages[start:end] == self.messages
                and not any(self._empty)
                and self._filled == self._in_filled
                and get_referents(*self._shells) == self._in_shells
                and all(self.items[at].matches(self.messages[at]) for at in self.opaque)
            )
        except ValueError:  # a message holds an array, which has no single truth value
            return False


class _Loan(_Watch):
    """One copy of each of a thread's messages, made here."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[Any] = []
        self._references: list[int] = []  # to each part, while no one else has it

    def is_returned(self) -> bool:
        return [*map(getrefcount, self._parts)] == self._references

    def renew(self, items: list[MessageCopy]) -> bool:
        """Whether it can be lent again. What cannot be watched is copied anew."""
        for at in self.opaque:
            self.messages[at] = self.items[at].copy()
        return self.covers(self.messages, items, 0)

    def lend(self, items: list[MessageCopy]) -> list[Any]:
        with building(len(added := items[len(self.items) :])):
            for item in added:
                self._parts += self.add(item.copy(), item)
        known = len(self._references)
        # The slice holds one reference more.
        self._references += [count - 1 for count in map(getrefcount, self._parts[known:])]
        return self.messages.copy()


class Loans:
    """Lends one thread's messages to runs, and recognises them when they are saved."""

    def __init__(self, copies: MessageCopies) -> None:
        self._copies = copies
        self._loans: list[_Loan] = []  # the latest first
        self._added = _Watch()  # what the latest run has put after its loan

    def lend(self, items: list[MessageCopy]) -> list[Any]:
        """A copy of each message, of which the caller is the only holder."""
        self._added = _Watch()
        if len(items) < _WORTH_WATCHING:
            self._loans = []
            return copies_of(items)
        loan = next(filter(_Loan.is_returned, self._loans), None)
        others = self._loans = [one for one in self._loans if one is not loan]
        if loan is None or not loan.renew(items):
            loan = _Loan()
        messages = loan.lend(items)
        self._loans = [loan, *others][:_LOANS]
        return messages

    def items_of(self, messages: list[Any], likely: list[MessageCopy]) -> list[MessageCopy]:
        """The private copy of each message. A list usually starts with those that it had before."""
        if len(messages) < _WORTH_WATCHING:
            return [*map(self._copies.of, messages)]
        known = 0
        if self._loans and self._loans[0].covers(messages, likely, 0):
            known = len(self._loans[0].items)
        if not self._added.covers(messages, likely, known):
            self._added = _Watch()
        known += len(self._added.items)
        with building(len(messages) - known):
            items = [*likely[:known], *map(self._copies.of, messages[known:])]
            if items[known : len(likely)] == likely[known:]:
                self._watch(messages[known:], items[known:])
        return items

    def _watch(self, messages: list[Any], items: list[MessageCopy]) -> None:
        # A node may be running, so they are compared again after they have been noted.
        added, self._added = self._added, _Watch()
        try:
            for message, item in zip(messages, items, strict=True):
                added.add(message, item)
        except RuntimeError:  # one changed while it was being noted
            return
        if all(map(MessageCopy.matches, items, messages)):
            self._added = added


def _gather(members: Any, found: list[Any]) -> bool:
    """Add every list and dict, and tell whether all else is beyond change."""
    for member in members:
        if (kind := type(member)) is dict or kind is list:
            found.append(member)
            if member and not _gather(member.values() if kind is dict else member, found):
                return False
        elif kind not in ATOMS:
            return False
    return True
