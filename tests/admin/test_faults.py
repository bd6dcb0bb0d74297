"""Faults as a user meets them: a ThreadkeepError with the remedy, no password, and no loss."""

import logging
import os
import pwd
import resource
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import threadkeep as tk
from tests.admin.kit import chat, dump, large, populate
from tests.histories import user
from tests.services.aws import error
from tests.services.proxy import DYNAMODB_COMMIT, POSTGRES_COMMIT, Proxy
from tests.storage.faults import everything_shown, passes_in_a_fork
from threadkeep._storage import database
from threadkeep._storage.sqlite import backend


@pytest.fixture(autouse=True)
def _brief_retries(monkeypatch, tmp_path):
    monkeypatch.setattr(database, "_RETRY_PAUSES", (0.0, 0.05))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("content", [b"x", b"not a database\n" * 500], ids=["one-byte", "text"])
def test_a_file_that_is_no_store_is_left_untouched(store, content):
    path = Path("notes.txt")
    path.write_bytes(content)
    for call in (tk.open, store.copy):
        with pytest.raises(tk.StorageError, match="not a threadkeep store"):
            call(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("made_by_us", "statement", "words"),
    [
        (False, "CREATE TABLE orders (id)", "another program's"),
        (True, "PRAGMA user_version = 999", "Upgrade threadkeep"),
        (True, "DROP TABLE cells", "restore"),
    ],
)
def test_a_foreign_newer_or_gutted_file(made_by_us, statement, words):
    path = Path("a.db")
    if made_by_us:
        tk.open(path).close()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)
    before = path.read_bytes()
    with pytest.raises(tk.StorageError, match=words):
        tk.open(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("place", ["no/such/folder.db", ".", "~no-such-user/a.db", "\ud800", ""])
def test_a_path_that_cannot_hold_a_store(place):
    with pytest.raises(tk.ThreadkeepError, match=r"Check|Give"):
        tk.open(place)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql:/u:hunter@db/app",
        " postgresql://u:hunter@db/app",
        "'postgresql://u:hunter@db/app'",
        "postgresql//u:hunter@db/app",
        "jdbc:postgresql://db/app?password=hunter",
        "app:hunter@db/app",
        "host=db password=hunter",
    ],
)
def test_a_mistyped_url_is_not_taken_for_a_path(store, url):
    for call in (tk.open, store.copy, store.backup):
        with pytest.raises(tk.InputError) as raised:
            call(url)
        assert "hunter" not in everything_shown(raised.value)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("folder_mode", [0o777, 0o555], ids=["file", "file-and-folder"])
def test_a_read_only_file(folder_mode):
    def attempt():
        if os.geteuid() == 0:  # root may write anything
            os.setuid(pwd.getpwnam("nobody").pw_uid)
        with pytest.raises(tk.StorageError, match="writable"), tk.open(path) as store:
            store.session("s").append(user("More."))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.db")
        with tk.open(path) as store:
            chat(store.session("s"), 1)
        path.chmod(0o444)
        path.parent.chmod(folder_mode)
        assert passes_in_a_fork(attempt)


def test_a_full_disk_loses_nothing_and_an_erasure_can_be_repeated(sqlite_url):
    def fill():
        with tk.open(sqlite_url) as store:
            session, (_, most) = store.session("s"), resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, most))
            for write in (
                lambda: session.append(user(large(1, 300_000))),
                lambda: store.backup("b.db"),
                lambda: store.erase(user="mina"),
            ):
                with pytest.raises(tk.StorageError, match="space"):
                    write()
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
            assert session.append(user("There is room again.")) == 2

    with tk.open(sqlite_url) as store:
        store.session("s").append(user(large(0, 300_000)))
        populate(store, "mina")
    assert passes_in_a_fork(fill)
    assert [path.name for path in Path().iterdir()] == ["store.db"]
    with tk.open(sqlite_url) as store:
        assert store.check().problems == ()
        assert store.session("s").head == 2
        store.erase(user="mina")
        assert b"mina" not in b"".join(path.read_bytes() for path in Path().iterdir())


@pytest.fixture(params=["postgres", "pgbouncer", "dynamodb"])
def remote(request):
    """A store's URL, its server, what marks a commit on the wire, and the secret behind it."""
    url = request.getfixturevalue(f"{request.param}_url")
    if request.param == "dynamodb":
        secret = os.environ["AWS_SECRET_ACCESS_KEY"]
        return url, request.getfixturevalue("moto_server"), DYNAMODB_COMMIT, secret
    server = request.getfixturevalue(f"{request.param}_server")
    return url, server, POSTGRES_COMMIT, server.password


def test_dropped_connections_and_lost_replies_store_each_write_once(remote):
    url, server, commit, _ = remote
    with Proxy(server.port) as proxy, tk.open(proxy.route(url)) as store:
        session = store.session("s", user="mina")
        proxy.drop_connections()
        assert session.append(user("After an idle drop.")) == 1
        proxy.drop_reply_to(commit)
        assert session.append(user("Unanswered.")) == 2
        assert len(session.messages()) == 2
        proxy.drop_reply_to(commit)
        assert store.prune(keep=1).entries == 1
        proxy.drop_reply_to(commit)
        assert store.delete("s").deleted == ("s",)
        assert (proxy.lost_replies, dump(store)) == (3, [])


def test_a_server_that_goes_away(remote, store, caplog):
    url, server, _, secret = remote
    caplog.set_level(logging.DEBUG, "threadkeep")
    caplog.set_level(logging.DEBUG, "psycopg")
    with Proxy(server.port) as proxy, tk.open(proxy.route(url)) as far:
        proxy.go_down()
        for call in (lambda: far.erase(user="mina"), lambda: store.copy(proxy.route(url))):
            with pytest.raises(tk.UnavailableError, match="Check") as raised:
                call()
            assert secret not in everything_shown(raised.value) + caplog.text


def test_a_dynamodb_table_that_is_missing_or_may_not_be_written(dynamodb_url, moto_server):
    with tk.open(dynamodb_url) as store:
        session = store.session("s")
        moto_server.intercept = lambda operation, _, forward: (
            error("AccessDeniedException") if operation == "TransactWriteItems" else forward()
        )
        with pytest.raises(tk.StorageError, match="IAM"):
            session.append(user("Hello."))
        moto_server.intercept = None
        assert session.head == 0
        table = dynamodb_url.removeprefix("dynamodb://").partition("?")[0]
        moto_server.client("dynamodb").delete_table(TableName=table)
        for call in (store.check, lambda: tk.open(dynamodb_url)):
            with pytest.raises(tk.StorageError, match="threadkeep migrate"):
                call()


def test_a_reader_that_never_ends_fails_an_erasure_after_one_wait(sqlite_url, monkeypatch):
    waits, wait = [], backend._Link.wait_while_busy
    monkeypatch.setattr(backend, "_BUSY_SECONDS", 2)
    monkeypatch.setattr(backend._Link, "wait_while_busy", lambda *a: waits.append(a[1]) or wait(*a))
    with tk.open(sqlite_url) as store, closing(apsw.Connection(sqlite_url)) as reader:
        store.session("s", user="mina")
        reader.execute("BEGIN; SELECT count(*) FROM cells").fetchall()
        with pytest.raises(tk.StorageError, match="stayed locked"):
            store.erase(user="mina")
        assert waits.count(0) <= 2
