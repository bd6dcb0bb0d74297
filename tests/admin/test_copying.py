"""Copies between backends, and backups."""

import json
import os
import threading
from itertools import count, pairwise
from pathlib import Path

import pytest

import threadkeep as tk
from tests.admin.kit import Killed, Watched, chat, dump, kill, large, populate, view
from tests.histories import FORMATS, Chatter, assistant, user
from threadkeep._storage import keys
from threadkeep._storage.port import Put
from threadkeep._storage.sqlite.backend import SQLiteBackend

AIRLINE = Path(os.environ.get("THREADKEEP_DATA", ""), "tau-bench", "airline.jsonl")
POLICY = tk.Policy(budget=6000, recall=0)


def synthetic():
    for seed in range(6):
        chatter = Chatter(seed)
        yield f"run-{seed}", [message for _ in range(25) for message in chatter.next()]
    yield "in-s3", [user(large(1, 500_000)), assistant("Seen."), user("And?"), assistant("Done.")]


def tau_bench():
    if not AIRLINE.exists():
        pytest.skip("THREADKEEP_DATA holds no tau-bench/airline.jsonl")
    runs = map(json.loads, AIRLINE.read_text(encoding="utf-8").splitlines())
    return [(run["id"], run["messages"]) for run in runs]


def requests(store, infos, step=1):
    """Each session's own request, and one in another format, as bytes."""
    found = []
    for number, info in list(enumerate(infos))[::step]:
        session = store.session(info.id, create=False)
        other = session.context(FORMATS[number % len(FORMATS)], policy=POLICY, preview=True)
        found.append(ascii([session.context().request, other.request, dict(session.state)]))
        assert session.head == info.head
    return found


@pytest.mark.parametrize("conversations", [synthetic, tau_bench])
def test_a_round_trip_gives_identical_requests(conversations, tmp_path, postgres_url, dynamodb_url):
    places = [tmp_path / "first.db", postgres_url, dynamodb_url, tmp_path / "last.db"]
    with tk.open(places[0], durability="process") as store:
        for number, (name, messages) in enumerate(conversations()):
            session = store.session(name, user=f"user-{number % 7}")
            session.append(messages)
            session.state["run"] = (number, name.encode())
            session.context(FORMATS[number % len(FORMATS)], policy=POLICY)
            if number % 5 == 0:
                fork = session.fork(f"{name}/fork", at=session.head // 2)
                fork.append(user("What if we wait?"))
                fork.state["forked"] = True
                fork.context("anthropic", policy=POLICY)
        infos = store.sessions(limit=1000)
        expected, stored = requests(store, infos), dump(store)
    for source, target in pairwise(places):
        with tk.open(source) as store:
            report = store.copy(target)
        assert (report.sessions, report.rows) == (len(infos), len(stored) + 1)  # and the version
        with tk.open(target) as store:
            step = len(infos) // 5 if target == dynamodb_url else 1  # moto is slow
            assert requests(store, infos, step) == expected[::step]
    with tk.open(places[-1]) as store:
        assert dump(store) == stored
        assert store.check().problems == ()


def test_a_killed_copy_resumes_and_takes_up_changes(store, tmp_path):
    populate(store, "mina")
    chat(store.session("long"), 250)
    for n in count(1):
        path, doomed = tmp_path / f"{n}.db", chat(store.session("doomed"), 1)
        target = Watched(path, n, kill)
        try:
            store.copy(target)
            break
        except Killed:
            pass
        finally:
            target.close()
        with pytest.raises(tk.StorageError, match="unfinished copy"):
            tk.open(path)
        store.delete(doomed.id)
        store.copy(path)
        with tk.open(path) as copied:
            assert dump(copied) == dump(store)
    assert n > 4


def test_a_copy_refuses_a_store_that_holds_data(store, sqlite_url):
    with tk.open(sqlite_url) as other:
        populate(other, "jun")
        stored = dump(other)
        for source in (store, other):
            with pytest.raises(tk.InputError, match="already holds data"):
                source.copy(sqlite_url)
        assert dump(other) == stored


def test_a_copy_that_does_not_read_back_is_not_called_verified(store, session):
    class Forgetful(SQLiteBackend):
        def commit(self, operations):
            return super().commit([op for op in operations if op.key != keys.HEAD])

    chat(session, 1)
    with pytest.raises(tk.ConflictError, match="same copy again"):
        store.copy(Forgetful(":memory:"))


def test_damage_is_not_copied(store, session):
    store._db.backend.commit([Put(session._log.key, b"zz", b"not sealed")])
    with pytest.raises(tk.CorruptionError, match="threadkeep check"):
        store.copy(":memory:")


def test_a_backup_under_load_is_one_instant(sqlite_url, tmp_path):
    with tk.open(sqlite_url, durability="process") as store:
        session, done = chat(store.session("s"), 20), threading.Event()

        def write():
            while not done.wait(0.001):
                chat(session, 1)

        writer = threading.Thread(target=write)
        writer.start()
        try:
            backups = [(session.head, store.backup(tmp_path / f"b{n}.db")) for n in range(3)]
        finally:
            done.set()
            writer.join()
        for head, path in backups:
            with tk.open(path) as restored:
                assert restored.check().problems == ()
                copied = restored.session("s")
                assert copied.head >= head
                assert copied.messages() == session.messages(at=copied.head)


def test_a_backup_replaces_nothing_and_leaves_nothing(store, session, tmp_path, postgres_url):
    path = store.backup(tmp_path / "b.db")
    with pytest.raises(tk.InputError, match="exists"):
        store.backup(path)
    with pytest.raises(tk.StorageError, match="folder that exists"):
        store.backup(tmp_path / "no" / "b.db")
    assert list(tmp_path.iterdir()) == [path]
    with tk.open(path) as restored:
        assert view(restored.session("test", create=False)) == view(session)
    with tk.open(postgres_url) as server, pytest.raises(tk.InputError, match="pg_dump"):
        server.backup(tmp_path / "c.db")
