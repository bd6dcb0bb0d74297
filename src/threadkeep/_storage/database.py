"""Wraps a backend with checksums, paging, retries, and commits whose outcome is known."""

import random
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from threadkeep._errors import (
    ConflictError,
    CorruptionError,
    StorageError,
    UnavailableError,
    VersionError,
)
from threadkeep._storage import keys
from threadkeep._storage.port import Backend, Check, Operation, Put
from threadkeep._storage.urgency import in_background

T = TypeVar("T")

_RETRY_PAUSES = (0.0, 0.05, 0.2, 0.5, 1.0, 2.0)
_RETRY_SECONDS = 15
_CONTENTION_SECONDS = 120
_LONGEST_PAUSE = 2.0
_LARGEST_PAGE = 512
_jitter = random.SystemRandom()  # workers often seed the shared generator alike


class NewerRowError(VersionError, CorruptionError):
    """A row from a later release. Like a damaged one it is reported, and can still be deleted."""


class Database:
    """The rows of one store, as every layer above storage reads and writes them."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.used_at = 0.0
        """When it was last called for a user, by the monotonic clock. Long jobs give way then."""

    def get(self, partition: bytes, key: bytes) -> bytes | None:
        return self.get_many([(partition, key)])[0]

    def get_many(self, rows: Sequence[tuple[bytes, bytes]]) -> list[bytes | None]:
        self._note_use()
        values = retrying(lambda: self.backend.get(rows)) if rows else []
        return [
            None if value is None else unseal(*row, value)
            for row, value in zip(rows, values, strict=True)
        ]

    def scan(
        self,
        partition: bytes,
        prefix: bytes,
        low: bytes = b"",
        high: bytes = keys.LAST,
        *,
        reverse: bool = False,
        page: int = 64,
    ) -> Iterator[tuple[bytes, bytes]]:
        """Rows from prefix + low to prefix + high, read lazily. Keys come without the prefix."""
        low, high = prefix + low or b"\0", prefix + high
        last = None
        while low <= high:
            # Each later page starts at the row that the one before ended on.
            limit = page if last is None else page + 1
            rows = self._page(partition, low, high, limit, reverse)
            for key, value in rows:
                if key != last:
                    yield key[len(prefix) :], unseal(partition, key, value)
            if len(rows) < limit:
                return
            last = rows[-1][0]
            low, high = (low, last) if reverse else (last, high)
            page = min(page * 4, _LARGEST_PAGE)

    def _page(
        self, partition: bytes, low: bytes, high: bytes, limit: int, reverse: bool
    ) -> list[tuple[bytes, bytes]]:
        self._note_use()
        return retrying(
            lambda: self.backend.scan(partition, low, high, limit=limit, reverse=reverse)
        )

    def commit(self, operations: Sequence[Operation]) -> bool:
        """Apply all or none; False if a condition failed.

        When the answer is lost the batch is sent again, and its conditions keep it from applying
        twice. If they fail, the first operation tells whether it was our own first try that made
        them fail. So a batch that must not repeat starts with a write that no one else would make.
        """
        self._note_use()
        sealed = [_sealed(operation) for operation in operations]
        try:
            return self.backend.commit(sealed)
        except UnavailableError:
            pass
        try:
            return retrying(lambda: self.backend.commit(sealed)) or self._shows(operations[0])
        except StorageError as error:  # whatever stopped this try, the first may have applied
            raise UnavailableError(
                f"{error} The write may or may not have been stored. "
                "An append with key= is safe to repeat."
            ) from error

    def _note_use(self) -> None:
        if not in_background.get():
            self.used_at = time.monotonic()

    def _shows(self, operation: Operation) -> bool:
        if isinstance(operation, Check):
            return False
        written = operation.value if isinstance(operation, Put) else None
        return self.get(operation.partition, operation.key) == written

    def purge(self, partition: bytes) -> None:
        retrying(lambda: self.backend.purge(partition))


def retrying(call: Callable[[], T]) -> T:
    """Repeat a call while the store is unavailable, for a bounded time."""
    started = time.monotonic()
    for pause in _RETRY_PAUSES:
        try:
            return call()
        except UnavailableError:
            if time.monotonic() - started > _RETRY_SECONDS:
                raise
        time.sleep(pause)
    return call()


def attempts(subject: str) -> Iterator[int]:
    """Paces a loop that reads, decides and commits, and ends it if other writers always win."""
    yield 0
    deadline = time.monotonic() + _CONTENTION_SECONDS
    attempt = 1
    while (started := time.monotonic()) < deadline:
        yield attempt
        # In units of one attempt, or writers on a slow link would only keep each other busy.
        unit = max(time.monotonic() - started, 0.001)
        time.sleep(_jitter.uniform(0, min(unit * 2 ** min(attempt + 1, 6), _LONGEST_PAUSE)))
        attempt += 1
    raise ConflictError(
        f"Other writers kept changing {subject} for {_CONTENTION_SECONDS} s. "
        "Nothing was written. Try again, or use fewer writers on it."
    )


def _checksum(partition: bytes, key: bytes, value: bytes) -> bytes:
    # Covers the address too, so that a row in the wrong place counts as damage.
    return zlib.crc32(value, zlib.crc32(partition + key)).to_bytes(4)


def _sealed(op: Operation) -> Operation:
    partition, key, expect = op.partition, op.key, op.expect
    if isinstance(expect, bytes):
        expect = _checksum(partition, key, expect) + expect
    if isinstance(op, Put):
        return Put(partition, key, _checksum(partition, key, op.value) + op.value, expect)
    return type(op)(partition, key, expect)  # type: ignore[arg-type]


def unseal(partition: bytes, key: bytes, stored: bytes) -> bytes:
    value = stored[4:] if isinstance(stored, bytes) else None
    if value is None or stored[:4] != _checksum(partition, key, value):
        raise damaged(f"Row {partition.hex()}/{key.hex()} fails its checksum")
    return value


def newer(what: str) -> NewerRowError:
    return NewerRowError(
        f"{what} that this threadkeep does not know, so a newer one wrote it. "
        "It was left untouched. Upgrade threadkeep to read it."
    )


def damaged(what: str) -> CorruptionError:
    return CorruptionError(
        f"{what}. Run `threadkeep check` to see what is damaged, and restore it from a backup."
    )
