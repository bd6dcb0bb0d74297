"""Tool calls that wait for a person."""

from typing import Any

from threadkeep import Pending
from threadkeep._server.http.routing import App, Arguments, Listed, Router, SessionRef
from threadkeep._server.service import Calling

router = Router("/v1", "approvals")


class Approval(Arguments):
    arguments: dict[str, Any] | None = None


class Denial(Arguments):
    reason: str | None = None


class Settlement(Arguments):
    result: Any = None
    error: bool = False
    rerun: bool = False


@router.get("/pending")
def inbox(call: Calling, app: App = None) -> Listed[Pending]:
    """What waits in the user's sessions, or in everyone's."""
    waiting = call.store.pending(user=call.caller.whose, app=app or ...)
    return Listed([one for one in waiting if call.may_list(one.session)])


@router.get("/sessions/{session}/pending")
def pending(call: Calling, session: SessionRef) -> Listed[Pending]:
    """What waits in one session, oldest first."""
    return Listed(call.session(session).pending())


@router.post("/sessions/{session}/pending/{id}/approve")
def approve(call: Calling, session: SessionRef, id: str, body: Approval | None = None) -> None:
    """Let a call run once, with `arguments` in place of the model's if they are given.

    A user's token approves only the tools named with --self-approve, and gives no arguments.
    """
    found, body = call.session(session), body or Approval()
    if body.arguments is not None:
        call.caller.require_service("change a call's arguments")
    if call.approvable is not None:
        call.require_approver(one.name for one in found.pending() if one.id == id)
    found.approve(id, **body.given(), only=call.approvable)  # it may have begun to wait since


@router.post("/sessions/{session}/pending/{id}/deny")
def deny(call: Calling, session: SessionRef, id: str, body: Denial | None = None) -> None:
    """Refuse a call. The model is told so, with the reason."""
    call.session(session).deny(id, **(body or Denial()).given())


@router.post("/sessions/{session}/pending/{id}/settle")
def settle(call: Calling, session: SessionRef, id: str, body: Settlement) -> None:
    """Say what became of a call whose outcome is unknown, or have it run once more."""
    found = call.session(session)
    call.caller.require_service("settle a call, which may repeat its side effect")
    found.settle(id, **body.given())
