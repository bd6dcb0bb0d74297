"""The writes of one run, which stop once another writer has continued the session."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from threadkeep._api.internals import log_of, resources_of, state_index
from threadkeep._api.sessions.session import Session
from threadkeep._errors import ConflictError
from threadkeep._log import edits
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.marks import Mark
from threadkeep._log.reader import Reader
from threadkeep._log.state import Changes, draft_changes, pack_value
from threadkeep._messages.record import Record
from threadkeep._storage.codec import pack_plain
from threadkeep.integrations.adapter._guard import keep_unknown
from threadkeep.integrations.adapter._history import StoredMessage


class TurnWriter:
    """Saves the messages of one run. Get it from `SessionLink.writer`.

    Its writes raise ConflictError once another writer has changed the messages that the run saw.
    Pins, notes and state may be written meanwhile, as the run's own tools do.
    """

    def __init__(self, _session: Session, _head: int, _mark: Mark | None) -> None:
        self._session = _session
        self._log = log_of(_session)
        self._head = _head
        self._mark = _mark

    def save(
        self,
        records: Sequence[Record] = (),
        changed: Sequence[tuple[StoredMessage, Record | None]] = (),
        state: Mapping[str, Any] | None = None,
        deleted: Iterable[str] = (),
    ) -> None:
        """In one commit: add messages, replace or withdraw others, and set or delete state keys."""
        session, log = self._session, self._log
        values: Changes = {key: pack_value(key, value) for key, value in (state or {}).items()}
        values = {**values, **dict.fromkeys(deleted)}
        drafts = [
            edits.draft_edit(old._entry, pack_plain(_edited(old, new).body()) if new else None)
            for old, new in changed
        ]
        drafts += [
            Draft(Kind.MESSAGE, pack_plain(one.body()), is_reply=one.is_reply) for one in records
        ]
        keep_unknown(session, [one for record in records for one in record.message.results])
        while drafts or values:
            self.require_alone()  # `expect` is only a number, which a failover can give to others
            changes = (
                draft_changes(log.read(partial(state_index, session)), values) if values else []
            )
            try:
                self._head = resources_of(session).append(log, drafts + changes, expect=self._head)
                self._mark = Mark.of(log.last_seen)
                return
            except ConflictError:
                before = self._head
                self.require_alone()
                if self._head == before:  # a lost lease, which no retry will mend
                    raise

    def retract(self, messages: Iterable[StoredMessage]) -> None:
        """Take back what memory learned from messages that were changed for being wrong."""
        for old in messages:
            resources_of(self._session).edited(self._log, old.seq)

    def is_alone(self) -> bool:
        """Whether no other writer has changed the messages since this run last saw them."""

        def read(reader: Reader) -> bool:
            if self._has_lost(reader):
                return False
            if reader.head.caller_seq > self._head and any(
                entry.kind is Kind.MESSAGE or entry.index is EntryIndex.EDITS
                for entry in reader.entries(self._head + 1)
            ):
                return False
            self._head, self._mark = reader.upto, reader.mark
            return True

        return self._log.read(read)

    def _has_lost(self, reader: Reader) -> bool:
        """Whether a failover took entries that the run saw. Pruning them is no reason to stop."""
        mark = self._mark
        can_tell = mark and mark.nonce and mark.watermark == reader.head.watermark
        return reader.upto < self._head or bool(can_tell and not reader.holds(mark))

    def require_alone(self) -> None:
        """Raise ConflictError unless `is_alone()`."""
        if not self.is_alone():
            raise ConflictError(
                f"{self._log.name} was continued by another writer during this run, which "
                "saves nothing more. Run it again, and hold session.lease() to take turns.",
                head=self._session.head,
            )


def _edited(old: StoredMessage, new: Record) -> Record:
    """An edit does not make what a framework wrote the user's word."""
    return replace(new, by_framework=True) if old.record.by_framework else new
