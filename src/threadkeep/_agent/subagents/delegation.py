"""A call that a subagent answers. Its progress is in the child's log, so it can always go on."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

from threadkeep._agent.calls import RunnableCall
from threadkeep._agent.drivers import Driver
from threadkeep._agent.events import Ending, Event, Reply
from threadkeep._agent.meter import Meter
from threadkeep._agent.settings import Settings
from threadkeep._agent.subagents.children import draft_brief, pass_pins_down, start_child
from threadkeep._agent.subagents.results import BadResultError, ResultFormat
from threadkeep._agent.tools.boundary import Boundary
from threadkeep._agent.turn import is_speech
from threadkeep._api.internals import log_of, resources_of
from threadkeep._api.sessions.approvals import read_pending
from threadkeep._api.sessions.history import read_records
from threadkeep._api.sessions.session import Session
from threadkeep._errors import (
    BudgetError,
    ContextOverflowError,
    InputError,
    NotFoundError,
    ThreadkeepError,
)
from threadkeep._handover.schema.packet import Packet
from threadkeep._log import delegations
from threadkeep._log.entries import Draft
from threadkeep._log.permissions import Permissions
from threadkeep._log.reader import Reader
from threadkeep._log.tools.ledger import Ledger

Resume = Callable[[Settings, Driver], AsyncGenerator[Event, None]]

_CORRECTIONS = 2
_ENDINGS = {
    "cut_off": "its reply was cut off",
    "refused": "its model refused",
    "overflowed": "its model's window overflowed",
    "step_limit": "it reached its step limit",
    "cost_limit": "it reached its cost limit",
    "token_limit": "the token budget is spent",
}


@dataclass(frozen=True, slots=True)
class Subagent:
    """An agent that serves as a tool, with the format of its answer and its permissions."""

    settings: Settings
    result: ResultFormat
    permissions: Permissions | None
    packet: Packet | Callable[[Session], Packet] | bool = False

    def packet_for(self, parent: Session) -> Packet | None:
        if isinstance(self.packet, bool):
            return parent.handover() if self.packet else None
        packet = self.packet(parent) if callable(self.packet) else self.packet
        if not isinstance(packet, Packet):
            raise InputError(f"A subagent's packet function returned {packet!r:.60}, not a Packet.")
        return packet


class Delegation:
    """One call of a subagent. If it ends with no result, `paused` or `error` says why."""

    def __init__(self, job: RunnableCall, subagent: Subagent, meter: Meter) -> None:
        self.job = job
        self.paused: Ending | None = None
        self.error: ThreadkeepError | None = None
        self._subagent = subagent
        self._meter = meter  # the parent's
        self._asked: tuple[Session, set[str]] | None = None  # the child, and what it waits for

    def was_answered(self) -> bool:
        """Whether a person has decided something since the child paused."""
        if self._asked is None:
            return False
        child, ids = self._asked
        try:
            return bool(ids - {one.id for one in read_pending(log_of(child))})
        except NotFoundError:
            return True  # it was deleted

    async def events(self, driver: Driver, resume: Resume) -> AsyncGenerator[Event, None]:
        storage, run = driver.runtime.storage, self.job.run
        child = await storage(self._enter)
        if self.job.refusal:
            yield self.job.refusal
        try:
            while child:
                async with aclosing(resume(self._subagent.settings, driver.on(child))) as events:
                    async for inner in events:
                        yield Event("subagent", name=run.name, call_id=run.call_id, inner=inner)
                assert inner.reply is not None
                if result := await storage(partial(self._conclude, child, inner.reply)):
                    yield result
                if result or self.paused:
                    return
        except (BudgetError, ContextOverflowError) as error:  # no retry would cure these
            yield await storage(partial(self._fail, str(error)))
        except ThreadkeepError as error:
            # Raised once the other calls have ended, so that none is cut short by it.
            self.error = error

    def _enter(self) -> Session | None:
        """Find or start the child's session, and then log the start. None if the call changed."""
        job, log = self.job, log_of(self.job.session)
        if job.run.child:
            child = delegations.own_child(log, job.run.child)
        elif job.is_allowed():
            permissions = Boundary.of(log).for_child(self._subagent.permissions)
            instruction = self._subagent.result.instruction
            packet = self._subagent.packet_for(job.session)
            new = start_child(log, job.run, job.bound["task"], instruction, permissions, packet)

            def start(ledger: Ledger) -> None:
                ledger.start(replace(job.run, child=new.key), log.lease)
                ledger.drafts.append(delegations.draft_child(new))

            child = new if job.commit(start) else None
        else:
            child = None
        if child is None:
            return None
        pass_pins_down(log, child)
        return Session(child, resources_of(job.session))

    def _conclude(self, child: Session, reply: Reply) -> Event | None:
        if reply.stop == "pending" or (reply.stop == "cost_limit" and self._meter.at_cost_limit):
            self.paused = reply.stop
            self._asked = child, {one.id for one in reply.pending}
            return None
        if reply.stop != "finished":
            return self._fail(f"{_ENDINGS[reply.stop]}.")
        format = self._subagent.result
        try:
            result = format.check(reply.text)
        except BadResultError as error:
            if log_of(child).decide(partial(_correction, f"{error}\n{format.instruction}")):
                return None
            return self._fail(f"its answer does not fit the declared format.\n{error}")
        return self.job.finish(result, is_error=False)

    def _fail(self, why: str) -> Event:
        text = f"The subagent may have done part of the work, but gave no result: {why}"
        return self.job.finish(text, is_error=True)


def _correction(faults: str, reader: Reader) -> tuple[list[Draft], bool]:
    if sum(is_speech(record.message) for _, record in read_records(reader)) > _CORRECTIONS:
        return [], False
    text = f"That is no valid result.\n{faults}\nDo not repeat the work."
    return [draft_brief(text)], True
