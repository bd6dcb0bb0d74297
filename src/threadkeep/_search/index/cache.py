"""The indexes that this process keeps in memory, the least recently used going first."""

import os
import threading
from collections.abc import Callable

from threadkeep._namespaces.namespaces import Namespace
from threadkeep._search.index.index import Index
from threadkeep._search.text.terms import forget_words


class Cache:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._indexes: dict[bytes, tuple[Index, int]] = {}
        self._bytes = 0

    def get(self, namespace: Namespace, mask: str, make: Callable[[], Index]) -> Index:
        if self._process != os.getpid():
            self._reset()  # a thread that held a lock did not survive fork()
        with self._lock:
            index, size = self._indexes.pop(namespace.owner, (None, 0))
            # An erased owner has a new space.
            if index is None or (index.namespace, index.mask) != (namespace, mask):
                index = make()
            self._indexes[namespace.owner] = index, size
            return index

    def weigh(self, owner: bytes) -> None:
        """Call it when an index may have grown."""
        with self._lock:
            if owner not in self._indexes:
                return
            index, before = self._indexes.pop(owner)
            size = index.size + 10_000
            self._indexes[owner] = index, size
            self._bytes += size - before
            while self._bytes > self._most_bytes and len(self._indexes) > 1:
                self._bytes -= self._indexes.pop(next(iter(self._indexes)))[1]

    def evict(self, owner: bytes) -> None:
        with self._lock:
            self._bytes -= self._indexes.pop(owner, (None, 0))[1]
        forget_words()
