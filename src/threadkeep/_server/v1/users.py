"""A user as a whole: who they are, their tokens, search, spend, export and erasure."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import Query

from threadkeep import EraseReport, IssuedToken, SessionMatch, TokenInfo, UsageRow
from threadkeep._server.auth.access import Caller
from threadkeep._server.http.routing import App, Arguments, Limit, Listed, Paged, Router
from threadkeep._server.runs.journal import without_runs
from threadkeep._server.service import Calling
from threadkeep._server.visibility import memory_export

router = Router("/v1", "users")


class Erasure(Arguments):
    dry_run: bool = False


class NewToken(Arguments):
    label: str | None = None
    ttl: float | None = None


@router.get("/me")
def me(call: Calling) -> Caller:
    """Whom this request acts for."""
    return call.caller


@router.get("/apps")
def apps(call: Calling) -> Listed[str]:
    """The apps in which the user has had a session or a memory."""
    return Listed(call.store.apps(call.caller.require_user()))


@router.get("/search")
def search(
    call: Calling,
    query: str,
    app: App = None,
    archived: bool | None = None,
    subagents: bool = False,
    limit: Limit = 20,
    cursor: str | None = None,
) -> Paged[SessionMatch]:
    """The user's sessions, or everyone's, whose messages and title hold all these words."""
    call.caller.require_service("search sessions, which shows private ones too")
    page = call.store.search(
        query,
        user=call.caller.whose,
        app=app or ...,
        archived=archived,
        subagents=subagents,
        limit=limit,
        cursor=cursor,
    )
    return Paged(list(page), page.cursor)


@router.get("/usage")
def usage(
    call: Calling,
    app: App = None,
    since: str | None = None,
    until: str | None = None,
    by: Annotated[list[str] | None, Query()] = None,
) -> Listed[UsageRow]:
    """Sum the user's model calls, or everyone's, by day, month, user, app, model or session."""
    call.caller.require_service("read the ledger, which counts private sessions too")
    groups = [name for given in by or () for name in given.split(",")]
    whose = call.caller.whose
    return Listed(call.store.usage(user=whose, app=app or ..., since=since, until=until, by=groups))


@router.get("/export")
def export(call: Calling) -> dict[str, Any]:
    """All that is stored for the user, or with their own token all that it may read."""
    exported = call.store.export(user=call.caller.require_user())
    if call.caller.is_service:
        return exported
    shown = {one["id"] for one in exported["sessions"] if call.may_list(one["id"])}
    return memory_export(exported) | {
        # A run's events repeat its session, and add what its subagents said.
        "sessions": [without_runs(one) for one in exported["sessions"] if one["id"] in shown],
        "ledger": [one for one in exported["ledger"] if one["session"] in shown],
        "apps": {app: memory_export(one) for app, one in exported["apps"].items()},
        "annexes": [*map(memory_export, exported["annexes"])],
    }


@router.post("/erase")
def erase(call: Calling, body: Erasure | None = None) -> EraseReport:
    """Remove the user's sessions, memories, runs and tokens, in every app. It cannot be undone."""
    user, shown = call.caller.require_user(), None
    if not call.caller.is_service:
        shown = tuple(filter(call.may_list, call.store.erase(user=user, dry_run=True).sessions))
    report = call.store.erase(user=user, **(body or Erasure()).given())
    return report if shown is None else replace(report, sessions=shown)


@router.post("/tokens")
def issue_token(call: Calling, body: NewToken | None = None) -> IssuedToken:
    """Issue a token for the user, for `ttl` seconds or until it is revoked. It is shown once."""
    call.caller.require_service("issue tokens")
    return call.store.issue_token(call.caller.require_user(), **(body or NewToken()).given())


@router.get("/tokens")
def list_tokens(call: Calling) -> Listed[TokenInfo]:
    """The user's tokens, without their secrets."""
    return Listed(call.store.tokens(call.caller.require_user()))


@router.delete("/tokens/{id}")
def revoke_token(call: Calling, id: str) -> None:
    """Revoke one of the user's tokens, at once in every process."""
    call.store.revoke_token(id, user=call.caller.require_user())
