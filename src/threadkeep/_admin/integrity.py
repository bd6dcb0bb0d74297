"""Verifies every row's checksum and what it points at. It writes nothing."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice

from threadkeep._admin import cleanups, raw_rows
from threadkeep._admin.fork_tree import Member, read_family, read_member
from threadkeep._admin.orphans import orphaned_namespaces
from threadkeep._admin.reports import CheckReport, Problem
from threadkeep._errors import CorruptionError, NotFoundError
from threadkeep._jobs import queue
from threadkeep._log.ancestry import Decode
from threadkeep._log.calls import ledger
from threadkeep._log.entries import EntryIndex
from threadkeep._log.head import Head, Meta, relist
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._storage import keys
from threadkeep._storage.compression import expand
from threadkeep._storage.database import Database
from threadkeep._storage.overlay import beneath
from threadkeep._storage.sqlite import backend

UNREADABLE = (CorruptionError, backend.NoStoreError)
_PAUSES = (0.02, 0.1)
_ADVICE = ". Run `threadkeep check`"

_Sound = dict[bytes, tuple[int, int]]
"""For each log, the first and last of the entries that were read through it without a problem."""


def check(db: Database) -> CheckReport:
    problems: list[Problem] = []
    partitions: list[bytes] = []
    try:
        if isinstance(file := beneath(db.backend), backend.SQLiteBackend):
            problems += map(Problem, backend.faults(file))
        partitions = raw_rows.partitions(db)
        for namespace in sorted(orphaned_namespaces(db, partitions)[0]):
            problems.append(Problem(f"The memories and index in {namespace.hex()} have no owner."))
    except UNREADABLE as error:
        problems += unreadable(error).problems
    # Rows are not read at one instant. Only what is wrong at each look is damage, and not a write.
    sound: _Sound = {}
    look = partial(_look, db, sound, lru_cache(1024)(Meta.decode))
    looks = {one: look(one) for one in sorted(partitions, key=partial(_depth, db))}
    suspects = {partition: looks[partition] for partition in partitions if looks[partition]}
    for pause in _PAUSES if suspects else ():
        time.sleep(pause)
        for partition, found in suspects.items():
            again = set(look(partition)) if found else set()
            found[:] = [problem for problem in found if problem in again]
    problems += (problem for found in suspects.values() for problem in found)
    sessions = sum(partition.startswith(raw_rows.NAME_PREFIX) for partition in partitions)
    if problems and isinstance(db.backend, backend.SQLiteBackend):
        backend.leave_as_found(db.backend)
    return CheckReport(sessions, tuple(dict.fromkeys(problems)))


def unreadable(error: Exception) -> CheckReport:
    """The report on a store that cannot even be opened."""
    return CheckReport(0, (Problem(_cause(error)),))


def _depth(db: Database, partition: bytes) -> int:
    """Parents are checked first, so that their forks need not read the same entries again."""
    is_log = partition.startswith(keys.LOG_PREFIX)
    meta = raw_rows.read(db, partition, keys.META, Meta.decode) if is_log else None
    return meta.depth if meta else 0


def _look(db: Database, sound: _Sound, decode: Decode, partition: bytes) -> list[Problem]:
    found: list[Problem] = []
    session = None
    try:
        if partition.startswith(keys.LOG_PREFIX):
            member = read_member(db, partition, decode)
            session = None if member.deleted else member.id
            found += _bad_rows(db, partition, session)
            found += () if found else _log_problems(db, member, sound)
        else:
            found += _bad_rows(db, partition, None)
            found += _pointer_problems(db, partition, decode)
    except CorruptionError as error:
        found.append(Problem(_cause(error), session))
    return found


def _cause(error: Exception) -> str:
    return str(error).partition(_ADVICE)[0].rstrip(".") + "."


def _bad_rows(db: Database, partition: bytes, session: str | None) -> Iterator[Problem]:
    holds_jobs = partition.startswith((keys.LOG_PREFIX, raw_rows.NAMESPACE_PREFIX))
    for row in raw_rows.scan(db, partition):
        if row.read(bytes) is None:
            is_entry = partition.startswith(keys.LOG_PREFIX) and row.key.startswith(keys.ENTRY)
            entry = keys.read_number(row.key[1:]) if is_entry and row.key[1:] else None
            text = f"Row {partition.hex()}/{row.key.hex()} fails its checksum."
            yield Problem(text, session, entry)
        elif holds_jobs and row.key.startswith(keys.JOB):
            slot = queue.JobSlot(db, row.key[1:].decode(errors="replace"), partition)
            pointer = slot.pointer(queue.Job.decode(row.value).listed)
            if raw_rows.get(db, *pointer) is None:
                yield Problem(f"A {slot.kind} job is missing from the queue.", session)


def _log_problems(db: Database, member: Member, sound: _Sound) -> Iterator[Problem]:
    log, meta, head = member.log, member.meta, member.head
    if meta is None or head is None:
        being_purged = raw_rows.get(db, keys.CLEANUPS, cleanups.PURGE + log)
        if not being_purged and next(raw_rows.scan(db, log), None):
            yield Problem(f"Its {'description' if head else 'head'} is missing.", member.id)
        return
    if head.deleted:
        return  # what its forks still read is checked with them
    for what, place, value in _links(log, meta, head):
        stored = raw_rows.read(db, *place, bytes)
        if stored is None or value not in (None, stored):
            yield Problem(f"{what} is missing or wrong.", meta.id)
    unmarked = meta.user and head.behind and not raw_rows.get(db, meta.home, keys.BEHIND + log)
    # Each search clears the mark, and each write sets it, so only an unmoved head is evidence.
    if unmarked and raw_rows.read(db, log, keys.HEAD, Head.decode) == head:
        yield Problem("Its mark as waiting to be indexed is missing.", meta.id)

    def read(reader: Reader) -> list[Problem]:
        found = list(_entry_problems(db, log, reader, _first_unchecked(reader, sound)))
        if not found:
            sound[log] = reader.head.watermark, reader.upto
        return found

    with suppress(NotFoundError):  # deleted meanwhile
        yield from Log(db, log, meta, head).read(read)


def _first_unchecked(reader: Reader, sound: _Sound) -> int:
    first = min(reader.kept, default=reader.head.watermark)
    for ancestor, last in reversed(reader.meta.ancestry):
        if (span := sound.get(ancestor)) and span[0] <= first:
            return min(last, span[1]) + 1
    return 1


def _links(
    log: bytes, meta: Meta, head: Head
) -> Iterator[tuple[str, tuple[bytes, bytes], bytes | None]]:
    yield "Its name", (keys.name(meta.id), keys.NAME), log
    for listing in relist(log, meta, None, head):
        yield "Its place in the list of sessions", (listing.partition, listing.key), None
    if meta.user is not None:
        yield "The link from its user", (meta.owner, keys.MEMBER + log), None
        if meta.app is not None:
            yield "The link from its app", (meta.home, keys.MEMBER + log), None
            yield "The link to its app", (meta.owner, keys.SUBNAMESPACE + keys.app(meta.app)), None
    if meta.ancestry:
        yield "The link from its parent", (meta.ancestry[-1][0], keys.FORK + log), None


def _entry_problems(db: Database, log: bytes, reader: Reader, start: int) -> Iterator[Problem]:
    session = reader.meta.id
    indexes: dict[EntryIndex, set[int]] = {index: set() for index in EntryIndex}
    blobs: dict[bytes, int] = {}
    for entry in reader.entries(start):
        indexes[entry.index].add(entry.seq)
        if entry.seq > reader.meta.base:
            blobs.update(dict.fromkeys(entry.blobs, entry.seq))
        places = [(keys.blobs(reader.meta.owner), keys.BLOB + digest) for digest in entry.blobs]
        if not all(map(_is_sound_blob, raw_rows.get_many(db, places))):
            yield Problem("A large value of it is missing or damaged.", session, entry.seq)
        else:
            reader.body(entry)
    del indexes[EntryIndex.NONE]
    for index, seqs in indexes.items():
        if 0 < reader.head.last_in(index) < start:
            reader.latest(index)  # raises if the head names an entry that is not in the index
        if unindexed := seqs - {entry.seq for entry in reader.indexed(index, start)}:
            yield Problem(f"The {index.name.lower()} index lacks it.", session, min(unindexed))
    for digest in blobs.keys() - set(raw_rows.suffixes(db, log, keys.BLOB_USE)):
        yield Problem("A large value of it is not counted as in use.", session, blobs[digest])
    newest = next(db.scan(log, keys.ENTRY, reverse=True, page=1), None)
    head = raw_rows.read(db, log, keys.HEAD, Head.decode)
    if newest and head and (last := keys.read_number(newest[0])) > head.seq:
        yield Problem("It is stored beyond the session's head.", session, last)


def _is_sound_blob(row: raw_rows.Row | None) -> bool:
    return row is not None and hashlib.sha256(row.read(expand) or b"").digest() == row.key[1:]


def _pointer_problems(db: Database, partition: bytes, decode: Decode) -> Iterator[Problem]:
    if partition == keys.COPYING:
        yield Problem("A copy into this store is unfinished. Run `threadkeep copy` again.")
    elif partition.startswith(raw_rows.BLOBS_PREFIX):
        yield from _blob_problems(db, partition)
    elif partition.startswith((keys.LEDGER_PREFIX, keys.USER_CALLS_PREFIX)):
        yield from _ledger_problems(db, partition)
    elif partition.startswith(raw_rows.NAME_PREFIX):
        log = raw_rows.read(db, partition, keys.NAME, bytes)
        if log and (_is_gone(db, log) or read_member(db, log, decode).deleted):
            yield Problem(f"The name {partition.hex()} points at no session.")
    elif partition.startswith((keys.ALL_SESSIONS, raw_rows.USER_PREFIX)):
        listed = (raw_rows.listed_log(row.key) for row in raw_rows.scan(db, partition, keys.RECENT))
        for log in sorted({*listed, *raw_rows.suffixes(db, partition, keys.MEMBER)}):
            if _is_gone(db, log):
                yield Problem(f"The session with log {log.hex()} is listed, but missing.")


def _ledger_problems(db: Database, partition: bytes) -> Iterator[Problem]:
    """A row without its pointer would keep its user's name through an erasure."""
    rows = raw_rows.scan(db, partition)
    while batch := list(islice(rows, 500)):
        if partition.startswith(keys.USER_CALLS_PREFIX):
            wanted: list[tuple[bytes, bytes]] = [ledger.pointed_at(row.key[1:])[1] for row in batch]
        else:
            found = ((row.key, row.read(ledger.Row.decode)) for row in batch)
            wanted = [
                ledger.pointer(key, row) for key, row in found if row and row.user is not None
            ]
        for (holder, key), stored in zip(wanted, raw_rows.get_many(db, wanted), strict=True):
            if stored is None:
                yield Problem(f"The ledger of model calls lacks row {holder.hex()}/{key.hex()}.")


def _is_gone(db: Database, log: bytes) -> bool:
    return not any(raw_rows.get_many(db, [(log, keys.HEAD), (log, keys.META)]))


def _blob_problems(db: Database, partition: bytes) -> Iterator[Problem]:
    owner = partition[len(raw_rows.BLOBS_PREFIX) :]
    if owner.startswith(keys.LOG_PREFIX):
        logs = [member.log for member, _ in read_family(db, owner).walk()]
    else:
        logs = raw_rows.suffixes(db, owner, keys.MEMBER)
    uses = Counter(digest for log in logs for digest in raw_rows.suffixes(db, log, keys.BLOB_USE))
    counted = raw_rows.scan(db, partition, keys.BLOB_COUNT)
    counts = {row.key[1:]: row.read(keys.read_number) for row in counted}
    for digest in sorted({*uses, *counts, *raw_rows.suffixes(db, partition, keys.BLOB)}):
        if (count := counts.get(digest)) != uses[digest]:
            yield Problem(
                f"The large value {digest.hex()[:16]} has {uses[digest]} uses, "
                f"and a count of {count or 0}."
            )
