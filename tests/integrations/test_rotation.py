"""Adapters that serve many sessions in turn: no cliff past some count, and bounded memory."""

import gc
import tracemalloc
from unittest.mock import patch

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

import threadkeep as tk
from threadkeep._api.internals import resources_of
from threadkeep.integrations.adapter import RecentSessions, SessionLink
from threadkeep.integrations.adapter._history import History
from threadkeep.integrations.langgraph import ThreadkeepSaver
from threadkeep.integrations.langgraph._checkpointer.thread import Thread


def calls_of(kind, name):
    return patch.object(kind, name, autospec=True, side_effect=getattr(kind, name))


def chat(store, answer="OK"):
    builder = StateGraph(MessagesState).add_node("model", lambda _: {"messages": AIMessage(answer)})
    graph = builder.add_edge(START, "model").compile(checkpointer=ThreadkeepSaver(store))
    return lambda n: graph.invoke({"messages": "Go."}, {"configurable": {"thread_id": str(n)}})


def test_a_history_is_read_once_however_many_sessions_take_turns():
    with tk.open(":memory:") as store:
        for n in range(270):
            store.session(str(n)).append({"role": "user", "content": "Hello."})
        with calls_of(History, "_keep") as kept:
            for n in [*range(270)] * 2:
                assert len(SessionLink(store.session(str(n)), "toy").history()[0]) == 1
    assert kept.call_count == 270


def test_a_thread_is_opened_once_however_many_take_turns():
    with tk.open(":memory:") as store, calls_of(Thread, "__init__") as opened:
        turn = chat(store)
        lengths = [len(turn(n)["messages"]) for n in [*range(70)] * 2]
    assert (opened.call_count, lengths) == (70, [2] * 70 + [4] * 70)


def test_what_is_beyond_the_size_is_bounded_and_erased():
    with tk.open(":memory:", cache_bytes=500_000) as store:
        recent = RecentSessions(2, weigh=len)
        for n in range(20):
            recent.setdefault(store.session(str(n), user="mina"), "x" * 100_000)
        assert sorted(recent._held) == ["18", "19"]
        assert len(recent._earlier) == 4
        store.erase(user="mina")
        assert [recent.get(str(n)) for n in range(20)] == [None] * 20
        assert resources_of(store).sessions.size == 0


def test_a_thread_weighs_about_what_it_holds():
    with tk.open(":memory:") as store, calls_of(Thread, "__init__") as opened:
        chat(store)("warm")
        tracemalloc.start()
        try:
            turn = chat(store, "튤립은 사월에 핀다. " * 200)
            for _ in range(10):
                turn("long")
            gc.collect()
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert 0.5 < opened.call_args.args[0].weigh() / held < 2
