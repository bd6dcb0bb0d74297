"""Runs of the hosted agent or graph."""

import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from fastapi import Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from threadkeep import Agent, InputError, Store
from threadkeep._server.http.routing import Arguments, Listed, Router, SessionRef, idempotency_key
from threadkeep._server.runs.hosts import AgentHost, Host
from threadkeep._server.runs.journal import Run, Status
from threadkeep._server.runs.runner import Runner
from threadkeep._server.service import Calling
from threadkeep._threads import on_thread

router = Router("/v1/sessions/{session}/runs", "runs")

_LAST_EVENT = 2**63


class NewRun(Arguments):
    message: str | dict[str, Any] | None = None
    input: Any = None
    answer: Any = None
    key: str | None = None


class Continuation(Arguments):
    answer: Any = None
    expect: int | None = None


@dataclass(frozen=True, slots=True)
class RunView:
    """`events` is the number of the last event so far."""

    id: str
    status: Status
    created: datetime
    events: int


class _EventStream(StreamingResponse):
    media_type = "text/event-stream"


def host_for(target: object, store: Store, allow: Iterable[type]) -> Host:
    if isinstance(target, Agent):
        return AgentHost(target)
    if "langgraph" in sys.modules:
        from threadkeep._server.runs.graphs import GraphHost, is_graph

        if is_graph(target):
            return GraphHost(target, store, allow)
    raise InputError(
        f"A {type(target).__name__} cannot be hosted. Name a threadkeep.Agent or a LangGraph graph."
    )


@router.post("", status_code=202)
async def start(
    call: Calling, request: Request, session: SessionRef, body: NewRun | None = None
) -> RunView:
    """Start a run on the user's `message`, or on a graph's `input` or `answer`.

    It goes on whether or not anyone listens. A repeat with the same key gives the same run.
    """
    found, body = await on_thread(call.session, session), body or NewRun()
    key = idempotency_key(request, body.key)
    return _view(await _runner(request).start(call, found, body.given("key"), key))


@router.get("")
def runs(call: Calling, request: Request, session: SessionRef) -> Listed[RunView]:
    """The session's runs, the latest first."""
    return Listed([_view(run) for run in _runner(request).journal(call.session(session)).listed()])


@router.get("/{run}")
def get(call: Calling, request: Request, session: SessionRef, run: str) -> RunView:
    """Where one run stands."""
    return _view(_runner(request).journal(call.session(session)).get(run))


@router.get("/{run}/events", response_class=_EventStream)
def events(
    call: Calling,
    request: Request,
    session: SessionRef,
    run: str,
    after: Annotated[int, Query(ge=0, lt=_LAST_EVENT)] = 0,
    last_event_id: Annotated[int, Header(ge=0, lt=_LAST_EVENT)] = 0,
) -> Response:
    """The run's events after that number, as server-sent events, until it or the token ends."""
    found, runner = call.session(session), _runner(request)
    runner.journal(found).get(run)
    stream = runner.follow(found, run, max(after, last_event_id), inner=call.caller.is_service)

    async def while_admitted() -> AsyncIterator[str]:
        async with aclosing(stream):
            async for chunk in stream:
                if not await call.service.access.still_admits(request.headers):
                    return
                yield chunk

    return _EventStream(while_admitted(), headers={"X-Accel-Buffering": "no"})


@router.post("/{run}/resume", status_code=202)
async def resume(
    call: Calling, request: Request, session: SessionRef, run: str, body: Continuation | None = None
) -> RunView:
    """Go on after a decision, a failure or a kill. `answer` answers a graph's interrupt.

    `expect` is the last event seen: with it, a repeated answer cannot meet a later question.
    """
    found, body = await on_thread(call.session, session), body or Continuation()
    return _view(await _runner(request).resume(call, found, run, body.answer, body.expect))


def _runner(request: Request) -> Runner:
    runner: Runner = request.app.state.runner
    return runner


def _view(run: Run) -> RunView:
    return RunView(run.id, run.standing, run.started, run.events)
