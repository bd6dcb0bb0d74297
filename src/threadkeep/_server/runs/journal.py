"""Stores a session's runs as rows in its log's partition, so that they go when it does.

Every write swaps the run's record, which fences a process that was taken for dead.
"""

import os
import secrets
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any, Final, Literal

from threadkeep import NotFoundError, Session
from threadkeep._api.internals import log_of
from threadkeep._log.catalog import require_id
from threadkeep._plain import Json
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.port import Check, Put

_LATEST: Final = keys.RUN + b"c"
_RECORD: Final = keys.RUN + b"r"  # + the run
_INPUT: Final = keys.RUN + b"i"  # + the run
_EVENTS: Final = keys.RUN + b"e"  # + the run + the number of the row's last event
_ROWS_A_READ: Final = 64

Status = Literal["running", "done", "pending", "failed", "interrupted"]
Event = tuple[str, str]
"""Its kind, and its data as JSON."""


@dataclass(frozen=True, slots=True)
class Run:
    """The stored record of one run."""

    id: str
    entry: int  # the run is pruned with this entry, its first
    created: int
    status: Status
    until: int  # past this, a running one has lost its process
    events: int = 0
    nonce: bytes = b""  # so that no two writes are alike

    @property
    def started(self) -> datetime:
        return clock.to_datetime(self.created)

    @property
    def standing(self) -> Status:
        """The status, with a run whose process has gone silent counted as interrupted."""
        lapsed = self.status == "running" and self.until < clock.now()
        return "interrupted" if lapsed else self.status


def run_id(key: str | None) -> str:
    """Make a random id, or one that is the same for a key."""
    return secrets.token_hex(16) if key is None else keys.digest(require_id(key, "key"))[:16].hex()


def without_runs(session: Json) -> Json:
    """Take these rows out of a session's export."""
    rows = session["other"]
    return session | {"other": [row for row in rows if not row["key"].startswith(keys.RUN.hex())]}


class Journal:
    """Reads and writes one session's runs. A run lapses `ttl` seconds after its last write."""

    def __init__(self, session: Session, ttl: float) -> None:
        self._log = log_of(session)
        self._db = self._log.db
        self._ttl = round(ttl * clock.SECOND)

    def find(self, id: str) -> Run | None:
        well_formed = len(id) == 32 and id.isascii()
        stored = self._db.get(self._log.key, _RECORD + id.encode()) if well_formed else None
        return None if stored is None else Run(*_read(stored))

    def get(self, id: str) -> Run:
        if (run := self.find(id)) is None:
            raise NotFoundError("The session has no such run. GET its /runs to list them.")
        return run

    def latest(self) -> Run | None:
        stored = self._db.get(self._log.key, _LATEST)
        return None if stored is None else self.find(_read(stored))

    def listed(self) -> list[Run]:
        runs = (Run(*_read(value)) for _, value in self._db.scan(self._log.key, _RECORD))
        return sorted(runs, key=lambda run: run.created, reverse=True)

    def input(self, run: Run) -> Any:
        stored = self._db.get(self._log.key, _INPUT + run.id.encode())
        return None if stored is None else _read(stored)

    def events(self, id: str, after: int) -> list[tuple[int, Event]]:
        """Read the next few events, each with its number."""
        rows = self._db.scan(self._log.key, _EVENTS + id.encode(), keys.number(after + 1))
        numbered: list[tuple[int, Event]] = []
        for key, value in islice(rows, _ROWS_A_READ):
            batch = _read(value)
            numbered += enumerate(batch, keys.read_number(key) - len(batch) + 1)
        return [(number, event) for number, event in numbered if number > after]

    def begin(self, id: str, input: Any, after: Run | None) -> Run | None:
        """Store a new run as the latest. None if `after` is running, or no longer the latest."""
        key, now = self._log.key, clock.now()
        pointer = self._db.get(key, _LATEST)
        before = None if pointer is None else self.find(_read(pointer))
        if before != after or (before and before.standing == "running"):
            return None
        run = Run(id, self._log.head().seq + 1, now, "running", now + self._ttl, 0, os.urandom(8))
        writes = [
            self._swap(None, run),
            Put(key, _INPUT + id.encode(), _write(run, input)),
            Put(key, _LATEST, _write(run, id), pointer),
        ]
        if before:
            writes.append(self._swap(before, self._changed(before, before.standing, 0)))
        return run if self._commit(writes) else None

    def advance(self, run: Run, events: Sequence[Event], status: Status = "running") -> Run | None:
        """Add events and show a sign of life. None if the run was changed or deleted meanwhile."""
        new = self._changed(run, status, len(events))
        writes = [self._swap(run, new)]
        if events:
            row = _EVENTS + run.id.encode() + keys.number(new.events)
            writes.append(Put(self._log.key, row, _write(run, list(events))))
        return new if self._commit(writes) else None

    def _changed(self, run: Run, status: Status, more: int) -> Run:
        until, events = clock.now() + self._ttl, run.events + more
        return replace(run, status=status, until=until, events=events, nonce=os.urandom(8))

    def _swap(self, old: Run | None, new: Run) -> Put:
        expected = None if old is None else _write(old, astuple(old))
        return Put(self._log.key, _RECORD + new.id.encode(), _write(new, astuple(new)), expected)

    def _commit(self, writes: Sequence[Put]) -> bool:
        undeleted = Check(keys.name(self._log.meta.id), keys.NAME, self._log.key)
        return self._db.commit([*writes, undeleted])


def _write(run: Run, value: object) -> bytes:
    """Encode a row. The run's entry comes first in each, where pruning reads it."""
    return compress(pack([run.entry, value], inline=True).data)


def _read(stored: bytes) -> Any:
    return unpack(expand(stored))[1]
