"""Finds, starts, forks and lists sessions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import merge
from itertools import islice
from types import EllipsisType
from typing import NamedTuple

import msgspec

from threadkeep._errors import ConflictError, InputError, NotFoundError, OwnershipError
from threadkeep._log.ancestry import completed
from threadkeep._log.entries import BY_CONTEXT, Draft, EntryIndex, number_drafts
from threadkeep._log.head import (
    Head,
    Meta,
    Shelf,
    list_tag,
    list_time,
    open_runs_row,
    read_list_time,
    relist,
    swap_head,
)
from threadkeep._log.reader import Reader, session_name
from threadkeep._log.writer import Log, advance
from threadkeep._namespaces import apps
from threadkeep._plain import require_flag
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import pack
from threadkeep._storage.database import Database, attempts, damaged
from threadkeep._storage.port import Check, Delete, Operation, Put

MAX_ID_LENGTH = 100_000

Named = str | None | EllipsisType
"""A user or an app that a caller asks for. None is "has none", and `...` is "any"."""


def require_id(value: object, place: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
        raise InputError(
            f"{place} must be a string of 1 to {MAX_ID_LENGTH:,} characters, not {value!r:.40}."
        )
    return str.__str__(value)


def named(wanted: Named, place: str) -> str | None:
    """Check a user or app that a caller gave, and give its name, or None if there is none."""
    return None if wanted is None or wanted is ... else require_id(wanted, place)


@dataclass(frozen=True, slots=True)
class Whose:
    """Selects sessions by their user and their app."""

    user: Named = ...
    app: Named = ...

    def __post_init__(self) -> None:
        named(self.user, "user")
        named(self.app, "app")

    @property
    def lists(self) -> Sequence[bytes]:
        """The smallest lists of sessions that have them all."""
        if not isinstance(self.user, str):
            return (keys.ALL_SESSIONS, *keys.SESSION_LISTS)
        return [keys.home(keys.user(self.user), self.app if isinstance(self.app, str) else None)]

    def may_select(self, tag: bytes) -> bool:
        """Judge by a list's row alone. One of format 1 says nothing."""
        has_user = tag[:1] == b"u" if self.user is ... else self.user is not None
        if self.app is ...:
            return tag == keys.PRESENT or tag[:1] == list_tag(has_user, None)
        return tag in (keys.PRESENT, list_tag(has_user, self.app))

    def selects(self, meta: Meta) -> bool:
        return self.user in (..., meta.user) and self.app in (..., meta.app)


def new_meta(log: bytes, session_id: str, user: str | None, app: str | None, private: bool) -> Meta:
    owner = log if user is None else keys.user(user)
    return Meta(session_id, user, clock.now(), owner, app=app, private=private)


def load(db: Database, log_keys: Sequence[bytes]) -> list[tuple[Log, Head]]:
    """Those of the logs that exist, deleted ones that forks still read included."""
    values = iter(db.get_many([(log, row) for log in log_keys for row in (keys.META, keys.HEAD)]))
    logs = []
    for key, meta, stored in zip(log_keys, values, values, strict=True):
        if meta is not None and stored is not None:
            head = Head.decode(stored)
            if whole := completed(db, key, Meta.decode(meta)):
                logs.append((Log(db, key, whole, head), head))
    return logs


def find(db: Database, session_id: str) -> Log | None:
    name = keys.name(session_id)
    while (key := db.get(name, keys.NAME)) is not None:
        for log, head in load(db, [key]):
            if not head.deleted:
                return log
        if db.get(name, keys.NAME) == key:
            raise damaged(f"{session_name(session_id)} has a name but no log")
    return None


def open_log(
    db: Database,
    session_id: str,
    user: Named = ...,
    *,
    app: Named = ...,
    private: bool | None = None,
    create: bool = True,
) -> Log:
    require_id(session_id, "A session's id")
    names = named(user, "user"), named(app, "app")
    if private is not None:
        require_flag(private, "private")
    while (log := find(db, session_id)) is None:
        if not create:
            raise NotFoundError(
                f"{session_name(session_id)} does not exist. `threadkeep sessions` lists them."
            )
        key = keys.new_log()
        meta = new_meta(key, session_id, *names, bool(private))
        head = Head(0, 0, meta.created, meta.created)
        if db.commit(start_operations(key, meta, head)):
            return Log(db, key, meta, head)
    require_match(log.meta, user, app, private)
    return log


def require_match(meta: Meta, user: Named, app: Named, private: bool | None) -> None:
    """Raises unless the session is what the caller took it for. It never says whose it is."""
    name = session_name(meta.id)
    for what, wanted, held in (("user", user, meta.user), ("app", app, meta.app)):
        if wanted in (..., held):
            continue
        if wanted is None:
            raise OwnershipError(
                f"{name} has its {what}, and {what}=None opens only a session that has none. "
                f"Name the {what}, or leave the argument out to open any session."
            )
        holder = f"was started with no {what}" if held is None else f"is another {what}'s"
        raise OwnershipError(f"{name} {holder}. Ids are unique in a store: choose another.")
    if private not in (None, meta.private):
        raise ConflictError(
            f"{name} was started with private={meta.private}, which cannot change. "
            "Start a session with another id."
        )


def fork(parent: Log, session_id: str, at: int | None) -> Log:
    """Start a session that reads the parent's entries up to `at`, and copies none of them."""
    require_id(session_id, "A fork's id")
    for _ in attempts(parent.name):
        if find(parent.db, session_id) is not None:
            raise ConflictError(f"{session_name(session_id)} already exists. Choose another id.")
        log, operations = parent.read(lambda reader: _branch(parent, reader, session_id), at)
        if parent.db.commit(operations):
            return log
    raise AssertionError("attempts() ends by raising")


def _branch(parent: Log, reader: Reader, session_id: str) -> tuple[Log, list[Operation]]:
    key, now, at = keys.new_log(), clock.now(), reader.upto
    ancestry = (*((log, min(last, at)) for log, last in parent.meta.ancestry), (parent.key, at))
    meta = replace(
        parent.meta, id=session_id, created=now, parent=parent.meta.id, ancestry=ancestry
    )
    caller_seq = next((e.seq for e in reader.backwards() if e.kind not in BY_CONTEXT), 0)
    indexes = tuple(entry.seq if (entry := reader.latest(index)) else 0 for index in EntryIndex)
    head = Head(at, caller_seq, now, now, indexes, watermark=reader.head.watermark)
    # The search index has to learn of it: it may show messages that its parent has withdrawn.
    shelf = Shelf.SUBAGENT if reader.head.is_subagent else Shelf.OPEN
    head = head.changed(behind=meta.user is not None, shelf=int(shelf))
    has_open_calls = _has_open_calls(Reader(parent.db, key, meta, head))
    carried = number_drafts(_later_permissions(parent, reader), at, now)
    head = advance(head, carried, now)
    log = Log(parent.db, key, meta, head)
    operations = [*start_operations(key, meta, head), *log.row_operations(carried)]
    if head.behind:
        operations.append(Put(meta.home, keys.BEHIND + key, keys.PRESENT))
    if described := parent.db.get(parent.key, keys.DESCRIPTION):
        operations.append(Put(key, keys.DESCRIPTION, described))
    if has_open_calls:
        operations.append(open_runs_row(key))
    operations.append(Put(parent.key, keys.FORK + key, keys.number(at)))
    # Maintenance changes the parent's head before it looks for forks, so it cannot miss this one.
    operations.append(Check(parent.key, keys.HEAD, reader.head.encode()))
    if reader.kept:
        operations.append(Put(key, keys.KEPT, msgspec.msgpack.encode(sorted(reader.kept))))
    return log, operations


def _has_open_calls(reader: Reader) -> bool:
    from threadkeep._log.tools.index import ToolIndex

    return any(run.status != "denied" for run in ToolIndex(reader).standing.values())


def _later_permissions(parent: Log, reader: Reader) -> list[Draft]:
    """A restriction is for good, so a fork from before it does not shed it."""
    whole = Reader(parent.db, parent.key, parent.meta, reader.head)
    later = whole.indexed(EntryIndex.PERMISSIONS, reader.upto + 1)
    return [Draft(one.kind, pack(whole.body(one), inline=True), one.index) for one in later]


def start_operations(key: bytes, meta: Meta, head: Head) -> list[Operation]:
    operations: list[Operation] = [
        Put(keys.name(meta.id), keys.NAME, key, None),
        Put(key, keys.META, meta.encode(), None),
        swap_head(key, None, head),
        *relist(key, meta, None, head),
    ]
    if meta.user is not None:
        operations.append(Put(meta.owner, keys.MEMBER + key, keys.PRESENT))
        if meta.app is not None:
            operations.append(Put(meta.home, keys.MEMBER + key, keys.PRESENT))
            operations.append(apps.listing(meta.owner, meta.app))
    return operations


class Position(NamedTuple):
    """Where a listing stands: just after the session with this last write and this log."""

    updated: int
    log: bytes
    listed: int  # no later session is listed under a later time


class Listed(NamedTuple):
    log: Log
    head: Head
    description: bytes | None
    position: Position


_DESCRIBING = keys.META, keys.DESCRIPTION
_EVERY_SHELF = range((Shelf.ARCHIVED | Shelf.SUBAGENT) + 1)


def by_recency(db: Database, user: Named = ..., *, app: Named = ...) -> Iterator[tuple[Log, Head]]:
    """All sessions, archived ones and subagents' included, the last written first, read lazily."""
    return ((one.log, one.head) for one in listing(db, Whose(user, app)))


def listing(
    db: Database,
    whose: Whose,
    *,
    archived: bool | None = None,
    subagents: bool = True,
    after: Position | None = None,
    batch: int = 100,
) -> Iterator[Listed]:
    """Sessions, the last written first, read `batch` at a time."""
    shelves = [
        shelf
        for shelf in _EVERY_SHELF
        if archived in (None, bool(shelf & Shelf.ARCHIVED))
        and (subagents or not shelf & Shelf.SUBAGENT)
    ]
    lists = whose.lists
    page = batch if len(lists) == 1 else batch // 4 + 4
    scans = (_shelf(db, whose, one, shelf, after, page) for one in lists for shelf in shelves)
    index = merge(*scans, reverse=True)
    waiting: dict[bytes, tuple[int, Head]] = {}  # each with the time that it is listed under
    while True:
        rows = list(islice(index, batch))
        heads = db.get_many([(log, keys.HEAD) for _, log in rows])
        for (listed, log), stored in zip(rows, heads, strict=True):
            head = Head.decode(stored) if stored else None
            is_wanted = head and not head.deleted and (head.shelf or 0) in shelves
            if head and is_wanted and (after is None or (head.updated, log) < after[:2]):
                waiting[log] = listed, head
        # No session was written after its time in the list, so none further down is newer.
        end = rows[-1] if len(rows) == batch else (0, b"")
        places = ((head.updated, log) for log, (_, head) in waiting.items())
        ready = sorted((place for place in places if place >= end), reverse=True)
        for start in range(0, len(ready), batch):
            logs = [log for _, log in ready[start : start + batch]]
            resume = max(end[0], *(listed for listed, _ in waiting.values()))
            values = iter(db.get_many([(log, row) for log in logs for row in _DESCRIBING]))
            for log, meta, description in zip(logs, values, values, strict=True):
                _, head = waiting.pop(log)
                if meta is None or not whose.selects(stored_meta := Meta.decode(meta)):
                    continue
                if found := completed(db, log, stored_meta):
                    position = Position(head.updated, log, resume)
                    yield Listed(Log(db, log, found, head), head, description, position)
        if len(rows) < batch:
            return


def _shelf(
    db: Database, whose: Whose, partition: bytes, shelf: int, after: Position | None, page: int
) -> Iterator[tuple[int, bytes]]:
    if shelf and partition == keys.ALL_SESSIONS:
        return
    low, high = list_time(shelf, 0), list_time(shelf, after.listed if after else None) + keys.LAST
    for key, tag in db.scan(partition, keys.RECENT, low, high, reverse=True, page=page):
        if whose.may_select(tag):
            yield read_list_time(key), key[1 + key[0] :]


def logs_with_open_runs(db: Database) -> Iterator[Log]:
    """Yield the logs that may have open runs. Deleted sessions leave the index as they are met."""
    rows = db.scan(keys.OPEN_RUNS, keys.OPEN_LOG)
    while batch := [key for key, _ in islice(rows, 50)]:
        live = {log.key: log for log, head in load(db, batch) if not head.deleted}
        if gone := [
            Delete(keys.OPEN_RUNS, keys.OPEN_LOG + key) for key in batch if key not in live
        ]:
            db.commit(gone)
        yield from live.values()
