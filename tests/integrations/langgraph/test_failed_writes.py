"""A write that fails in the background is never hidden by the way that its run ends."""

import asyncio
from dataclasses import dataclass
from typing import Any, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import threadkeep as tk
from tests.integrations.langgraph.graphs import config
from threadkeep.integrations.langgraph import ThreadkeepSaver


@dataclass
class Quote:
    price: Any


@dataclass
class Price:
    amount: int


class Outer(TypedDict, total=False):
    answer: str


class Inner(Outer, total=False):
    quote: Any


def nested(saver, ran, value, pause="interrupt", depth=1):
    def fetch(state):
        ran.append("fetch")
        return {"quote": value}

    def check(state):
        ran.append("check")

    def ask(state: Inner):
        return {"answer": f"{interrupt('?') if pause == 'interrupt' else 'yes'} {state['quote']}"}

    builder = StateGraph(Inner).add_sequence([fetch, check, ask]).add_edge(START, "fetch")
    graph = builder.compile(interrupt_before=["ask"] if pause == "breakpoint" else None)
    for _ in range(depth):
        graph = StateGraph(Outer).add_node("inner", graph).add_edge(START, "inner").compile()
    return graph.copy({"checkpointer": saver})


def run(graph, given, how, **options):
    if how == "async":
        return asyncio.run(graph.ainvoke(given, config(), **options))
    return graph.invoke(given, config(), **options)


every_way = pytest.mark.parametrize("how", ["sync", "async"])
every_durability = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


@every_way
@every_durability
@pytest.mark.parametrize(
    ("pause", "depth"), [("interrupt", 1), ("interrupt", 2), ("breakpoint", 1)]
)
def test_a_subgraph_with_an_unlisted_type_fails_and_loses_nothing(
    store, how, durability, pause, depth
):
    ran, quote = [], Quote(Price(5))
    graph = nested(ThreadkeepSaver(store), ran, quote, pause, depth)
    with pytest.raises(tk.InputError, match=r"allow=\[Quote\].*were saved"):
        run(graph, {}, how, durability=durability)
    with pytest.raises(tk.InputError, match="not on the allow-list"):
        run(graph, None, how, durability=durability)

    mended = nested(ThreadkeepSaver(store, allow=[Quote, Price]), ran, quote, pause, depth)
    if pause == "interrupt":
        assert run(mended, None, how)["__interrupt__"]
    state = run(mended, Command(resume="yes") if pause == "interrupt" else None, how)
    assert (state, ran) == ({"answer": f"yes {quote}"}, ["fetch", "check"])
    assert store.check().ok


def test_the_thread_may_also_go_on_without_the_type(store):
    with pytest.raises(tk.InputError):
        nested(ThreadkeepSaver(store), [], Quote(1), "none").invoke({}, config())
    plain = nested(ThreadkeepSaver(store), [], 1, "none")
    assert plain.get_state(config()).next == ("inner",)
    assert plain.invoke({}, config()) == {"answer": "yes 1"}


@every_way
@every_durability
@pytest.mark.parametrize("pause", ["interrupt", "breakpoint"])
def test_a_value_that_cannot_be_stored_is_no_pause(store, how, durability, pause):
    graph = nested(ThreadkeepSaver(store), [], object(), pause)
    with pytest.raises(tk.InputError, match=r"builtins\.object"):
        run(graph, {}, how, durability=durability)


@every_way
def test_a_replayed_subgraph_fails_too(store, how):
    graph = nested(ThreadkeepSaver(store), [], 1, "none")
    graph.invoke({}, config())
    before = next(state for state in graph.get_state_history(config()) if state.next == ("inner",))
    changed = nested(ThreadkeepSaver(store), [], object())
    replay = (lambda *a: asyncio.run(changed.ainvoke(*a))) if how == "async" else changed.invoke
    with pytest.raises(tk.InputError, match=r"builtins\.object"):
        replay(None, before.config)


def test_a_stream_that_is_left_early_logs_the_failure(store, caplog):
    builder = StateGraph(Inner).add_node("fetch", lambda state: {"quote": Quote(1)})
    graph = builder.add_edge(START, "fetch").compile(checkpointer=ThreadkeepSaver(store))
    stream = graph.stream({"quote": Quote(0)}, config(), stream_mode="values", durability="exit")
    next(stream)
    stream.close()
    assert "allow=[Quote]" in caplog.text


def test_a_write_that_succeeds_when_repeated_is_no_failure(store):
    class Mending(ThreadkeepSaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            try:
                super().put_writes(config, [*writes, ("x", object())], task_id, task_path)
            except tk.InputError:
                super().put_writes(config, writes, task_id, task_path)

    assert nested(Mending(store), [], 1).invoke({}, config())["__interrupt__"]
