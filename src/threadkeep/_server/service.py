"""What the routes of one process share, and one caller's view of it."""

import re
import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from threadkeep._api.memory_scope import Memory
from threadkeep._api.session import Session
from threadkeep._api.store import Store
from threadkeep._errors import NotFoundError
from threadkeep._log import catalog, keys
from threadkeep._server.access import Access, Caller
from threadkeep._server.errors import forbidden
from threadkeep._server.limits import Turns
from threadkeep._server.metrics import Metrics
from threadkeep._server.settings import Settings

_CACHED_SESSIONS = 256
_BY_DIGEST = re.compile("sha256-([0-9a-f]{64})")


def reference(session_id: str) -> str:
    """Stands for any id in a path, where proxies and clients would mangle the id itself."""
    return f"sha256-{keys.digest(session_id).hex()}"


class Service:
    def __init__(self, store: Store, settings: Settings, *, hosts: bool = False) -> None:
        self.store = store
        self.settings = settings
        self.hosts = hosts
        self.access = Access(store._db, settings)
        self.turns = Turns()
        self.metrics = Metrics()
        self._sessions: OrderedDict[bytes, Session] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, ref: str) -> Session | None:
        """Whoever owns it. Cached by its log, which a deleted and restarted id does not share."""
        db, digest = self.store._db, _BY_DIGEST.fullmatch(ref)
        name = keys.name("")[:1] + bytes.fromhex(digest[1]) if digest else keys.name(ref)
        if (key := db.get(name, keys.NAME)) is None:
            return None
        with self._lock:
            if key in self._sessions:
                self._sessions.move_to_end(key)
                return self._sessions[key]
        for log, head in catalog.load(db, [key]):
            if not head.deleted:
                with self._lock:
                    session = self._sessions.setdefault(key, Session(log, self.store._resources))
                    if len(self._sessions) > _CACHED_SESSIONS:
                        self._sessions.popitem(last=False)
                return session
        return None

    def evict(self, user: str | None) -> None:
        with self._lock:
            for key in [key for key, session in self._sessions.items() if session.user == user]:
                del self._sessions[key]


@dataclass(frozen=True, slots=True)
class Call:
    """The store as far as one caller may reach it. Its methods block."""

    service: Service
    caller: Caller

    @property
    def store(self) -> Store:
        return self.service.store

    def session(self, ref: str) -> Session:
        """By its id or its reference. Another user's is the same as a missing one."""
        session = self.service.find(ref)
        if session is None or not self.caller.may_see(session.user):
            raise NotFoundError("There is no such session. GET /v1/sessions lists them.")
        return session

    def new_id(self, wanted: str | None, key: str | None, purpose: str) -> str:
        """Ids are unique in a store, so a user who could choose one could probe for others'."""
        if wanted is not None:
            if not self.caller.is_service:
                raise forbidden("The server makes the ids of a user's sessions. Leave id out.")
            return wanted
        if key is None:
            return secrets.token_hex(16)
        parts = (self.caller.user or "", purpose, catalog.require_id(key, "key"))
        return keys.digest("".join(keys.digest(part).hex() for part in parts))[:16].hex()

    def memory(self, scope: str | None = None, *, write: bool) -> Memory:
        """The user's own, or a shared scope's."""
        if scope is None:
            return self.store.memory(self.caller.require_user())
        if write:
            self.caller.require_service("change a shared scope")
        self.require_readable([scope])
        return self.store.memory(scope=scope)

    def require_readable(self, scopes: Iterable[str]) -> None:
        if not self.caller.is_service and set(scopes) - set(self.service.settings.shared_scopes):
            raise forbidden("A user's token reads only the scopes named with --shared-scope.")


async def current_call(request: Request) -> Call:
    return Call(request.app.state.service, request.state.caller)


Calling = Annotated[Call, Depends(current_call)]
