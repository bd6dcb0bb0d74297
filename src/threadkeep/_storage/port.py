"""What a database must do to hold a store: fetch, scan, and commit a conditional batch.

A backend is an ordered map from (partition, key) to a value, all of them bytes. It knows nothing
of sessions. The limits are DynamoDB's, so that code written above the port runs everywhere.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Final, Literal, Protocol, TypeAlias, runtime_checkable

from threadkeep._errors import VersionError

FORMAT_VERSION: Final = 2
"""The version of the rows, which `versions.py` records and raises."""
TABLES_VERSION: Final = 1
"""The version of the tables that hold them, which each backend records."""
MAX_OPERATIONS: Final = 100
MAX_KEY_BYTES: Final = 256
MAX_EXPECTED_BYTES: Final = 16_384


class _Any(Enum):
    ANY = "any"


ANY: Final = _Any.ANY
Expected: TypeAlias = bytes | Literal[_Any.ANY] | None
"""What a row must hold for a commit to apply: these bytes, `None` for no row, or `ANY`."""


@dataclass(slots=True)
class Put:
    partition: bytes
    key: bytes
    value: bytes
    expect: Expected = ANY


@dataclass(slots=True)
class Delete:
    partition: bytes
    key: bytes
    expect: Expected = ANY


@dataclass(slots=True)
class Check:
    """A condition on a row that the commit does not change."""

    partition: bytes
    key: bytes
    expect: bytes | None


Operation: TypeAlias = Put | Delete | Check


@runtime_checkable
class Backend(Protocol):
    """Storage for one store. Safe to share between threads.

    Partitions and keys have 1 to 256 bytes. Values have 1 byte to 512 MB, and those
    named in a condition at most 16 KB. A read sees every commit that has returned.

    Driver errors are translated: `UnavailableError` for what may pass on another try, such as a
    dropped connection, and `StorageError` for the rest. The layer above does the retrying.
    """

    def get(self, rows: Sequence[tuple[bytes, bytes]]) -> list[bytes | None]:
        """The value at each (partition, key), in order. Rows may repeat, and be any number."""

    def scan(
        self, partition: bytes, low: bytes, high: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        """(key, value) pairs with `low <= key <= high`, in byte order.

        Fewer than `limit` come back only when the range holds no more.
        """

    def commit(self, operations: Sequence[Operation]) -> bool:
        """Apply all the operations durably, or none and return False if a condition fails.

        There are 1 to 100, each on a different row, with values of any size.
        Commits that race behave as if they had run one after another.
        """

    def purge(self, partition: bytes) -> None:
        """Remove a whole partition, and what failed commits left of it. Need not be atomic."""

    def partitions(self) -> Iterator[bytes]:
        """Every partition that has a row, once. For maintenance: it may read the whole store."""

    def scrub(self) -> None:
        """Remove the traces of deleted rows, as far as the database allows."""

    def close(self) -> None:
        """Release connections. Closing twice is harmless."""


@runtime_checkable
class _ScrubsLightly(Protocol):
    def _scrub_lightly(self) -> None: ...


def scrub_lightly(backend: Backend) -> None:
    """Scrub after an everyday delete. A backend whose `scrub` is dear may offer a cheaper way."""
    if isinstance(backend, _ScrubsLightly):
        backend._scrub_lightly()
    else:
        backend.scrub()


class CandidateSearch(Protocol):
    """Searches copies of the vectors that rows hold. A backend may offer one as `_candidates`.

    A vector is big-endian 16-bit floats. A copy goes when its row does. Nothing here raises: None
    says that the database cannot do it, and the caller then searches the rows itself.
    """

    def labels(self, partition: bytes) -> dict[bytes, bytes] | None:
        """The label of each row that has a copy, by its key."""

    def put(
        self, partition: bytes, key: bytes, label: bytes, vectors: Sequence[tuple[int, bytes]]
    ) -> None:
        """Copy the numbered vectors of a row that never changes, all or none, if it can be done."""

    def nearest(
        self, partition: bytes, keys: Sequence[bytes], query: bytes, count: int
    ) -> list[tuple[bytes, int, float]] | None:
        """The key, number and cosine of the nearest among those rows' vectors."""


def candidate_search(backend: Backend) -> CandidateSearch | None:
    return getattr(backend, "_candidates", None)


def require_known_format(version: int, place: str, known: int = TABLES_VERSION) -> None:
    """Refuse a store whose recorded version is too new. Call it before writing anything."""
    if version > known:
        raise VersionError(
            f"{place} has format version {version}, and this threadkeep reads up to "
            f"{known}. The store was left untouched. Upgrade threadkeep to open it."
        )
