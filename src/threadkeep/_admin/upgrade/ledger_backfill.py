"""Enters in the ledger the model calls that a session of format 1 holds."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import msgspec

from threadkeep._admin import raw_rows
from threadkeep._errors import CorruptionError
from threadkeep._log import catalog
from threadkeep._log.calls import billing, ledger
from threadkeep._log.head import Head
from threadkeep._log.writer import Log
from threadkeep._providers.parts import Usage
from threadkeep._storage import keys
from threadkeep._storage.codec import read_struct
from threadkeep._storage.port import MAX_OPERATIONS, Check, Delete, Operation

_CALLS_IN_COMMIT = (MAX_OPERATIONS - 1) // 3


class _SideCall(msgspec.Struct, frozen=True):
    purpose: str
    model: str | None
    usage: Usage
    at: int


def enter_calls(log: Log, head: Head) -> bool:
    """Write a session's calls to the ledger, under keys that a repeat arrives at again.

    False if the head has moved, as it does when the session is erased.
    """
    unmoved = Check(log.key, keys.HEAD, head.encode())
    changes = chain(_replies(log), _side_calls(log))
    while batch := list(islice(changes, _CALLS_IN_COMMIT)):
        if not log.db.commit([*chain.from_iterable(batch), unmoved]):
            return False
    return True


def _replies(log: Log) -> Iterator[list[Operation]]:
    # An inherited call is its own session's to enter, unless that was deleted before it could.
    ancestors = catalog.load(log.db, [key for key, _ in log.meta.ancestry])
    payers = {one.key: one.meta for one, its in ancestors if its.deleted and its.shelf is None}
    payers[log.key] = log.meta
    calls: dict[int, ledger.Call] = {}
    with suppress(CorruptionError):  # those before the damage still count
        log.read(lambda reader: calls.update((c.seq or 0, c) for c in billing.calls_in_log(reader)))
    for seq, call in calls.items():
        holder = next((key for key, last in log.meta.ancestry if seq <= last), log.key)
        if meta := payers.get(holder):
            yield ledger.writes(holder, meta, [call], call.at, keys.number(seq))


def _side_calls(log: Log) -> Iterator[list[Operation]]:
    for row in raw_rows.scan(log.db, log.key, keys.SPENDING):
        if old := row.read(lambda value: read_struct(value, _SideCall)):
            call = ledger.Call.of(old.purpose, old.model, old.at, old.usage)
            entered = ledger.writes(log.key, log.meta, [call], call.at, row.key[-4:])
            yield [*entered, Delete(row.partition, row.key)]
