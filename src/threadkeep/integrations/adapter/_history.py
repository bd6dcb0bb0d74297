"""A session's whole history, which frameworks ask for on every turn. Only new entries are read."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec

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


class Stored(msgspec.Struct, gc=False, eq=False):
    """A message as it stands. It is kept packed, as unpacking is the quickest way to a copy."""

    entry: Entry
    packed: bytes
    _record: Record | None = None
    _derived: dict[str, Any] | None = None

    @property
    def record(self) -> Record:
        """Shared with every other caller."""
        if self._record is None:
            self._record = self.copy()
        return self._record

    def copy(self) -> Record:
        return Record.from_body(unpack(self.packed))

    def derived(self, name: str, derive: Callable[["Stored"], T]) -> T:
        """What an adapter makes of the message, worked out once."""
        if self._derived is None:
            self._derived = {}
        if name not in self._derived:
            self._derived[name] = derive(self)
        found: T = self._derived[name]
        return found


def bodies(history: Sequence[Stored]) -> list[list[Any]]:
    """A copy of each message's body. One large array unpacks far quicker than many small ones."""
    array = b"\xdd" + len(history).to_bytes(4)  # MessagePack's header
    unpacked: list[list[Any]] = unpack(b"".join([array, *(one.packed for one in history)]))
    return unpacked


class History:
    """Only a cache: every read starts from the log's head, and so sees any change or loss."""

    def __init__(self, owner: bytes) -> None:
        self.size = 0
        self._owner = owner
        self._lock = threading.Lock()
        self._messages: dict[int, Stored] = {}
        self._upto = 0
        self.mark: Mark | None = None  # of the last read

    def read(self, session: Session) -> tuple[list[Stored], int]:
        with self._lock:
            session._log.read(self._catch_up)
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
                    self._keep(messages[seq].entry, _whole(edits.content(reader, entry)))
        self._upto = reader.upto

    def _keep(self, entry: Entry, packed: bytes) -> None:
        self.size += len(packed)
        self._messages[entry.seq] = Stored(entry, packed)


def _whole(body: list[Any]) -> bytes:
    return pack(body, inline=True).data


class _Recent:
    """So that an adapter made for each web request does not read the whole session each time."""

    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._stores: WeakKeyDictionary[Resources, dict[bytes, History]] = WeakKeyDictionary()

    def history_of(self, session: Session) -> History:
        with self._lock:
            recent, key = self._stores.setdefault(session._resources, {}), session._log.key
            if (found := recent.pop(key, None)) is None:
                session._resources.add_cache(found := History(session._log.meta.owner))
            recent[key] = found
            size = sum(history.size for history in recent.values())
            while len(recent) > 1 and (size > _MOST_BYTES or len(recent) > _MOST_SESSIONS):
                size -= recent.pop(next(iter(recent))).size
            return found


RECENT = _Recent()
if hasattr(os, "register_at_fork"):  # a lock may be held by a thread that the child lacks
    os.register_at_fork(after_in_child=RECENT.start_afresh)
