"""Sessions, their forks and their state."""

from dataclasses import dataclass, fields, replace
from datetime import datetime
from types import EllipsisType
from typing import Annotated, Any

from fastapi import Body, Request

from threadkeep import ConflictError, DeleteReport, Entry, NotFoundError, Session, SessionInfo
from threadkeep._server.http.routing import (
    App,
    Arguments,
    Limit,
    Paged,
    Router,
    SessionRef,
    Written,
    idempotency_key,
)
from threadkeep._server.service import Calling
from threadkeep._server.sessions import reference

router = Router("/v1/sessions", "sessions")


@dataclass(frozen=True, slots=True)
class SessionView:
    """`ref` stands for the id in any path, and needs no encoding."""

    id: str
    ref: str
    user: str | None
    head: int
    created: datetime
    updated: datetime
    parent: str | None
    app: str | None
    private: bool
    title: str | None
    metadata: dict[str, Any]
    archived: bool
    subagent: bool


class Naming(Arguments):
    id: str | None = None
    key: str | None = None


class InApp(Naming):
    app: str | None = None

    @property
    def named_app(self) -> str | EllipsisType | None:
        """A null is "has no app", and only leaving it out is "any"."""
        return self.app if "app" in self.model_fields_set else ...


class NewSession(InApp):
    private: bool | None = None


class NewFork(Naming):
    at: int | None = None


class Description(Arguments):
    title: str | None = None
    metadata: dict[str, Any] | None = None
    archived: bool | None = None


class Rewind(Arguments):
    seq: int
    expect: int | None = None


def view(session: Session | SessionInfo) -> SessionView:
    s = session.info() if isinstance(session, Session) else session
    facts = {field.name: getattr(s, field.name) for field in fields(SessionInfo)}
    return SessionView(ref=reference(s.id), **facts)


@router.post("")
def start(call: Calling, request: Request, body: NewSession | None = None) -> SessionView:
    """Open a session, or start it. Without `id` the server makes one, the same for the same key."""
    body = body or NewSession()
    id = call.new_id(body.id, idempotency_key(request, body.key), "start", bool(body.private))
    # Or a user's key could open a private session that the service token started with the same.
    private = body.private if call.caller.is_service else bool(body.private)
    return view(call.store.session(id, user=call.caller.whose, app=body.named_app, private=private))


@router.get("")
def sessions(
    call: Calling,
    app: App = None,
    archived: bool | None = None,
    subagents: bool = False,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Paged[SessionView]:
    """The user's sessions, or everyone's, the last written first."""
    page = call.sessions(app, limit, cursor, archived=archived, subagents=subagents)
    return Paged([view(info) for info in page], page.cursor)


@router.get("/{session}")
def get(call: Calling, session: SessionRef) -> SessionView:
    """One session."""
    return view(call.session(session))


@router.patch("/{session}")
def describe(call: Calling, session: SessionRef, body: Description) -> SessionView:
    """Set its title or metadata, or archive it. What is left out stays, and null removes."""
    found, given = call.session(session), body.model_dump(exclude_unset=True)
    if "metadata" in given:
        call.require_editor("set a session's metadata, which an application may rely on")
    found.describe(**given)
    return view(found)


@router.get("/{session}/history")
def history(
    call: Calling,
    session: SessionRef,
    at: int | None = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Paged[Entry]:
    """The last messages, oldest first, with numbers and times. `cursor` gives earlier ones."""
    page = call.session(session).history(at=at, limit=limit, cursor=cursor)
    return Paged(list(page), page.cursor)


@router.post("/{session}/rewind")
def rewind(call: Calling, session: SessionRef, body: Rewind) -> Written:
    """Withdraw a message and all later ones atomically, with what was learned from them."""
    return Written(call.editable(session).rewind(**body.given()))


@router.delete("/{session}")
def delete(
    call: Calling, session: SessionRef, forks: bool = False, dry_run: bool = False
) -> DeleteReport:
    """Delete a session. Its forks stay whole, or go with `forks`."""
    found = call.session(session)
    hidden = set()
    if not call.caller.is_service:
        planned = call.store.delete(found.id, forks=forks, dry_run=True)
        hidden = {id for id in (*planned.deleted, *planned.forks) if not call.may_list(id)}
    report = call.store.delete(found.id, forks=forks, dry_run=dry_run)
    return replace(
        report,
        deleted=tuple(id for id in report.deleted if id not in hidden),
        forks=tuple(id for id in report.forks if id not in hidden),
    )


@router.post("/{session}/forks")
def fork(
    call: Calling, request: Request, session: SessionRef, body: NewFork | None = None
) -> SessionView:
    """Start a session with this one's history, as of entry `at`. A key makes a retry harmless."""
    parent, body = call.editable(session), body or NewFork()
    key = idempotency_key(request, body.key)
    id = call.new_id(body.id, key, parent, parent.private)
    try:
        return view(parent.fork(id, at=body.at))
    except ConflictError:
        if key is not None and id in parent.forks():
            earlier = call.session(reference(id)).info()
            if body.at in (None, earlier.forked_at):
                return view(earlier)
        raise


@router.get("/{session}/state")
def state(call: Calling, session: SessionRef, at: int | None = None) -> dict[str, Any]:
    """Every key and value: now, or as of entry `at`."""
    return call.session(session).state.snapshot(at=at)


@router.patch("/{session}/state")
def update_state(
    call: Calling, session: SessionRef, values: Annotated[dict[str, Any], Body()]
) -> None:
    """Set the body's keys atomically. Other keys stay, and null is a value like any other."""
    call.editable(session).state.update(values)


@router.delete("/{session}/state/{key}")
def delete_state(call: Calling, session: SessionRef, key: str) -> None:
    """Delete one key."""
    found = call.editable(session)
    try:
        del found.state[key]
    except KeyError:
        raise NotFoundError(f"The state has no key {key!r:.80}.") from None
