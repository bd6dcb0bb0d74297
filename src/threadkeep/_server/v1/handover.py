"""Packets: writing, verifying and resuming them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import Request

from threadkeep import Condition, InputError, Packet, Permissions, VersionError
from threadkeep._handover.schema.packet import from_value, to_value
from threadkeep._server.http.errors import forbidden
from threadkeep._server.http.routing import Arguments, Router, SessionRef, Written, idempotency_key
from threadkeep._server.service import Calling
from threadkeep._server.v1.sessions import InApp, SessionView, view

router = Router("/v1", "handover")


class NewCondition(Arguments):
    check: str
    arguments: dict[str, Any] | None = None


class HandoverOrder(Arguments):
    budget: int = 2_000
    goal: str | None = None
    permissions: dict[str, Any] | None = None
    next_task: str | None = None
    conditions: list[NewCondition] | None = None


class Resumption(InApp):
    packet: dict[str, Any]
    permissions: dict[str, Any] | None = None
    force: bool = False


class Claimed(Arguments):
    packet: dict[str, Any]


class Restriction(Arguments):
    permissions: dict[str, Any]


class Mark(Arguments):
    quote: str | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    ok: bool
    checked: int
    problems: Sequence[str]
    unchecked: Sequence[str]


@router.post("/sessions/{session}/handover")
def handover(
    call: Calling, session: SessionRef, body: HandoverOrder | None = None
) -> dict[str, Any]:
    """The task's state as a packet. The session is unchanged."""
    found, body = call.session(session), body or HandoverOrder()
    conditions = [Condition(**one.given()) for one in body.conditions or ()]
    return to_value(found.handover(**body.given("conditions"), conditions=conditions))


@router.get("/sessions/{session}/received")
def received(call: Calling, session: SessionRef) -> dict[str, Any] | None:
    """The packet that this session was resumed from, or null."""
    packet = call.session(session).received()
    return None if packet is None else to_value(packet)


@router.post("/sessions/{session}/entries/{seq}/mark")
def mark(call: Calling, session: SessionRef, seq: int, body: Mark | None = None) -> Written:
    """Keep a message, or `quote` from it, word for word in view and in packets."""
    return Written(call.editable(session).mark(seq, **(body or Mark()).given()))


@router.get("/sessions/{session}/permissions")
def permissions(call: Calling, session: SessionRef) -> dict[str, Any] | None:
    """What this session's agent may do, or null if it was never restricted."""
    found = call.session(session).permissions()
    return None if found is None else found.to_dict()


@router.post("/sessions/{session}/restrict")
def restrict(call: Calling, session: SessionRef, body: Restriction) -> dict[str, Any]:
    """Narrow this session's permissions for good."""
    return call.editable(session).restrict(Permissions.from_dict(body.permissions)).to_dict()


@router.post("/resume")
def resume(call: Calling, request: Request, body: Resumption) -> SessionView:
    """Start a session from a packet. One that depends on files or variables needs `force`."""
    call.require_editor("resume a packet, which sets state and pins")
    packet = _read(body.packet)
    id = call.new_id(body.id, idempotency_key(request, body.key), "resume", packet.private)
    if packet.user is not None and not call.caller.may_see(packet.user):
        raise forbidden("The packet is another user's.")
    successor = call.store.resume(
        packet,
        id,
        user=call.caller.whose,
        app=body.named_app,
        # A packet must not be a way to look at the server's files or environment.
        root=os.devnull,
        checkers=dict.fromkeys(("exists", "env"), lambda **_: "a server does not check it"),
        **body.given("packet", "id", "key", "app"),
    )
    return view(successor)


@router.post("/verify")
def verify(call: Calling, body: Claimed) -> Verdict:
    """Compare a packet with the sessions that it came from, as far as the caller has them."""
    found = call.store.verify(_read(body.packet), readable=call.may_name)
    return Verdict(found.ok, found.checked, found.problems, found.unchecked)


def _read(value: object) -> Packet:
    try:
        return from_value(value)
    except VersionError as error:  # the request's fault here, and not the store's
        raise InputError(str(error)) from None
