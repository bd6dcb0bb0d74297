"""The async API has the same names, keeps storage off the loop, and cancels cleanly."""

import asyncio
import contextvars
import inspect
import threading

import pytest

import threadkeep as tk
from tests.histories import assistant, user
from tests.storage.faults import passes_in_a_fork
from tests.waiting import WAIT
from threadkeep._storage.sqlite.backend import SQLiteBackend

TWINS = [name for name in tk.__all__ if f"Async{name}" in tk.__all__]
# These give what is already in hand, so they stay properties.
NEED_NO_STORAGE = {"id", "user", "app", "private", "state", "scope", "name"}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def public(cls):
    return [name for name in dir(cls) if not name.startswith("_")]


@pytest.mark.parametrize("name", TWINS)
def test_every_public_method_has_an_awaited_twin(name):
    plain, awaited = getattr(tk, name), getattr(tk, f"Async{name}")
    faults = []
    for member in public(plain):
        original, twin = getattr(plain, member), getattr(awaited, member, None)
        if twin is None:
            faults.append(f"{member} is missing")
        elif not callable(original):
            if member not in NEED_NO_STORAGE and not inspect.iscoroutinefunction(twin):
                faults.append(f"{member} is not awaited")
        elif parameters(twin) != parameters(original):
            faults.append(f"{member} takes other arguments")
        elif not inspect.iscoroutinefunction(twin):
            returned = str(inspect.signature(twin).return_annotation)
            if not hasattr(getattr(tk, returned, None), "__await__"):
                faults.append(f"{member} is not awaited")
    assert faults == []


def test_the_twins_cover_the_main_objects():
    assert {"Store", "Session", "State", "Lease"} <= set(TWINS)
    assert parameters(tk.open_async) == parameters(tk.open)


def test_a_session_end_to_end(store_url):
    async def main():
        async with tk.open_async(store_url) as store:
            session = await store.session("s", user="mina")
            seqs = await asyncio.gather(*(session.append(user(str(n))) for n in range(10)))
            assert sorted(seqs) == list(range(1, 11))
            await session.state.set("step", (1, 2))
            fork = await session.fork("fork")
            await session.state.delete("step")
            assert (await session.state.keys(), await fork.state.get("step")) == ([], (1, 2))
            with pytest.raises(tk.ConflictError):
                await session.append(user("late"), expect=3)
            request = (await session.context("anthropic")).request
        with pytest.raises(tk.StorageError, match="closed"):
            await session.head()
        return request

    request = asyncio.run(main())
    with tk.open(store_url) as store:
        assert store.session("s").context("anthropic").request == request


class Watched(SQLiteBackend):
    """Notes which threads use it, and holds commits while `go` is clear."""

    def __init__(self):
        self.threads = set()
        self.committing, self.go = threading.Event(), threading.Event()
        self.go.set()
        super().__init__(":memory:")

    def _run(self, *arguments):
        self.threads.add(threading.current_thread())
        return super()._run(*arguments)

    def commit(self, operations):
        self.committing.set()
        assert self.go.wait(WAIT)
        return super().commit(operations)

    async def holding(self, call):
        """A task for the call, once that has reached its commit."""
        self.go.clear()
        self.committing.clear()
        task = asyncio.ensure_future(call)
        assert await asyncio.to_thread(self.committing.wait, WAIT)
        return task


def test_no_call_touches_storage_on_the_loop():
    backend = Watched()
    backend.threads.clear()

    async def main():
        async with tk.open_async(backend) as store:
            session = await store.session("s", user="mina")
            await session.append([user("hi"), assistant("hello"), user("more")])
            async with session.lease() as owned:
                await owned.state.update(step=1)
                await owned.replace(await owned.pin("Be kind."), "Be brief.")
            assert (await session.context("anthropic", model="claude-opus-5")).explain()
            assert repr(session) and session.id and session.user and session.state
            fork = await session.fork("fork")
            await asyncio.gather(fork.head(), fork.messages(), fork.entries(), fork.usage())
            await asyncio.gather(store.sessions(), store.jobs(), store.drain(), store.pending())

    asyncio.run(main())
    assert backend.threads
    assert all(thread.name.startswith("threadkeep") for thread in backend.threads)


def test_a_cancelled_write_settles_whole_before_the_cancellation_arrives():
    async def main():
        async with tk.open_async(backend := Watched()) as store:
            session = await store.session("s")
            task = await backend.holding(session.append([user("one"), user("two")]))
            for _ in range(3):
                task.cancel()
                assert await session.head() == 0  # the loop and the store go on meanwhile
                assert not task.done()
            backend.go.set()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await session.head() == 2

    asyncio.run(main())


def test_a_write_cancelled_before_it_starts_never_happens():
    async def main():
        async with tk.open_async(backend := Watched()) as store:
            sessions = [await store.session(str(n)) for n in range(40)]
            busy = [await backend.holding(session.append(user("hi"))) for session in sessions[:1]]
            busy += [asyncio.create_task(session.append(user("hi"))) for session in sessions[1:]]
            await asyncio.sleep(0)
            waiting = busy.pop()  # there are fewer threads than calls
            waiting.cancel()
            await asyncio.wait([waiting])
            backend.go.set()
            assert await asyncio.gather(*busy) == [1] * 39
            assert await sessions[-1].head() == 0

    asyncio.run(main())


def test_a_lease_taken_by_a_cancelled_call_is_given_back():
    async def main():
        async with tk.open_async(backend := Watched()) as store:
            session = await store.session("s")
            task = await backend.holding(session.lease())
            task.cancel()
            await asyncio.sleep(0)
            backend.go.set()
            await asyncio.wait([task])
            assert task.cancelled()
            async with session.lease() as owned:
                assert await owned.append(user("hi")) == 1

    asyncio.run(main())


def test_more_waiters_than_threads_do_not_starve_the_holder():
    async def main():
        async with tk.open_async(":memory:") as store:
            session = await store.session("s")

            async def turn():
                async with session.lease(wait=WAIT) as owned:
                    await owned.state.set("count", await owned.state.get("count", 0) + 1)

            await asyncio.gather(*(turn() for _ in range(40)))
            assert await session.state.get("count") == 40

    asyncio.run(main())


def test_a_callback_sees_the_callers_context_and_its_errors_arrive():
    request_id = contextvars.ContextVar("request_id")

    async def main():
        async with tk.open_async(":memory:") as store:
            state = (await store.session("s")).state
            request_id.set("r1")
            assert await state.modify("seen", lambda _: request_id.get()) == "r1"
            with pytest.raises(RuntimeError, match="StopIteration"):
                await state.modify("seen", lambda _: next(iter(())))

    asyncio.run(main())


def test_one_store_serves_several_loops_and_a_forked_child(sqlite_url):
    store = tk.open_async(sqlite_url)

    async def append():
        return await (await store.session("s")).append(user("hi"))

    assert asyncio.run(append()) == 1
    assert passes_in_a_fork(lambda: asyncio.run(append()))
    assert asyncio.run(append()) == 3
    asyncio.run(store.close())
