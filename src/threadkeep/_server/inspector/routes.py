"""Routes for what the page cannot get from /v1. They change with it, and are no promise."""

import shlex
from collections import Counter
from typing import Annotated

from fastapi import Query

from threadkeep import Hit, ModelCall
from threadkeep._plain import Json
from threadkeep._server.http.routing import App, Listed, Paged, Router, SessionRef
from threadkeep._server.inspector import listing, requests, spend, transcript
from threadkeep._server.service import Calling
from threadkeep._server.sessions import reference

router = Router("/inspector", "inspector", include_in_schema=False)

Seq = Annotated[int, Query(ge=1, le=2**53)]

_SESSIONS_READ_FOR_USERS = 1_000
_JOBS_SHOWN = 300


@router.get("/reference/of-{id}")
def reference_of(id: str) -> str:
    """Any id's reference. The prefix keeps a browser from resolving an id such as ".."."""
    return reference(id)


@router.get("/me")
def me(call: Calling) -> Json:
    """Whom the token acts for and what it may do, so that no button is offered in vain."""
    return {
        "user": call.caller.user,
        "is_service": call.caller.is_service,
        "may_edit": call.may_edit,
        "approvable": None if call.approvable is None else sorted(call.approvable),
        "scopes": sorted(call.service.settings.shared_scopes),
    }


@router.get("/spend")
def spending(
    call: Calling, since: str | None = None, until: str | None = None, only: str | None = None
) -> Json:
    call.caller.require_service("read the ledger, which counts private sessions too")
    return spend.tables(call, since, until, spend.read_filter(only), listed=only is not None)


@router.get("/users")
def users(call: Calling) -> Listed[str]:
    """The users of the newest sessions."""
    newest = call.store.sessions(user=call.caller.whose, limit=_SESSIONS_READ_FOR_USERS)
    return Listed(list(dict.fromkeys(info.user for info in newest if info.user)))


@router.get("/sessions")
def sessions(call: Calling, q: str = "", app: App = None, cursor: str | None = None) -> Paged[Json]:
    return listing.matching(call, q, app, cursor)


@router.get("/messages")
def messages(call: Calling, q: str, app: App = None, cursor: str | None = None) -> Paged[Json]:
    return listing.saying(call, q, app, cursor)


@router.get("/preview")
def preview(call: Calling, q: str, scope: str | None = None, app: App = None) -> Listed[Hit]:
    return Listed(call.memory(scope, app, write=False).preview(q))


@router.get("/sessions/{session}/origins")
def origins(call: Calling, session: SessionRef) -> Listed[str | None]:
    return Listed(listing.origins(call, call.session(session)))


@router.get("/sessions/{session}")
def outline(call: Calling, session: SessionRef) -> Json:
    return listing.outline(call, call.session(session))


@router.get("/sessions/{session}/transcript")
def transcript_page(
    call: Calling, session: SessionRef, start: Seq = 1, end: Seq = 101
) -> Listed[Json]:
    return Listed(transcript.page(call.session(session), start, end))


@router.get("/sessions/{session}/transcript/{seq}")
def whole_entry(call: Calling, session: SessionRef, seq: int) -> Json:
    return transcript.whole(call.session(session), seq)


@router.get("/sessions/{session}/turns")
def turns(call: Calling, session: SessionRef) -> Listed[ModelCall]:
    return Listed(call.session(session).turns())


@router.get("/sessions/{session}/requests/{seq}")
def request_for(
    call: Calling, session: SessionRef, seq: int, before: Seq | None = None
) -> Json | None:
    """The request that the reply at `seq` answered. Null if none had been built by then."""
    found = (opened := call.find(session)).session
    call.require_readable_requests(opened)
    return requests.describe(found, seq, before)


@router.get("/jobs")
def jobs(call: Calling) -> Json:
    call.caller.require_service("see the jobs")
    found = sorted(call.store.jobs(limit=2**31), key=lambda job: job.state != "failed")
    return {
        "items": found[:_JOBS_SHOWN],
        "counts": Counter(job.state for job in found),
        "overdue": Counter(job.kind for job in found if job.overdue),
        "store": shlex.quote(call.service.settings.store_shown),
    }


@router.post("/jobs/retry")
def retry_jobs(call: Calling) -> int:
    call.caller.require_service("queue jobs again")
    return call.store.retry_jobs()
