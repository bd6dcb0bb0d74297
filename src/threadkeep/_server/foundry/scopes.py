"""A store's scopes, and who may reach them. Each is a sub-namespace of the user of that name."""

import re
from dataclasses import dataclass
from typing import Final

from threadkeep import InputError, Memory, NotFoundError
from threadkeep._api.resources import Resources
from threadkeep._log.catalog import require_id
from threadkeep._memory.store.repository import Repository, Scope
from threadkeep._namespaces import subnamespaces
from threadkeep._namespaces.namespaces import Namespace, find_namespace
from threadkeep._namespaces.subnamespaces import Subnamespace
from threadkeep._server.auth.access import Caller
from threadkeep._server.foundry import stores
from threadkeep._server.foundry.stores import MemoryStore
from threadkeep._server.http.errors import forbidden
from threadkeep._storage import keys
from threadkeep._storage.database import Database, attempts

CALLERS_USER: Final = "{{$userId}}"
_PUBLIC_ID = re.compile(f"([a-z]+)_([0-9a-f]{{17}})([0-9a-f]{{{2 * subnamespaces.TAG_BYTES}}})")


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreScope(Scope):
    """A scope that is tied to one namespace, so that work which outlives it writes nothing."""

    namespace: Namespace

    @property
    def owner(self) -> bytes:
        return self.namespace.owner

    @property
    def authors(self) -> tuple[str, ...]:
        """Unlike a shared scope, this one is erased with its user, so it may hold their talk."""
        return "caller", "user", "assistant"

    def read(self) -> Repository:
        return Repository(self.namespace)

    def open(self) -> Namespace:
        return self.namespace

    def public_id(self, prefix: str, id: str) -> str:
        """Put the scope into an id, since a request for one item or update names no scope."""
        return f"{prefix}_{id}{self.owner[-subnamespaces.TAG_BYTES :].hex()}"

    def own_id(self, prefix: str, public_id: str) -> str | None:
        """Undo `public_id`, or give None for an id that is not this scope's."""
        parts = _PUBLIC_ID.fullmatch(public_id)
        return parts[2] if parts and self.public_id(prefix, parts[2]) == public_id else None


class Scopes:
    """Finds and opens the scopes of one memory store."""

    def __init__(self, resources: Resources, store: MemoryStore) -> None:
        self.resources = resources
        self.store = store

    def subnamespace(self, name: str) -> Subnamespace:
        return Subnamespace(self.resources.db, self.store.partition, keys.user(name))

    def find(self, name: str) -> StoreScope | None:
        namespace = self.subnamespace(name).find()
        return (
            StoreScope(self.resources.memory, name, True, namespace=namespace)
            if namespace
            else None
        )

    def open(self, name: str) -> StoreScope:
        for _ in attempts("a memory scope"):
            if scope := self.find(name):
                return scope
            exists = stores.unchanged(self.resources.db, self.store)
            self.subnamespace(name).start(
                {"memory_store": self.store.name, "scope": name}, [exists]
            )
        raise AssertionError("attempts() ends by raising")

    def locate(self, caller: Caller, prefix: str, public_id: str) -> tuple[StoreScope, str]:
        """Find an id's scope and its own id there. Another user's or store's counts as missing."""
        db, parts = self.resources.db, _PUBLIC_ID.fullmatch(public_id)
        if parts and parts[1] == prefix:
            namespace = find_namespace(db, subnamespaces.owner_of(bytes.fromhex(parts[3])))
            label = namespace and subnamespaces.read_label(db, namespace.partition)
            scope = self.find(label["scope"]) if label else None
            if scope and scope.namespace == namespace and _may_reach(caller, scope.name):
                return scope, parts[2]
        raise missing()

    def memory(self, scope: StoreScope) -> Memory:
        return Memory(scope, self.resources)


def resolve(caller: Caller, given: str) -> str:
    """Give the name of the scope that a request means."""
    if given == CALLERS_USER:
        return caller.require_user()
    if given != caller.user and "{{" in given:
        # Read as a static scope, a misspelling would put every user's memories together.
        raise InputError(f"The only placeholder in a scope is {CALLERS_USER}, standing alone.")
    if not _may_reach(caller, require_id(given, "scope")):
        raise forbidden(f"A user's token reaches only its own scope. Use {CALLERS_USER}.")
    return given


def names_in(db: Database, partition: bytes) -> tuple[str, str] | None:
    """Give the names of the store and the scope that a namespace is for."""
    label = subnamespaces.read_label(db, partition)
    return (label["memory_store"], label["scope"]) if label else None


def missing() -> NotFoundError:
    return NotFoundError("This store has nothing with that id. It may have expired.")


def _may_reach(caller: Caller, scope: str) -> bool:
    return caller.is_service or caller.user == scope
