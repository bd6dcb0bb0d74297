"""A session's whole history, cached because frameworks ask for it on every turn."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec

from threadkeep._api.internals import log_of, resources_of
from threadkeep._api.resources import Resources
from threadkeep._api.sessions.session import Session
from threadkeep._log import edits
from threadkeep._log.entries import Entry, EntryIndex, Kind
from threadkeep._log.marks import Mark
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._storage.codec import pack, unpack

T = TypeVar("T")

_MOST_SESSIONS = 256
_MOST_BYTES = 16 * 2**20  # of stored messages, for each store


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
        with self._lock:
            log_of(session).read(self._catch_up)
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
        self.size += len(packed)
        self._messages[entry.seq] = StoredMessage(entry, packed)


def _whole(body: list[Any]) -> bytes:
    return pack(body, inline=True).data


class _Recent:
    """The caches of recent sessions, so that an adapter made for each web request finds one."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._stores: WeakKeyDictionary[Resources, dict[bytes, History]] = WeakKeyDictionary()

    def history_of(self, session: Session) -> History:
        with self._lock:
            recent, key = self._stores.setdefault(resources_of(session), {}), log_of(session).key
            if (found := recent.pop(key, None)) is None:
                resources_of(session).add_cache(found := History(log_of(session).meta.owner))
            recent[key] = found
            size = sum(history.size for history in recent.values())
            while len(recent) > 1 and (size > _MOST_BYTES or len(recent) > _MOST_SESSIONS):
                size -= recent.pop(next(iter(recent))).size
            return found


RECENT = _Recent()
if hasattr(os, "register_at_fork"):  # a lock may be held by a thread that the child lacks
    os.register_at_fork(after_in_child=RECENT.reset)
