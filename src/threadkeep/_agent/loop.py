"""The agent's loop: read where the turn stands, do the next thing, log it, and read again.

A first run, a resume after a crash and a resume after an approval are all this same loop.
"""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from threadkeep._agent.calls import RunnableCall, Triage
from threadkeep._agent.drivers import Driver
from threadkeep._agent.events import Ending, Event, Reply
from threadkeep._agent.meter import Meter
from threadkeep._agent.settings import Settings
from threadkeep._agent.subagents.delegation import Delegation
from threadkeep._agent.tools.boundary import Boundary
from threadkeep._agent.turn import TurnState, read_closed_turn, read_turn, was_rewound
from threadkeep._api.aio import AsyncSession
from threadkeep._api.internals import log_of, resources_of, sync_of
from threadkeep._api.sessions.approvals import read_pending
from threadkeep._api.sessions.lost_calls import note_lost_calls
from threadkeep._api.sessions.requests import prepare, spec_for
from threadkeep._errors import (
    ConflictError,
    ContextOverflowError,
    InputError,
    LeaseError,
    ModelError,
    NotFoundError,
    ThreadkeepError,
)
from threadkeep._log import edits
from threadkeep._log.calls import spending
from threadkeep._log.entries import Draft, Entry, Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._models.completion import BrokenStreamError, Completion
from threadkeep._models.tracing import agent_span
from threadkeep._plain import Json
from threadkeep._providers.errors import DamagedReplyError, refuses_thinking
from threadkeep._providers.parts import Usage
from threadkeep._storage.codec import pack_plain

_OVERFLOW_RETRIES = 3
_CUT_OFF_CALL_RETRIES = 2
_DAMAGED_REPLY_PAUSES = (0.2, 1.0)
_UNREPORTED = Usage(0, 0, unreported=1)

_logger = logging.getLogger("threadkeep")


async def run_agent(
    settings: Settings,
    driver: Driver,
    message: Record | None,
    key: str | None,
    streaming: bool,
    above: Meter | None = None,
) -> AsyncGenerator[Event, None]:
    """Run the loop under the session's lease. A subagent gets its parent's meter as `above`."""
    with agent_span(settings.name, driver.session.id) as span:
        async with driver.leased(settings.lease_ttl, settings.lease_wait) as session:
            run = AgentRun(settings, driver, session, streaming, above)
            async with aclosing(span.over(run.events(message, key))) as events:
                async for event in events:
                    yield event
    # Only now, so that a caller who stops reading at this event leaves no lease behind.
    yield Event("done", run.reply.text, reply=run.reply)


class AgentRun:
    """One call of run() or resume(), under the session's lease."""

    reply: Reply

    def __init__(
        self,
        settings: Settings,
        driver: Driver,
        session: AsyncSession,
        streaming: bool,
        above: Meter | None,
    ) -> None:
        self._settings = settings
        self._driver = driver
        self._storage = driver.runtime.storage
        self._session = session
        self._log = log_of(sync_of(session))
        self._resources = resources_of(sync_of(session))
        self._streaming = streaming
        self._steps = 0
        self._prompt_tokens = 0  # of the latest request, by estimate
        self._asked_at = 0  # the head that it was built from
        self._rewound = False  # while the model answered it
        self._cut_off_in_a_row = 0
        self._meter = Meter(settings.max_cost, above)
        self._out_of_tokens = False
        self._paused: dict[str, Delegation] = {}  # by their calls' digests

    async def events(self, message: Record | None, key: str | None) -> AsyncGenerator[Event, None]:
        settings = self._settings
        if answered := await self._storage(partial(self._begin, message, key)):
            await self._end(answered, _ending(answered))
            return
        while True:
            if self._paused:
                await self._storage(self._wake_answered)
            turn = await self._storage(partial(self._log.read, read_turn))
            boundary = await self._storage(partial(Boundary.of, self._log))
            calls = await self._storage(
                partial(Triage, self._session, settings.tools, turn, boundary, self._paused)
            )
            for event in calls.events:
                yield event
            if calls.jobs:
                async with aclosing(self._work(calls.jobs)) as results:
                    async for result in results:
                        yield result
            if calls.jobs or calls.wrote:
                continue

            if stop := self._why_stop(turn):
                await self._end(turn, stop)
                return
            async with aclosing(self._step(boundary)) as pieces:
                async for event in pieces:
                    yield event

    def _begin(self, message: Record | None, key: str | None) -> TurnState | None:
        """Log the message before all else. Gives its turn if `key` shows it to be an old one."""
        settings = self._settings
        spec_for(settings.model, settings.system, settings.provider_tools or None, settings.policy)
        self._spend(Usage(0, 0))  # so that the cost is None from the start if it cannot be known
        if settings.max_cost is not None and (model := next(settings.unpriced(), None)):
            raise InputError(
                f"max_cost needs the prices of {model}, which are not known. "
                "Give them with Agent(prices=Prices(input=…, output=…))."
            )
        note_lost_calls(sync_of(self._session), quote_arguments=False)
        if message is None:
            return None
        seq = self._resources.append(self._log, [_draft(message)], key=key)
        return None if key is None else self._log.read(lambda r: read_closed_turn(r, seq))

    async def _work(self, jobs: Sequence[RunnableCall]) -> AsyncGenerator[Event, None]:
        driver, meter = self._driver, self._meter
        resume = partial(run_agent, message=None, key=None, streaming=self._streaming, above=meter)
        delegations: list[Delegation] = []

        async def work(job: RunnableCall) -> AsyncGenerator[Event, None]:
            if job.tool.subagent:
                delegations.append(one := Delegation(job, job.tool.subagent, meter))
                async with aclosing(one.events(driver, resume)) as events:
                    async for event in events:
                        yield event
            elif result := await driver.call(job):
                yield result

        merged = driver.merge([*map(work, jobs)], self._settings.max_parallel)
        async with aclosing(merged):
            async for event in merged:
                yield event
        for one in delegations:
            if one.error:
                raise one.error
            if one.paused:
                self._paused[one.job.run.digest] = one

    def _wake_answered(self) -> None:
        """Unpause the subagents whose calls a person has decided, since no other run can."""
        self._paused = {call: one for call, one in self._paused.items() if not one.was_answered()}

    def _why_stop(self, turn: TurnState) -> Ending | None:
        if any(one.paused == "cost_limit" for one in self._paused.values()):
            return "cost_limit"
        if turn.blocked:
            return "pending"
        if not turn.wants_model or self._cut_off_in_a_row > _CUT_OFF_CALL_RETRIES:
            return _ending(turn)
        if self._steps >= self._settings.max_steps:
            return "step_limit"
        if self._meter.at_cost_limit:
            return "cost_limit"
        return "token_limit" if self._out_of_tokens else None

    async def _step(self, boundary: Boundary) -> AsyncGenerator[Event, None]:
        """Get one reply into the log, past overflows and damaged replies, if the budget allows."""
        settings, overflows, pauses = self._settings, 0, iter(_DAMAGED_REPLY_PAUSES)
        tools = [one for name, one in settings.definitions.items() if boundary.names(name)]
        tools += filter(boundary.admits, settings.provider_tools)
        thinking_refused = False
        while True:
            context = await prepare(
                self._driver.runtime,
                sync_of(self._session),
                settings.model,
                system=settings.system,
                tools=tools or None,
                policy=settings.policy,
                overflowed=overflows,
                thinking_refused=thinking_refused,
                prices=settings.profile.prices,
            )
            affords = partial(self._meter.affords, boundary, context.tokens)
            if boundary.budgets and not await self._storage(affords):
                self._out_of_tokens = True
                return
            self._prompt_tokens, self._asked_at = context.tokens, context.head
            try:
                async with aclosing(self._ask(context.request)) as pieces:
                    async for piece in pieces:
                        if isinstance(piece, Event):
                            yield piece
                        else:
                            completion = piece
            except ContextOverflowError:
                if overflows == _OVERFLOW_RETRIES:
                    raise
            except DamagedReplyError as error:
                await self._driver.commit(partial(self._record_broken, error))
                if (pause := next(pauses, None)) is None:
                    raise
                yield Event("retry", str(error))
                await self._driver.sleep(pause)
                continue
            except ModelError as error:
                if thinking_refused or not refuses_thinking(error):
                    raise
                thinking_refused = True
                yield Event("retry", "The provider refused earlier thinking, so it is left out.")
                continue
            else:
                keep = completion.stop != "overflowed" or overflows == _OVERFLOW_RETRIES
                await self._driver.commit(partial(self._record, completion, keep))
                if self._rewound:
                    yield Event("retry", "The message that this answers was withdrawn.")
                if keep:
                    return
            overflows += 1
            yield Event("retry", "The model's window overflowed, so the request is being reduced.")

    async def _ask(self, request: Json) -> AsyncGenerator[Event | Completion, None]:
        runtime, model = self._driver.runtime, self._settings.model
        arrived: list[Record] = []
        try:
            if not self._streaming:
                yield await runtime.complete(model, request)
                return
            stream = runtime.stream(model, request, on_leaving=arrived.append)
            async with aclosing(stream) as pieces:
                async for piece in pieces:
                    yield piece if isinstance(piece, Completion) else Event(piece.kind, piece.text)
        except BaseException as error:
            if not isinstance(error, Exception):  # the caller has left, and the provider bills
                await self._driver.commit(partial(self._record_left, next(iter(arrived), None)))
            raise

    def _record_left(self, arrived: Record | None) -> None:
        """Log what had arrived of a reply when the caller left. Its calls never run."""
        usage = (arrived and arrived.usage) or _UNREPORTED
        try:
            if arrived and arrived.message.parts:
                self._log_reply(arrived, keep=True)
            else:
                spending.record_call(self._log, "abandoned reply", self._settings.profile, usage)
        except ThreadkeepError as error:  # raising it would swallow a cancellation
            _logger.warning("An unfinished reply could not be stored: %s", error)
        self._spend(usage)

    def _record(self, completion: Completion, keep: bool) -> None:
        try:
            self._log_reply(completion.record, keep)
        except (ConflictError, NotFoundError):  # nothing was written, but the provider bills
            spending.record_call(self._log, "lost reply", self._settings.profile, completion.usage)
            raise
        self._steps += 1
        whole = completion.stop not in ("cut_off", "overflowed")
        self._cut_off_in_a_row = 0 if whole or not keep else self._cut_off_in_a_row + 1
        self._spend(completion.usage)

    def _log_reply(self, record: Record, keep: bool) -> None:
        """One that is not kept, or whose question is gone, was paid for: it is logged withdrawn."""
        draft, self._rewound = _draft(replace(record, by_agent=True)), False
        if keep:
            try:
                self._resources.append(self._log, [draft], expect=self._asked_at)
                return
            except LeaseError:
                raise
            except ConflictError:  # people edit without the lease
                self._rewound = self._log.read(lambda reader: was_rewound(reader, self._asked_at))
        if keep and not self._rewound:
            self._resources.append(self._log, [draft])
        else:
            self._log.decide(lambda reader: ([draft, _withdrawal_of_next(reader)], None))

    def _record_broken(self, error: DamagedReplyError) -> None:
        usage = (isinstance(error, BrokenStreamError) and error.record.usage) or _UNREPORTED
        spending.record_call(self._log, "broken reply", self._settings.profile, usage)
        self._spend(usage)

    def _spend(self, usage: Usage) -> None:
        cost = self._settings.cost(usage)
        at_most = self._settings.most_cost(usage, self._prompt_tokens) if cost is None else cost
        self._meter.add(usage, cost, at_most)

    async def _end(self, turn: TurnState, stop: Ending) -> None:
        pending = await self._storage(partial(read_pending, self._log))
        meter, text = self._meter, "" if self._rewound else turn.text
        self.reply = Reply(text, stop, pending, meter.usage, meter.cost, self._steps)


def _ending(turn: TurnState) -> Ending:
    return "finished" if turn.stop == "wants_tools" or turn.stop == "paused" else turn.stop


def _draft(record: Record) -> Draft:
    return Draft(Kind.MESSAGE, pack_plain(record.body()), is_reply=record.is_reply)


def _withdrawal_of_next(reader: Reader) -> Draft:
    return edits.draft_edit(Entry(reader.upto + 1, Kind.MESSAGE, 0, b""), None)
