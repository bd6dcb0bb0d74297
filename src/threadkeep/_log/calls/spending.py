"""Enters in the ledger the model calls whose replies do not enter the log, such as a summary's."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from threadkeep._errors import NotFoundError
from threadkeep._log.calls import billing, ledger
from threadkeep._models.profile import ModelProfile
from threadkeep._providers.parts import Usage
from threadkeep._storage import clock, keys
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import Check

if TYPE_CHECKING:
    from threadkeep._log.writer import Log


def record_call(
    log: "Log", purpose: str, model: ModelProfile | str | None, usage: Usage, at: int | None = None
) -> None:
    """Raises NotFoundError if the session is gone. The call is then entered as nobody's."""
    now, tag = clock.now(), os.urandom(4)
    name = model.name if isinstance(model, ModelProfile) else model
    call = ledger.Call.of(purpose, name, now if at is None else at, usage)
    calls = [billing.priced(call, model) if isinstance(model, ModelProfile) else call]
    for _ in attempts(log.name):
        try:
            alive = Check(log.key, keys.HEAD, log.head().encode())
        except NotFoundError:
            # It was paid for all the same, but its user may have been erased.
            nobody = replace(log.meta, id="", user=None)
            log.db.commit(ledger.writes(log.key, nobody, calls, now, tag))
            raise
        if log.db.commit([*ledger.writes(log.key, log.meta, calls, now, tag), alive]):
            return


def carry_over(log: "Log", db: Database) -> None:
    """Enter in a store, as nobody's, the calls made for a log that was only ever in memory."""
    if calls := list(side_calls(log)):
        nobody = replace(log.meta, id="", user=None)
        db.commit(ledger.writes(log.key, nobody, calls, clock.now(), os.urandom(4)))


def side_calls(log: "Log") -> Iterator[ledger.Call]:
    return ledger.of_session(log.db, log.key, log.meta, replies=False)
