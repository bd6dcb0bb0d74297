"""Removes from a family of logs what none of its sessions shows. Any step may be repeated."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from threadkeep._admin import cleanups, raw_rows
from threadkeep._admin.fork_tree import Member, read_family
from threadkeep._errors import CorruptionError, NotFoundError
from threadkeep._log.blobs import OPERATIONS_EACH, Blobs
from threadkeep._log.entries import Entry, read_row, write_row
from threadkeep._log.head import Head, open_runs_row, swap_head
from threadkeep._log.reader import Reader
from threadkeep._log.writer import index_keys
from threadkeep._storage import keys
from threadkeep._storage.codec import read_struct, unpack
from threadkeep._storage.compression import expand
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import MAX_OPERATIONS, Check, Delete, Operation, Put

_ROOM = MAX_OPERATIONS - 1  # beside the head
_READ_BY_FORKS = (
    keys.ENTRY,
    keys.HEAD,
    keys.FORK,
    keys.KEPT,
    keys.META,
    keys.BLOB_USE,
    keys.ENTRY_INDEX,
)


def sweep(db: Database, owner: bytes, root: bytes, changed: Collection[bytes]) -> None:
    """Remove the rows that no fork needs, after the `changed` logs were pruned or deleted."""
    members = [member for member, _ in read_family(db, root).walk()]
    # A log that is not found was collected, or has lost the link from its parent.
    astray = set(changed) - {member.log for member in members}
    affected = {member.log for member in members} if astray else set(changed)
    for log in astray:
        members += (member for member, _ in read_family(db, log).walk())
    for member in reversed(members):
        if member.deleted:
            _remove_bookmarks(db, member.log)
        if member.deleted and not member.forks:
            _collect(db, owner, member)
        elif member.log in affected:
            _trim(db, owner, member)
        else:
            continue
        if member.parent:
            affected.add(member.parent.log)


def _remove_bookmarks(db: Database, log: bytes) -> None:
    """Take a deleted log out of the gateway's index, but for the keys that others now hold."""
    for listing in raw_rows.scan(db, log, keys.BOOKMARKS):
        listed = listing.read(lambda value: read_struct(value, list[bytes])) or []
        rows = raw_rows.get_many(db, [(keys.bookmarks(key), key) for key in listed])
        raw_rows.remove(db, (row for row in rows if row and log in row.stored))


def _collect(db: Database, owner: bytes, member: Member) -> None:
    """Cut loose a deleted log that no fork reads, and note that its partition is to be purged."""
    log = member.log
    raw_rows.discard_jobs(db, log)
    homes = set[bytes]() if owner.startswith(keys.LOG_PREFIX) else _homes(db, owner, member)
    for _ in attempts("a deleted session"):
        if (head := raw_rows.read(db, log, keys.HEAD, Head.decode)) is None:
            break
        if used := raw_rows.suffixes(db, log, keys.BLOB_USE):
            _Editor(db, owner, member, head).release(set(used))
            continue
        cut: list[Operation] = [Delete(log, keys.HEAD, head.encode()), cleanups.note_purge(log)]
        indexed = open_runs_row(log)
        cut.append(Delete(indexed.partition, indexed.key))
        if member.parent:
            cut.append(Delete(member.parent.log, keys.FORK + log))
        if owner == log:
            cut.append(cleanups.note_purge(keys.blobs(owner)))
        cut += (Delete(home, keys.MEMBER + log) for home in homes)
        if db.commit(cut):
            break
    for home in homes:
        # Without a namespace there is no index to tell.
        db.commit([Delete(home, keys.BEHIND + log), Check(home, keys.NAMESPACE, None)])
    if member.parent:
        member.parent.forks.remove(member)


def _homes(db: Database, owner: bytes, member: Member) -> set[bytes]:
    """The partitions that list a user's log."""
    if member.meta:
        return {owner, member.meta.home}
    listed = raw_rows.get_many(
        db, [(home, keys.MEMBER + member.log) for home in raw_rows.homes(db, owner)]
    )
    return {owner, *(row.partition for row in listed if row)}


def _trim(db: Database, owner: bytes, member: Member) -> None:
    if member.deleted:
        raw_rows.discard_jobs(db, member.log)
        for fork in member.forks:
            _forget_parent(db, fork)
    for _ in attempts("a session"):
        head = raw_rows.read(db, member.log, keys.HEAD, Head.decode)
        if head is None or _Editor(db, owner, member, head).trim():
            return


def _forget_parent(db: Database, fork: Member) -> None:
    meta = fork.meta
    for _ in attempts("a session"):
        head = raw_rows.read(db, fork.log, keys.HEAD, Head.decode)
        if meta is None or meta.parent is None or head is None or head.deleted:
            return
        orphaned = Put(fork.log, keys.META, replace(meta, parent=None).encode())
        if db.commit([orphaned, Check(fork.log, keys.HEAD, head.encode())]):
            return


class _Editor:
    """Changes one log's rows. Its methods return False if other maintenance got there first.

    Every commit raises the head's revision. So a row that another sweep removed is never written
    back, and a writer that counted on a blob looks for it again. Appends do not upset it.
    """

    def __init__(self, db: Database, owner: bytes, member: Member, head: Head) -> None:
        self._db = db
        self._member = member
        self._log = member.log
        self._head = head
        self._blobs = Blobs(db, owner, member.log)
        self._listed: set[bytes] = set()  # the blobs of the entries that remain
        self._listed_upto = 0
        self._unreadable = False

    def trim(self) -> bool:
        batch: list[Operation] = []
        for operations in self._removals():
            if len(batch) + len(operations) > _ROOM:
                if not self._commit(batch.copy):
                    return False
                batch.clear()
            batch += operations
        if not self._commit(batch.copy):
            return False
        used = set(raw_rows.suffixes(self._db, self._log, keys.BLOB_USE))
        return self.release(used - self._listed)

    def release(self, digests: set[bytes]) -> bool:
        waiting, size = sorted(digests), _ROOM // OPERATIONS_EACH
        while waiting:
            if not self._commit(lambda: self._detach(waiting[:size])):
                return False
            del waiting[:size]
        return True

    def _commit(self, build: Callable[[], Sequence[Operation]]) -> bool:
        for _ in attempts("a session"):
            old, operations = self._head, build()
            new = old.changed(revision=old.revision + 1)
            if not operations:
                return True
            if self._db.commit([swap_head(self._log, old, new), *operations]):
                self._head = new
                return True
            head = raw_rows.read(self._db, self._log, keys.HEAD, Head.decode)
            if head is None or head.revision != old.revision:
                return False
            self._head = head
        raise AssertionError("attempts() ends by raising")

    def _removals(self) -> Iterator[list[Operation]]:
        needed, previous = self._member.needed(), 0
        for row in raw_rows.scan(self._db, self._log):
            if row.key.startswith(keys.ENTRY):
                last = keys.read_number(row.key[1:])
                if (entries := row.read(read_row)) is not None:
                    yield self._rewrite(row, entries, needed)
                elif any(map(needed, range(previous + 1, last + 1))):
                    self._unreadable = True
                else:
                    marks = raw_rows.scan(self._db, self._log, keys.ENTRY_INDEX)
                    its_own = (mark for mark in marks if mark.read(bytes) == row.key[1:])
                    yield [Delete(self._log, gone.key) for gone in (row, *its_own)]
                previous = last
            elif self._is_spent(row, needed):
                yield [Delete(self._log, row.key)]

    def _rewrite(
        self, row: raw_rows.Row, entries: Sequence[Entry], needed: Callable[[int], bool]
    ) -> list[Operation]:
        left = [entry for entry in entries if needed(entry.seq)]
        self._listed.update(digest for entry in left for digest in entry.blobs)
        if len(left) == len(entries):
            return []
        old, new = set(index_keys(entries)), set(index_keys(left))
        return [
            Put(self._log, row.key, write_row(left)) if left else Delete(self._log, row.key),
            *(Delete(self._log, mark) for mark in old - new),
            *(Put(self._log, mark, row.key[1:]) for mark in new - old),
        ]

    def _is_spent(self, row: raw_rows.Row, needed: Callable[[int], bool]) -> bool:
        if self._member.deleted:
            return not row.key.startswith(_READ_BY_FORKS)
        seq = _entry_of(row)
        return seq is not None and seq < self._member.watermark and not needed(seq)

    def _detach(self, digests: Sequence[bytes]) -> list[Operation]:
        if not self._knows_listed_blobs():
            return []
        unlisted = [digest for digest in digests if digest not in self._listed]
        try:
            return self._blobs.detach(unlisted)
        except CorruptionError:
            if len(unlisted) > 1:
                return [operation for digest in unlisted for operation in self._detach([digest])]
            # With no count to trust, the blob has to stay for its other users.
            return [Delete(self._log, keys.BLOB_USE + unlisted[0])]

    def _knows_listed_blobs(self) -> bool:
        """Takes in what was appended up to the head that the next commit depends on."""
        head, meta = self._head, self._member.meta
        if self._unreadable or head.deleted or meta is None:
            return head.deleted and not self._unreadable
        start = max(self._listed_upto + 1, meta.base + 1, head.watermark)
        try:
            for entry in Reader(self._db, self._log, meta, head).entries(start):
                self._listed.update(entry.blobs)
        except (CorruptionError, NotFoundError):
            return False  # the blobs wait for the next sweep
        self._listed_upto = head.seq
        return True


def _entry_of(row: raw_rows.Row) -> int | None:
    """Find the entry that a row goes with. Other rows stay until their session is deleted."""
    if row.key.startswith(keys.RETRY):
        return row.read(lambda value: read_struct(value, tuple[int, bytes])[0])
    if row.key.startswith(keys.RUN):
        return row.read(lambda value: int(unpack(expand(value))[0]))
    return None
