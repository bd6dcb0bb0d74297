"""Finds the session of a client's history, and adds to it without a lock.

Every write names the entry that it follows. A request that another has overtaken goes on in a fork
from that entry, so two never interleave, none waits, and a crash leaves nothing to expire.
"""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile
from typing import cast

from threadkeep import ConflictError, InputError, NotFoundError, Session, Store
from threadkeep._context.render.repair import cleaned
from threadkeep._messages.record import Record, to_record, to_records
from threadkeep._messages.unread import unread_keys
from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Message, Opaque, leaves
from threadkeep._providers.registry import FormatName
from threadkeep._providers.wire import Wire
from threadkeep._server.gateway.bookmarks import (
    Bookmarks,
    Place,
    Update,
    is_pruned,
    log_key,
    quiet_until,
)
from threadkeep._server.gateway.history import Step, Traits, agree, steps_of, under_system
from threadkeep._server.sessions import claimed

_FORK = re.compile(r"~[0-9a-f]{8}$")


@dataclass(frozen=True, slots=True)
class Client:
    """Whom a request is from. No history is matched across a difference in any of these."""

    upstream: str
    credential: bytes  # a digest
    user: str | None
    app: str | None
    private: bool  # the user is only the token's, and nothing is recalled or learned
    session: str | None
    has_user_token: bool

    def new_id(self) -> str:
        id = secrets.token_hex(16)
        if self.session:  # which may be a fork's id that an answer gave, and must not keep growing
            name = self.session.rpartition("-")[0] if self.has_user_token else self.session
            id = f"{_FORK.sub('', name)}~{id[:8]}"
        return claimed(id, self.user) if self.has_user_token and self.user else id


@dataclass
class Thread:
    """A session as far as one request follows it, which is up to entry `seq`."""

    client: Client
    bookmarks: Bookmarks
    session: Session
    seq: int
    reads_back: bool = False

    def place(self, digest: bytes, traits: Traits, seq: int, upto: int | None = None) -> Place:
        id, log = self.session.id, log_key(self.session)
        return Place(id, log, seq, upto or seq, digest, traits, self.reads_back)

    def append(
        self, records: Sequence[Record], update: Callable[[int], Update], answers: str | None = None
    ) -> None:
        """Add messages straight after `seq`, in a fork if others have come there."""
        while True:
            try:
                self.seq = self.bookmarks.append(self.session, records, self.seq, answers, update)
                return
            except ConflictError:
                if (head := quiet_until(self.session, self.seq)) is None:
                    self.fork()
                else:
                    self.seq = head

    def fork(self) -> None:
        self.session = self.session.fork(self.client.new_id(), at=self.seq)
        self.seq = self.session.head


def records_of(items: list[Json], format: Format) -> list[Record]:
    """Check messages. A block of a type that is new to us passes, if requests will carry it."""
    with suppress(InputError):
        return to_records(items, format)
    records = [to_record(item, "message", format, logged=True) for item in items]
    to_records([one.value for one in records if not _is_carried(one)], format)
    return records


def _is_carried(record: Record) -> bool:
    """Whether a message has blocks that no format reads, and is sent with all of them."""
    format, item, unknown = record.format, record.value, _unknown([record.message])
    if record.is_response or not unknown:
        return False
    if format.is_message(item) and any(unread_keys(format, item, record.message)):
        return False
    sent = format.write(cleaned(record, format, lambda _: None))
    return unknown == _unknown(map(format.read, sent))


def _unknown(messages: Iterable[Message]) -> list[str]:
    return [part.type for one in messages for part in leaves(one.parts) if isinstance(part, Opaque)]


class Finder:
    """Looks for the session that holds the longest opening of one request's history."""

    def __init__(self, store: Store, client: Client, wire: Wire, system: bytes) -> None:
        self._store = store
        self._bookmarks = Bookmarks(store)
        self._client = client
        self._wire = wire
        self._format = cast(FormatName, wire.format.name)
        self._system = system

    def find(
        self, steps: list[Step], start: bytes, previous: Place | None
    ) -> tuple[Thread, list[Record]]:
        """The thread to go on in, and the messages that it lacks.

        Those are checked before a session is started or forked for them.
        """

        @cache
        def after(count: int) -> list[Record]:
            items = [one for step in steps[count:] for one in step.logged(self._wire)]
            return records_of(items, self._wire.format)

        # A session that waits at the last reply comes first. A longer match may be another
        # conversation's, which has said the same so far.
        replied = max((n for n, step in enumerate(steps, 1) if step.is_reply), default=0)
        if replied and (thread := self._at_end(steps[replied - 1])):
            return thread, after(replied)
        for position, place in self._bookmarks.find([step.digest for step in reversed(steps)]):
            step, new = steps[-1 - position], after(len(steps) - position)
            if thread := self._at_end(step):
                return thread, new
            for origin in filter(None, (self._own(step), place)):
                if agree(origin.traits, step.traits) and (thread := self._forked(origin)):
                    return thread, new
        after(0)
        if previous is None:
            thread, held = self._started(steps, start)
            return thread, after(held)
        if (session := self._bookmarks.open(previous)) is None:
            raise NotFoundError("The previous response has just been deleted.")
        # Whether it still ends there shows at the first write.
        return self._thread(session, previous.seq, previous), after(0)

    def _thread(self, session: Session, seq: int, place: Place | None = None) -> Thread:
        return Thread(self._client, self._bookmarks, session, seq, bool(place and place.reads_back))

    def _whole(self, place: Place) -> Session | None:
        """A place's session, unless it has lost messages that the client still sends."""
        session = self._bookmarks.open(place)
        return None if session is None or is_pruned(session) else session

    def _own(self, step: Step) -> Place | None:
        """Where a history was last reached under this request's system prompt."""
        found = self._bookmarks.find([under_system(step.digest, self._system)])
        return next((place for _, place in found), None)

    def _ends(self, step: Step) -> Iterator[Place]:
        yield from self._bookmarks.ends(step.digest, self._system)
        for place in self._bookmarks.ends(step.digest):
            # Thinking that the client did not echo may be about another conversation's prompt.
            if not (place.traits[0] and not step.traits[0] and self._own(step)):
                yield place

    def _at_end(self, step: Step) -> Thread | None:
        for place in self._ends(step):
            if agree(place.traits, step.traits) and (session := self._whole(place)):
                with suppress(ConflictError, NotFoundError):
                    if (head := quiet_until(session, place.upto)) is not None:
                        for seq in _unfinished(session, place):
                            head = session.withdraw(seq, expect=head)
                        return self._thread(session, head, place)
        return None

    def _forked(self, place: Place) -> Thread | None:
        if session := self._whole(place):
            with suppress(NotFoundError):
                thread = self._thread(session, place.seq, place)
                thread.fork()
                return thread
        return None

    def _started(self, steps: list[Step], start: bytes) -> tuple[Thread, int]:
        client = self._client
        whose: Json = {"user": client.user, "app": client.app}
        # A session that was made private stays so, and one that must be private has to be.
        private = True if client.private else None
        session = self._store.session(client.session or client.new_id(), **whose, private=private)
        if not client.session:
            return self._thread(session, 0), 0
        head = session.head
        if (count := self._held(session, head, steps, start)) is not None:
            return self._thread(session, head), count
        with suppress(NotFoundError, InputError):  # its start was pruned
            return self._thread(session.fork(client.new_id(), at=0), 0), 0
        other = self._store.session(client.new_id(), **whose, private=session.private)
        return self._thread(other, 0), 0

    def _held(self, session: Session, head: int, steps: list[Step], start: bytes) -> int | None:
        """How many steps a named session holds that has no bookmark. None if it holds others."""
        logged = session.messages(self._format, at=head) if head else []
        said = dropwhile(lambda item: self._wire.format.read(item).role == "system", logged)
        held = [step.digest for step in steps_of(self._wire, said, start)]
        return len(held) if held == [step.digest for step in steps[: len(held)]] else None


def _unfinished(session: Session, place: Place) -> Iterator[int]:
    """The entries of a reply that broke off, the last first."""
    if place.upto > place.seq:
        entries = session.entries(place.seq + 1, limit=place.upto - place.seq)
        yield from (entry.seq for entry in reversed(entries) if entry.kind == "message")
