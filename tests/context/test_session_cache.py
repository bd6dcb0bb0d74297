"""The store's cache of sessions spares reads, stays within its bytes, and changes no result."""

import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import pytest

import threadkeep as tk
from tests.uncached import uncached
from threadkeep._context import builder
from threadkeep._context.window import Window
from threadkeep._search.text.passages import Passage
from threadkeep._server.sessions import Sessions


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


def turn(session, text="What about the tulips?", **options):
    session.append(user(text))
    context = session.context("openai-chat", **options)
    session.append(reply("They bloom in April."))
    return context


@contextmanager
def calls_of(holder, name):
    with patch.object(holder, name, autospec=True, side_effect=getattr(holder, name)) as spy:
        yield spy


def held(store):
    return store._resources.sessions


def test_a_session_opened_anew_reads_no_more_than_a_kept_one(store):
    store.session("old", user="mina").append([user(f"Tulip {n} is red.") for n in range(40)])
    kept = store.session("s", user="mina")
    for n in range(20):
        assert "is red" in str(turn(kept, f"Is tulip {n} red?").request)

    def reads(session):
        backend = type(store._db.backend)
        with calls_of(backend, "get") as gets, calls_of(backend, "scan") as scans:
            turn(session, "Thanks.")
        return gets.call_count + scans.call_count

    reads(kept)
    assert reads(store.session("s", user="mina")) <= reads(kept)
    assert reads(uncached(store, "s")) > reads(kept) + 10


def test_a_cached_session_is_still_refused_to_another_user_or_app(store):
    turn(store.session("s", user="mina", app="bank"))
    for whose in ({"user": "jun"}, {"user": None}, {"user": "mina", "app": "shop"}):
        with pytest.raises(tk.OwnershipError):
            store.session("s", **whose)


def test_what_another_process_writes_and_deletes_is_seen(sqlite_url):
    with tk.open(sqlite_url) as here, tk.open(sqlite_url) as there:
        turn(old := here.session("s"), "A secret.")
        there.session("s").replace(1, user("Redacted."))
        assert "secret" not in str(turn(here.session("s")).request)
        there.delete("s")
        with pytest.raises(tk.NotFoundError):
            old.context("openai-chat")
        assert held(here).size == 0
        assert turn(here.session("s"), "Anew.").request["messages"] == [user("Anew.")]


@pytest.mark.parametrize("whose", ["mina", None])
@pytest.mark.parametrize("way", ["delete", "prune", "erase", "close"])
def test_text_that_leaves_the_store_leaves_its_cache(store, way, whose):
    whose = "mina" if way == "erase" else whose
    session = store.session("s", user=whose)
    for _ in range(6):
        turn(session)
    assert held(store).size
    {
        "delete": lambda: store.delete("s"),
        "prune": lambda: store.prune(keep=2, force=True),
        "erase": lambda: store.erase(user="mina"),
        "close": store.close,
    }[way]()
    assert held(store).size == 0


def test_a_counter_belongs_to_its_handle(store):
    counted = []
    session = store.session("s")
    turn(session, policy=tk.Policy(count_tokens=lambda text: counted.append(text) or len(text)))
    other = store.session("s")
    other.append(user("From another handle."))
    other.context()
    assert "From another handle." not in counted
    held(store).clear()
    session.context()
    assert "From another handle." in counted


def test_a_lease_that_ended_does_not_stay_in_the_cache(store):
    store.session("old", user="mina").append(user("My aunt keeps alpacas."))
    with store.session("s", user="mina").lease() as owned:
        turn(owned)
    assert "keeps alpacas" in str(turn(store.session("s"), "Who keeps the alpacas?").request)


def test_threads_that_each_open_the_session_lose_nothing(store):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: turn(store.session("s"), f"Number {n}."), range(24)))
    request = store.session("s").context("openai-chat").request
    assert request == uncached(store, "s").context("openai-chat").request
    assert all(f"Number {n}." in str(request) for n in range(24))


def test_a_call_that_is_stuck_holds_up_no_other_handle(store, monkeypatch):
    monkeypatch.setattr(builder, "_LONGEST_WAIT", 0)
    store.session("s").append(user("Hello."))
    stuck, go_on = threading.Event(), threading.Event()

    def count(text):
        stuck.set()
        go_on.wait(60)
        return len(text)

    with ThreadPoolExecutor(1) as threads:
        policy = tk.Policy(count_tokens=count)
        slow = threads.submit(store.session("s").context, "openai-chat", policy=policy)
        assert stuck.wait(60)
        assert store.session("s").context("openai-chat").request["messages"] == [user("Hello.")]
        assert not slow.done()
        go_on.set()
        assert slow.result().request["messages"] == [user("Hello.")]


def test_a_few_sessions_too_many_cost_only_a_few_loads(store):
    ids = [f"s{n}" for n in range(44)]
    for id in ids:
        turn(store.session(id))
        store.session(id).context()
    held(store).limit = held(store).size * 40 // 44
    with calls_of(Window, "__init__") as loads:
        for id in ids * 4:
            store.session(id).context("openai-chat", preview=True)
    assert 0 < loads.call_count < len(ids) * 4 / 2
    assert held(store).size <= held(store).limit


def test_one_long_session_does_not_crowd_out_the_others(store, monkeypatch):
    monkeypatch.setattr("threadkeep._context.pipeline._LARGE_WINDOW_BYTES", 100_000)
    turn(store.session("short"))
    alone, long = held(store).size, store.session("long")
    long.append([message for n in range(100) for message in (user(f"Is {n} odd?"), reply("No."))])
    held(store).limit = 100_000
    long.context("openai-chat", preview=True)
    assert held(store).size == alone
    held(store).limit = 10_000_000
    long.context("openai-chat", policy=tk.Policy(budget=500))
    assert held(store).size < 3 * alone


def test_the_server_shares_the_cache(store):
    turn(store.session("s", user="mina"))
    sessions = Sessions(store)
    with calls_of(Window, "__init__") as loads:
        turn(found := sessions.find("s").session)
    assert not loads.called
    assert sessions.find("s").session is found
    store.erase(user="mina")
    assert (sessions.find("s"), held(store).size) == (None, 0)


@pytest.mark.parametrize(
    ("sessions", "text"),
    [
        pytest.param(30, "튤립은 사월에 핀다. " * 1200, id="long"),
        pytest.param(10_000, "Hello.", id="many", marks=pytest.mark.slow),
    ],
)
def test_memory_stays_within_the_bound(sessions, text):
    limit = 500_000
    with tk.open(":memory:", cache_bytes=limit) as store:
        for n in range(sessions):
            store.session(f"s{n}").append(user(f"{n} {text}"))
        store.session("s0").context("openai-chat", preview=True)
        tracemalloc.start()
        try:
            for n in range(sessions):
                store.session(f"s{n}").context("openai-chat", preview=True)
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < limit * 1.3
        finally:
            tracemalloc.stop()


def test_a_bound_must_be_a_count():
    with pytest.raises(tk.InputError, match="cache_bytes"):
        tk.open(":memory:", cache_bytes="256MB")


@pytest.mark.parametrize("way", ["delete", "close"])
def test_text_that_leaves_the_store_leaves_the_search_cache(way):
    def is_held():
        gc.collect()
        passages = (one for one in gc.get_objects() if type(one) is Passage)
        return any(f"Zanzibar {way}" in one.text for one in passages)

    with tk.open(":memory:") as store:
        store.session("a", user="mina").append(user(f"My kayak is in Zanzibar {way}."))
        assert store.memory("mina").recall("kayak") and is_held()
        store.delete("a") if way == "delete" else store.close()
        assert not is_held()
