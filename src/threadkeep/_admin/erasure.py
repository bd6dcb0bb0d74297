"""Deleting sessions and erasing users, and finishing either after an interruption."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol, runtime_checkable

import msgspec

from threadkeep._admin import cleanups, raw_rows
from threadkeep._admin.anonymising import anonymise_calls
from threadkeep._admin.fork_tree import Member, read_family, read_member
from threadkeep._admin.orphans import erase_orphaned_namespace
from threadkeep._admin.quotes import Removed
from threadkeep._admin.reports import DeleteReport, EraseReport
from threadkeep._admin.sweep import sweep
from threadkeep._errors import CorruptionError, NotFoundError
from threadkeep._log import catalog, delegations
from threadkeep._log.catalog import require_id
from threadkeep._log.head import Head, Meta, relist
from threadkeep._log.reader import session_name
from threadkeep._log.writer import Log
from threadkeep._namespaces import apps, namespaces, subnamespaces
from threadkeep._storage import clock, keys
from threadkeep._storage.database import Database, attempts, retrying
from threadkeep._storage.port import ANY, Check, Delete, Operation, Put, scrub_lightly

_logger = logging.getLogger("threadkeep.upkeep")

Swept = Callable[[bytes], None]
"""Is told of each owner whose entries were removed, before that clean-up is ticked off."""


@runtime_checkable
class _LeavesStrays(Protocol):
    """A backend whose failed commits can leave data outside any row."""

    def _discard_strays(self, partition: bytes, abandoned: Callable[[], bool]) -> None: ...


def delete(
    db: Database, session_id: str, swept: Swept, *, with_forks: bool, dry_run: bool
) -> DeleteReport:
    log = _log_named(db, require_id(session_id, "A session's id"))
    if log is None:
        if not dry_run:
            finish(db, swept)
        raise NotFoundError(
            f"{session_name(session_id)} does not exist. `threadkeep sessions` lists them."
        )
    parents = [log, *(fork.log for fork in _live_forks(db, log) if with_forks)]
    children = [child for parent in parents for child in subagents_of(db, parent)]
    removed = Removed()
    for parent in parents:
        if meta := read_member(db, parent).meta:
            removed.add(parent, meta)
    if not dry_run:
        # First, since only their parents know of them.
        retire_all(db, reversed(children), with_forks=with_forks)
        _retire(db, log, lambda: raw_rows.partitions(db), session_id, with_forks=with_forks)
    deleted = (session_id, *sorted(child.meta.id for child in children))
    forks = tuple(sorted(fork.id for fork in _live_forks(db, log)))
    if not dry_run:
        finish(db, swept)
    if with_forks:
        deleted, forks = (*deleted, *forks), ()
    return DeleteReport(deleted, forks, removed.count_memories(db))


def subagents_of(db: Database, log: bytes) -> list[Log]:
    """List a session's subagents' sessions at every depth, as far as damage allows."""
    found: list[Log] = []
    with suppress(CorruptionError, NotFoundError):
        for parent, _ in catalog.load(db, [log]):
            found.extend(delegations.descendants(parent))
    return found


def retire_all(db: Database, logs: Iterable[Log], *, with_forks: bool = False) -> None:
    for log in logs:
        _retire(db, log.key, lambda: raw_rows.partitions(db), log.meta.id, with_forks=with_forks)


def erase(db: Database, user: str, swept: Swept, *, dry_run: bool) -> EraseReport:
    owner = keys.user(require_id(user, "user"))
    if not _has_data(db, owner):
        raise NotFoundError(
            f"There is no such user as {user!r:.80}, so nothing was erased. Ids are compared "
            "exactly, spaces and case included. `threadkeep sessions` shows whose each session is."
        )
    members = _members(db, owner)
    pointers = (
        raw_rows.read(db, home, keys.NAMESPACE, bytes) for home in raw_rows.homes(db, owner)
    )
    homes = [*(member.log for member in members), *filter(None, pointers)]
    report = EraseReport(
        sessions=tuple(sorted(member.id for member in members if not member.deleted)),
        jobs=sum(len(raw_rows.suffixes(db, home, keys.JOB)) for home in homes),
    )
    if not dry_run:
        # Another machine's clock may be ahead of ours.
        began = max([clock.now(), *(member.meta.created for member in members if member.meta)])
        cleanup = Put(keys.CLEANUPS, cleanups.ERASE + owner, msgspec.msgpack.encode(began))
        db.commit([cleanup])
        _erase(db, owner, began, swept)
        db.commit([Delete(cleanup.partition, cleanup.key, cleanup.value)])
        finish(db, swept)
    return report


def _has_data(db: Database, owner: bytes) -> bool:
    """An erasure that was interrupted counts, so that it can be called again."""
    partitions = owner, keys.blobs(owner), keys.user_calls(owner)
    holds_rows = any(next(raw_rows.scan(db, part), None) for part in partitions)
    return holds_rows or raw_rows.get(db, keys.CLEANUPS, cleanups.ERASE + owner) is not None


def finish(db: Database, swept: Swept) -> None:
    """Complete every prune, delete and erasure that was begun, by this process or another."""
    _finish_sweeps(db, swept)
    for owner, began, done in cleanups.pending(db, cleanups.ERASE, int):
        try:
            _erase(db, owner, began, swept)
        except CorruptionError as error:
            # One user's damage must not stop the maintenance of the others.
            _logger.warning("An interrupted erasure cannot be finished. %s", error)
        else:
            db.commit([done])


def _finish_sweeps(db: Database, swept: Swept) -> None:
    for log, cleanup, _ in cleanups.pending(db, cleanups.SWEEP, cleanups.Sweep):
        if cleanup.with_forks:
            _retire_forks(db, log, cleanup.owner)
    families: dict[tuple[bytes, bytes], dict[bytes, Delete]] = defaultdict(dict)
    for log, cleanup, done in cleanups.pending(db, cleanups.SWEEP, cleanups.Sweep):
        if not (cleanup.with_forks and _live_forks(db, log)):
            families[cleanup.owner, cleanup.root][log] = done
    for (owner, root), changed in families.items():
        # An adapter's SessionRows, such as LangGraph's checkpoints, go here with their session.
        sweep(db, owner, root, changed)
    owners = dict.fromkeys(owner for owner, _ in families)
    staying = [
        one for one in owners if raw_rows.get(db, keys.CLEANUPS, cleanups.ERASE + one) is None
    ]
    for owner in staying:
        swept(owner)
    cleanups.purge_noted(db)
    if staying:  # an erasure scrubs at its own end
        retrying(partial(scrub_lightly, db.backend))
    for changed in families.values():
        for done in changed.values():
            db.commit([done])


def retirement(
    log: bytes, meta: Meta, head: Head, *, with_forks: bool = False, named: bool = True
) -> list[Operation]:
    """The one commit that ends a session. It fails if anything was written after `head`."""
    tombstone = head.changed(deleted=True, lease=b"", lease_until=0)
    return [
        *cleanups.withdraw(log, meta, head, tombstone, with_forks=with_forks),
        Put(log, keys.META, replace(meta, id="", parent=None).encode()),
        *relist(log, meta, head, None),
        *([Delete(keys.name(meta.id), keys.NAME)] if named else []),
    ]


def _retire(
    db: Database,
    log: bytes,
    places: Callable[[], Sequence[bytes]],
    session_id: str | None = None,
    *,
    with_forks: bool = False,
) -> None:
    """End a session, damaged or not. `places` are where to look for its owner and its parent."""
    for _ in attempts("a session"):
        member = read_member(db, log)
        if member.deleted:
            return
        meta = member.meta or _rebuild_meta(db, log, places(), session_id or "")
        head = member.head or Head(0, 0, 0, 0)
        name = raw_rows.get(db, keys.name(meta.id), keys.NAME)
        named = name is not None and name.read(bytes) in (log, None)
        operations = retirement(log, meta, head, with_forks=with_forks, named=named)
        if member.head is None:
            # No writer gets past a damaged head, so there is no race to lose.
            swap = operations[0]
            assert isinstance(swap, Put)
            swap.expect = ANY if raw_rows.get(db, log, keys.HEAD) else None
            for index in {keys.ALL_SESSIONS, keys.session_list(log), meta.owner, meta.home}:
                listed = raw_rows.scan(db, index, keys.RECENT)
                raw_rows.remove(db, (row for row in listed if raw_rows.listed_log(row.key) == log))
        if db.commit(operations):
            return


def _rebuild_meta(db: Database, log: bytes, places: Sequence[bytes], session_id: str) -> Meta:
    """Enough of a lost description to delete by, from the rows that point at its log."""

    def holder(prefix: bytes, key: bytes) -> bytes | None:
        found = raw_rows.get_many(
            db, [(place, key) for place in places if place.startswith(prefix)]
        )
        return next((row.partition for row in found if row), None)

    # Its deep forks read their older ancestry from here, so the branch points have to be right.
    line, lasts = [log], list[int]()
    while parent := holder(keys.LOG_PREFIX, keys.FORK + line[0]):
        at = raw_rows.read(db, parent, keys.FORK + line[0], keys.read_number) or 0
        lasts.insert(0, min([at, *lasts[:1]]))
        line.insert(0, parent)
    user = holder(raw_rows.USER_PREFIX, keys.MEMBER + log)
    ancestry = tuple(zip(line[:-1], lasts, strict=True))
    meta = Meta(session_id, "" if user else None, 0, user or line[0], None, ancestry)
    listed = raw_rows.scan(db, user, keys.SUBNAMESPACE + keys.APP_PREFIX) if user else ()
    in_apps = (replace(meta, app=app) for row in listed if (app := row.read(apps.read_name)))
    return next((one for one in in_apps if raw_rows.get(db, one.home, keys.MEMBER + log)), meta)


def _log_named(db: Database, session_id: str) -> bytes | None:
    name = raw_rows.get(db, keys.name(session_id), keys.NAME)
    if name is None:
        return None
    if log := name.read(bytes):
        return log
    listed = raw_rows.listed_logs(db, catalog.Whose().lists)
    # If no log claims the damaged name, deleting an empty one frees it.
    return next((log for log in listed if read_member(db, log).id == session_id), keys.new_log())


def _live_forks(db: Database, log: bytes) -> list[Member]:
    return [fork for fork, _ in read_family(db, log).walk() if fork.log != log and not fork.deleted]


def _retire_forks(db: Database, log: bytes, owner: bytes) -> None:
    for _ in attempts("a session's forks"):
        if not (forks := _live_forks(db, log)):
            return
        for fork in forks:
            _retire(db, fork.log, lambda: _relatives(db, log, owner))


def _relatives(db: Database, log: bytes, owner: bytes) -> list[bytes]:
    meta = read_member(db, log).meta
    root = meta.ancestry[0][0] if meta and meta.ancestry else log
    return [owner, *(member.log for member, _ in read_family(db, root).walk())]


def _members(db: Database, owner: bytes) -> list[Member]:
    """By both of the user's lists, so that a row lost from one leaves no session behind."""
    listed = (raw_rows.listed_log(row.key) for row in raw_rows.scan(db, owner, keys.RECENT))
    logs = {*listed, *raw_rows.suffixes(db, owner, keys.MEMBER)}
    return [read_member(db, log) for log in sorted(logs)]


def _erase(db: Database, owner: bytes, began: int, swept: Swept) -> None:
    """Sessions started after `began` are new data and stay, unless they fork from older ones."""
    for _ in attempts("the user's sessions"):
        members = _members(db, owner)
        if not (doomed := _older(members, began)):
            break
        places = [owner, *(member.log for member in members)]
        for member in doomed:
            _retire(db, member.log, places.copy)
        _finish_sweeps(db, swept)
        # Once more without the clean-ups, in case one of those is what is damaged.
        left = set(raw_rows.suffixes(db, owner, keys.MEMBER))
        for log in left & {member.log for member in doomed if member.deleted}:
            sweep(db, owner, log, [log])
    _erase_namespace(db, owner)
    for listing in list(raw_rows.scan(db, owner, keys.SUBNAMESPACE)):
        # An adapter's UserRows, such as LangGraph's store items and cached results, go here.
        subnamespace = subnamespaces.Subnamespace(db, listing.key[1:], owner)
        _erase_namespace(db, subnamespace.owner)
        if subnamespace.holder.startswith(keys.APP_PREFIX):
            _unlist_app(db, subnamespace.owner, listing)
        else:
            subnamespace.erase()
    _erase_blobs(db, owner)
    anonymise_calls(db, owner)
    _erase_own_rows(db, owner)
    cleanups.purge_noted(db)
    retrying(db.backend.scrub)


def _erase_namespace(db: Database, owner: bytes) -> None:
    erase_orphaned_namespace(db, owner)
    if namespace := namespaces.find_namespace(db, owner):
        raw_rows.discard_jobs(db, namespace.partition)
    namespaces.erase_namespace(db, owner)


def _unlist_app(db: Database, home: bytes, listing: raw_rows.Row) -> None:
    """The app stays listed if a session or a memory has begun in it since the erasure did."""
    _erase_own_rows(db, home)
    if not raw_rows.suffixes(db, home, keys.MEMBER):
        unlist = Delete(listing.partition, listing.key, listing.stored)
        retrying(partial(db.backend.commit, [unlist, Check(home, keys.NAMESPACE, None)]))


def _older(members: Iterable[Member], began: int) -> list[Member]:
    metas = {member: member.meta for member in members}
    new = {member.log for member, meta in metas.items() if meta and meta.created > began}
    return [
        member
        for member, meta in metas.items()
        if meta is None or not new.issuperset([member.log, *(log for log, _ in meta.ancestry)])
    ]


def _erase_blobs(db: Database, owner: bytes) -> None:
    """What damage left uncounted. Purging the partition could take a new session's blobs."""
    partition = keys.blobs(owner)
    found = {row.key: row.stored if row.key[:1] == keys.BLOB_COUNT else None
             for row in raw_rows.scan(db, partition)}  # fmt: skip
    logs = raw_rows.suffixes(db, owner, keys.MEMBER)
    for digest in {key[1:] for key in found}:
        if not any(raw_rows.get_many(db, [(log, keys.BLOB_USE + digest) for log in logs])):
            count = keys.BLOB_COUNT + digest
            uncount = Delete(partition, count, found.get(count))
            retrying(partial(db.backend.commit, [uncount, Delete(partition, keys.BLOB + digest)]))
    if isinstance(backend := db.backend, _LeavesStrays):
        discard = partial(backend._discard_strays, partition)
        retrying(lambda: discard(lambda: not raw_rows.suffixes(db, owner, keys.MEMBER)))


def _erase_own_rows(db: Database, owner: bytes) -> None:
    """Row by row, since a session that began meanwhile has rows here too."""
    for row in list(raw_rows.scan(db, owner)):
        kind = row.key[:1]
        log = raw_rows.listed_log(row.key) if kind == keys.RECENT else row.key[1:]
        if kind not in (keys.MEMBER, keys.RECENT, keys.BEHIND):
            if kind not in (keys.NAMESPACE, keys.SUBNAMESPACE):
                raw_rows.remove(db, [row])
            continue
        removed = db.commit([Delete(owner, row.key), Check(log, keys.HEAD, None)])
        meta = None if removed or kind != keys.MEMBER else read_member(db, log).meta
        if meta and meta.home == owner:
            # Its entries may have been indexed in the namespace that was just erased.
            mark = Put(owner, keys.BEHIND + log, keys.PRESENT)
            db.commit([mark, Check(owner, row.key, keys.PRESENT)])
