"""A search does without an embedder, a reranker or a write sooner than wait for one."""

import asyncio
import threading
from contextlib import closing

import apsw
import pytest

import threadkeep as tk
from tests.search.searching import apart, texts, user
from tests.search.test_embedding import Topics, opened
from tests.waiting import WAIT, until
from threadkeep._search import outages
from threadkeep._search.embeddings import job
from threadkeep._storage.sqlite import backend


class Service:
    """Passes calls on, or hangs in them while it is down."""

    def __init__(self, function):
        self.function, self.up, self.hung = function, threading.Event(), 0
        self.up.set()

    def __call__(self, *arguments):
        self.hung += not self.up.is_set()
        self.up.wait(WAIT)
        return self.function(*arguments)


@pytest.fixture
def service(monkeypatch):
    """A wait lasts as long as an answer takes, or ends once the call has hung."""
    made, wait = [], outages.wait

    def wait_unless_hung(calls, seconds):
        until(lambda: calls[0].done() or any(one.hung and not one.up.is_set() for one in made))
        return wait(calls, 0.05)

    monkeypatch.setattr(outages, "wait", wait_unless_hung)
    monkeypatch.setattr(outages, "_SLOW_FAILURE_SECONDS", 0)
    monkeypatch.setattr(outages, "_RETRY_SECONDS", WAIT)
    yield lambda function: made.append(Service(function)) or made[-1]
    for one in made:
        one.up.set()


def turn(store, question):
    session = store.session(f"turn-{len(store.sessions())}", user="mina")
    session.append(user(question))
    context = session.context("openai-chat")
    return repr(context.request), str(context.explain())


@pytest.mark.parametrize("what", ["embedder", "reranker"])
def test_silence_is_waited_for_once_and_told(service, what):
    silent = service(Topics() if what == "embedder" else lambda _, found: range(len(found)))
    with tk.open(":memory:", background=False, **{what: silent}) as store:
        apart(store, "My puppy is called Biscuit.", "My puppy is called in at six.")
        store.drain()
        assert what not in turn(store, "When is my puppy called in?")[1]
        silent.up.clear()
        for _ in range(3):
            request, explained = turn(store, "What is my puppy called?")
            assert "Biscuit" in request and f"The {what} is not answering" in explained
        assert silent.hung == 1


def test_an_outage_ends_without_a_search_waiting_to_see(service, monkeypatch):
    monkeypatch.setattr(outages, "_RETRY_SECONDS", 0)
    with opened(":memory:", embedder := service(Topics())) as store:
        apart(store, "my puppy")
        store.drain()
        embedder.up.clear()
        assert texts(store, "hound") == []
        with monkeypatch.context() as patch:
            patch.setattr(outages, "wait", None)
            assert texts(store, "puppy") == ["my puppy"]
            until(lambda: embedder.hung == 2)
        embedder.up.set()
        until(lambda: texts(store, "hound") == ["my puppy"])


def test_a_function_that_hangs_from_its_first_call_holds_up_no_deletion(service, sqlite_url):
    with opened(sqlite_url, Topics()) as store:
        apart(store, "my puppy", "my sedan")
        store.drain()
    (embedder := service(Topics())).up.clear()
    with opened(sqlite_url, embedder) as store:
        store.delete("s1")
        assert texts(store, "puppy") == ["my puppy"] and embedder.hung == 1


def test_a_job_gives_up_on_a_silent_embedder_after_one_wait(service):
    with opened(":memory:", embedder := service(Topics())) as store:
        apart(store, "my puppy")
        store.drain()
        apart(store, *(f"note {n}" for n in range(8)))
        embedder.up.clear()
        assert (store.drain(), embedder.hung) == (0, 1)
        assert f"no answer within {job._BATCH_SECONDS:g} s" in store.jobs()[0].error


def test_a_cancellation_inside_an_embedder_is_its_failure():
    def refuses(text):
        if "?" in text:
            raise asyncio.CancelledError

    with opened(":memory:", Topics(refuses=refuses)) as store:
        apart(store, "My puppy is called Biscuit.")
        store.drain()
        request, explained = turn(store, "What is my puppy called?")
        assert "Biscuit" in request and "The embedder failed" in explained


@pytest.mark.parametrize("embedder", [None, Topics()])
@pytest.mark.parametrize("indexed_before", [False, True])
@pytest.mark.parametrize("obstacle", ["full", "read-only", "locked"])
def test_recall_needs_no_write(sqlite_url, monkeypatch, obstacle, indexed_before, embedder):
    monkeypatch.setattr(backend, "_BUSY_SECONDS", 10 * WAIT)
    with tk.open(sqlite_url) as writer:
        apart(writer, "my sedan")
        if indexed_before:
            writer.memory("mina").recall("sedan")
        apart(writer, " ".join(["my puppy", *map(str, range(10**6, 10**6 + 9_000))]))
    with opened(sqlite_url, embedder) as store, closing(apsw.Connection(sqlite_url)) as other:
        connection = store._db.backend._main.cursor.connection
        if obstacle == "full":
            connection.pragma("max_page_count", 1)
        elif obstacle == "read-only":
            connection.pragma("query_only", True)
        else:
            other.execute("BEGIN IMMEDIATE")
        for word in ("puppy", "sedan"):
            assert word in store.memory("mina").recall(word)[0].text
