"""Decides what becomes of each tool call, and runs it between two commits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from threadkeep._agent.cache import Slot
from threadkeep._agent.events import Event
from threadkeep._agent.schemas import BadArgumentsError
from threadkeep._agent.tools import Tool, ToolContext, logger, result_text
from threadkeep._agent.turn import Turn, read_turn
from threadkeep._api.aio import AsyncSession
from threadkeep._api.approvals import idempotency_key
from threadkeep._api.session import Session
from threadkeep._context.wording import UNKNOWN_OUTCOME
from threadkeep._log.tool_runs import Ledger, ToolRun, fingerprint
from threadkeep._models.tracing import Span

_AWAITING = (
    "[This call has not run: it waits for a person's approval. Its outcome will follow. "
    "Do not call it again.]"
)
_DUPLICATE = "Not run: the same call, made earlier, still waits for a person. Do not call it again."
_CUT_OFF = (
    "Not run: your reply was cut off, so the call may be incomplete. Call again with less input."
)
_NOT_WHOLE = {"cut_off": _CUT_OFF, "overflowed": _CUT_OFF, "refused": "Not run: it was refused."}


class Job:
    """A call that may run. Its start is committed before the tool runs, and its result after."""

    def __init__(self, session: Session, run: ToolRun, tool: Tool, bound: dict[str, Any]) -> None:
        self.run = run
        self.tool = tool
        self.bound = bound
        self.cached: str | None = None
        self._session = session
        self._slot: Slot | None = None

    def start(self) -> bool:
        """False if the call or its decision has changed, and the tool must not run."""
        log, tool = self._session._log, self.tool
        if tool.cache:
            self._slot = Slot(log, tool.identity, self.run.arguments, tool.cache)
            self.cached = self._slot.get()
        return _if_unchanged(
            self._session, self.run, lambda ledger: ledger.start(self.run, log.lease)
        )

    def succeed(self, value: object) -> Event:
        text = result_text(value)
        event = self._finish(text, is_error=False)
        if self._slot and self.cached is None:
            self._slot.put(text)
        return event

    def fail(self, error: Exception, span: Span) -> Event:
        span.fail(type(error).__name__)
        logger.info("The tool %s raised an exception", self.tool.name, exc_info=error)
        return self._finish(f"{type(error).__name__}: {error}", is_error=True)

    def _finish(self, text: str, *, is_error: bool) -> Event:
        def settle(ledger: Ledger) -> None:
            # It is gone if its message was withdrawn, or a person settled it in the meantime.
            for run in list(ledger.runs.values()):
                if run.digest == self.run.digest:
                    ledger.settle(run, text, is_error=is_error)

        self._session._update_runs(settle)
        return _event("tool_result", self.run, text, is_error)


@dataclass
class Triage:
    """Goes through a turn's calls. What needs no tool to run is committed on the way."""

    session: AsyncSession
    tools: Mapping[str, Tool]
    turn: Turn
    events: list[Event] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    wrote: bool = False

    def __post_init__(self) -> None:
        self._log = self.session._sync._log
        for run in self.turn.runs:
            self._continue(run)
        for run in self.turn.fresh:
            self._take_up(run)

    def _continue(self, run: ToolRun) -> None:
        tool = self.tools.get(run.name)
        if run.status == "denied":
            reason = f" The reason: {run.reason}" if run.reason else ""
            self._refuse(run, f"Not run: a person denied this call.{reason}")
        elif run.status == "approved" or (run.status == "started" and tool and tool.idempotent):
            self._review(run, may_ask=False)
        elif self.turn.user_spoke and not run.deferred:
            text = UNKNOWN_OUTCOME if run.status == "started" else _AWAITING
            self._commit(run, lambda ledger: ledger.defer(run, text))
        elif run.seq <= self._log.meta.base:
            # A fork makes the run its own, which also lists it in the store's index.
            self._commit(run, lambda ledger: ledger.record(run))

    def _take_up(self, run: ToolRun) -> None:
        waiting = (other for other in self.turn.runs if other.deferred)
        if reason := _NOT_WHOLE.get(self.turn.stop):
            self._refuse(run, reason)
        elif any(_content(other) == _content(run) for other in waiting):
            self._refuse(run, _DUPLICATE)
        else:
            self._review(run, may_ask=True)

    def _review(self, run: ToolRun, *, may_ask: bool) -> None:
        """The one gate before every run of a tool, with the arguments that it would get."""
        tool = self.tools.get(run.name)
        if tool is None:
            self._refuse(run, f"There is no such tool. Use one of: {', '.join(self.tools)}.")
            return
        context = ToolContext(self.session._sync, self.session, run.call_id, idempotency_key(run))
        try:
            bound = tool.bind(run.arguments, context)
        except Exception as error:  # noqa: BLE001 (the caller's validators may raise anything)
            known = isinstance(error, BadArgumentsError)
            self._refuse(run, str(error) if known else f"Invalid arguments. {error!r}")
            return
        if may_ask and tool.needs_approval(bound):
            self._commit(run, lambda ledger: ledger.ask(run))
        else:
            self.events.append(_event("tool_call", run))
            self.jobs.append(Job(self.session._sync, run, tool, bound))

    def _refuse(self, run: ToolRun, text: str) -> None:
        if self._commit(run, lambda ledger: ledger.settle(run, text, is_error=True)):
            self.events += [_event("tool_call", run), _event("tool_result", run, text, True)]

    def _commit(self, run: ToolRun, change: Callable[[Ledger], object]) -> bool:
        self.wrote = True
        return _if_unchanged(self.session._sync, run, change)


def _if_unchanged(session: Session, run: ToolRun, change: Callable[[Ledger], object]) -> bool:
    """People decide and edit without the lease, so each commit checks that its run still stands."""

    def apply(ledger: Ledger) -> bool:
        standing = ledger.runs.values() if run.seq else read_turn(ledger.reader).fresh
        if not any((other.digest, other.seq) == (run.digest, run.seq) for other in standing):
            return False
        change(ledger)
        return True

    return session._update_runs(apply)


def _content(run: ToolRun) -> str:
    return fingerprint([run.name, run.arguments])


def _event(kind: Any, run: ToolRun, text: str = "", is_error: bool = False) -> Event:
    return Event(kind, text, run.name, run.call_id, run.arguments, is_error)
