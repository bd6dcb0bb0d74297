"""Rows of an adapter's own in a session, which are committed together with its messages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime
from types import EllipsisType
from typing import Final, NamedTuple, Self, TypeVar

from threadkeep._api.internals import log_of, resources_of
from threadkeep._api.resources import Resources
from threadkeep._api.sessions.session import Session
from threadkeep._errors import CorruptionError, InputError
from threadkeep._log import edits
from threadkeep._log.entries import Draft, Entry, EntryIndex, Kind
from threadkeep._log.head import Head, swap_head
from threadkeep._log.marks import Mark
from threadkeep._log.reader import MissingRowError, Reader
from threadkeep._log.writer import Log
from threadkeep._messages.record import Record
from threadkeep._models.tracing import store_span
from threadkeep._plain import require_text
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import as_blob, pack_plain, unpack
from threadkeep._storage.database import attempts, damaged
from threadkeep._storage.port import (
    ANY,
    MAX_EXPECTED_BYTES,
    MAX_OPERATIONS,
    Check,
    Delete,
    Operation,
    Put,
)

T = TypeVar("T")

_MAX_KEY_BYTES = 240
_MAX_ROWS = 64  # in one commit; the rest of it is left to the entries, their blobs and their jobs
_WORTH_SHARING = 256
_MESSAGE, _WITHDRAW = Kind.MESSAGE, Kind.WITHDRAW  # an enum is slow to look into


class Placement(NamedTuple):
    """Where an adapter's rows are stored. This is part of the stored format."""

    prefix: bytes  # of their keys in a session's partition
    holder: bytes  # the partition that lists its sub-namespace of each user's
    rules: str | None = None  # the module that says how they are exported and pruned


BUILT_IN: Final = {
    "langgraph": Placement(keys.GRAPH, b"G", "threadkeep.integrations._langgraph_rows.row_rules"),
}
"""Only this table names modules to import. Nothing that is stored does."""


def placement_of(adapter: str) -> Placement:
    tag = b"@" + keys.digest(require_text(adapter, "adapter"))[:8]
    return BUILT_IN.get(adapter) or Placement(tag, tag)


class SessionRow(NamedTuple):
    """A row to write. With `expect`, the commit fails unless it holds that now, or is absent."""

    key: bytes
    value: bytes
    expect: bytes | EllipsisType | None = ...


class MessageWrite(NamedTuple):
    """A message to append. With `replaces` it edits that entry, and with no record withdraws it."""

    record: Record | None
    replaces: int | None = None
    at: datetime | None = None  # when an appended message was said, by default now
    repeated: bool = False  # it is in the session already, so its later copies are stored once


class MessageEntry:
    """An entry that appends, replaces or withdraws the message first stored at `origin`."""

    __slots__ = ("_entry", "origin", "seq", "withdraws")

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self.seq: int = entry.seq
        self.origin: int = entry.seq if entry.kind is _MESSAGE else edits.target(entry)
        self.withdraws: bool = entry.kind is _WITHDRAW


class SessionSnapshot:
    """A session at one moment. Two are equal if nothing was committed between them."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.head: int = reader.upto
        self.last_by_caller: int = reader.head.caller_seq  # leaving out what context() logs
        self.pruned_before: int = reader.head.watermark

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SessionSnapshot) and self._reader.head == other._reader.head

    def follows(self, earlier: "SessionSnapshot") -> bool:
        """Whether all that was read then is still stored. Pruning or a failover can end that."""
        then = earlier._reader.head
        return then.revision == self._reader.head.revision and self._reader.holds(Mark.of(then))

    def messages(self, first: int = 1, last: int | None = None) -> Iterator[MessageEntry]:
        """The entries in this range that change the messages, in order."""
        reader = self._reader if last is None else self._reader.before(last + 1)
        return _message_entries(reader.entries(first))

    def pick(self, seqs: Iterable[int]) -> list[MessageEntry]:
        """These entries in order, leaving out any that were pruned or change no message."""
        return list(_message_entries(self._reader.pick(seqs)))

    def record(self, entry: MessageEntry) -> Record:
        """The message that the entry holds."""
        if entry.withdraws:
            raise InputError(f"Entry {entry.seq} withdraws a message, and holds none.")
        stored = entry._entry
        is_whole = entry.origin == entry.seq and not stored.blobs
        return Record.from_body(
            unpack(stored.body) if is_whole else edits.content(self._reader, stored)
        )

    def missing(self, what: str) -> CorruptionError:
        """The error for what a row points at and is not there. `SessionRows.read` tries again."""
        return MissingRowError(str(damaged(f"{self._reader.name} is missing {what}")))


def _message_entries(entries: Iterable[Entry]) -> Iterator[MessageEntry]:
    for entry in entries:
        if entry.kind is _MESSAGE or (
            entry.index is EntryIndex.EDITS and entry.kind in edits.EDITS
        ):
            yield MessageEntry(entry)


class SessionRows:
    """The rows that the adapter of this name keeps in a session. Keys and values are bytes.

    They are deleted, erased and exported with the session. A fork starts with none. Every method
    blocks, and `read` raises NotFoundError once the session is deleted.
    """

    def __init__(self, session: Session, adapter: str) -> None:
        self._attach(log_of(session), adapter, resources_of(session))

    @classmethod
    def _of_log(cls, log: Log, adapter: str) -> Self:
        """For export and pruning, which have no `Session` and append no message."""
        rows = cls.__new__(cls)
        rows._attach(log, adapter, None)
        return rows

    def _attach(self, log: Log, adapter: str, resources: Resources | None) -> None:
        self._log = log
        self._prefix = placement_of(adapter).prefix
        self._resources = resources

    @property
    def name(self) -> str:
        """The session, as an error message names it."""
        return self._log.name

    @property
    def identity(self) -> bytes:
        """What tells the session from all others, even a later one with the same id."""
        return self._log.key

    @property
    def created(self) -> datetime:
        """When the session was started."""
        return clock.to_datetime(self._log.meta.created)

    def get(self, *keys: bytes) -> list[bytes | None]:
        """The value at each key, or None."""
        return self._log.db.get_many([(self._log.key, self._key(key)) for key in keys])

    def scan(
        self,
        prefix: bytes = b"",
        *,
        first: bytes = b"",
        last: bytes = b"",
        reverse: bool = False,
        page: int = 64,
    ) -> Iterator[tuple[bytes, bytes]]:
        """The rows whose keys start with `prefix`, in order, read lazily a `page` at a time.

        It starts at `prefix + first`, and ends with the keys that start with `prefix + last`.
        """
        log, high = self._log, last + keys.LAST
        found = log.db.scan(log.key, self._prefix + prefix, first, high, reverse=reverse, page=page)
        return ((prefix + key, value) for key, value in found)

    def read(self, work: Callable[[SessionSnapshot], T]) -> T:
        """Run `work` on the session as it stands, and again if another writer got in its way."""

        def once(reader: Reader) -> list[T]:
            try:
                return [work(SessionSnapshot(reader))]
            except MissingRowError:
                # Rows are read after the head, so they may point at entries that came since.
                if self._log.head() == reader.head:
                    raise
                return []

        return next(done[0] for _ in attempts(self.name) if (done := self._log.read(once)))

    def update(self, work: Callable[[SessionSnapshot], object]) -> None:
        """Run `work` until it returns something true, as a `commit` that applied does."""
        for _ in attempts(self.name):
            if self.read(work):
                return

    def commit(
        self,
        on: SessionSnapshot,
        rows: Sequence[SessionRow],
        messages: Sequence[MessageWrite] = (),
        *,
        jobs: bool = True,
    ) -> SessionSnapshot | None:
        """Write up to 64 rows and any messages atomically, unless the session has moved on.

        It returns the new snapshot, or None if nothing was written. The messages are numbered from
        `on.head + 1`. With `jobs=False`, no learning or embedding is queued for them.
        """
        if len(rows) > _MAX_ROWS:
            raise InputError(f"A commit takes up to {_MAX_ROWS} rows. stage() the others first.")
        log, resources, heads = self._log, self._resources, []
        effects = resources.effects(log) if resources and messages and jobs else None

        def noting_head(new: Head) -> Sequence[Operation]:
            heads.append(new)
            return effects(new) if effects else ()

        drafts, puts = [*map(_draft, messages)], [*map(self._put, rows)]
        with store_span("append", log.meta.id) if drafts else nullcontext() as span:
            if not log.try_append(on._reader.head, drafts, puts, noting_head):
                return None
            if span:
                span.set({"threadkeep.messages": len(drafts), "threadkeep.head": heads[-1].seq})
        if resources and effects:
            resources.jobs_were_queued()
        return SessionSnapshot(Reader(log.db, log.key, log.meta, heads[-1], trail=log.trail))

    def stage(self, on: SessionSnapshot, rows: Sequence[SessionRow]) -> bool:
        """Write any number of rows, not atomically, ahead of the commit that will point at them.

        It returns False once the session has moved on.
        """
        log, size = self._log, MAX_OPERATIONS - 1
        return all(
            log.db.commit(
                [
                    *map(self._put, rows[start : start + size]),
                    Check(log.key, keys.HEAD, on._reader.head.encode()),
                ]
            )
            for start in range(0, len(rows), size)
        )

    def remove(self, on: SessionSnapshot, keys: Sequence[bytes]) -> bool:
        """Remove rows in order, not atomically. It returns False once the session has moved on.

        No later snapshot `follows` an earlier one, which tells writers that a row may be gone.
        """
        log, head, size = self._log, on._reader.head, MAX_OPERATIONS - 1
        for start in range(0, len(keys), size):
            deletes = [Delete(log.key, self._key(key)) for key in keys[start : start + size]]
            old, head = head, head.changed(revision=head.revision + 1)
            if not log.db.commit([swap_head(log.key, old, head), *deletes]):
                return False
        return True

    def _key(self, key: bytes) -> bytes:
        if type(key) is not bytes or len(key) > _MAX_KEY_BYTES:
            raise InputError(f"A row's key is {key!r:.60}. Give up to {_MAX_KEY_BYTES} bytes.")
        return self._prefix + key

    def _put(self, row: SessionRow) -> Put:
        key, value, expect = row
        if type(value) is not bytes:
            raise InputError(f"A row's value must be bytes, not {type(value).__name__}.")
        # A condition has to fit every backend. The head guards the commit without it.
        if expect is ... or len(expect or b"") >= MAX_EXPECTED_BYTES // 2:
            return Put(self._log.key, self._key(key), value, ANY)
        return Put(self._log.key, self._key(key), value, expect)


def _draft(write: MessageWrite) -> Draft:
    body = pack_plain(write.record.body()) if write.record else None
    if body and write.repeated and len(body.data) >= _WORTH_SHARING:
        body = as_blob(body)
    if write.replaces is not None:
        edit = edits.draft_edit(Entry(write.replaces, Kind.MESSAGE, 0, b""), body)
        edit.is_repeat = write.repeated
        return edit
    if body is None:
        raise InputError("A MessageWrite needs a record to append, or an entry to withdraw.")
    at = clock.read_time(write.at, "at") if write.at else None
    is_reply = bool(write.record and write.record.is_reply)
    return Draft(Kind.MESSAGE, body, at=at, is_reply=is_reply, is_repeat=write.repeated)
