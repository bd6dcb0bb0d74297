"""Shows an older store that cannot be written, such as a backup, as if it had been upgraded."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from threadkeep._storage.port import ANY, Backend, Check, Operation, Put


class Overlay:
    """A backend that keeps a migration's writes in memory, over one that it only reads."""

    def __init__(self, under: Backend) -> None:
        self.under = under
        self._rows: dict[bytes, dict[bytes, bytes | None]] = defaultdict(dict)  # None: deleted
        self._upgrade: Callable[[], None] | None = None
        self._is_through = False
        self._lock = threading.Lock()

    def before_writing(self, upgrade: Callable[[], None]) -> None:
        """From now on, a write first upgrades the real store, and fails as that does."""
        self._upgrade = upgrade

    def get(self, rows: Sequence[tuple[bytes, bytes]]) -> list[bytes | None]:
        held = self._rows
        found = zip(rows, self.under.get(rows), strict=True)
        return [held.get(partition, {}).get(key, value) for (partition, key), value in found]

    def scan(
        self, partition: bytes, low: bytes, high: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        held = {k: v for k, v in self._rows.get(partition, {}).items() if low <= k <= high}
        enough = limit + sum(value is None for value in held.values())
        rows = {
            **dict(self.under.scan(partition, low, high, limit=enough, reverse=reverse)),
            **held,
        }
        return sorted(((k, v) for k, v in rows.items() if v is not None), reverse=reverse)[:limit]

    def commit(self, operations: Sequence[Operation]) -> bool:
        if self._upgrade:
            return self._writable().commit(operations)
        found = self.get([(one.partition, one.key) for one in operations])
        if any(one.expect not in (ANY, now) for one, now in zip(operations, found, strict=True)):
            return False
        for one in operations:
            if not isinstance(one, Check):
                self._rows[one.partition][one.key] = one.value if isinstance(one, Put) else None
        return True

    def purge(self, partition: bytes) -> None:
        self._writable().purge(partition)

    def partitions(self) -> Iterator[bytes]:
        held = self._rows
        yield from (one for one in self.under.partitions() if one not in held)
        yield from (one for one in list(held) if self.scan(one, b"\0", b"\xff" * 256, limit=1))

    def scrub(self) -> None:
        self._writable().scrub()

    def close(self) -> None:
        self.under.close()

    def _writable(self) -> Backend:
        with self._lock:
            if self._upgrade and not self._is_through:
                self._upgrade()
                self._rows, self._is_through = {}, True
        return self.under


def beneath(backend: Backend) -> Backend:
    """The database itself, for work on its files."""
    return backend.under if isinstance(backend, Overlay) else backend
