"""A connection drops while idle, or just after a commit. Each write is stored once."""

import pytest

import threadkeep as tk
from tests.histories import user
from tests.services.proxy import DYNAMODB_COMMIT, POSTGRES_COMMIT, Proxy
from threadkeep._storage import clock, database
from threadkeep._storage.port import Put
from threadkeep._storage.sqlite.backend import SQLiteBackend


@pytest.fixture(params=["postgres", "pgbouncer", "moto"])
def proxied(request):
    server = request.getfixturevalue(f"{request.param}_server")
    with Proxy(server.port) as proxy, tk.open(proxy.route(server.new_store())) as store:
        yield store, proxy, DYNAMODB_COMMIT if request.param == "moto" else POSTGRES_COMMIT


def test_it_reconnects_and_stores_each_write_once(proxied):
    store, proxy, commit = proxied
    session = store.session("s", user="mina")
    writes = [
        lambda: session.append(user("plain")) == 2,
        lambda: session.append(user("expecting"), expect=2) == 3,
        lambda: session.append(user("large " * 2000), key="k") == 4,
        lambda: session.state.modify("count", lambda count: count + 1, default=0) == 1,
        lambda: session.fork("fork").head == 5,
        lambda: store.session("new").head == 0,
        lambda: session.lease(renew=False).session.pin("Held.") == 6,
    ]
    proxy.drop_connections()
    assert session.append(user("after an idle drop")) == 1
    for write in writes:
        proxy.drop_reply_to(commit)
        assert write()
    assert proxy.lost_replies == len(writes)
    proxy.drop_connections()
    assert (session.head, len(session.messages()), len(store.sessions())) == (6, 4, 3)


class Unreliable(SQLiteBackend):
    """Each of `faults` takes the place of one commit, and then the answer is lost."""

    faults = ()

    def commit(self, operations):
        if not self.faults:
            return super().commit(operations)
        self.faults.pop(0)(lambda: SQLiteBackend.commit(self, operations))
        raise tk.UnavailableError("The connection dropped.")


@pytest.mark.parametrize("landed", [True, False])
def test_a_rivals_identical_write_is_not_taken_for_ours(sqlite_url, landed):
    with tk.open(backend := Unreliable(sqlite_url)) as store, tk.open(sqlite_url) as other:
        session = store.session("s")

        def fault(commit):
            if landed:
                commit()
            other.session("s").append(user("same"), at=0)

        backend.faults = [fault]
        assert session.append(user("same"), at=0) == (1 if landed else 2)
        assert session.head == 2


def test_a_lost_commit_without_entries_is_not_taken_as_applied(sqlite_url, monkeypatch):
    with tk.open(backend := Unreliable(sqlite_url)) as store, tk.open(sqlite_url) as other:
        log, now = store.session("s")._log, clock.now
        monkeypatch.setattr(clock, "now", lambda: now() + 60 * clock.SECOND)  # so both relist it
        backend.faults = [lambda commit: other.session("s").append(user("rival"))]
        assert not log.try_append(log.head(), [], [Put(log.key, b"zz", b"checkpoint")])


def test_a_refusal_after_a_lost_answer_leaves_the_outcome_open(sqlite_url):
    def read_only(commit):
        raise tk.StorageError("The server is read-only.")

    with tk.open(backend := Unreliable(sqlite_url)) as store:
        session = store.session("s")
        backend.faults = [lambda commit: commit(), read_only]
        with pytest.raises(tk.UnavailableError, match=r"read-only.*may or may not"):
            session.append(user("once"))


def test_an_outage_that_lasts_says_so_and_a_key_settles_it(sqlite_url, monkeypatch):
    monkeypatch.setattr(database, "_RETRY_PAUSES", (0,))
    with tk.open(backend := Unreliable(sqlite_url)) as store:
        session = store.session("s")
        backend.faults = [lambda commit: commit()] * 3
        with pytest.raises(tk.UnavailableError, match=r"may or may not.*key="):
            session.append(user("once"), key="k")
        assert session.append(user("once"), key="k") == session.head == 1
