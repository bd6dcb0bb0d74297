"""Finds the message that took another's place in a later branch of its conversation.

A chat is edited in two ways: a fork replaces the message, or forks just before it and says
something else.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Final

from threadkeep._errors import NotFoundError
from threadkeep._log import catalog, edits
from threadkeep._log.entries import Entry, EntryIndex, Kind
from threadkeep._log.head import Head
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._memory.recall.viewer import Viewer
from threadkeep._memory.store.repository import Services
from threadkeep._memory.words import words
from threadkeep._messages.record import Record
from threadkeep._search.index.documents import origin
from threadkeep._search.query import Match
from threadkeep._storage import keys

_MOST_KIN: Final = 24  # the nearest, so that a search does not grow with a family of forks
_LONGEST_TURN: Final = 40


@dataclass(frozen=True, slots=True)
class _Said:
    """A message as one branch shows it."""

    log: Log
    seq: int
    version: Entry
    author: str
    text: str

    @property
    def writer(self) -> bytes:
        return origin(self.log.key, self.log.meta, self.version.seq)


class Branches:
    """The forks around the sessions of one search's hits."""

    def __init__(self, services: Services, viewer: Viewer, hits: Sequence[Match]) -> None:
        self._services, self._viewer = services, viewer
        own = viewer.log.key if viewer.log else None
        wanted = dict.fromkeys(hit.log for hit in hits if hit.log and hit.log != own)
        loaded = catalog.load(services.db, [*wanted]) if wanted else []
        self._logs = {log.key: (log, head) for log, head in loaded}
        self._searched = set(self._logs)
        self._kin: dict[bytes, list[tuple[Log, Head]]] = {}

    def rewritten(self, hit: Match) -> Match | None:
        """The user's later message, if this one, or the one that it answers, was rewritten."""
        if hit.log not in self._searched or not hit.log or not (kin := self._kin_of(hit.log)):
            return None
        log, viewer = self._logs[hit.log][0], self._viewer
        if viewer.log and origin(viewer.log.key, viewer.log.meta, 0) == _root(log):
            return None  # a branch goes by its own history
        with suppress(NotFoundError):
            asked, before = log.read(lambda reader: _turn(log, reader, hit.seq or 0))
            rivals = [*self._rivals(asked, before, kin)] if asked else []
            if later := max(rivals, key=self._order, default=None):
                return self._as_hit(later, hit)
        return None

    def _rivals(
        self, asked: _Said, before: _Said | None, kin: Sequence[tuple[Log, Head]]
    ) -> Iterator[_Said]:
        shared = before.seq if before else 0
        for log, head in kin:
            if head.deleted or _holder(log, shared) != _holder(asked.log, shared):
                continue
            is_inherited = _holder(log, asked.seq) == _holder(asked.log, asked.seq)
            if is_inherited and not head.last_in(EntryIndex.EDITS):
                continue
            rival = log.read(lambda reader: _first_after(log, reader, shared))  # noqa: B023
            if not rival or rival.author != "user" or rival.text == asked.text:
                continue
            # A fork that was made first, or speaks of something else, only went its own way.
            is_edit = is_inherited or (
                self._order(rival)[1] > max(asked.version.at, self._order(asked)[1])
                and (words(rival.text) & words(asked.text) or (before and "?" in before.text))
            )
            if is_edit and self._order(rival) > self._order(asked):
                yield rival

    def _order(self, said: _Said) -> tuple[int, int]:
        """When it was written, and for imported messages of one date, when its branch was."""
        writer, _ = self._logs.get(said.writer, (said.log, None))
        return said.version.at, writer.meta.created

    def _as_hit(self, later: _Said, hit: Match) -> Match | None:
        log, seq, version = later.log, later.seq, later.version.seq
        said = self._services.search.read(log, seq, version, 0)
        if said is None or not self._viewer.sees_message(log, seq, said):
            return None
        hit = replace(hit, text=said.text, at=said.at, offset=said.offset, speaker=said.speaker)
        hit = replace(hit, session=log.meta.id, log=log.key, seq=seq, version=version)
        return replace(hit, passage=0, role="user")

    def _kin_of(self, start: bytes) -> list[tuple[Log, Head]]:
        if start not in self._kin:
            db, found = self._services.db, [start]
            for key in found:
                if key in self._logs and len(found) <= _MOST_KIN:
                    forks = [fork for fork, _ in islice(db.scan(key, keys.FORK), _MOST_KIN)]
                    parent = [holder for holder, _ in self._logs[key][0].meta.ancestry[-1:]]
                    found += (new := [one for one in (*forks, *parent) if one not in found])
                    if unread := [one for one in new if one not in self._logs]:
                        self._logs |= {one[0].key: one for one in catalog.load(db, unread)}
            self._kin[start] = [self._logs[key] for key in found[1:] if key in self._logs]
        return self._kin[start]


def _holder(log: Log, seq: int) -> bytes:
    return origin(log.key, log.meta, seq)


def _root(log: Log) -> bytes:
    return _holder(log, 0)


def _messages(log: Log, reader: Reader, entries: Iterator[Entry]) -> Iterator[_Said]:
    for entry in islice(entries, _LONGEST_TURN):
        if entry.kind is Kind.MESSAGE:
            with suppress(NotFoundError):  # withdrawn
                found = edits.find_standing(reader, entry.seq)
                message = Record.from_body(found.body(reader)).message
                author = "tool" if message.results else message.author
                yield _Said(log, entry.seq, found.version, author, message.text)


def _turn(log: Log, reader: Reader, seq: int) -> tuple[_Said | None, _Said | None]:
    """The user's message that opens the turn of entry `seq`, and the message before it."""
    said = _messages(log, reader, reader.before(seq + 1).backwards())
    return next((one for one in said if one.author == "user"), None), next(said, None)


def _first_after(log: Log, reader: Reader, seq: int) -> _Said | None:
    return next(_messages(log, reader, reader.entries(seq + 1)), None)
