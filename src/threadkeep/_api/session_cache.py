"""What a store remembers of its recent sessions, so that opening one again reads only what is new.

It spares work and decides nothing: each part checks its mark against the log before it is used
(see `_log/marks.py`), and each handle is checked against its session's user and app as it opens.
"""

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final, Protocol, TypeVar

from threadkeep._errors import NotFoundError
from threadkeep._log.marks import Trail
from threadkeep._log.writer import Log

DEFAULT_BYTES: Final = 256 * 2**20
_ENTRY_BYTES: Final = 16_000  # of an entry whose parts are empty, with a full trail


class Part(Protocol):
    """One thing that is remembered of a session. Threads share it, so it guards itself."""

    @property
    def size(self) -> int:
        """About how many bytes it holds. It must be cheap, and safe while another thread works."""


P = TypeVar("P", bound=Part)


@dataclass(slots=True)
class _Entry:
    key: bytes
    owner: bytes
    trail: Trail
    place: int  # in the list of entries
    used: int = 0
    size: int = 0
    parts: dict[object, Any] = field(default_factory=dict)


class SessionCache:
    """Parts of sessions, in at most `limit` bytes. One that alone is larger is not kept.

    They are held by their log, which a deleted and restarted id does not share.
    """

    def __init__(self, limit: int = DEFAULT_BYTES) -> None:
        self.limit = limit
        self._random = random.Random(0)
        self._reset()

    def _reset(self) -> None:
        self.size = self._uses = 0
        self._by_key: dict[bytes, _Entry] = {}
        self._entries: list[_Entry] = []
        self._guard = os.getpid(), threading.Lock()

    @property
    def _lock(self) -> threading.Lock:
        # After a fork, the threads that held this lock or a part's do not exist.
        if self._guard[0] != os.getpid():
            self._reset()
        return self._guard[1]

    def join(self, log: Log) -> None:
        """Let a newly opened log's commits be known to what is cached, which spares a read."""
        if entry := self._by_key.get(log.key):
            log.trail = entry.trail

    def find(self, key: bytes, kind: type[P]) -> P | None:
        """A log's part of this kind, if it is cached."""
        with self._lock:
            if (entry := self._by_key.get(key)) is None:
                return None
            self._touch(entry)
            return entry.parts.get(kind)

    @contextmanager
    def using(self, log: Log, kind: type[P], make: Callable[[], P]) -> Iterator[P]:
        """A log's part of this kind, made if need be, and weighed once the work on it is done."""
        with self._lock:
            entry = self._entry(log)
        try:
            if (part := entry.parts.get(kind)) is None:
                part = entry.parts.setdefault(kind, make())
            yield part
        except NotFoundError:  # as when another process has deleted it
            with self._lock:
                self._drop(entry)
            raise
        finally:
            self._weigh(entry, len(log.meta.id))

    def put(self, log: Log, name: object, part: Part | None) -> None:
        """Hold a part for someone who refers to it weakly, or with None let it go."""
        with self._lock:
            if part is None and log.key not in self._by_key:
                return
            entry = self._entry(log)
            if part is None:
                entry.parts.pop(name, None)
            else:
                entry.parts[name] = part
        self._weigh(entry, len(log.meta.id))

    def evict(self, owner: bytes) -> None:
        """Drop what is held of one owner's sessions."""
        with self._lock:
            for entry in [entry for entry in self._entries if entry.owner == owner]:
                self._drop(entry)

    def clear(self) -> None:
        with self._lock:
            self._by_key, self._entries, self.size = {}, [], 0

    def _entry(self, log: Log) -> _Entry:
        if (entry := self._by_key.get(log.key)) is None:
            entry = _Entry(log.key, log.meta.owner, log.trail, len(self._entries))
            self._by_key[log.key] = entry
            self._entries.append(entry)
        self._touch(entry)
        log.trail = entry.trail
        return entry

    def _touch(self, entry: _Entry) -> None:
        entry.used = self._uses = self._uses + 1

    def _weigh(self, entry: _Entry, id_bytes: int) -> None:
        with self._lock:
            if self._by_key.get(entry.key) is not entry:
                return
            size = _ENTRY_BYTES + id_bytes + sum(part.size for part in list(entry.parts.values()))
            self.size, entry.size = self.size + size - entry.size, size
            if size > self.limit:
                self._drop(entry)
            while self.size > self.limit:
                # The older of two picked at random. The oldest of all would be the next one needed
                # when sessions take turns, so one session too many would make every use a miss.
                pair = (one for one in self._random.sample(self._entries, 2) if one is not entry)
                self._drop(min(pair, key=lambda one: one.used))

    def _drop(self, entry: _Entry) -> None:
        if self._by_key.get(entry.key) is entry:
            del self._by_key[entry.key]
            self.size -= entry.size
            if (last := self._entries.pop()) is not entry:
                self._entries[entry.place], last.place = last, entry.place
