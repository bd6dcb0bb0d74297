"""A long thread's messages are lent to one run after another, and no one can tell."""

import asyncio
import gc
import operator
import random
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.graph import START, StateGraph

from tests.integrations.langgraph.graphs import chat, config, echo, say
from threadkeep.integrations.langgraph import ThreadkeepSaver
from threadkeep.integrations.langgraph._checkpointer.message_copies import MessageCopy


def history(turns=30):
    for n in range(turns):
        yield HumanMessage([{"type": "text", "text": f"question {n}"}])
        yield AIMessage("", tool_calls=[{"name": "look", "args": {"ids": [n]}, "id": f"c{n}"}])
        yield ToolMessage(f"found {n}", tool_call_id=f"c{n}", artifact=None if n else ({"a": 1},))
        yield AIMessage(f"answer {n}")


def long_chat(store, node=echo):
    graph = chat(ThreadkeepSaver(store), node)
    graph.update_state(config(), {"messages": list(history())})
    return graph


def stored(store):
    return ThreadkeepSaver(store).get_tuple(config()).checkpoint["channel_values"]["messages"]


def rename_argument(messages):
    args = messages[5].tool_calls[0]["args"]
    args["keys"] = args.pop("ids")


EDITS = [
    lambda messages: setattr(messages[3], "content", "edited"),
    lambda messages: setattr(messages[3], "note", "an extra field"),
    lambda messages: setattr(messages[7], "__dict__", vars(messages[7]) | {"name": "new"}),
    lambda messages: setattr(messages[-2], "name", "recent"),
    lambda messages: messages[0].content[0].update(text="masked"),
    lambda messages: messages[0].additional_kwargs.update(seen=True),
    lambda messages: messages[1].tool_calls[0]["args"]["ids"].append(7),
    lambda messages: messages[2].artifact[0].update(a=2),
    lambda messages: messages[9].tool_calls.clear(),
    rename_argument,
]


@pytest.mark.parametrize("how", ["sync", "async"])
@pytest.mark.parametrize("keeps_result", [False, True])
def test_a_turn_copies_only_what_is_new_without_a_collection(store, monkeypatch, how, keeps_result):
    graph, copies, copy, kept = long_chat(store), [], MessageCopy.copy, []
    monkeypatch.setattr(MessageCopy, "copy", lambda item: copies.append(1) or copy(item))
    run = graph.invoke if how == "sync" else lambda *given: asyncio.run(graph.ainvoke(*given))
    gc.disable()
    try:
        for _ in range(4):
            copies.clear()
            kept[:] = [run(say("more"), config())][:keeps_result]
        assert not gc.isenabled()
    finally:
        gc.enable()
    assert len(copies) < 10


def test_every_edit_by_a_node_is_saved_at_its_step(store):
    edits = []

    def node(state):
        for edit in edits:
            edit(state["messages"])
        return echo(state)

    graph = long_chat(store, node)
    for edit in EDITS:
        edits.clear()
        graph.invoke(say("before"), config(), durability="sync")
        before, edits[:] = stored(store), [edit]
        result = graph.invoke(say("edit"), config(), durability="sync")["messages"]
        assert stored(store) == result
        assert result[: len(before)] != before
        del result


def test_what_a_caller_does_to_a_result_reaches_no_later_run(store):
    graph = long_chat(store)
    for edit in EDITS:
        edit(graph.invoke(say("one"), config())["messages"])
        before = stored(store)
        assert graph.invoke(say("two"), config())["messages"][:-2] == before


@pytest.mark.parametrize(
    "part",
    [
        lambda messages: vars(messages[3]),
        lambda messages: messages[3].response_metadata,
        lambda messages: messages[1].tool_calls[0]["args"],
        lambda messages: messages[2].artifact[0],
    ],
)
def test_a_part_that_a_caller_keeps_is_in_no_later_run(store, part):
    graph = long_chat(store)
    kept = part(graph.invoke(say("one"), config())["messages"])
    for _ in range(3):
        assert part(graph.invoke(say("two"), config())["messages"]) is not kept


def test_random_steps_save_what_the_nodes_saw(store):
    chance = random.Random(18)

    def node(state):
        messages = state["messages"]
        if (roll := chance.random()) < 0.2:
            chance.choice(messages[-6:]).response_metadata["roll"] = roll
        elif roll < 0.3:
            return {"messages": [RemoveMessage(chance.choice(messages).id)]}
        return echo(state)

    builder = StateGraph(chat(None).builder.state_schema).add_node("model", node)
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", lambda _: chance.choice(["model", "model", "__end__"]))
    graph = builder.compile(checkpointer=ThreadkeepSaver(store))
    graph.update_state(config(), {"messages": list(history())}, as_node="model")
    for _ in range(12):
        assert graph.invoke(say("go"), config(), durability="sync")["messages"] == stored(store)


def test_dicts_are_lent_and_watched_too(store):
    def node(state):
        if state["messages"][-1]["content"] == "edit":
            state["messages"][0]["content"] = "edited"
        return {"messages": [{"role": "assistant", "content": "done"}]}

    state = TypedDict("State", {"messages": Annotated[list, operator.add]})  # noqa: UP013
    builder = StateGraph(state).add_node("model", node).add_edge(START, "model")
    graph = builder.compile(checkpointer=ThreadkeepSaver(store))
    graph.invoke({"messages": [{"role": "user", "content": str(n)} for n in range(120)]}, config())
    graph.invoke(say("one"), config())["messages"][1]["content"] = "the caller's"
    assert graph.invoke(say("two"), config())["messages"][1]["content"] == "1"
    graph.invoke(say("edit"), config())
    assert [one["content"] for one in stored(store)[:2]] == ["edited", "1"]
