"""Writes to one session. Every write swaps its head, so writers on any machine take turns."""

import hashlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from threadkeep._errors import ConflictError, LeaseError, ThreadkeepError
from threadkeep._log.blobs import Blobs
from threadkeep._log.calls.answers import Awaited
from threadkeep._log.entries import (
    BY_CONTEXT,
    Draft,
    Entry,
    EntryIndex,
    Kind,
    new_nonce,
    number_drafts,
    split_into_rows,
    write_row,
)
from threadkeep._log.head import RELIST_AFTER, Head, Meta, Shelf, relist, swap_head
from threadkeep._log.marks import Trail
from threadkeep._log.reader import (
    Memo,
    MissingRowError,
    PrunedError,
    Reader,
    read_head,
    session_name,
)
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import MISREAD, read_struct, unpack
from threadkeep._storage.database import Database, attempts, damaged
from threadkeep._storage.port import Check, Operation, Put

T = TypeVar("T")

Effects = Callable[[Head], Sequence[Operation]]
"""Gives more operations for an append's commit, such as a job. It sees the head to be."""

_BLOBS_IN_COMMIT = 6
_BLOBS_AHEAD = 32
_FAILURES_ON_ONE_HEAD = 16
# DynamoDB may show a commit's head a moment before its other rows.
_COMMIT_IN_FLIGHT_PAUSES = (0.02, 0.1)


class Log:
    """One session's log, for reading and appending. With a `lease`, writes need it to hold."""

    def __init__(
        self,
        db: Database,
        key: bytes,
        meta: Meta,
        head: Head,
        lease: bytes | None = None,
        trail: Trail | None = None,
    ) -> None:
        self.db = db
        self.key = key
        self.meta = meta
        self.lease = lease
        self.name = session_name(meta.id)
        self.blobs = Blobs(db, meta.owner, key)
        self.trail = trail or Trail()
        self.ledger_lock = threading.RLock()
        self.awaited = Awaited(db, key)
        self.last_seen = head
        self._memo = Memo()
        self._failures = head, 0  # the commits in a row that failed on this head

    def head(self) -> Head:
        """Read afresh. Raises NotFoundError once the session is deleted."""
        self.last_seen = head = read_head(self.db, self.key, self.meta)
        return head

    def reader(self, at: int | None = None) -> Reader:
        reader = Reader(
            self.db, self.key, self.meta, self.head(), trail=self.trail, memo=self._memo
        )
        return reader.as_of(at)

    def read(self, work: Callable[[Reader], T], at: int | None = None) -> T:
        """Run `work` on the entries as they stand, again if pruning gets in its way."""
        pauses = iter(_COMMIT_IN_FLIGHT_PAUSES)
        while True:
            try:
                return work(self.reader(at))
            except PrunedError:
                continue
            except MissingRowError:
                if (pause := next(pauses, None)) is None:
                    raise
                time.sleep(pause)
            except MISREAD as error:
                if not isinstance(error, ThreadkeepError):
                    from threadkeep._log.validation import require_well_formed

                    require_well_formed(self.reader())
                raise

    def append(
        self,
        drafts: Sequence[Draft],
        *,
        expect: int | None = None,
        key: str | None = None,
        effects: Effects | None = None,
    ) -> int:
        """Add the entries atomically, and return the last one's number."""
        receipt = None if key is None else _Receipt(self, key, drafts)
        for attempt in attempts(self.name):
            # The head that we last saw is usually still right, and the commit checks it anyway.
            guessing = attempt == 0 and bool(drafts) and self._allows(self.last_seen, expect)
            head = self.last_seen if guessing else self.head()
            if receipt and not guessing and (earlier := receipt.find()) is not None:
                return earlier
            self.require_head(head, expect)
            seq = head.seq + len(drafts)
            extra = [receipt.write(seq)] if receipt else []
            if not drafts or self.try_append(head, drafts, extra, effects):
                return seq
        raise AssertionError("attempts() ends by raising")

    def decide(
        self,
        work: Callable[[Reader], tuple[Sequence[Draft], T]],
        effects: Effects | None = None,
    ) -> T:
        """Append what `work` decides, provided that nothing it read has changed; else ask again."""
        for _ in attempts(self.name):
            head, (drafts, result) = self.read(lambda reader: (reader.head, work(reader)))
            if not drafts or self.try_append(head, drafts, effects=effects):
                return result
        raise AssertionError("attempts() ends by raising")

    def try_append(
        self,
        head: Head,
        drafts: Sequence[Draft],
        extra: Sequence[Operation] = (),
        effects: Effects | None = None,
    ) -> bool:
        """One commit on top of `head`, with or without entries. False if the head has moved."""
        self.require_lease(head)
        now = max(clock.now(), head.updated + 1)
        entries = number_drafts(self.awaited.stamped(drafts), head.seq, now)
        new, nonce = advance(head, entries, now), new_nonce()
        if entries:
            new = new.with_nonce(nonce)
        operations: list[Operation] = []
        if now > head.listed or new.shelf != head.shelf:
            # Listed ahead of time, so that most writes leave the lists alone. A young session gets
            # less, or a listing would have to read all of those that were started in a burst.
            ahead = min(RELIST_AFTER, 8 * max(now - self.meta.created, 0))
            new = new.changed(listed=now + ahead)
            operations += relist(self.key, self.meta, head, new)
        if not head.behind and self.meta.user is not None and new.caller_seq > head.caller_seq:
            new = new.changed(behind=True)
            operations.append(Put(self.meta.home, keys.BEHIND + self.key, keys.PRESENT))
        try:
            operations += self._ledger_rows(head, drafts, now)
        except (PrunedError, MissingRowError):
            if self.head() == head:
                raise
            return False
        blob_operations = self._attach_blobs(head, drafts)
        if blob_operations is None:
            return False
        # The first operation must be one that only we would make: see `Database.commit`.
        own = (*self.row_operations(entries, nonce), swap_head(self.key, head, new))
        operations = [*own, *operations, *blob_operations, *extra]
        if effects:
            operations += effects(new)
        if not self.db.commit(operations):
            self._note_failure(head)
            return False
        self.last_seen = new
        self.awaited.logged(drafts)
        self.trail.extend(head, new)
        return True

    def _ledger_rows(self, head: Head, drafts: Sequence[Draft], now: int) -> list[Operation]:
        # The migration that a head of format 1 still awaits will enter all of its calls.
        if head.shelf is None or not any(d.kind in (Kind.MESSAGE, Kind.REPLACE) for d in drafts):
            return []
        from threadkeep._log.calls import billing, ledger  # they load the formats

        if not any(map(billing.may_bring_call, drafts)):
            return []
        reader = Reader(self.db, self.key, self.meta, head)
        calls = billing.calls_in_drafts(reader, drafts, now, self.awaited.asked(drafts))
        tag = keys.number(head.seq + 1)
        return ledger.writes(self.key, self.meta, calls, now, tag) if calls else []

    def _note_failure(self, head: Head) -> None:
        """Another writer would move the head. A row in the way of one that stays is damage."""
        last, count = self._failures
        count = count + 1 if head == last else 1
        self._failures = head, count
        if count >= _FAILURES_ON_ONE_HEAD:
            beyond = self.db.scan(self.key, keys.ENTRY, keys.number(head.seq + 1), page=1)
            if next(beyond, None) and self.head() == head:
                raise damaged(f"{self.name} has entries past its head, {head.seq}")

    def row_operations(
        self, entries: Sequence[Entry], nonce: bytes | None = None
    ) -> list[Operation]:
        operations: list[Operation] = []
        for row in split_into_rows(entries):
            number = keys.number(row[-1].seq)
            operations.append(Put(self.key, keys.ENTRY + number, write_row(row, nonce), None))
            for mark in index_keys(row):
                operations.append(Put(self.key, mark, number))
        return operations

    def _attach_blobs(self, head: Head, drafts: Sequence[Draft]) -> list[Operation] | None:
        blobs = [blob for draft in drafts for blob in draft.body.blobs.items()]
        if len(blobs) <= _BLOBS_IN_COMMIT:
            return self.blobs.attach(dict(blobs)) if blobs else []
        # Too many for one commit, so they go ahead. No entry points at them until ours does, and
        # maintenance cannot free them in between without changing the head that our commit checks.
        for start in range(0, len(blobs), _BLOBS_AHEAD):
            operations = self.blobs.attach(dict(blobs[start : start + _BLOBS_AHEAD]))
            unmoved = Check(self.key, keys.HEAD, head.encode())
            if operations and not self.db.commit([*operations, unmoved]):
                return None
        return []

    def _allows(self, head: Head, expect: int | None) -> bool:
        if self.lease is not None and head.lease != self.lease:
            return False
        return expect is None or head.caller_seq <= expect <= head.seq

    def require_head(self, head: Head, expect: int | None) -> None:
        if not self._allows(head, expect):
            self.require_lease(head)
            raise ConflictError(
                f"{self.name} is at entry {head.seq}, not {expect}: another writer got there "
                "first. Nothing was written. Read the session again, then retry.",
                head=head.seq,
            )

    def require_lease(self, head: Head) -> None:
        if self.lease is not None and head.lease != self.lease:
            raise LeaseError(
                f"{self.name} is no longer leased to this worker. "
                "Nothing was written. Stop, or take a new lease and read the session again.",
                head=head.seq,
            )


def advance(head: Head, entries: Sequence[Entry], now: int) -> Head:
    caller_seq, indexes = head.caller_seq, head.indexes
    for entry in entries:
        if entry.kind not in BY_CONTEXT:
            caller_seq = entry.seq
        if entry.index:
            if entry.kind is Kind.DELEGATION and "parent" in unpack(entry.body):
                head = head.changed(shelf=int((head.shelf or 0) | Shelf.SUBAGENT))
            padded = indexes + (0,) * (entry.index - len(indexes))
            indexes = (*padded[: entry.index], entry.seq, *padded[entry.index + 1 :])
    seq = entries[-1].seq if entries else head.seq
    return head.changed(seq=seq, caller_seq=caller_seq, updated=now, indexes=indexes)


def index_keys(row: Sequence[Entry]) -> list[bytes]:
    """The keys that index a row: one for each index in it, at that index's first entry there."""
    firsts = {
        entry.index: entry.seq for entry in reversed(row) if entry.index is not EntryIndex.NONE
    }
    return [keys.ENTRY_INDEX + bytes([index]) + keys.number(seq) for index, seq in firsts.items()]


class _Receipt:
    """Remembers what an append with `key=` wrote, so that a retry can be told from a new write."""

    def __init__(self, log: Log, key: str, drafts: Sequence[Draft]) -> None:
        self._log = log
        self._key = key
        self._row = keys.RETRY + keys.digest(key)[:16]
        self._content = hashlib.sha256(b"".join(d.body.data for d in drafts)).digest()[:8]

    def write(self, seq: int) -> Put:
        return Put(self._log.key, self._row, msgspec.msgpack.encode((seq, self._content)), None)

    def find(self) -> int | None:
        stored = self._log.db.get(self._log.key, self._row)
        if stored is None:
            return None
        seq, content = read_struct(stored, tuple[int, bytes])
        if content != self._content:
            raise ConflictError(
                f"key={self._key!r:.80} already stored different content, at entry {seq}. "
                "Nothing was written. Use a new key for a new message.",
                head=seq,
            )
        return seq
