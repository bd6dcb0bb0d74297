"""Memory stores: their records, and their removal. The rows are part of the stored format."""

import re
from typing import Final

import msgspec

from threadkeep import ConflictError, InputError, NotFoundError
from threadkeep._jobs import queue
from threadkeep._memory.store.records import decode, encode, new_id
from threadkeep._namespaces import subnamespaces
from threadkeep._search.search import Search
from threadkeep._storage import clock, keys
from threadkeep._storage.database import Database, attempts, retrying
from threadkeep._storage.port import Check, Delete, Put

REMOVAL_JOB: Final = "foundry-removal"

_NAMED: Final = b"n"  # a row of keys.FOUNDRY, + digest of the store's name
_VERSION: Final = b"v"  # a row of the store's own partition; a nonce, for as long as it exists
# The client puts the name in its polling URL without escaping it.
_NAME = re.compile(r"\w[\w.-]{0,255}")
_REMOVAL_TAKEN_OVER = 60 * clock.SECOND


class Options(msgspec.Struct, frozen=True, kw_only=True):
    user_profile_enabled: bool = True
    user_profile_details: str | None = None
    chat_summary_enabled: bool = True
    procedural_memory_enabled: bool = True
    default_ttl_seconds: int = 0


class MemoryStore(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    created: int
    updated: int
    chat_model: str
    embedding_model: str
    options: Options
    description: str | None = None
    metadata: dict[str, str] | None = None

    @property
    def partition(self) -> bytes:
        """Where its rows are: under its id, so that a reused name never meets the old scopes."""
        return keys.FOUNDRY + self.id.encode()

    @property
    def ttl(self) -> int | None:
        return self.options.default_ttl_seconds or None


def create(db: Database, name: str, **fields: object) -> MemoryStore:
    if not _NAME.fullmatch(name):
        raise InputError(
            "A store's name has 1 to 256 letters, digits and '_', with '-' and '.' after the first."
        )
    now = clock.now()
    store = MemoryStore(id=f"memstore_{new_id()}", name=name, created=now, updated=now, **fields)  # type: ignore[arg-type]
    named = Put(*_place(name), encode(store), None)
    if not db.commit([named, Put(store.partition, _VERSION, new_id().encode())]):
        raise ConflictError(f"The memory store {name!r} already exists. Choose another name.")
    return store


def find(db: Database, name: str) -> MemoryStore | None:
    stored = db.get(*_place(name))
    return None if stored is None else decode(stored, MemoryStore)


def get(db: Database, name: str) -> MemoryStore:
    if (store := find(db, name)) is None:
        raise _missing(name)
    return store


def listed(db: Database) -> list[MemoryStore]:
    """List the stores, the oldest first."""
    found = (decode(stored, MemoryStore) for _, stored in db.scan(keys.FOUNDRY, _NAMED))
    return sorted(found, key=lambda store: store.id)


def unchanged(db: Database, store: MemoryStore) -> Check:
    """A condition that fails once the store is changed or deleted."""
    if (version := db.get(store.partition, _VERSION)) is None:
        raise _missing(store.name)
    return Check(store.partition, _VERSION, version)


def change(db: Database, name: str, **fields: object) -> MemoryStore:
    for _ in attempts("a memory store"):
        # Read again after its version, which then vouches for what was read.
        held = unchanged(db, get(db, name))
        store = msgspec.structs.replace(get(db, name), updated=clock.now(), **fields)
        swap = Put(held.partition, held.key, new_id().encode(), held.expect)
        if db.commit([swap, Put(*_place(name), encode(store))]):
            return store
    raise AssertionError("attempts() ends by raising")


def delete(db: Database, search: Search, name: str) -> None:
    """Delete a store in one commit, then its scopes. If that is cut short, a job finishes it."""
    for _ in attempts("a memory store"):
        held = unchanged(db, get(db, name))
        job = queue.JobSlot(db, REMOVAL_JOB, held.partition).enqueue(_REMOVAL_TAKEN_OVER)
        if db.commit([Delete(held.partition, held.key, held.expect), Delete(*_place(name)), *job]):
            remove_scopes(db, search, held.partition)
            queue.discard(db, held.partition)
            return


def remove_scopes(db: Database, search: Search, partition: bytes) -> None:
    erase(db, search, subnamespaces.of_holder(db, partition))


def erase(db: Database, search: Search, scopes: list[subnamespaces.Subnamespace]) -> None:
    for subnamespace in scopes:
        subnamespace.erase()
        search.evict(subnamespace.owner)
    if scopes:
        retrying(db.backend.scrub)


def _place(name: str) -> tuple[bytes, bytes]:
    return keys.FOUNDRY, _NAMED + keys.digest(name)


def _missing(name: str) -> NotFoundError:
    return NotFoundError(f"There is no memory store {name!r:.80}. Create it first.")
