"""The async API: the same methods, each run by one hop to the store's executor.

Cancelling a call lets a write that has started finish, so it is either whole or absent.
"""

import threading
import time
from collections.abc import Callable, Generator
from functools import partial, wraps
from typing import Any, ParamSpec, Self

from threadkeep._api.async_wrappers import AsyncWrapper, awaited, awaited_as, natively
from threadkeep._api.jobs import stop_event
from threadkeep._api.memory.memory import Memory
from threadkeep._api.sessions.handover import AsyncHandovers
from threadkeep._api.sessions.lease import Lease
from threadkeep._api.sessions.session import Session
from threadkeep._api.sessions.state import State
from threadkeep._api.store import Store, open
from threadkeep._context.explain import Context, load_prices
from threadkeep._errors import LeaseError
from threadkeep._providers.anthropic import memory_tool
from threadkeep._storage import clock
from threadkeep._threads import Executor


class AsyncMemory(AsyncWrapper[Memory]):
    """A Memory, awaited."""

    def __repr__(self) -> str:
        return repr(self._sync)

    remember = awaited(Memory.remember)
    recall = awaited(Memory.recall)
    preview = awaited(Memory.preview)
    list = awaited(Memory.list)
    get = awaited(Memory.get)
    correct = awaited(Memory.correct)
    retire = awaited(Memory.retire)
    restore = awaited(Memory.restore)
    forget = awaited(Memory.forget)
    forget_session = awaited(Memory.forget_session)
    forget_all = awaited(Memory.forget_all)
    export = awaited(Memory.export)
    reindex = awaited(Memory.reindex)
    learn = natively(Memory._learn, Memory.learn)
    instructions = awaited(Memory.instructions)
    proposals = awaited(Memory.proposals)
    approve = awaited(Memory.approve)
    deny = awaited(Memory.deny)
    rollback = awaited(Memory.rollback)
    tools = awaited(Memory.tools)
    restore_file = awaited(Memory.restore_file)
    file_command = awaited(Memory.file_command)

    async def anthropic_tool(self) -> Any:
        """Anthropic's memory tool on this scope's files, for the async client's `tool_runner`."""
        return await self._in_executor(lambda: memory_tool.async_tool(self.file_command))


P = ParamSpec("P")


def _with_prices(context: Context, executor: Executor) -> Context:
    load_prices(context)  # or the first explain() would load them on the event loop
    return context


class AsyncState(AsyncWrapper[State]):
    """`session.state`, with methods in place of subscripts."""

    async def get(self, key: str, default: Any = None) -> Any:
        return await self._in_executor(lambda: self._sync.get(key, default))

    async def set(self, key: str, value: Any) -> None:
        await self._in_executor(lambda: self._sync.__setitem__(key, value))

    async def delete(self, key: str) -> None:
        """Raises KeyError if there is no such key."""
        await self._in_executor(lambda: self._sync.__delitem__(key))

    async def keys(self) -> list[str]:
        return await self._in_executor(lambda: list(self._sync))

    update = awaited(State.update)
    pop = awaited(State.pop)
    popitem = awaited(State.popitem)
    setdefault = awaited(State.setdefault)
    clear = awaited(State.clear)
    items = awaited(State.items)
    values = awaited(State.values)
    modify = awaited(State.modify)
    snapshot = awaited(State.snapshot)


class AsyncSession(AsyncWrapper[Session], AsyncHandovers):
    """A Session, awaited."""

    def __repr__(self) -> str:
        return repr(self._sync)

    @property
    def id(self) -> str:
        return self._sync.id

    @property
    def user(self) -> str | None:
        return self._sync.user

    @property
    def app(self) -> str | None:
        return self._sync.app

    @property
    def private(self) -> bool:
        return self._sync.private

    @property
    def state(self) -> AsyncState:
        return AsyncState(self._sync.state, self._executor)

    async def head(self) -> int:
        return await self._in_executor(lambda: self._sync.head)

    async def fork(self, id: str, *, at: int | None = None) -> "AsyncSession":
        return AsyncSession(
            await self._in_executor(lambda: self._sync.fork(id, at=at)), self._executor
        )

    def lease(
        self, *, ttl: clock.Duration = 60, wait: clock.Duration = 0, renew: bool = True
    ) -> "AsyncLease":
        """Await it, or use it in `async with`."""
        return AsyncLease(self, partial(self._sync.lease, ttl=ttl, renew=renew), wait)

    info = awaited(Session.info)
    describe = awaited(Session.describe)
    forks = awaited(Session.forks)
    append = awaited(Session.append)
    messages = awaited(Session.messages)
    history = awaited(Session.history)
    export = awaited(Session.export)
    entries = awaited(Session.entries)
    context = awaited_as(Session.context, _with_prices)
    read = awaited(Session.read)
    pin = awaited(Session.pin)
    note = awaited(Session.note)
    pins = awaited(Session.pins)
    notes = awaited(Session.notes)
    replace = awaited(Session.replace)
    withdraw = awaited(Session.withdraw)
    rewind = awaited(Session.rewind)
    head_behind = awaited(Session.head_behind)
    usage = awaited(Session.usage)
    turns = awaited(Session.turns)
    fold = natively(Session._fold, Session.fold)
    folds = awaited(Session.folds)
    undo_fold = awaited(Session.undo_fold)
    compact = natively(Session._compact, Session.compact)
    subagents = awaited(Session.subagents)
    delegated_by = awaited(Session.delegated_by)
    pending = awaited(Session.pending)
    approve = awaited(Session.approve)
    deny = awaited(Session.deny)
    settle = awaited(Session.settle)


class AsyncLease:
    """A Lease, awaited."""

    session: AsyncSession

    def __init__(
        self, session: AsyncSession, take: Callable[[], Lease[Session]], wait: clock.Duration
    ) -> None:
        self._executor = session._executor
        self._take = take
        self._wait = clock.read_duration(wait, "wait") / clock.SECOND
        self._lease: Lease[Session] | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self._acquire().__await__()

    async def __aenter__(self) -> AsyncSession:
        return (await self).session

    async def __aexit__(self, *exception: object) -> None:
        await self.release()

    async def renew(self) -> None:
        if self._lease is None:
            raise LeaseError("The lease was never taken. Await it first.")
        await self._executor.run(self._lease.renew)

    async def release(self) -> None:
        import asyncio

        if self._lease is not None:
            # Shielded, since a release that was cancelled before it began would renew for ever.
            await asyncio.shield(self._executor.run(self._lease.release))

    async def _acquire(self) -> Self:
        import asyncio

        # The wait is spent here: waiters asleep in the executor could starve the holder.
        deadline = time.monotonic() + self._wait
        while self._lease is None:
            try:
                self._lease = await self._executor.run(self._take, undo=Lease.release)
            except LeaseError:
                if time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(0.1)
        self.session = AsyncSession(self._lease.session, self._executor)
        return self


class AsyncStore(AsyncWrapper[Store]):
    """A Store, awaited. Get one from `threadkeep.open_async`."""

    def __init__(self, connect: Callable[[], Store]) -> None:
        self._executor = Executor()
        self._connect = connect
        self._opening = threading.Lock()
        self._opened: Store | None = None
        self._closed = False

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._in_executor(self._target)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        if not self._closed:
            await self._in_executor(self._close)

    async def work(self, stop: threading.Event | None = None) -> None:
        """Be a worker, until `stop` is set or the call is cancelled."""
        import asyncio

        stop = stop_event(stop)
        working = asyncio.ensure_future(self._in_executor(lambda: self._target().work(stop)))
        try:
            await asyncio.shield(working)
        finally:
            stop.set()

    def _target(self) -> Store:
        with self._opening:
            if self._opened is None:
                self._opened = self._connect()
            return self._opened

    def _close(self) -> None:
        with self._opening:
            self._closed = True
            self._executor.close()
            if self._opened:
                self._opened.close()

    session = awaited_as(Store.session, AsyncSession)
    sessions = awaited(Store.sessions)
    search = awaited(Store.search)
    usage = awaited(Store.usage)
    apps = awaited(Store.apps)
    resume = awaited_as(Store.resume, AsyncSession)
    verify = awaited(Store.verify)
    pending = awaited(Store.pending)
    resumable = awaited(Store.resumable)
    drain = awaited(Store.drain)
    jobs = awaited(Store.jobs)
    job_kinds = awaited(Store.job_kinds)
    retry_jobs = awaited(Store.retry_jobs)
    memory = awaited_as(Store.memory, AsyncMemory)
    prune = awaited(Store.prune)
    retention = awaited(Store.retention)
    set_retention = awaited(Store.set_retention)
    delete = awaited(Store.delete)
    erase = awaited(Store.erase)
    export = awaited(Store.export)
    export_tables = awaited(Store.export_tables)
    import_transcripts = awaited(Store.import_transcripts)
    copy = awaited(Store.copy)
    backup = awaited(Store.backup)
    check = awaited(Store.check)
    stats = awaited(Store.stats)
    ping = awaited(Store.ping)
    issue_token = awaited(Store.issue_token)
    tokens = awaited(Store.tokens)
    issue_service_token = awaited(Store.issue_service_token)
    revoke_token = awaited(Store.revoke_token)


def _opener(open_store: Callable[P, Store]) -> Callable[P, AsyncStore]:
    @wraps(open_store, assigned=())
    def open_async(*args: P.args, **kwargs: P.kwargs) -> AsyncStore:
        """As `threadkeep.open`. Await it, or use it in `async with`."""
        return AsyncStore(partial(open_store, *args, **kwargs))

    return open_async


open_async = _opener(open)
