"""Expires idle sessions and shortens the others. One commit hides entries; a sweep frees them."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

import msgspec

from threadkeep._admin import adapter_rows, cleanups, raw_rows
from threadkeep._admin.erasure import Swept, finish, retire_all, retirement, subagents_of
from threadkeep._admin.fork_tree import read_member, write_kept
from threadkeep._admin.quotes import Removed
from threadkeep._admin.reports import Problem, PruneReport, Retention
from threadkeep._admin.retention.cut import Cut, plan_cut, rows_cutoff
from threadkeep._errors import ConflictError, CorruptionError, InputError, NotFoundError
from threadkeep._log import catalog, delegations
from threadkeep._log.entries import EntryIndex
from threadkeep._log.head import Head
from threadkeep._log.tools import ledger
from threadkeep._log.writer import Log
from threadkeep._plain import require_count
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import read_struct
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import Delete, Put

_MICROSECOND = timedelta(microseconds=1)
# New entries in these indexes, or in none, never need an entry that was not needed before them.
_HARMLESS_INDEXES = (EntryIndex.STATE, EntryIndex.PINS)


def to_retention(
    idle: clock.Duration | None,
    older_than: clock.Duration | None,
    keep: int | None,
    force: bool = False,
) -> Retention:
    if not isinstance(force, bool) or (force and older_than is None and keep is None):
        raise InputError("force is True or False, and needs older_than or keep beside it.")
    return Retention(
        None if idle is None else clock.read_duration(idle, "idle") * _MICROSECOND,
        None
        if older_than is None
        else clock.read_duration(older_than, "older_than") * _MICROSECOND,
        None if keep is None else require_count(keep, "keep", least=1),
        force,
    )


def read_retention(db: Database) -> Retention:
    stored = db.get(keys.SETTINGS, keys.RETENTION)
    return Retention() if stored is None else read_struct(stored, Retention)


def write_retention(db: Database, rules: Retention) -> None:
    place = keys.SETTINGS, keys.RETENTION
    db.commit(
        [Delete(*place) if rules == Retention() else Put(*place, msgspec.msgpack.encode(rules))]
    )


def prune(
    db: Database, rules: Retention, user: catalog.Named, swept: Swept, *, dry_run: bool
) -> PruneReport:
    whose = catalog.Whose(user)
    if not dry_run:
        finish(db, swept)
    if rules == Retention() and (rules := read_retention(db)) == Retention():
        raise InputError(
            "There is no rule to prune by, and the store has no default. Give idle, older_than or "
            "keep, or set a default with set_retention() or `threadkeep retention`."
        )
    run = _Run(db, rules, dry_run)
    # A write moves a session towards its list's end, so this misses none.
    for log in dict.fromkeys(raw_rows.listed_logs(db, whose.lists)):
        run.visit(log, whose)
    if not dry_run:
        finish(db, swept)
    return run.report()


class _Run:
    def __init__(self, db: Database, rules: Retention, dry_run: bool) -> None:
        self._db = db
        self._dry_run = dry_run
        self._keep = rules.keep
        self._force = rules.force
        now = clock.now()
        self._idle_before, self._old_before = (
            None if age is None else now - age // _MICROSECOND
            for age in (rules.idle, rules.older_than)
        )
        self._expired: list[str] = []
        self._held: set[str] = set()
        self._lost: dict[str, int] = {}
        self._skipped: list[Problem] = []
        self._removed = Removed()

    def report(self) -> PruneReport:
        return PruneReport(
            expired=tuple(sorted(self._expired)),
            shortened=tuple(sorted(self._lost)),
            entries=sum(self._lost.values()),
            held=tuple(sorted(self._held.difference(self._expired))),
            skipped=tuple(self._skipped),
            memories=self._removed.count_memories(self._db),
        )

    def visit(self, key: bytes, whose: catalog.Whose) -> None:
        try:
            with suppress(NotFoundError):  # deleted meanwhile
                for log, head in catalog.load(self._db, [key]):
                    if not head.deleted and whose.selects(log.meta) and not self._expire(log, head):
                        self._shorten(log)
        except (CorruptionError, ConflictError) as error:
            self._skipped.append(Problem(str(error), read_member(self._db, key).id))

    def _expire(self, log: Log, head: Head) -> bool:
        for _ in attempts(log.name):
            if self._idle_before is None or head.updated >= self._idle_before:
                break
            if log.read(lambda reader: delegations.parent_of(self._db, reader)):
                break  # a subagent's session goes with its parent
            children = subagents_of(self._db, log.key)
            if any(child.head().updated >= self._idle_before for child in children):
                break
            waiting = log.read(ledger.open_runs)
            if waiting or (head.lease and head.lease_until > clock.now()):
                self._held.add(log.meta.id)
                break
            # On condition of the head, so a session that was just written to does not expire.
            if self._dry_run or self._db.commit(retirement(log.key, log.meta, head)):
                retire_all(self._db, () if self._dry_run else children)
                self._expired += (gone.meta.id for gone in (log, *children))
                self._removed.add(log.key, log.meta)
                return True
            head = log.head()
        return False

    def _shorten(self, log: Log) -> None:
        before, keep, force = self._old_before, self._keep, self._force
        if before is None and keep is None:
            return
        cutoff = log.read(lambda reader: rows_cutoff(reader, before, keep))
        if cutoff and not self._dry_run:
            adapter_rows.rules().drop_older(log, cutoff)
        for _ in attempts(log.name):
            head, cut = log.read(
                lambda r: (r.head, plan_cut(log, r, before, keep, cutoff, force=force))
            )
            if not cut.lost or self._dry_run or self._apply(log, head, cut):
                if cut.lost:
                    self._lost[log.meta.id] = cut.lost
                    self._removed.add(log.key, log.meta, partial(_is_cut, cut, head.watermark))
                if cut.held:
                    self._held.add(log.meta.id)
                return

    def _apply(self, log: Log, planned_on: Head, cut: Cut) -> bool:
        """False if the cut has to be planned again. Plain appends do not call for that."""
        kept = write_kept(log.key, cut.watermark, cut.kept)
        for _ in attempts(log.name):
            head = log.head()
            if _basis(head) != _basis(planned_on):
                break
            shorter = cleanups.withdraw(
                log.key, log.meta, head, head.changed(watermark=cut.watermark)
            )
            if self._db.commit([*shorter, kept]):
                return True
        return False


def _is_cut(cut: Cut, old_watermark: int, seq: int) -> bool:
    return old_watermark <= seq < cut.watermark and seq not in cut.kept


def _basis(head: Head) -> list[int]:
    return [
        head.watermark,
        *(head.last_in(index) for index in EntryIndex if index not in _HARMLESS_INDEXES),
    ]
