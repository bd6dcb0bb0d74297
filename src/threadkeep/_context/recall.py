"""What a request recalls: the port that memory plugs into, and the entries that record it."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import msgspec

from threadkeep._log.entries import Draft, Kind
from threadkeep._storage.codec import pack

Pointer = tuple[str | int, ...]
"""Names one version of a message or a memory, and holds none of its text."""


class Recalled(NamedTuple):
    pointer: Pointer
    text: str
    """As the model reads it, with its date and whose word it is."""
    is_rule: bool = False
    """An approved instruction. Everything else is marked as data."""


@dataclass(frozen=True, slots=True)
class Wanted:
    query: str | None
    """None asks only for what lasts through a session: the profile and the rules."""
    scopes: Sequence[str]
    """The shared scopes to read, beside the session's user."""
    tool_output: bool
    """Whether that of other sessions may be recalled."""
    tokens: int
    """The most that all texts may `cost` together."""
    hit_tokens: int
    """The most of those for what the query finds."""
    cost: Callable[[str], int]
    start: int
    """This session's messages are in view from this entry on."""
    in_view: frozenset[Pointer]
    shows: Callable[[str], bool]
    """Whether the request already holds this text, word for word."""
    write: bool
    """False for a preview."""


class Recaller(Protocol):
    """One session's way to its user's memory."""

    def choose(self, wanted: Wanted) -> Sequence[Recalled]:
        """The most important first. It may swap the session's head, but adds no entry."""

    def show(self, pointers: Sequence[Pointer]) -> Sequence[str | None]:
        """The texts that `choose` gave, or None for what is gone, or out of bounds now.

        Every request asks for all that it shows, so this has to be cheap when nothing changed.
        """


class Mention(NamedTuple):
    pointer: Pointer
    checksum: int  # of the text, so that one which reads differently today counts as removed
    is_rule: bool


class RecallEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    turn: int = 0  # the user's message that it joins, or 0 if there was none
    mentions: tuple[Mention, ...] = ()
    removes: tuple[tuple[int, int], ...] = ()  # earlier mentions, by entry and position

    def draft(self) -> Draft:
        return Draft(Kind.RECALL, pack(msgspec.json.decode(msgspec.json.encode(self))))


def checksum(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "surrogatepass"))
