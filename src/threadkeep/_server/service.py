"""The state that the routes of one process share, and the rules for what each caller may do."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import Depends, Request
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from threadkeep import Memory, MemoryItem, NotFoundError, Page, Session, SessionInfo, Store
from threadkeep._api.memory.memory import Author
from threadkeep._memory.store.records import MemoryKind
from threadkeep._messages.record import to_records
from threadkeep._providers.parts import Media, Text
from threadkeep._providers.registry import FormatName, format_named
from threadkeep._server import visibility
from threadkeep._server.auth.access import Access, Caller
from threadkeep._server.auth.limits import ConcurrencyLimit
from threadkeep._server.http.errors import forbidden
from threadkeep._server.sessions import Found, Sessions, claimed, is_claimed, make_id
from threadkeep._server.settings import Settings
from threadkeep._threads import on_thread


class Metrics:
    """The Prometheus metrics of one process. No label holds an id."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "threadkeep_requests", "Requests.", ["method", "route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "threadkeep_request_seconds", "Time to answer.", ["method", "route"], registry=registry
        )
        self.in_flight = Gauge("threadkeep_requests_in_flight", "Open requests.", registry=registry)
        self.runs = Gauge("threadkeep_runs_in_flight", "Runs at work.", registry=registry)


class Service:
    """What the routes of one process share. `hosts` says whether it runs an agent or a graph."""

    def __init__(self, store: Store, settings: Settings, *, hosts: bool = False) -> None:
        self.store = store
        self.settings = settings
        self.hosts = hosts
        self.access = Access(store, settings)
        self.concurrency = ConcurrencyLimit()
        self.metrics = Metrics()
        self.cache = Sessions(store)
        self._ping: asyncio.Task[None] | None = None

    async def ping(self) -> None:
        """Read the store once for all who ask meanwhile, since they need no token."""
        if self._ping is None or self._ping.done():
            self._ping = asyncio.create_task(on_thread(self.store.ping))
        await asyncio.shield(self._ping)


@dataclass(frozen=True, slots=True)
class Call:
    """One request's access to the store, limited to what its caller may do. Its methods block."""

    service: Service
    caller: Caller

    @property
    def store(self) -> Store:
        return self.service.store

    def may_open(self, session: Session) -> bool:
        return self._may_open(session, lambda: not visibility.is_ordinary(session))

    def _may_open(self, session: Session, is_isolated: Callable[[], bool]) -> bool:
        return self.caller.may_see(session.user) and (
            self.caller.is_service or is_claimed(session) or not is_isolated()
        )

    def may_name(self, id: str) -> bool:
        """Whether an answer may mention the session, or tell anything of it."""
        return self.caller.whose is ... or bool(visibility.find(self.store, id, self.may_open))

    def may_list(self, id: str) -> bool:
        """The same, for a session that is known to be of the caller's user."""
        return self.caller.is_service or self.may_name(id)

    def sessions(
        self,
        app: str | None,
        limit: int,
        cursor: str | None,
        *,
        archived: bool | None = None,
        subagents: bool = True,
    ) -> Page[SessionInfo]:
        """List the caller's sessions in one app, or with None in all."""
        fetch = partial(
            self.store.sessions,
            user=self.caller.whose,
            app=app or ...,
            archived=archived,
            subagents=subagents,
        )
        return visibility.page_of(fetch, lambda info: self.may_list(info.id), limit, cursor)

    def session(self, ref: str) -> Session:
        """Open a session by its id or reference. One that is not the caller's counts as missing."""
        return self.find(ref).session

    def find(self, ref: str) -> Found:
        found = self.service.cache.find(ref)
        if found is None or not self._may_open(found.session, lambda: found.is_isolated):
            raise NotFoundError("There is no such session. GET /v1/sessions lists them.")
        return found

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
        """Refuse a caller who may not put a memory of that kind in force."""
        if kind == "procedure":
            self.require_editor("put a procedure in force, which an agent follows")

    def editable(self, ref: str) -> Session:
        """Open a session to fork it, or to write more than its user's own words."""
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

    @property
    def approvable(self) -> set[str] | None:
        """The tools and nodes that the caller may let go ahead, or None for all."""
        opened = set(self.service.settings.self_approve)
        return None if self.caller.is_service or "*" in opened else opened

    def require_approver(self, names: Iterable[str]) -> None:
        """Refuse a caller who may not let these tools, or nodes of a graph, go ahead."""
        if self.approvable is not None and (closed := set(names) - self.approvable):
            raise forbidden(
                f"Only the service token may let {min(closed)!r:.80} go ahead, unless the server "
                "names it with --self-approve."
            )

    def new_id(
        self, wanted: str | None, key: str | None, purpose: str | Session, private: bool
    ) -> str:
        """Name a new session. A user who could choose the id could probe for others' sessions."""
        if wanted is not None:
            if not self.caller.is_service:
                raise forbidden("The server makes the ids of a user's sessions. Leave id out.")
            return wanted
        id = make_id(self.caller.user, key, purpose)
        is_users = private and not self.caller.is_service
        return claimed(id, self.caller.require_user()) if is_users else id

    @property
    def author(self) -> Author:
        """Whose word the caller's own text is."""
        return "caller" if self.caller.is_service else "user"

    def may_read(self, item: MemoryItem) -> bool:
        return self.caller.is_service or not item.from_tools

    def memory(self, scope: str | None, app: str | None, *, write: bool) -> Memory:
        """Open the user's own memory within an app, or a shared scope's."""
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

    def require_readable_requests(self, found: Found) -> None:
        """A request holds what earlier ones recalled, and may recall from the last one's scopes."""
        if not self.caller.is_service:
            grants = self.service.cache.recall_grants(found)
            self.require_readable(grants.scopes, grants.tool_output)


async def current_call(request: Request) -> Call:
    return Call(request.app.state.service, request.state.caller)


Calling = Annotated[Call, Depends(current_call)]
