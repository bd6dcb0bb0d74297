"""What the routes of one process share, and one caller's view of it."""

import asyncio
import re
import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple
from weakref import WeakKeyDictionary

from fastapi import Depends, Request

from threadkeep._api.memory.memory import Author, Memory
from threadkeep._api.page import Page
from threadkeep._api.sessions.session import Session
from threadkeep._api.store import SessionInfo, Store
from threadkeep._context.inputs import read_inputs
from threadkeep._errors import NotFoundError
from threadkeep._log import catalog
from threadkeep._log.entries import EntryIndex
from threadkeep._log.marks import Mark
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._memory.store.records import MemoryKind
from threadkeep._memory.store.views import MemoryItem
from threadkeep._messages.record import to_records
from threadkeep._providers.parts import Media, Text
from threadkeep._providers.registry import FormatName, format_named
from threadkeep._server import visibility
from threadkeep._server.auth.access import Access, Caller
from threadkeep._server.http.body import Turns
from threadkeep._server.http.errors import forbidden
from threadkeep._server.metrics import Metrics
from threadkeep._server.settings import Settings
from threadkeep._storage import keys
from threadkeep._threads import on_thread

_CACHED_SESSIONS = 256
_BY_DIGEST = re.compile("sha256-([0-9a-f]{64})")


def reference(session_id: str) -> str:
    """Stands for any id in a path, where proxies and clients would mangle the id itself."""
    return f"sha256-{keys.digest(session_id).hex()}"


class _Reach(NamedTuple):
    """What a session's requests were allowed to recall, up to `mark`."""

    mark: Mark
    scopes: frozenset[str]
    tool_output: bool


class Service:
    def __init__(self, store: Store, settings: Settings, *, hosts: bool = False) -> None:
        self.store = store
        self.settings = settings
        self.hosts = hosts
        self.access = Access(store._db, settings)
        self.turns = Turns()
        self.metrics = Metrics()
        self._sessions: OrderedDict[bytes, Session] = OrderedDict()
        self._reaches: WeakKeyDictionary[Session, _Reach] = WeakKeyDictionary()
        self._probe: asyncio.Task[object] | None = None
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

    def reach_of(self, session: Session) -> _Reach:
        """Only new entries are read."""

        def read(reader: Reader) -> _Reach:
            known = self._reaches.get(session)
            if known is None or not reader.holds(known.mark):
                known = _Reach(reader.mark._replace(seq=0), frozenset(), False)
            new = reader.indexed(EntryIndex.INPUTS, known.mark.seq + 1)
            policies = [read_inputs(reader, entry).settings for entry in new]
            return _Reach(
                reader.mark,
                known.scopes.union(*(one.get("scopes", ()) for one in policies)),
                known.tool_output or any(one.get("recall_tool_output") for one in policies),
            )

        self._reaches[session] = found = session._log.read(read)
        return found

    async def probe(self) -> None:
        """One read of the store, shared by all who ask meanwhile: they need no token."""
        if self._probe is None or self._probe.done():
            # Past the retries, which would outlast a readiness check.
            read = on_thread(self.store._db.backend.get, [(keys.SETTINGS, keys.RETENTION)])
            self._probe = asyncio.create_task(read)
        await asyncio.shield(self._probe)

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

    def may_open(self, log: Log) -> bool:
        return self.caller.may_see(log.meta.user) and (
            self.caller.is_service or visibility.is_claimed(log) or visibility.is_on_the_record(log)
        )

    def may_list(self, id: str) -> bool:
        """For a session that is known to be of the caller's user."""
        return self.caller.is_service or visibility.by_id(self.store._db, self.may_open)(id)

    def sessions(self, app: str | None, limit: int, cursor: str | None) -> Page[SessionInfo]:
        """Those of one app, or with None of all."""
        fetch = partial(self.store.sessions, user=self.caller.whose, app=app or ...)
        return visibility.page_of(fetch, lambda info: self.may_list(info.id), limit, cursor)

    def session(self, ref: str) -> Session:
        """By its id or its reference. One that is not the caller's to open is as a missing one."""
        session = self.service.find(ref)
        if session is None or not self.may_open(session._log):
            raise NotFoundError("There is no such session. GET /v1/sessions lists them.")
        return session

    @property
    def may_edit(self) -> bool:
        """An agent and its tools believe what a session holds, so by default users only talk."""
        return self.caller.is_service or self.service.settings.user_edits

    def require_editor(self, action: str) -> None:
        if not self.may_edit:
            raise forbidden(
                f"Only the service token may {action}, unless the server has --user-edits."
            )

    def require_may_state(self, kind: MemoryKind) -> None:
        """For a change that puts a memory of that kind in force."""
        if kind == "procedure":
            self.require_editor("put a procedure in force, which an agent follows")

    def editable(self, ref: str) -> Session:
        """For any change to a session but its user's own words, and for a copy of it."""
        session = self.session(ref)
        self.require_editor("edit or fork a session")
        return session

    def refuse_forgery(self, message: object, format: FormatName | None = None) -> None:
        if self.caller.is_service or (self.may_edit and not self.service.hosts):
            return
        records = to_records(message, format_named(format) if format else None, False)
        messages = [record.message for record in records]
        # The user's role also carries results, compactions and a provider's own approvals.
        words = all(isinstance(part, Text | Media) for one in messages for part in one.parts)
        if not words or any(one.role != "user" for one in messages):
            self.require_editor("add a message that is not the user's own")
        # A hosted agent runs the calls that it finds in a session, taking them for its model's.
        if any(one.calls for one in messages):
            raise forbidden("Where an agent is hosted, only the service token may add tool calls.")

    def require_approver(self, names: Iterable[str]) -> None:
        """`names` are the tools or the nodes that would go ahead."""
        opened = self.service.settings.self_approve
        if not (self.caller.is_service or "*" in opened) and (closed := set(names) - set(opened)):
            raise forbidden(
                f"Only the service token may let {min(closed)!r:.80} go ahead, unless the server "
                "names it with --self-approve."
            )

    def new_id(self, wanted: str | None, key: str | None, purpose: str, private: bool) -> str:
        """Ids are unique in a store, so a user who could choose one could probe for others'."""
        if wanted is not None:
            if not self.caller.is_service:
                raise forbidden("The server makes the ids of a user's sessions. Leave id out.")
            return wanted
        if key is None:
            id = secrets.token_hex(16)
        else:
            parts = (self.caller.user or "", purpose, catalog.require_id(key, "key"))
            id = keys.digest("".join(keys.digest(part).hex() for part in parts))[:16].hex()
        is_users = private and not self.caller.is_service
        return visibility.claimed(id, self.caller.require_user()) if is_users else id

    @property
    def author(self) -> Author:
        """Whose word the caller's own text is."""
        return "caller" if self.caller.is_service else "user"

    def may_read(self, item: MemoryItem) -> bool:
        return self.caller.is_service or not item.from_tools

    def memory(self, scope: str | None, app: str | None, *, write: bool) -> Memory:
        """The user's own within an app, or a shared scope's."""
        if scope is None:
            return self.store.memory(self.caller.require_user(), app=app)
        if write:
            self.caller.require_service("change a shared scope")
        self.require_readable([scope])
        return self.store.memory(scope=scope, app=app)

    def require_readable(self, scopes: Iterable[str], tool_output: bool = False) -> None:
        if tool_output:
            self.caller.require_service("see what is recalled of other sessions' tool output")
        if not self.caller.is_service and set(scopes) - set(self.service.settings.shared_scopes):
            raise forbidden("A user's token reads only the scopes named with --shared-scope.")

    def require_readable_requests(self, session: Session) -> None:
        """A request holds what earlier ones recalled, and may recall from the last one's scopes."""
        if not self.caller.is_service:
            reach = self.service.reach_of(session)
            self.require_readable(reach.scopes, reach.tool_output)


async def current_call(request: Request) -> Call:
    return Call(request.app.state.service, request.state.caller)


Calling = Annotated[Call, Depends(current_call)]
