"""A store's scopes, and who may reach them. Each is an annex of the user that it is named after."""

import re
from dataclasses import dataclass
from typing import Final

from threadkeep._api.memory.memory import Author, Memory
from threadkeep._api.resources import Resources
from threadkeep._errors import InputError, NotFoundError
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
    """Tied to one space, so that work which outlives the scope's deletion writes nothing."""

    space: Namespace

    @property
    def owner(self) -> bytes:
        return self.space.owner

    def read(self) -> Repository:
        return Repository(self.space)

    def open(self) -> Namespace:
        return self.space

    def public_id(self, prefix: str, id: str) -> str:
        """Requests for one item or update name no scope, so the id has to."""
        return f"{prefix}_{id}{self.owner[-subnamespaces.TAG_BYTES :].hex()}"

    def own_id(self, prefix: str, public_id: str) -> str | None:
        """The reverse, or None for an id that is not this scope's."""
        parts = _PUBLIC_ID.fullmatch(public_id)
        return parts[2] if parts and self.public_id(prefix, parts[2]) == public_id else None


class _ScopeMemory(Memory):
    def _author(self, by: Author) -> Author:
        """Unlike a shared scope, this one is erased with its user, so it may hold their word."""
        return by


class Scopes:
    """Those of one store."""

    def __init__(self, resources: Resources, store: MemoryStore) -> None:
        self.resources = resources
        self.store = store

    def subnamespace(self, name: str) -> Subnamespace:
        return Subnamespace(self.resources.db, self.store.partition, keys.user(name))

    def find(self, name: str) -> StoreScope | None:
        space = self.subnamespace(name).find()
        return StoreScope(self.resources.memory, name, True, space=space) if space else None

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
        """Its scope, and its id there. Another user's or store's is the same as a missing one."""
        db, parts = self.resources.db, _PUBLIC_ID.fullmatch(public_id)
        if parts and parts[1] == prefix:
            space = find_namespace(db, subnamespaces.owner_of(bytes.fromhex(parts[3])))
            label = space and subnamespaces.read_label(db, space.partition)
            scope = self.find(label["scope"]) if label else None
            if scope and scope.space == space and _may_reach(caller, scope.name):
                return scope, parts[2]
        raise missing()

    def memory(self, scope: StoreScope) -> Memory:
        return _ScopeMemory(scope, self.resources)


def resolve(caller: Caller, given: str) -> str:
    """The name of the scope that a request means."""
    if given == CALLERS_USER:
        return caller.require_user()
    if given != caller.user and "{{" in given:
        # Read as a static scope, a misspelling would put every user's memories together.
        raise InputError(f"The only placeholder in a scope is {CALLERS_USER}, standing alone.")
    if not _may_reach(caller, require_id(given, "scope")):
        raise forbidden(f"A user's token reaches only its own scope. Use {CALLERS_USER}.")
    return given


def names_in(db: Database, partition: bytes) -> tuple[str, str] | None:
    """The store and the scope that a space is for."""
    label = subnamespaces.read_label(db, partition)
    return (label["memory_store"], label["scope"]) if label else None


def missing() -> NotFoundError:
    return NotFoundError("This store has nothing with that id. It may have expired.")


def _may_reach(caller: Caller, scope: str) -> bool:
    return caller.is_service or caller.user == scope
