"""Large values: stored once for each owner, and counted by the logs that use them."""

from collections.abc import Mapping, Sequence

from threadkeep._storage import keys
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import Database
from threadkeep._storage.port import Delete, Operation, Put

OPERATIONS_EACH = 3


class Blobs:
    """One log's view of its owner's blobs. Methods that return operations write nothing."""

    def __init__(self, db: Database, owner: bytes, log: bytes) -> None:
        self._db = db
        self._partition = keys.blobs(owner)
        self._log = log

    def load(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those of the blobs that exist."""
        values = self._db.get_many([(self._partition, keys.BLOB + d) for d in digests])
        return {d: expand(v) for d, v in zip(digests, values, strict=True) if v is not None}

    def attach(self, blobs: Mapping[bytes, bytes]) -> list[Operation]:
        """Operations that make the log a user of these blobs, storing the new ones."""
        operations: list[Operation] = []
        for digest, used, count in self._usage(list(blobs)):
            if used:
                continue
            users = keys.number(keys.read_number(count) + 1 if count else 1)
            operations.append(Put(self._log, keys.BLOB_USE + digest, keys.PRESENT, None))
            operations.append(Put(self._partition, keys.BLOB_COUNT + digest, users, count))
            if count is None:
                operations.append(Put(self._partition, keys.BLOB + digest, compress(blobs[digest])))
        return operations

    def detach(self, digests: Sequence[bytes]) -> list[Operation]:
        """Operations that end the log's use of these blobs, removing those it used alone."""
        operations: list[Operation] = []
        for digest, used, count in self._usage(digests):
            if not used:
                continue
            operations.append(Delete(self._log, keys.BLOB_USE + digest, keys.PRESENT))
            if count and (users := keys.read_number(count) - 1):
                fewer = keys.number(users)
                operations.append(Put(self._partition, keys.BLOB_COUNT + digest, fewer, count))
            else:
                operations.append(Delete(self._partition, keys.BLOB_COUNT + digest, count))
                operations.append(Delete(self._partition, keys.BLOB + digest))
        return operations

    def _usage(self, digests: Sequence[bytes]) -> list[tuple[bytes, bytes | None, bytes | None]]:
        rows = [(self._log, keys.BLOB_USE + digest) for digest in digests]
        rows += [(self._partition, keys.BLOB_COUNT + digest) for digest in digests]
        values = self._db.get_many(rows)
        return list(zip(digests, values[: len(digests)], values[len(digests) :], strict=True))
