"""A session's whole history, cached because frameworks ask for it on every turn."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from threadkeep._api.internals import log_of, resources_of
from threadkeep._api.sessions.session import Session
from threadkeep._log import edits
from threadkeep._log.entries import Entry, EntryIndex, Kind
from threadkeep._log.marks import Mark
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._storage.codec import pack, unpack

T = TypeVar("T")

# In memory, as measured, with its record and what an adapter derives from that.
_MESSAGE_BYTES, _COPIES = 1500, 3


class StoredMessage(msgspec.Struct, gc=False, eq=False):
    """A message of a session, with any edit applied."""

    _entry: Entry
    _packed: bytes  # unpacking is the quickest way to a copy
    _record: Record | None = None
    _derived: dict[str, Any] | None = None

    @property
    def seq(self) -> int:
        """The number of the entry that first held it."""
        return self._entry.seq

    @property
    def record(self) -> Record:
        """Its content, which is shared with every other caller: do not change it."""
        if self._record is None:
            self._record = self.copy()
        return self._record

    def copy(self) -> Record:
        """Its content, as a copy that the caller may change."""
        return Record.from_body(unpack(self._packed))

    def derived(self, name: str, derive: Callable[["StoredMessage"], T]) -> T:
        """The result of `derive(self)`, which is worked out once and cached under `name`."""
        if self._derived is None:
            self._derived = {}
        if name not in self._derived:
            self._derived[name] = derive(self)
        found: T = self._derived[name]
        return found


def bodies(history: Sequence[StoredMessage]) -> list[list[Any]]:
    """A copy of each message's body. One large array unpacks far quicker than many small ones."""
    array = b"\xdd" + len(history).to_bytes(4)  # MessagePack's header
    unpacked: list[list[Any]] = unpack(b"".join([array, *(one._packed for one in history)]))
    return unpacked


class History:
    """A cache of one session's messages. Each read checks the head, so it sees any change."""

    def __init__(self, owner: bytes) -> None:
        self.size = 0
        self._owner = owner
        self._lock = threading.Lock()
        self._messages: dict[int, StoredMessage] = {}
        self._upto = 0
        self.mark: Mark | None = None  # of the last read

    def read(self, session: Session) -> tuple[list[StoredMessage], int]:
        log = log_of(session)
        with resources_of(session).sessions.using(log, History, lambda: self), self._lock:
            log.read(self._catch_up)
            return list(self._messages.values()), self._upto

    def evict(self, owner: bytes) -> None:
        if owner == self._owner:
            with self._lock:
                self._messages, self._upto, self.size = {}, 0, 0

    def _catch_up(self, reader: Reader) -> None:
        if not reader.holds(self.mark):
            self._messages, self._upto, self.size = {}, 0, 0
        self.mark = reader.mark
        messages = self._messages
        for entry in reader.entries(self._upto + 1):
            if entry.kind is Kind.MESSAGE:
                self._keep(entry, _whole(reader.body(entry)) if entry.blobs else entry.body)
            elif entry.index is EntryIndex.EDITS and (seq := edits.target(entry)) in messages:
                if entry.kind is Kind.WITHDRAW:
                    del messages[seq]
                else:
                    self._keep(messages[seq]._entry, _whole(edits.content(reader, entry)))
        self._upto = reader.upto

    def _keep(self, entry: Entry, packed: bytes) -> None:
        self.size += _MESSAGE_BYTES + _COPIES * len(packed)
        self._messages[entry.seq] = StoredMessage(entry, packed)


def _whole(body: list[Any]) -> bytes:
    return pack(body, inline=True).data


def history_of(session: Session) -> History:
    """The one in the store's cache, so that an adapter made for each web request finds it."""
    resources, log = resources_of(session), log_of(session)
    with resources.sessions.using(log, History, lambda: History(log.meta.owner)) as history:
        resources.add_cache(history)  # an adapter may hold it for longer than the store does
        return history
