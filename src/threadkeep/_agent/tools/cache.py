"""Results of cacheable tools. They live where erasing the user, or the session, removes them."""

from collections.abc import Sequence
from itertools import islice

from threadkeep._log.writer import Log
from threadkeep._namespaces.namespaces import open_namespace
from threadkeep._plain import Json, fingerprint
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.database import attempts
from threadkeep._storage.port import Check, Delete, Operation, Put

_RESULT = b"cr"  # + the call's digest + when it expires
_EXPIRY = b"ct"  # + when it expires + the call's digest
_SWEPT_AT_ONCE = 40


class CacheSlot:
    """The place of one call's result. Make it before the tool runs, so no erasure misses it."""

    def __init__(self, log: Log, identity: str, arguments: Json, lifetime: int) -> None:
        self._log = log
        self._lifetime = lifetime
        meta = log.meta
        self._digest = bytes.fromhex(fingerprint([identity, arguments, *filter(None, [meta.app])]))
        self._namespace = (
            None if meta.user is None or meta.private else open_namespace(log.db, meta.owner)
        )
        self._partition = self._namespace.partition if self._namespace else log.key

    def get(self) -> str | None:
        """The newest result that is still fresh. Also removes expired rows, of any tool."""
        self._sweep()
        rows = self._log.db.scan(self._partition, _RESULT + self._digest, reverse=True, page=1)
        for expires, value in islice(rows, 1):
            stored, text = unpack(value)
            # The tool's time to live may have been shortened since.
            if clock.now() < min(keys.read_number(expires), stored + self._lifetime):
                return str(text)
        return None

    def put(self, text: str) -> None:
        now = clock.now()
        expires = keys.number(now + self._lifetime)
        value = pack([now, text], inline=True).data
        self._commit(
            [
                Put(self._partition, _RESULT + self._digest + expires, value),
                Put(self._partition, _EXPIRY + expires + self._digest, keys.PRESENT),
            ]
        )

    def _sweep(self) -> None:
        rows = self._log.db.scan(self._partition, _EXPIRY, high=keys.number(clock.now()))
        expired: list[Operation] = []
        for key, _ in islice(rows, _SWEPT_AT_ONCE):
            expires, digest = key[: 1 + key[0]], key[1 + key[0] :]
            expired.append(Delete(self._partition, _EXPIRY + key))
            expired.append(Delete(self._partition, _RESULT + digest + expires))
        if expired:
            self._log.db.commit(expired)

    def _commit(self, operations: Sequence[Operation]) -> None:
        if self._namespace:
            self._namespace.commit(operations)
            return
        for _ in attempts(self._log.name):
            alive = Check(self._log.key, keys.HEAD, self._log.head().encode())
            if self._log.db.commit([*operations, alive]):
                return
