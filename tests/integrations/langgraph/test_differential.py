"""Random graphs and operations, run on ThreadkeepSaver and on LangGraph's InMemorySaver."""

import asyncio
import operator
import random
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import InvalidUpdateError
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Send, interrupt

from tests.integrations.langgraph.graphs import CHANNELS, config, shown
from tests.services.selection import slow_after
from threadkeep.integrations.langgraph import ThreadkeepSaver

NODES = ["speak", "edit", "remove", "shuffle", "summarise", "ask", "fan", "fail", "nest", "lift"]


def change(kind, state, name):
    """An update that depends only on the state."""
    messages, count = state["messages"], len(state["trail"])
    rng = random.Random(f"{name} {count}")
    new = rng.choice([AIMessage, HumanMessage])(f"{name} {count} " * 40, id=f"{name}-{count}")
    update = [new]
    if messages and kind == "edit":
        update = [rng.choice(messages).model_copy(update={"content": f"edited at {count}"})]
    elif messages and kind == "remove":
        update = [RemoveMessage(rng.choice(messages).id)]
    elif kind == "shuffle":
        update = [RemoveMessage(REMOVE_ALL_MESSAGES), *rng.sample(messages, len(messages))]
    elif kind == "summarise":
        update = [RemoveMessage(REMOVE_ALL_MESSAGES), new, *messages[-2:]]
    return {"messages": update, "trail": [name], "notes": {"big": "x" * 900, "at": count}}


def build(seed, saver):
    rng, failed = random.Random(seed), set()
    fields = {"trail": Annotated[list, operator.add], "notes": dict}
    state = TypedDict("State", {"messages": CHANNELS[list(CHANNELS)[seed % 3]], **fields})
    builder = StateGraph(state)

    def asking(name):
        return lambda s: {"trail": [f"{name}={interrupt({'step': len(s['trail'])})}"]}

    def flaky(name):
        def node(s):
            if (key := (name, len(s["trail"]))) not in failed:
                failed.add(key)
                raise TimeoutError(name)
            return {"trail": [name]}

        return node

    def add(name, kind):
        """Returns the node that the next one follows."""
        if kind == "ask":
            builder.add_node(name, asking(name))
        elif kind in ("nest", "lift"):
            inner = StateGraph(TypedDict("Inner", {"messages": CHANNELS["list"]}))
            inner.add_node(
                "a", lambda s: {"messages": [AIMessage("in", id=f"in{len(s['messages'])}")]}
            )
            lifted = Command(graph=Command.PARENT, update={"trail": [name]})
            inner.add_node("b", lambda s: lifted if interrupt("inner") and kind == "lift" else None)
            builder.add_node(name, inner.add_edge(START, "a").add_edge("a", "b").compile())
        elif kind in ("fan", "fail"):
            part, join = f"{name}_part", f"{name}_join"
            builder.add_node(name, lambda s: None).add_node(join, lambda s: None)
            builder.add_node(part, lambda s: {"trail": [f"part {s['n']}"]}).add_edge(part, join)
            if kind == "fan":
                builder.add_conditional_edges(
                    name, lambda s: [Send(part, {"n": n}) for n in range(3)]
                )
            else:
                builder.add_node(f"{name}_flaky", flaky(name)).add_edge(name, f"{name}_flaky")
                builder.add_conditional_edges(name, lambda s: [Send(part, {"n": 0})])
            return join
        else:
            builder.add_node(name, lambda s: change(kind, s, name))
        return name

    previous = START
    for index in range(rng.randint(2, 5)):
        last = add(f"n{index}", rng.choice(NODES) if index else "speak")
        builder.add_edge(previous, f"n{index}")
        previous = last
    builder.add_node("review", lambda s: {"trail": ["review"]}).add_edge(previous, "review")
    builder.add_conditional_edges(
        "review", lambda s: "n0" if s["trail"].count("review") % 3 == 1 else END
    )
    return builder.compile(checkpointer=saver)


def view(snapshot):
    tasks = [(task.name, [one.value for one in task.interrupts]) for task in snapshot.tasks]
    metadata = snapshot.metadata or {}
    return snapshot.values, snapshot.next, tasks, metadata.get("step"), metadata.get("source")


def act(graph, rng, step):
    """One random operation. Its result, or the error's type."""
    history, here = list(graph.get_state_history(config())), config()
    if history and rng.random() < 0.25:
        here = rng.choice(history).config
    state, roll = graph.get_state(here), rng.random()
    given = {"messages": [HumanMessage(f"question {step}", id=f"q{step}")]}
    if state.interrupts and roll < 0.8:
        given = Command(resume=f"yes {step}")
    elif state.next and roll < 0.85:
        given = None
    options = {"durability": rng.choice(["sync", "async", "exit"]), "config": here}
    try:
        if history and roll > 0.9:
            return view(graph.get_state(graph.update_state(here, given, as_node="n0")))
        if rng.random() < 0.3:
            result = asyncio.run(graph.ainvoke(given, **options))
        else:
            result = graph.invoke(given, **options)
    except (TimeoutError, InvalidUpdateError) as error:
        # Whether the failed step's other branch had finished is a matter of timing.
        return type(error), act_again(graph)
    return {**result, "__interrupt__": [one.value for one in result.get("__interrupt__", ())]}


def act_again(graph):
    while True:
        try:
            return graph.invoke(None, config())["trail"]
        except TimeoutError:
            continue


def compare(store, seed, steps):
    ours, theirs = build(seed, ThreadkeepSaver(store)), build(seed, InMemorySaver())
    rngs = random.Random(seed), random.Random(seed)
    for step in range(steps):
        if step % 4 == 3:
            ours.checkpointer = ThreadkeepSaver(store)  # as after a restart
        assert act(ours, rngs[0], step) == act(theirs, rngs[1], step)
        latest = theirs.checkpointer.get_tuple(config())
        messages = theirs.get_state(latest.config).values.get("messages", [])
        assert shown(store) == [message.text for message in messages]
    ours.checkpointer = ThreadkeepSaver(store)
    histories = ([*map(view, graph.get_state_history(config()))] for graph in (ours, theirs))
    assert next(histories) == next(histories)
    before = view(ours.get_state(config()))
    ours.checkpointer.prune(["t"])
    store.prune(keep=1)
    assert view(build(seed, ThreadkeepSaver(store)).get_state(config())) == before
    assert shown(store) == [message.text for message in messages]
    assert store.check().ok


@pytest.mark.parametrize("seed", slow_after(5, range(15)))
def test_random_graphs_agree(store, seed):
    compare(store, seed, steps=8)


def test_they_agree_on_every_backend(any_store):
    compare(any_store, 100, steps=2)
