"""The job queue, driven by a handler that records what it is given."""

import threading

import pytest

import threadkeep as tk
from tests.histories import user
from tests.storage.faults import passes_in_a_fork
from tests.waiting import WAIT, until
from tests.workers.processes import CONTEXT, in_processes
from threadkeep._jobs import queue
from threadkeep._log.entries import Draft, Kind
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import pack
from threadkeep._storage.port import Delete, Put

KIND, RESULT = "test", b"result"


@pytest.fixture
def any_store(store_url):
    """With no background thread, which would race the test for its jobs."""
    with tk.open(store_url, background=False) as opened:
        yield opened


@pytest.fixture
def store():
    with tk.open(":memory:", background=False) as opened:
        yield opened


def cause(store, id="s", delay=0, *, debounce=False, expect=None):
    """Append a message, and queue a job in the same commit."""
    log = store.session(id)._log
    slot = queue.JobSlot(log.db, KIND, log.key)
    log.append(
        [Draft(Kind.MESSAGE, pack([2, user("hi"), 0]))],
        expect=expect,
        effects=lambda head: slot.enqueue(delay * clock.SECOND, debounce=debounce),
    )
    return slot


def working(store, handler=lambda claim: None):
    store._resources.worker.handlers[KIND] = handler
    return store._resources.worker


def listed(store):
    return [(job.session, job.state, job.attempts) for job in store.jobs()]


def failing(claim):
    raise ValueError("a user's words")


def test_a_job_is_queued_with_its_cause_or_not_at_all(any_store, monkeypatch):
    session = any_store.session("s")
    with pytest.raises(tk.ConflictError):
        cause(any_store, expect=5)
    assert (session.head, listed(any_store)) == (0, [])
    backend, commits = any_store._db.backend, []
    commit = backend.commit
    monkeypatch.setattr(backend, "commit", lambda batch: commits.append(batch) or commit(batch))
    cause(any_store)
    assert (len(commits), session.head, listed(any_store)) == (1, 1, [("s", "waiting", 0)])


@pytest.mark.parametrize(("debounce", "due"), [(False, 10), (True, 14)])
def test_causes_coalesce_into_one_delayed_job(any_store, skip_ahead, debounce, due):
    worker = working(any_store)
    for _ in range(3):
        cause(any_store, delay=10, debounce=debounce)
        skip_ahead(2)
    assert listed(any_store) == [("s", "waiting", 0)]
    skip_ahead(due - 6.5)
    assert worker.run_due() == 0
    skip_ahead(1)
    assert (worker.run_due(), worker.run_due()) == (1, 0)
    assert list(queue.listed(any_store._db)) == []


@pytest.mark.parametrize("jobs", [40, 400])
def test_the_queue_is_spread_and_still_runs_in_order_of_time(store, skip_ahead, jobs):
    ran = []
    worker = working(store, lambda claim: ran.append(claim.slot))
    slots = [cause(store, f"s{number}", delay=100 * (jobs - number)) for number in range(jobs)]
    used = [one for one in store._db.backend.partitions() if one.startswith(keys.QUEUE)]
    assert len(used) > 4
    skip_ahead(100 * (jobs - 10) + 50)
    worker.run_due()
    assert ran == slots[:9:-1]


def test_a_look_at_a_short_queue_reads_each_partition_once(store, monkeypatch):
    cause(store, delay=100)
    backend, scans = store._db.backend, []
    scan = backend.scan
    monkeypatch.setattr(backend, "scan", lambda *a, **k: scans.append(a[0]) or scan(*a, **k))
    assert list(queue.due(store._db, ["a", "b", KIND])) == []
    assert scans == [*keys.QUEUES]


def test_jobs_that_an_older_release_queued_are_run(store_url):
    with tk.open(store_url, background=False) as store:
        for number in range(3):
            slot = cause(store, f"s{number}")
            partition, key = slot.pointer(slot.read().listed)
            store._db.commit([Delete(partition, key), Put(keys.QUEUE, key, keys.PRESENT)])
    with tk.open(store_url, background=False) as store:
        assert store.check().ok
        assert working(store).run_due() == 3
        assert list(store._db.scan(keys.QUEUE, b"")) == []


def test_a_cause_during_a_run_brings_one_more_run_at_its_earliest_time(any_store, skip_ahead):
    states = []

    def handler(claim):
        states.append(listed(any_store))
        for delay in (0, 3600) if len(states) == 1 else ():
            cause(any_store, delay=delay)

    worker = working(any_store, handler)
    cause(any_store)
    for _ in range(3):
        worker.run_due()
    assert states == [[("s", "running", 1)]] * 2


def test_retries_back_off_and_end_in_a_visible_failure(any_store, skip_ahead, caplog):
    worker = working(any_store, failing)
    cause(any_store)
    assert worker.run_due() == 1
    for pause in (2, 8, 32, 128):
        cause(any_store)  # does not shorten the pause
        skip_ahead(pause - 0.5)
        assert worker.run_due() == 0
        skip_ahead(0.5)
        assert worker.run_due() == 1
    skip_ahead(10**6)
    assert worker.run_due() == any_store.drain() == 0
    assert listed(any_store) == [("s", "failed", 5)]
    assert any_store.jobs()[0].error == "ValueError: a user's words"
    assert "ValueError" in caplog.text
    assert "words" not in caplog.text

    working(any_store)
    assert (any_store.retry_jobs(), any_store.drain(), any_store.jobs()) == (1, 1, [])


def test_a_cause_during_the_last_attempt_is_not_lost(store):
    working(store, failing)
    cause(store)
    for _ in range(queue.MOST_ATTEMPTS - 1):
        store.drain()
    working(store, lambda claim: failing(cause(store)))
    store.drain()
    assert listed(store) == [("s", "waiting", 0)]


def test_drain_ignores_delays_and_passes_over_a_failure(store):
    bad = cause(store, "bad")
    cause(store, "good", delay=3600)
    working(store, lambda claim: claim.slot == bad and failing(claim))
    assert store.drain() == 1
    assert listed(store) == [("bad", "waiting", 1)]


@pytest.mark.every_backend
def test_a_worker_that_stalled_cannot_commit_its_result(any_store, skip_ahead):
    slot = cause(any_store)
    stalled = queue.claim(slot, slot.read().listed, 60 * clock.SECOND)

    def take_over(claim):
        with pytest.raises(tk.LeaseError):
            stalled.commit([Put(slot.home, RESULT, b"old")])
        claim.commit([Put(slot.home, RESULT, b"new")])

    worker = working(any_store, take_over)
    assert worker.run_due() == 0
    skip_ahead(61)
    assert worker.run_due() == 1
    with pytest.raises(tk.LeaseError):
        stalled.commit([Put(slot.home, RESULT, b"old")])
    assert any_store._db.get(slot.home, RESULT) == b"new"


def test_a_job_that_keeps_killing_its_worker_fails(store, skip_ahead):
    slot = cause(store)
    for _ in range(queue.MOST_ATTEMPTS):
        assert queue.claim(slot, slot.read().listed, clock.SECOND)
        skip_ahead(2)
    assert working(store).run_due() == 0
    assert [(job.state, "died" in job.error) for job in store.jobs()] == [("failed", True)]


def test_a_damaged_job_holds_up_no_other(store, caplog):
    damaged, _ = cause(store, "damaged"), cause(store, "whole")
    store._db.backend.commit([Put(damaged.home, keys.JOB + KIND.encode(), b"rubbish")])
    worker = working(store)
    assert (worker.run_due(), worker.run_due()) == (1, 0)
    assert caplog.text.count("threadkeep check") == 1


def _hang_in_a_job(url):
    with tk.open(url, background=False) as store:
        working(store, lambda claim: threading.Event().wait(WAIT)).run_due()


def test_the_job_of_a_killed_worker_runs_again(store_url, any_store, skip_ahead):
    cause(any_store)
    process = CONTEXT.Process(target=_hang_in_a_job, args=(store_url,))
    process.start()
    try:
        until(lambda: listed(any_store) == [("s", "running", 1)])
    finally:
        process.kill()
        process.join()
    worker = working(any_store)
    assert worker.run_due() == 0
    skip_ahead(WAIT + 61)
    assert (worker.run_due(), any_store.jobs()) == (1, [])


def _drain(number, meet, url):
    ran = []
    with tk.open(url, background=False) as store:
        working(store, lambda claim: ran.append(claim.slot.home))
        meet()
        store.drain()
        assert store.jobs() == []
    return ran


def test_racing_workers_run_each_job_once(store_url, any_store):
    homes = [cause(any_store, str(n)).home for n in range(20)]
    assert sorted(home for ran in in_processes(4, _drain, store_url) for home in ran) == sorted(
        homes
    )


def test_the_background_thread_starts_again_in_a_forked_child(sqlite_url):
    with tk.open(sqlite_url) as store:
        worker = working(store)

        def run_one():
            cause(store)
            worker.wake()
            until(lambda: not store.jobs())

        run_one()
        worker.handlers = {}  # so that only the child can run its job
        assert passes_in_a_fork(lambda: (working(store), run_one()))


def test_work_ends_when_the_store_is_closed(store):
    working(store)
    thread = threading.Thread(target=store.work, daemon=True)
    thread.start()
    store.close()
    thread.join(WAIT)
    assert not thread.is_alive()


def test_a_stop_that_is_no_event_is_refused(store):
    with pytest.raises(tk.InputError, match=r"threading\.Event"):
        store.work(stop=True)
