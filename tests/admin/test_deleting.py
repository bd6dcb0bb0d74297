"""Deleting sessions and erasing users."""

import contextlib
import threading
from pathlib import Path

import pytest

import threadkeep as tk
from tests.admin.kit import at_every_write, chat, dump, ids, kill, large, populate, view
from tests.histories import user
from tests.services.aws import error
from threadkeep._jobs import queue
from threadkeep._namespaces import namespaces
from threadkeep._storage import keys
from threadkeep._storage.port import Put


@pytest.mark.every_backend
def test_deleting_leaves_forks_whole_and_names_them(any_store):
    parent = chat(any_store.session("parent"), 1)
    parent.append(user(large("shared")))
    parent.state["step"] = 1
    fork = parent.fork("fork")
    deeper = fork.fork("deeper", at=2)
    parent.append(user(large("the parent's own")))
    before, stored = (view(fork), view(deeper)), dump(any_store)

    planned = any_store.delete("parent", dry_run=True)
    assert dump(any_store) == stored
    assert any_store.delete("parent") == planned
    assert (planned.deleted, planned.forks) == (("parent",), ("deeper", "fork"))
    assert (view(fork), view(deeper)) == before
    assert any_store.stats().blobs == 1
    assert any_store.check().problems == ()
    with pytest.raises(tk.NotFoundError, match="was deleted"):
        parent.append(user("late"))
    assert any_store.session("parent").messages() == []

    any_store.delete("parent")
    assert any_store.delete("fork", forks=True).deleted == ("fork", "deeper")
    assert dump(any_store) == []


def test_a_blob_goes_with_the_last_session_that_uses_it(store):
    for name in "ab":
        store.session(name, user="mina").append(user(large(1)))
    store.delete("a")
    assert store.session("b").messages() == [user(large(1))]
    store.delete("b")
    assert dump(store) == []


def test_deleting_what_is_not_there(store):
    with pytest.raises(tk.NotFoundError, match="threadkeep sessions"):
        store.delete("nope")
    with pytest.raises(tk.InputError):
        store.delete("")


def test_erasing_one_of_two_users(any_store):
    populate(any_store, "jun")
    theirs = dump(any_store)
    session = populate(any_store, "mina")
    any_store._db.commit(queue.JobSlot(any_store._db, "unknown", session._log.key).enqueue())
    both = dump(any_store)

    planned = any_store.erase(user="mina", dry_run=True)
    assert dump(any_store) == both
    assert any_store.erase(user="mina") == planned
    assert (planned.sessions, planned.jobs) == (("mina-1", "mina-2", "mina-3"), 1)
    assert dump(any_store) == theirs
    with pytest.raises(tk.NotFoundError, match="no such user"):
        any_store.erase(user="mina")
    for nobody in ("", None):
        with pytest.raises(tk.InputError, match="user must be"):
            any_store.erase(user=nobody)
    assert dump(any_store) == theirs


def test_erased_text_leaves_the_file_and_its_log(sqlite_url):
    def on_disk():
        return b"".join(path.read_bytes() for path in Path(sqlite_url).parent.iterdir())

    with tk.open(sqlite_url) as store, tk.open(sqlite_url) as idle:
        for turn in range(60):
            for name in ("mina", "jun"):
                store.session(f"{name}-{turn % 5}", user=name).append(user(f"{name} said {turn}"))
        store.delete("mina-0")
        assert idle.session("mina-1").messages()
        assert b"mina said" in on_disk()
        store.erase(user="mina")
        assert b"mina" not in on_disk()
        assert b"jun said" in on_disk()


def test_erasure_removes_objects_that_a_failed_commit_left_in_s3(dynamodb_url, moto_server):
    with tk.open(dynamodb_url) as store:
        store.session("s", user="mina").append(user(large(1, 500_000)))
        failing = "TransactWriteItems"
        moto_server.intercept = lambda operation, _, forward: (
            error("InternalServerError", 500) if operation == failing else forward()
        )
        stray = Put(keys.blobs(keys.user("mina")), keys.BLOB + bytes(32), bytes(400_000))
        with pytest.raises(tk.UnavailableError):
            store._db.backend.commit([stray])
        moto_server.intercept = None
        assert len(moto_server.objects(dynamodb_url)) == 2
        store.erase(user="mina")
        assert moto_server.objects(dynamodb_url) == []


@pytest.mark.parametrize(
    "operation",
    [lambda store: store.erase(user="mina"), lambda store: store.delete("mina-1", forks=True)],
    ids=["erase", "delete"],
)
def test_any_later_upkeep_finishes_what_was_killed(tmp_path, operation):
    for store, _ in at_every_write(tmp_path, lambda s: populate(s, "mina"), operation, kill):
        begun = store.stats().unfinished
        store.prune(keep=1000)
        stats = store.stats()
        assert (stats.unfinished, stats.sessions) == (0, 0 if begun else 3)
        assert (stats.entries, stats.blobs) == (0, 0) or not begun


def test_nothing_that_races_an_erasure_brings_data_back(tmp_path):
    def prepare(store):
        session = populate(store, "mina")
        namespace = namespaces.open_namespace(store._db, keys.user("mina"))
        slot = queue.JobSlot(store._db, "unknown", session._log.key)
        store._db.commit(slot.enqueue())
        return session, namespace, queue.claim(slot, slot.read().listed, 10**9)

    def intrude(store, held):
        session, namespace, claim = held
        for write in (
            lambda: session.append(user(large("late"))),
            lambda: session.fork("late"),
            lambda: namespace.commit([Put(namespace.partition, b"zy", b"old data")]),
            lambda: claim.commit([Put(session._log.key, b"zy", b"old data")]),
        ):
            with contextlib.suppress(tk.NotFoundError, tk.LeaseError):
                write()

    for store, held in at_every_write(tmp_path, prepare, lambda s: s.erase(user="mina"), intrude):
        intrude(store, held)
        assert dump(store) == []


def test_a_session_begun_during_an_erasure_is_whole_or_gone(tmp_path):
    def begin(store, _):
        store.session("new", user="mina").append(user(large("mina")))  # the same blob as before

    runs = at_every_write(
        tmp_path, lambda s: populate(s, "mina"), lambda s: s.erase(user="mina"), begin
    )
    for store, _ in runs:
        assert ids(store) == ids(store, user="mina") == ["new"]
        assert store.session("new").messages() == [user(large("mina"))]


def test_erasure_beside_a_busy_writer(any_store):
    session, started = any_store.session("s", user="mina"), threading.Event()

    def write():
        with contextlib.suppress(tk.NotFoundError):
            for turn in range(40):
                session.append(user(large(turn)))
                started.set()

    writer = threading.Thread(target=write)
    writer.start()
    assert started.wait(60)
    any_store.erase(user="mina")
    writer.join()
    assert dump(any_store) == []


def test_export_holds_one_users_data_known_or_not(any_store):
    populate(any_store, "jun")
    populate(any_store, "mina").withdraw(1)
    data = any_store.export(user="mina")
    first, second, _ = data["sessions"]
    assert (first["id"], second["parent"]) == ("mina-1", "mina-1")
    assert [entry["kind"] for entry in first["entries"][4:]] == [
        *("message", "state", "pin", "withdraw")
    ]
    assert first["entries"][4]["data"] == user(large("mina"))
    assert "extra of mina" in repr(first["other"])
    assert "derived for mina" in repr(data["other"])
    assert "jun" not in repr(data)
    assert any_store.export(user="nobody")["sessions"] == []
