"""Starts and resumes runs in this process, and follows those of any process."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from threadkeep import AsyncSession, ConflictError, LeaseError, Session, ThreadkeepError
from threadkeep._server.http.encoding import encode
from threadkeep._server.http.errors import HttpError, describe
from threadkeep._server.runs.hosts import Host, Step, Task
from threadkeep._server.runs.journal import Event, Journal, Run, Status, run_id
from threadkeep._server.service import Call, Service
from threadkeep._server.settings import RUNS_A_USER
from threadkeep._threads import Executor

_BATCH_SECONDS = 0.04
_POLL_SECONDS = (0.03, 0.25)
_BEATS_A_TTL = 10
_KEEP_ALIVE_SECONDS = 15
_BROKEN_OFF = ("failed", "interrupted")


class Runner:
    def __init__(self, service: Service, host: Host) -> None:
        self._host = host
        self._settings = service.settings
        self._executor = Executor()
        self._in_executor = self._executor.run
        self._working: set[asyncio.Task[None]] = set()
        self._places: list[str | None] = []  # a run each; the user, if their own token began it
        service.metrics.runs.set_function(lambda: len(self._working))

    def journal(self, session: Session) -> Journal:
        return Journal(session, self._settings.run_ttl)

    async def start(
        self, call: Call, session: Session, given: dict[str, Any], key: str | None
    ) -> Run:
        """Start a run on `given`, the fields of a Task. A key that was used gives that run."""
        journal, id = self.journal(session), run_id(key)
        given = self._host.vet(call, given)
        task = Task(AsyncSession(session, self._executor), id, **given)
        steps = self._host.steps(task)
        while (earlier := await self._in_executor(partial(journal.find, id))) is None:
            await self._in_executor(session.info)  # or a deleted session would keep this looping
            latest = await self._require_idle(journal, but=id)
            if latest and latest.id == id:
                continue  # a repeat of this request got there first
            await self._host.admit(call, task, recovering=False)
            claim = partial(journal.begin, id, given, latest)
            if run := await self._launch(call, journal, claim, steps):
                return run
        if await self._in_executor(partial(journal.input, earlier)) != given:
            raise ConflictError("That key started a run with other input. Use a new key.")
        return earlier

    async def resume(
        self, call: Call, session: Session, id: str, answer: Any, expect: int | None
    ) -> Run:
        """Continue a run that has stopped. The numbers of its events go on too."""
        journal = self.journal(session)
        given = await self._in_executor(lambda: journal.input(journal.get(id))) or {}
        task = Task(AsyncSession(session, self._executor), id, **{**given, "answer": answer})
        steps = self._host.steps(task)
        while True:
            await self._in_executor(session.info)
            latest = await self._require_idle(journal)
            if latest is None or latest.id != id:
                raise ConflictError("A later run has followed this one. Resume that, or start one.")
            if expect not in (None, latest.events):
                raise ConflictError(f"The run is at event {latest.events}. Read its events first.")
            if answer is not None and latest.status == "done":
                raise ConflictError("The run is done, and waits for no answer.")
            # The claim fails if the run has moved since, so this holds for what is resumed.
            await self._host.admit(call, task, recovering=latest.standing in _BROKEN_OFF)
            claim = partial(journal.advance, latest, [("resumed", "{}")])
            if run := await self._launch(call, journal, claim, steps):
                return run

    async def follow(
        self, session: Session, id: str, after: int, *, inner: bool
    ) -> AsyncGenerator[str, None]:
        """Yield server-sent events from the store, so that none is seen that a kill could lose.

        Without `inner`, a subagent's events do not say what it did.
        """
        journal = self.journal(session)
        pause, sent = _POLL_SECONDS[0], time.monotonic()
        while run := await self._in_executor(partial(journal.find, id)):
            behind = run.events > after
            if behind and (events := await self._in_executor(partial(journal.events, id, after))):
                yield "".join(
                    f"id: {number}\nevent: {kind}\n"
                    f"data: {data if inner else _outer(kind, data)}\n\n"
                    for number, (kind, data) in events
                )
                after, pause, sent = events[-1][0], _POLL_SECONDS[0], time.monotonic()
                continue
            # DynamoDB may show a commit's record a moment before its events.
            if not behind and (status := run.standing) != "running":
                if status == "interrupted":
                    yield "event: interrupted\ndata: {}\n\n"
                return
            if time.monotonic() - sent > _KEEP_ALIVE_SECONDS:
                yield ": waiting\n\n"
                sent = time.monotonic()
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, _POLL_SECONDS[1])

    async def close(self) -> None:
        """Wait for the runs. Those that outlast the grace are interrupted, to be resumed."""
        if self._working:
            await asyncio.wait(self._working, timeout=self._settings.grace)
        for task in self._working:
            task.cancel()
        await asyncio.gather(*self._working, return_exceptions=True)
        self._executor.close()

    async def _require_idle(self, journal: Journal, but: str | None = None) -> Run | None:
        """Give the latest run. One that says it is running is watched until it moves or lapses."""
        first = await self._in_executor(journal.latest)
        run = first
        while run and run.standing == "running" and run.id != but:
            if run != first:
                raise LeaseError(f"Run {run.id} is at work in this session. Wait for it to end.")
            await asyncio.sleep(_POLL_SECONDS[1])
            run = await self._in_executor(journal.latest)
        return run

    async def _launch(
        self,
        call: Call,
        journal: Journal,
        claim: "partial[Run | None]",
        steps: AsyncGenerator[Step, None],
    ) -> Run | None:
        user = call.caller.token_user
        self._require_room(user)
        self._places.append(user)
        run = None
        try:
            run = await self._in_executor(claim)
        finally:
            if run is None:
                self._places.remove(user)
        if run:
            beat = self._settings.run_ttl / _BEATS_A_TTL
            task = asyncio.create_task(_Attempt(journal, run, self._executor, beat).work(steps))
            self._working.add(task)
            task.add_done_callback(self._working.discard)
            task.add_done_callback(lambda _: self._places.remove(user))
        return run

    def _require_room(self, user: str | None) -> None:
        if len(self._places) >= self._settings.max_runs:
            message = "The server has too many runs at work. Try again shortly."
        elif user is not None and self._places.count(user) >= RUNS_A_USER:
            message = f"This user has {RUNS_A_USER} runs at work. Wait for one to end."
        else:
            return
        raise HttpError(429, "rate_limited", message, {"Retry-After": "1"})


def _outer(kind: str, data: str) -> str:
    return encode(json.loads(data) | {"inner": None}).decode() if kind == "subagent" else data


class _Attempt:
    """One stretch of a run: a task takes the host's steps while another stores them in batches."""

    def __init__(self, journal: Journal, run: Run, executor: Executor, beat: float) -> None:
        self._journal = journal
        self._run: Run | None = run  # None once it is no longer ours
        self._in_executor = executor.run
        self._beat = beat
        self._waiting: list[Event] = []
        self._news = asyncio.Event()
        self._ending: Status = "interrupted"

    async def work(self, steps: AsyncGenerator[Step, None]) -> None:
        taking = asyncio.create_task(self._take(steps))
        storing = asyncio.create_task(self._store(taking))
        try:
            await asyncio.wait([storing])
        finally:
            # The signs of life go on while a tool that cannot be cancelled finishes.
            taking.cancel()
            await asyncio.wait([taking, storing])

    async def _take(self, steps: AsyncGenerator[Step, None]) -> None:
        try:
            async with aclosing(steps):
                async for step in steps:
                    self._waiting.append((step.kind, encode(step.data).decode()))
                    if step.status != "running":
                        self._ending = step.status
                        return  # before any wait, so that a client never sees it ahead of status
                    self._news.set()
        except Exception as error:  # noqa: BLE001 (it becomes the run's last event)
            failure = {"error": describe(error, trusted=False)[1]}
            self._waiting.append(("error", encode(failure).decode()))
            self._ending = "failed"
        finally:
            self._news.set()

    async def _store(self, taking: "asyncio.Task[None]") -> None:
        while self._run and self._run.status == "running":
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), self._beat)
            self._news.clear()
            ended = taking.done() or self._ending != "interrupted"
            batch, self._waiting = self._waiting, []
            status = self._ending if ended else "running"
            try:
                self._run = await self._in_executor(
                    partial(self._journal.advance, self._run, batch, status)
                )
            except ThreadkeepError as error:
                describe(error, trusted=False)  # logs it; the run lapses, and can be resumed
                return
            if not ended:
                await asyncio.sleep(_BATCH_SECONDS)
