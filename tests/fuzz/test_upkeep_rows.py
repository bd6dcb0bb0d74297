"""Jobs, chores, tokens and settings that pass their checksum and hold something else."""

import pytest
from msgspec.msgpack import encode

import threadkeep as tk
from tests.fuzz.kit import garbled, rounds
from tests.fuzz.test_stored import changed
from tests.histories import user
from threadkeep._admin import cleanups, tokens
from threadkeep._jobs import queue
from threadkeep._storage import keys
from threadkeep._storage.port import Put

WORK = {
    "jobs": lambda store: store.jobs(),
    "stats": lambda store: store.stats(),
    "check": lambda store: store.check(),
    "export": lambda store: store.export(user="mina"),
    "retention": lambda store: store.retention(),
    "retry": lambda store: store.retry_jobs(),
    "work": lambda store: store._resources.worker.run_due(),
    "append": lambda store: store.session("s").append(user("More.")),
    "prune": lambda store: store.prune(),
}


def opened():
    learning = tk.Learning(extractor=lambda said: (), idle=0)
    store = tk.open(":memory:", learning=learning, background=False)
    log = store.session("s", user="mina")._log
    store.session("s").append(user("Hello."), key="once")
    store.set_retention(keep=100)
    tokens.issue(store._db, "mina", ttl=60)
    store._db.commit(cleanups.withdraw(log.key, log.meta, log.head(), log.head()))
    return store, log.key


def is_target(partition, key):
    if partition[:1] == keys.LOG_PREFIX:
        return key[:1] in (keys.JOB, keys.RETRY)
    return partition in (*keys.QUEUES, keys.CLEANUPS, keys.SETTINGS) or key[:1] == keys.TOKEN


def test_upkeep_and_workers_raise_only_our_errors(findings, monkeypatch):
    monkeypatch.setattr("threadkeep._admin.integrity._PAUSES", ())
    for rng in rounds(150):
        store, _ = opened()
        with store:
            db = store._db
            rows = [(p, *row) for p in db.backend.partitions() for row in db.scan(p, b"")]
            rows = sorted(
                (r for r in rows if is_target(*r[:2])), key=lambda r: (r[0][:1], r[1][:1])
            )
            partition, key, value = rng.choice(rows)
            if partition in keys.QUEUES:  # its key is all that it says
                key = garbled(key, rng) or b"x"
            db.commit([Put(partition, key, bad := changed(value, rng) or b"\0")])
            for name, work in WORK.items():
                with findings.watching((name, partition[:1], key, bad)):
                    work(store)
            with findings.watching(("erase", partition[:1], key, bad)):
                store.erase(user="mina")
            assert store.sessions() == []
    findings.require_none()


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ([-1, 0], tk.CorruptionError),
        ([0, 0], tk.CorruptionError),
        ([0, 0, 0, b"", 0, "", "new"], tk.VersionError),
    ],
    ids=["before time began", "cut short", "a later release's"],
)
def test_a_job_that_no_commit_could_name_is_an_error_and_no_endless_wait(findings, fields, error):
    store, log = opened()
    with store:
        store._db.commit([Put(log, keys.JOB + b"learn", encode(fields))])
        with findings.watching(fields), pytest.raises(error):
            store.drain()
    findings.require_none()


def test_a_count_of_attempts_past_all_bounds_only_fails_the_job(findings):
    store, log = opened()
    with store:
        slot = queue.JobSlot(store._db, "learn", log)
        store._db.commit(slot.swap(slot.read(), slot.read().changed(attempts=2**53)))
        with findings.watching("attempts"):
            store.drain()
        assert [job.state for job in store.jobs()] == ["failed"]
    findings.require_none()
