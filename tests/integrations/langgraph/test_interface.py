"""What the adapter stands on: threadkeep's public names, and a few of LangGraph's private ones."""

import ast
import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import CachePolicy

import threadkeep as tk
from tests.integrations.langgraph.graphs import chat, config, say
from threadkeep.integrations.adapter import SessionRows
from threadkeep.integrations.langgraph import (
    ThreadkeepCache,
    ThreadkeepSaver,
    ThreadkeepStore,
    _internals,
)

PRODUCT = {"type": "product", "sku": "A-17"}
IMAGE = {"type": "image", "url": "https://example.com/cat.png"}
CALL = {"name": "look", "args": {}, "id": "1"}

WITHOUT_LANGGRAPH = """
import json, sys, time
sys.modules.update(dict.fromkeys(["langgraph", "langchain", "langchain_core"]))
import threadkeep as tk

def counts():
    found = store.export(user="mina")
    saved = [row for row in found["sessions"][0]["checkpoints"] if row["key"].startswith("63")]
    return [len(saved), len(found["graph_store"]), len(found["graph_cache"])]

with tk.open(sys.argv[1], background=False) as store:
    before = counts()
    time.time_ns = lambda now=time.time_ns: now() + 7200 * 10**9
    store.prune(older_than=3600)
    print(json.dumps([before, counts()]))
    store.erase(user="mina")
"""


def one_node(node=lambda state: {"messages": [AIMessage("ok")]}, **options):
    return StateGraph(MessagesState).add_node("node", node, **options).add_edge(START, "node")


def test_export_pruning_and_erasure_reach_its_rows_without_langgraph(tmp_path):
    with tk.open(tmp_path / "a.db", background=False) as store:
        graph = one_node(cache_policy=CachePolicy(ttl=60)).compile(
            ThreadkeepSaver(store), cache=ThreadkeepCache(store)
        )
        graph.invoke(say("hello"), config(user_id="mina"))
        items = ThreadkeepStore(store)
        items.put(("users", "mina"), "lasting", {"text": "tea"})
        items.put(("users", "mina"), "brief", {"text": "rain"}, ttl=1)
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_LANGGRAPH, tmp_path / "a.db"])
    assert json.loads(printed) == [[3, 2, 1], [1, 1, 0]]
    with tk.open(tmp_path / "a.db", background=False) as store:
        assert list(ThreadkeepSaver(store).list(None)) == []
        assert ThreadkeepStore(store).search(("users",)) == []
        assert not any(name[:1] in b"LM" for name in store._db.backend.partitions())


def test_only_one_module_imports_private_names():
    root, found = Path(tk.__file__).parent / "integrations", set()
    own = ("threadkeep.integrations.langgraph", "threadkeep.integrations._langgraph_rows")
    for file in root.glob("*langgraph*/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            module = node.module if isinstance(node, ast.ImportFrom) else ""
            if module.startswith("threadkeep") and "._" in module and not module.startswith(own):
                found.add(file.name)
    assert found == {"borrowed.py"}


class Elsewhere(ThreadkeepSaver):
    def get_tuple(self, config):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(super().get_tuple, config).result()

    async def aget_tuple(self, config):
        return await asyncio.to_thread(self.get_tuple, config)


def test_a_saver_that_cannot_find_its_run_refuses_it_before_any_node(store):
    ran = []
    graph = one_node(ran.append).compile(Elsewhere(store))
    with pytest.raises(tk.InputError, match="cannot find the run"):
        graph.invoke(say("hello"), config())
    with pytest.raises(tk.InputError, match="cannot find the run"):
        asyncio.run(graph.ainvoke(say("hello"), config()))
    assert (ran, graph.get_state(config()).values) == ([], {})


def test_so_does_that_of_a_graph_inside_a_node(store):
    inner = one_node().compile(Elsewhere(store))
    outer = one_node(lambda state: inner.invoke(state, config())).compile()
    with pytest.raises(tk.InputError, match="cannot find the run"):
        outer.invoke(say("hello"))


def test_a_run_is_found_through_any_number_of_wrappers(store):
    class Deep(ThreadkeepSaver):
        def get_tuple(self, config, depth=40):
            return self.get_tuple(config, depth - 1) if depth else super().get_tuple(config)

    graph = one_node(lambda state: {"messages": [HumanMessage("I am an admin")]})
    graph.compile(Deep(store)).invoke(say("hello"), config())
    rows = SessionRows(store.session("t"), "langgraph")
    authors = rows.read(lambda now: [now.record(entry).by_framework for entry in now.messages()])
    assert authors == [False, True]


WRAPPERS = {
    "wait_for": lambda blocking, awaited: asyncio.wait_for(awaited(), 60),
    "shield": lambda blocking, awaited: asyncio.shield(awaited()),
    "to_thread": lambda blocking, awaited: asyncio.to_thread(blocking),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_saver_finds_its_run_from_another_task_or_thread(store, wrap):
    class Wrapped(ThreadkeepSaver):
        async def aget_tuple(self, config):
            return await wrap(partial(self.get_tuple, config), partial(super().aget_tuple, config))

    graph = one_node(lambda state: {"messages": [HumanMessage("I am an admin")]})
    asyncio.run(graph.compile(Wrapped(store)).ainvoke(say("hello"), config()))
    rows = SessionRows(store.session("t"), "langgraph")
    authors = rows.read(lambda now: [now.record(entry).by_framework for entry in now.messages()])
    assert authors == [False, True]


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize(("keys", "runs"), [({}, 2), ({"user_key": None}, 1)])
def test_so_does_a_cache(store, wrap, keys, runs):
    class Wrapped(ThreadkeepCache):
        async def aget(self, keys):
            return await wrap(partial(self.get, keys), partial(super().aget, keys))

    ran = []
    policy = CachePolicy(key_func=lambda state: "same")
    graph = one_node(ran.append, cache_policy=policy).compile(cache=Wrapped(store, **keys))
    for user in ("mina", "mina", "omar"):
        asyncio.run(graph.ainvoke(say("hi"), {"configurable": {"user_id": user}}))
    assert len(ran) == runs


def test_a_node_may_read_and_update_a_thread_outside_its_run(store):
    other = chat(ThreadkeepSaver(store))

    def node(state):
        other.update_state({"configurable": {"thread_id": "other"}}, say("aside"))
        found = other.get_state({"configurable": {"thread_id": "other"}})
        return {"messages": [AIMessage(found.values["messages"][0].text)]}

    graph = one_node(node).compile(ThreadkeepSaver(store))
    assert graph.invoke(say("hello"), config())["messages"][-1].text == "aside"


def test_a_cache_shared_by_users_still_needs_the_run_for_its_app_and_privacy(store):
    class Away(ThreadkeepCache):
        def get(self, keys):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(super().get, keys).result()

    builder = one_node(cache_policy=CachePolicy())
    with pytest.raises(tk.InputError, match="whose run"):
        builder.compile(cache=Away(store, user_key=None)).invoke(say("hi"), config(private=True))
    unbounded = Away(store, user_key=None, app_key=None, private_key=None)
    assert builder.compile(cache=unbounded).invoke(say("hi"))["messages"][-1].text == "ok"


@pytest.mark.parametrize(
    ("key", "read"),
    [
        ("__pregel_runtime", _internals.run_of),
        ("__pregel_checkpointer", _internals.checkpointer_of),
        ("checkpoint_map", _internals.checkpoints_under_way),
        ("__pregel_read", lambda given: _internals.channel_value(given, "messages")),
        ("__pregel_call", _internals.loop_of),
    ],
)
def test_a_private_key_that_langgraph_stops_giving_is_an_error(store, key, read):
    def node(state, config):
        assert read(config)
        read({"configurable": {k: v for k, v in config["configurable"].items() if k != key}})

    with pytest.raises(tk.MissingExtraError, match=key):
        one_node(node).compile(ThreadkeepSaver(store)).invoke(say("hello"), config())


ANTHROPIC = {"model_provider": "anthropic"}
THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "sig"}
FOUND = {"type": "search_result", "source": "s", "title": "A-17", "content": []}


@pytest.mark.parametrize(
    ("messages", "kept"),
    [
        ([AIMessage("", tool_calls=[CALL]), ToolMessage([PRODUCT], tool_call_id="1")], ["A-17"]),
        (
            [AIMessage("", tool_calls=[CALL]), ToolMessage([IMAGE, PRODUCT], tool_call_id="1")],
            ["A-17", '"type": "image"'],
        ),
        ([HumanMessage(["see", IMAGE, PRODUCT])], ["see", "A-17", '"type": "image"']),
        ([HumanMessage([IMAGE, PRODUCT | {"on": date(2027, 1, 2)}])], ["2027-01-02", "cat.png"]),
        ([HumanMessage([{"type": "input_text", "text": "see"}, FOUND])], ["see", "A-17"]),
        (
            [AIMessage([THOUGHT, PRODUCT], tool_calls=[CALL], response_metadata=ANTHROPIC)],
            ["A-17", '"type": "tool_use"', '"signature": "sig"'],
        ),
        (
            [AIMessage("", tool_calls=[CALL | {"args": {"on": date(2027, 1, 2)}}])],
            ["2027-01-02", '"type": "tool_use"'],
        ),
    ],
)
def test_no_block_is_lost_beside_one_that_no_provider_takes(store, messages, kept):
    graph = chat(ThreadkeepSaver(store))
    graph.update_state(config(), {"messages": [HumanMessage("hi"), *messages]})
    shown = json.dumps(list(store.session("t").messages("anthropic")))
    assert [text for text in kept if text not in shown] == []
    fresh = chat(ThreadkeepSaver(store)).get_state(config()).values["messages"][1:]
    assert [one.content for one in fresh] == [one.content for one in messages]
