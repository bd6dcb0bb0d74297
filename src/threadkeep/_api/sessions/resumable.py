"""Finds the runs that wait for nothing but `Agent.resume`, from the index of open tool calls."""

from collections.abc import Iterator
from contextlib import suppress

from threadkeep._errors import NotFoundError
from threadkeep._log import delegations
from threadkeep._log.catalog import Whose, logs_with_open_runs
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.head import Head, open_runs_row
from threadkeep._log.reader import Reader
from threadkeep._log.tools import ledger
from threadkeep._log.tools.index import ToolRun
from threadkeep._log.writer import Log
from threadkeep._messages.record import Record
from threadkeep._storage import clock, keys
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import Check, Delete


def indexed_logs(db: Database, whose: Whose) -> Iterator[Log]:
    """Yield the logs that may have open calls, without subagents' whose parents wait for them."""
    for log in logs_with_open_runs(db):
        with suppress(NotFoundError):  # deleted since the index was read
            if whose.selects(log.meta) and not _is_awaited(log):
                yield log


def resumable_in_store(db: Database, whose: Whose) -> Iterator[tuple[Log, Head]]:
    for log in indexed_logs(db, whose):
        with suppress(NotFoundError):
            if head := _head_if_resumable(log):
                yield log, head


def keep_indexed(log: Log) -> None:
    """Put a log back in the index, which it leaves once settled, until the model is told."""
    with suppress(NotFoundError):
        for _ in attempts(log.name):
            if log.db.commit([open_runs_row(log.key), _unmoved(log, log.head())]):
                return


def _is_awaited(log: Log) -> bool:
    parent = log.read(lambda reader: delegations.parent_of(log.db, reader))
    return bool(parent and any(run.child == log.key for run in parent.read(ledger.open_runs)))


def _head_if_resumable(log: Log) -> Head | None:
    def read(reader: Reader) -> Head | None:
        head = reader.head
        if head.lease and head.lease_until > clock.now():
            return None
        runs = ledger.open_runs(reader)
        if _has_work(log, runs):
            return head
        if _is_blocked(runs) or not (settled := _last_settlement(reader)):
            return None
        if not _replied_since(reader, settled):
            return head
        if not runs:  # the row that keep_indexed() put has served its turn
            row = open_runs_row(log.key)
            log.db.commit([Delete(row.partition, row.key), _unmoved(log, head)])
        return None

    return log.read(read)


def _has_work(log: Log, runs: list[ToolRun]) -> bool:
    """Whether a decision has not been acted on, or a subagent needs no person to go on."""
    for run in runs:
        if run.status in ("approved", "denied"):
            return True
        if child := delegations.own_child(log, run.child):
            its_runs = child.read(ledger.open_runs)
            if not _is_blocked(its_runs) or _has_work(child, its_runs):
                return True
    return False


def _is_blocked(runs: list[ToolRun]) -> bool:
    return any(not run.deferred for run in runs)


def _last_settlement(reader: Reader) -> int | None:
    """The entry of a person's settle(), if that is the last thing that happened to any call."""
    entry = reader.latest(EntryIndex.TOOLS)
    decision = reader.body(entry).get("decision") if entry else None
    return entry.seq if entry and decision and decision["verb"] == "settle" else None


def _replied_since(reader: Reader, seq: int) -> bool:
    messages = (entry for entry in reader.entries(seq + 1) if entry.kind is Kind.MESSAGE)
    return any(Record.from_body(reader.body(one)).message.role == "assistant" for one in messages)


def _unmoved(log: Log, head: Head) -> Check:
    return Check(log.key, keys.HEAD, head.encode())
