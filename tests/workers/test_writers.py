"""Processes, threads and forked children that write to one session."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import threadkeep as tk
from tests.histories import user
from tests.services.selection import slow_after
from tests.storage.faults import passes_in_a_fork
from tests.workers.processes import in_processes

WRITERS, RACES = 8, 10


def _append_all(writer, meet, url, messages):
    with tk.open(url) as store:
        meet()
        session = store.session("shared", user="mina")
        return [session.append(user(f"{writer}:{n}")) for n in range(messages)]


@pytest.mark.every_backend
@pytest.mark.parametrize("messages", slow_after(1, [25, 200]))
def test_eight_processes_lose_nothing_and_keep_their_order(store_url, messages):
    acknowledged = in_processes(WRITERS, _append_all, store_url, messages)
    with tk.open(store_url) as store:
        assert len(store.sessions()) == 1
        stored = {entry.seq: entry.text for entry in store.session("shared").entries()}
    assert len(stored) == WRITERS * messages
    for writer, seqs in enumerate(acknowledged):
        assert seqs == sorted(seqs)
        assert [stored[seq] for seq in seqs] == [f"{writer}:{n}" for n in range(messages)]


def _race(writer, meet, url):
    won, keyed = [], []
    with tk.open(url) as store:
        expecting, retrying = store.session("expect"), store.session("key")
        for race in range(RACES):
            meet()
            # The same content at the same time, so that nothing tells the writers apart.
            with suppress(tk.ConflictError):
                won.append(expecting.append(user("mine"), expect=race, at=0))
            keyed.append(retrying.append(user(f"request {race}"), key=str(race)))
    return won, keyed


def test_each_race_has_one_winner_and_each_key_one_entry(store_url):
    won, keyed = zip(*in_processes(WRITERS, _race, store_url), strict=True)
    numbers = list(range(1, RACES + 1))
    assert sorted(seq for seqs in won for seq in seqs) == numbers
    assert list(keyed) == [numbers] * WRITERS
    with tk.open(store_url) as store:
        assert store.session("expect").head == store.session("key").head == RACES


@pytest.mark.every_backend
def test_threads_share_a_store_and_a_session(any_store):
    session = any_store.session("s")
    session.state["prize"] = "cake"

    def work(thread):
        for n in range(4):
            session.append(user(f"{thread}:{n}"))
            session.state.modify("count", lambda count: count + 1, default=0)
            assert f"{thread}:{n}" in str(session.context("anthropic").request)
        return session.state.pop("prize", None), session.state.setdefault("first", thread)

    with ThreadPoolExecutor(6) as threads:
        prizes, firsts = zip(*threads.map(work, range(6)), strict=True)
    assert prizes.count("cake") == len(set(firsts)) == 1
    assert session.state["count"] == len({m["content"] for m in session.messages()}) == 24


@pytest.mark.every_backend
def test_a_forked_child_goes_on_with_the_parents_store(any_store):
    session = any_store.session("s")
    session.append(user("before"))
    session.context("anthropic")

    def child():
        session.append(user("child"))
        assert "child" in str(session.context("anthropic").request)
        any_store.close()

    assert passes_in_a_fork(child)
    session.append(user("after"))
    assert session.messages() == [user("before"), user("child"), user("after")]


def test_a_forked_child_refuses_a_store_in_memory(session):
    def child():
        with pytest.raises(tk.StorageError, match="fork"):
            session.append(user("lost"))

    assert passes_in_a_fork(child)
    assert session.append(user("kept")) == 1
