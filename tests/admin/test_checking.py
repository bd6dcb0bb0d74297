"""Finding damage, living with it, and counting what is stored."""

import contextlib
import threading
from pathlib import Path

import pytest

import threadkeep as tk
from tests.admin.kit import chat, dump, large, populate, view
from tests.histories import user
from threadkeep._jobs import queue
from threadkeep._namespaces import namespaces
from threadkeep._storage import keys
from threadkeep._storage.port import Delete, Put


def flipped(row):
    return Put(row.partition, row.key, row.stored[:-1] + bytes([row.stored[-1] ^ 1]))


def test_a_damaged_entry_is_named_and_other_sessions_go_on(any_store):
    good, bad = chat(any_store.session("good"), 3), any_store.session("bad")
    for text in "abc":
        bad.append(user(text))
    place = bad._log.key, keys.ENTRY + keys.number(2)
    (row,) = (row for row in dump(any_store) if (row.partition, row.key) == place)
    any_store._db.backend.commit([flipped(row)])

    report = any_store.check()
    assert (report.ok, report.sessions) == (False, 2)
    assert [(problem.session, problem.seq) for problem in report.problems] == [("bad", 2)]
    with pytest.raises(tk.CorruptionError, match="entry 2"):
        bad.messages()
    pruned = any_store.prune(keep=2)
    assert (pruned.shortened, [p.session for p in pruned.skipped]) == (("good",), ["bad"])
    assert len(good.messages()) == 2
    any_store.delete("bad")
    assert any_store.check().ok


def filled():
    store = tk.open(":memory:")
    session = populate(store, "mina")
    store._db.commit(queue.JobSlot(store._db, "unknown", session._log.key).enqueue())
    return store


def row_count():
    with filled() as store:
        return len(dump(store))


@pytest.mark.parametrize("lost", [False, True], ids=["flipped", "lost"])
def test_harm_to_any_row_is_found_and_does_not_stop_erasure(lost, monkeypatch):
    monkeypatch.setattr("threadkeep._admin.integrity._PAUSES", (0,))
    unnoticed = set()
    for number in range(row_count()):
        with filled() as store:
            # Partitions are named at random, so this goes by kind of row.
            row = sorted(dump(store), key=lambda r: (r.partition[:1], r.key[:1], r.size))[number]
            kind = row.partition[:1] + row.key[:1]
            store._db.backend.commit([Delete(row.partition, row.key) if lost else flipped(row)])
            if store.check().ok:
                unnoticed.add(kind)
            theirs = view(populate(store, "jun"))
            store.stats()
            store.erase(user="mina")
            left = b"".join(row.stored for row in dump(store))
            # With its pointer lost outright, nothing says whose a space was. `check` names it.
            assert (b"mina" in left) == (lost and kind == b"Up"), kind
            assert view(store.session("jun-1")) == theirs
            assert store.stats().blobs == 3, kind
    # Nothing points at these: a receipt, a job, and rows that upkeep does not know.
    assert unnoticed == ({b"Li", b"Lj", b"Lz", b"Mz"} if lost else set())


def test_damage_to_the_file_itself(sqlite_url):
    with tk.open(sqlite_url) as store:
        chat(store.session("s"), 300)
    with Path(sqlite_url).open("r+b") as file:
        file.seek(4096 * 6)
        file.write(b"\xff" * 4096)
    with tk.open(sqlite_url) as store:
        assert not store.check().ok


def test_a_lost_s3_object_is_named(dynamodb_url, moto_server):
    with tk.open(dynamodb_url) as store:
        store.session("s", user="mina").append(user(large(1, 500_000)))
        (name,) = moto_server.objects(dynamodb_url)
        moto_server.client("s3").delete_object(Bucket=name.partition("/")[0], Key=name)
        assert "s" in {problem.session for problem in store.check().problems}
        store.erase(user="mina")
        assert dump(store) == []


def test_writes_are_not_taken_for_damage(store):
    done = threading.Event()

    def churn():
        while not done.wait(0.001):
            with contextlib.suppress(tk.NotFoundError):
                populate(store, "mina")
                store.prune(keep=1)
                store.erase(user="mina")

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        assert [problem for _ in range(40) for problem in store.check().problems] == []
    finally:
        done.set()
        thread.join()


def test_stats(any_store):
    assert any_store.stats().bytes == 0
    db, session = any_store._db, populate(any_store, "mina")
    waiting = queue.JobSlot(db, "a", namespaces.find_namespace(db, keys.user("mina")).partition)
    running, failed = (queue.JobSlot(db, kind, session._log.key) for kind in "bc")
    db.commit([*waiting.enqueue(), *running.enqueue(), *failed.swap(None, queue.Job(0, 2**62))])
    queue.claim(running, running.read().listed, 10**9)
    stats = any_store.stats()
    assert (stats.sessions, stats.users, stats.entries, stats.blobs) == (3, 1, 10, 3)
    assert (stats.jobs_waiting, stats.jobs_running, stats.jobs_failed) == (1, 1, 1)
    assert 9000 < stats.blob_bytes < stats.bytes == sum(row.size for row in dump(any_store))
