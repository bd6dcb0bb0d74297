"""Decides what becomes of each tool call, and runs it between two commits."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

from threadkeep._agent.events import Event
from threadkeep._agent.tools.boundary import Boundary
from threadkeep._agent.tools.cache import CacheSlot
from threadkeep._agent.tools.functions import PreparedTool, ToolContext, logger
from threadkeep._agent.tools.results import result_parts, shown
from threadkeep._agent.tools.schemas import BadArgumentsError
from threadkeep._agent.turn import TurnState, read_turn
from threadkeep._api.aio import AsyncSession
from threadkeep._api.internals import log_of, sync_of, update_runs
from threadkeep._api.sessions.approvals import idempotency_key
from threadkeep._api.sessions.session import Session
from threadkeep._context.wording import UNKNOWN_OUTCOME
from threadkeep._errors import InputError, PermissionsError
from threadkeep._log import delegations
from threadkeep._log.tools.index import ToolRun
from threadkeep._log.tools.ledger import AttemptEnd, Ledger
from threadkeep._models.tracing import Span
from threadkeep._plain import fingerprint
from threadkeep._privacy.filter import mask_credentials
from threadkeep._providers.parts import Part, Text

_AWAITING = (
    "[This call has not run: it waits for a person's approval. Its outcome will follow. "
    "Do not call it again.]"
)
_DELEGATED = (
    "[The subagent has paused, and its outcome will follow. Do not call it again for this task.]"
)
_DUPLICATE = "Not run: the same call, made earlier, still waits for a person. Do not call it again."
_CUT_OFF = (
    "Not run: your reply was cut off, so the call may be incomplete. Call again with less input."
)
_NOT_WHOLE = {"cut_off": _CUT_OFF, "overflowed": _CUT_OFF, "refused": "Not run: it was refused."}


class RunnableCall:
    """A call that may run. Its start is committed before the tool runs, and its result after."""

    def __init__(
        self, session: Session, run: ToolRun, tool: PreparedTool, bound: dict[str, Any]
    ) -> None:
        self.run = run
        self.tool = tool
        self.bound = bound
        self.cached: str | None = None
        self.refusal: Event | None = None
        self.session = session
        self._slot: CacheSlot | None = None

    def is_allowed(self) -> bool:
        """Check permissions once more, since an earlier call may have made a symlink meanwhile."""
        try:
            Boundary.of(log_of(self.session)).require(self.tool, self.bound)
        except PermissionsError as error:
            self.refusal = _refuse(self.session, self.run, error)
            return False
        return True

    def start(self) -> bool:
        """Log the start. False means that the call, its decision or its permission has changed."""
        log, tool = log_of(self.session), self.tool
        if not self.is_allowed():
            return False
        if tool.cache:
            self._slot = CacheSlot(log, tool.identity, self.run.arguments, tool.cache)
            self.cached = self._slot.get()
        rerun_after = get_args(AttemptEnd) if tool.idempotent else ("decided", "edited")
        return _if_unchanged(self.session, self.run, partial(self._claim, log.lease, rerun_after))

    def _claim(
        self, lease: bytes | None, rerun_after: Collection[AttemptEnd], ledger: Ledger
    ) -> bool:
        if earlier := ledger.claim([self.run], lease, rerun_after):
            ledger.start(self.run, None)  # a framework has run it, so its outcome is unknown
        return earlier is None

    def commit(self, change: Callable[[Ledger], object]) -> bool:
        return _if_unchanged(self.session, self.run, change)

    def succeed(self, value: object) -> Event:
        parts = result_parts(value)
        event = self.finish(parts, is_error=False)
        if self._slot and self.cached is None and all(isinstance(part, Text) for part in parts):
            self._slot.put(event.text)
        return event

    def fail(self, error: Exception, span: Span) -> Event:
        span.fail(type(error).__name__)
        logger.info("The tool %s raised an exception", self.tool.name, exc_info=error)
        # Clients often quote the URL or the header that failed, with its password or key.
        return self.finish(mask_credentials(f"{type(error).__name__}: {error}"), is_error=True)

    def finish(self, result: str | list[Part], *, is_error: bool) -> Event:
        def settle(ledger: Ledger) -> None:
            # It is gone if its message was withdrawn, or a person settled it in the meantime.
            for run in list(ledger.runs.values()):
                if run.digest == self.run.digest:
                    ledger.settle(run, result, is_error=is_error)

        update_runs(self.session, settle)
        text = result if isinstance(result, str) else shown(result)
        return _event("tool_result", self.run, text, is_error)


@dataclass
class Triage:
    """Goes through a turn's calls. What needs no tool to run is committed on the way."""

    session: AsyncSession
    tools: Mapping[str, PreparedTool]
    turn: TurnState
    boundary: Boundary
    paused: Collection[str]  # the digests of calls whose subagents can go no further in this run
    events: list[Event] = field(default_factory=list)
    jobs: list[RunnableCall] = field(default_factory=list)
    wrote: bool = False

    def __post_init__(self) -> None:
        self._log = log_of(sync_of(self.session))
        for run in self.turn.runs:
            self._continue(run)
        for run in self.turn.fresh:
            self._take_up(run)

    def _continue(self, run: ToolRun) -> None:
        if run.status == "denied":
            reason = f" The reason: {run.reason}" if run.reason else ""
            self._refuse(run, f"Not run: a person denied this call.{reason}")
        elif run.status == "approved":
            self._review(run, may_ask=False)
        elif run.status == "started" and (job := self._again(run)):
            self._accept(job)
        elif self.turn.user_spoke and not run.deferred:
            text = UNKNOWN_OUTCOME if run.status == "started" else _AWAITING
            text = _DELEGATED if run.digest in self.paused else text
            self._commit(run, lambda ledger: ledger.defer(run, text))
        elif run.seq <= self._log.meta.base:
            # A fork makes the run its own.
            self._commit(run, lambda ledger: ledger.record(run))

    def _take_up(self, run: ToolRun) -> None:
        waiting = (other for other in self.turn.runs if other.deferred)
        if reason := _NOT_WHOLE.get(self.turn.stop):
            self._refuse(run, reason)
        elif any(_content(other) == _content(run) for other in waiting):
            self._refuse(run, _DUPLICATE)
        else:
            self._review(run, may_ask=True)

    def _again(self, run: ToolRun) -> RunnableCall | None:
        """Take up a started call, if that is safe. A refusal would wrongly say it had not run."""
        tool = self.tools.get(run.name)
        if delegations.own_child(self._log, run.child):
            if not (tool and tool.subagent):
                raise InputError(
                    f"{self._log.name} waits for the subagent {run.name}, which this agent lacks. "
                    "Resume it with an agent that has it."
                )
            # Its own calls are held to the boundary, so it may go on under any.
            job = RunnableCall(sync_of(self.session), run, tool, {})
            return None if run.digest in self.paused else job
        with suppress(BadArgumentsError, PermissionsError):
            return self._job(run) if tool and tool.idempotent and not tool.subagent else None
        return None

    def _review(self, run: ToolRun, *, may_ask: bool) -> None:
        try:
            job = self._job(run)
        except (BadArgumentsError, PermissionsError) as error:
            self._refuse(run, error)
            return
        if may_ask and job.tool.needs_approval(job.bound):
            self._commit(run, lambda ledger: ledger.ask(run))
        elif may_ask and self.turn.may_have_run and not job.tool.idempotent:
            self._commit(run, lambda ledger: ledger.start(run, None))  # so its outcome is unknown
        else:
            self._accept(job)

    def _job(self, run: ToolRun) -> RunnableCall:
        """Check a call's tool, arguments and permissions. Every run of a tool passes here."""
        self.boundary.require_named(run.name)
        tool = self.tools.get(run.name)
        if tool is None:
            known = ", ".join(filter(self.boundary.names, self.tools))
            advice = f"Use one of: {known}." if known else "Answer without tools."
            raise BadArgumentsError(f"There is no such tool. {advice}")
        context = ToolContext(
            sync_of(self.session), self.session, run.call_id, idempotency_key(run)
        )
        try:
            bound = tool.bind(run.arguments, context)
        except BadArgumentsError:
            raise
        except Exception as error:  # the caller's validators may raise anything
            raise BadArgumentsError(f"Invalid arguments. {error!r}") from error
        self.boundary.require(tool, bound)
        return RunnableCall(sync_of(self.session), run, tool, bound)

    def _accept(self, job: RunnableCall) -> None:
        self.events.append(_event("tool_call", job.run))
        self.jobs.append(job)

    def _refuse(self, run: ToolRun, why: str | Exception) -> None:
        self.wrote = True
        if result := _refuse(sync_of(self.session), run, why):
            self.events += [_event("tool_call", run), result]

    def _commit(self, run: ToolRun, change: Callable[[Ledger], object]) -> bool:
        self.wrote = True
        return _if_unchanged(sync_of(self.session), run, change)


def _refuse(session: Session, run: ToolRun, why: str | Exception) -> Event | None:
    """Answer a call without running it. One that has started keeps its unknown outcome."""
    fault = str(why).removesuffix(".") if isinstance(why, PermissionsError) else None
    text = f"Not run: this session's permissions refuse it: {fault}." if fault else str(why)
    if run.status == "started" or not _if_unchanged(
        session, run, lambda ledger: ledger.settle(run, text, is_error=True, refused=fault)
    ):
        return None
    if fault:
        # The reason quotes arguments, so it is kept only in the session, where erasure finds it.
        logger.warning("Refused a call of %.64r in %s", run.name, log_of(session).name)
    return _event("tool_result", run, text, True)


def _if_unchanged(session: Session, run: ToolRun, change: Callable[[Ledger], object]) -> bool:
    """Commit a change if the run still stands, since people decide and edit without the lease.

    Returns False if it does not stand, or if `change` returns False.
    """

    def apply(ledger: Ledger) -> bool:
        standing = ledger.runs.values() if run.seq else read_turn(ledger.reader, run.position).fresh
        if not any((other.digest, other.seq) == (run.digest, run.seq) for other in standing):
            return False
        return change(ledger) is not False

    return update_runs(session, apply)


def _content(run: ToolRun) -> str:
    return fingerprint([run.name, run.arguments])


def _event(kind: Any, run: ToolRun, text: str = "", is_error: bool = False) -> Event:
    return Event(kind, text, run.name, run.call_id, run.arguments, is_error)
