"""Nothing waits for a lock or a job that it does not need."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import apsw
import pytest

import threadkeep as tk
from tests.histories import user
from tests.server.kit import Threaded, ok
from tests.waiting import WAIT, until
from tests.workers.test_jobs import cause, listed, working
from threadkeep import _threads
from threadkeep._jobs import pace, queue, worker
from threadkeep._storage.sqlite import backend, scrubbing

WRITERS = _threads._THREADS + 8


@pytest.fixture
def locked(sqlite_url, monkeypatch):
    """A store with a session, and another program's connection. Waiting writers are noted."""
    with tk.open(sqlite_url) as store:
        store.session("read", user="mina").append(user("Hello."))
        for number in range(WRITERS):
            store.session(f"w{number}")
    waiting, step_aside = set(), backend.step_aside
    monkeypatch.setattr(backend, "_BUSY_SECONDS", 10 * WAIT)
    monkeypatch.setattr(
        backend, "step_aside", lambda: waiting.add(threading.get_ident()) or step_aside()
    )
    with closing(apsw.Connection(sqlite_url)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield SimpleNamespace(waiting=waiting, release=lambda: other.execute("COMMIT"))


def test_a_read_passes_writers_that_wait(sqlite_url, locked):
    with tk.open(sqlite_url) as store, ThreadPoolExecutor(2) as pool:
        writes = [pool.submit(store.session(f"w{n}").append, user("Hi.")) for n in range(2)]
        until(lambda: len(locked.waiting) == 2)
        assert store.session("read").messages() == [user("Hello.")]
        assert not any(write.done() for write in writes)
        locked.release()
        assert [write.result() for write in writes] == [1, 1]


def test_an_async_read_passes_more_writers_than_there_are_threads(sqlite_url, locked):
    async def main():
        async with tk.open_async(sqlite_url) as store:
            sessions = [await store.session(f"w{n}") for n in range(WRITERS)]
            writes = [asyncio.create_task(one.append(user("Hi."))) for one in sessions]
            await asyncio.sleep(0)
            assert await (await store.session("read")).messages() == [user("Hello.")]
            assert not any(write.done() for write in writes)
            locked.release()
            assert await asyncio.gather(*writes) == [1] * WRITERS

    asyncio.run(main())


def test_so_does_a_read_through_the_server(sqlite_url, locked):
    with tk.open(sqlite_url) as store, Threaded(store, None) as site:
        client, body = site.service(), {"message": user("Hi.")}
        with ThreadPoolExecutor(WRITERS) as pool:
            paths = (f"/v1/sessions/w{n}/messages" for n in range(WRITERS))
            writes = [pool.submit(client.post, path, json=body) for path in paths]
            until(lambda: len(locked.waiting) >= WRITERS or any(one.done() for one in writes))
            read = client.get("/v1/sessions/read/messages")
            passed = not any(write.done() for write in writes)
            locked.release()
        assert all(ok(write.result()) for write in writes)
        assert passed and "Hello." in read.text


def test_the_timeouts_of_waiting_writers_run_together(sqlite_url, locked, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(backend, "_BUSY_SECONDS", 30)
    monkeypatch.setattr(backend, "_STALL_SECONDS", -1)
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=backend.time.sleep)
    monkeypatch.setattr(backend, "time", clock)
    with tk.open(sqlite_url) as store, ThreadPoolExecutor(3) as pool:
        writes = [pool.submit(store.session(f"w{n}").append, user("Hi.")) for n in range(3)]
        until(lambda: len(locked.waiting) == 3)
        now[0] = 31
        assert all("stayed locked" in str(write.exception(WAIT)) for write in writes)


def test_a_read_passes_an_erasure_that_rewrites_nothing(sqlite_url, monkeypatch):
    read, empty_log = [], scrubbing._empty_log

    def read_meanwhile(*arguments):
        with ThreadPoolExecutor(1) as pool:
            read.append(pool.submit(kept.messages).result(WAIT))
        return empty_log(*arguments)

    with tk.open(sqlite_url) as store:
        (kept := store.session("kept", user="joon")).append(user("Hello."))
        store.session("gone", user="mina").append(user("Goodbye."))
        monkeypatch.setattr(scrubbing, "_empty_log", read_meanwhile)
        monkeypatch.setattr(scrubbing, "_vacuum", None)
        store.erase(user="mina")
    assert read == [[user("Hello.")]]


@pytest.fixture
def hang():
    yield (released := threading.Event()).wait
    released.set()


def test_a_job_that_hangs_holds_up_no_other(sqlite_url, hang, monkeypatch):
    monkeypatch.setattr(worker, "_HEAD_START_SECONDS", 0)
    monkeypatch.setattr(worker, "_SETTLE_SECONDS", 0)
    with tk.open(sqlite_url) as store:
        hung, _ = cause(store, "hung"), cause(store, "other")
        working(store, lambda claim: claim.slot == hung and hang()).wake()
        until(lambda: listed(store) == [("hung", "running", 1)])


def test_a_job_is_abandoned_at_its_deadline_unless_it_makes_progress(hang, monkeypatch):
    now = [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[0])
    monkeypatch.setattr(worker, "_DEADLINE_SECONDS", 0.03)
    for module in (worker, pace):
        monkeypatch.setattr(module, "time", clock)

    def steady(claim):
        for _ in range(5):
            now[0] += 0.02
            pace.made_progress()
            hang(0.02)

    def stuck(claim):
        now[0] += 0.04
        hang()

    with tk.open(":memory:", background=False) as store:
        cause(store)
        assert (working(store, steady).run_due(), store.jobs()) == (1, [])
        cause(store)
        working(store, stuck).run_due()
        assert listed(store) == [("s", "waiting", 1)] and "abandoned" in store.jobs()[0].error


@pytest.mark.parametrize(
    "error", [asyncio.CancelledError, SystemExit, KeyboardInterrupt, GeneratorExit]
)
def test_the_worker_outlives_whatever_a_job_raises(sqlite_url, error):
    def handler(claim):
        if claim.slot == bad:
            raise error

    with tk.open(sqlite_url) as store:
        bad = cause(store, "bad")
        working(store, handler).wake()
        until(lambda: any(error.__name__ in (job.error or "") for job in store.jobs()))
        cause(store, "good")
        working(store, handler).wake()
        until(lambda: [job.session for job in store.jobs()] == ["bad"])


def test_the_worker_outlives_a_fault_in_the_queue(sqlite_url, monkeypatch):
    faults, due = [OSError()], queue.due

    def faulty(*arguments):
        if faults:
            raise faults.pop()
        return due(*arguments)

    monkeypatch.setattr(queue, "due", faulty)
    monkeypatch.setattr(worker, "_POLL_SECONDS", 0.01)
    with tk.open(sqlite_url) as store:
        cause(store)
        working(store).wake()
        until(lambda: not store.jobs())
