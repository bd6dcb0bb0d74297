"""What a step stores, and reads that meet a writer."""

import functools
import operator
import random
from collections import Counter
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Send

import threadkeep as tk
from tests.integrations.langgraph.graphs import chat, config, say, shown, texts
from threadkeep._storage import keys
from threadkeep.integrations._langgraph_rows import checkpoints
from threadkeep.integrations.adapter import SessionRows
from threadkeep.integrations.langgraph import ThreadkeepSaver, ThreadkeepStore


def graph_rows(store):
    log = store.session("t")._log
    return Counter(key[:1] for key, _ in store._db.scan(log.key, keys.GRAPH))


def reorder(graph, messages):
    graph.update_state(config(), {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]})


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_step_leaves_one_row_and_no_copy_of_its_message(store, durability):
    graph = chat(ThreadkeepSaver(store))
    for turn in range(5):
        given = {"messages": [HumanMessage(f"secret {turn}", id=str(turn))]}
        graph.invoke(given, config(user_id="mina"), durability=durability)
    assert graph_rows(store) == {checkpoints.CHECKPOINT: 15, checkpoints.TIP: 1}
    assert "secret" not in repr(
        checkpoints.CheckpointRows(SessionRows(store.session("t"), "langgraph")).legible()
    )


def test_the_writes_of_many_tasks_survive_pruning_before_and_after_their_checkpoint(any_store):
    saver, first, second = ThreadkeepSaver(any_store), empty_checkpoint(), empty_checkpoint()
    saver.put(config(), first, {}, {})
    here = config(checkpoint_id=second["id"])
    writes = [(f"task {n}", "messages", [AIMessage("long " * 5_000 * (n % 2))]) for n in range(7)]
    for task, channel, value in writes[:5]:
        saver.put_writes(here, [(channel, value)], task)
    assert [one.checkpoint["id"] for one in saver.list(config())] == [first["id"]]
    saver.prune(["t"])
    saver.put(config(checkpoint_id=first["id"]), second, {}, {})
    for task, channel, value in writes[5:]:
        saver.put_writes(here, [(channel, value)], task)
    saver.prune(["t"])
    assert ThreadkeepSaver(any_store).get_tuple(config()).pending_writes == writes


@pytest.mark.parametrize("versions", [{"a": 2**70, "b": -1}, {"a": "1.x", "b": 0.5}, {}])
@pytest.mark.parametrize("ts", ["2027-01-01T00:00:00+00:00", "2027-01-01T09:00:00+09:00", "soon"])
def test_any_time_and_versions_come_back(store, ts, versions):
    saved = empty_checkpoint() | {"ts": ts, "channel_versions": versions}
    saved["versions_seen"] = {"node": versions, "idle": {}}
    ThreadkeepSaver(store).put(config(), saved, {}, {})
    assert ThreadkeepSaver(store).get(config()) == saved


def test_a_checkpoint_that_could_not_be_read_is_not_saved(store):
    with pytest.raises(tk.InputError, match="empty_checkpoint"):
        ThreadkeepSaver(store).put(config(), empty_checkpoint() | {"ts": None}, {}, {})
    assert ThreadkeepSaver(store).get(config()) is None


def test_a_read_that_a_writer_keeps_overtaking_is_no_damage(store, monkeypatch):
    writer, find, said = ThreadkeepSaver(store), checkpoints.CheckpointRows.find, []

    def step():
        checkpoint = empty_checkpoint() | {"channel_values": {"messages": said.copy()}}
        places.append(writer.put(places[-1], checkpoint, {}, {}))
        said.append(AIMessage("ok", id=str(len(said))))
        writer.put_writes(places[-1], [("messages", said[-1:])], "task")

    def overtaken(*given):
        if len(said) < 6:
            step()
        return find(*given)

    places = [config()]
    step()
    monkeypatch.setattr(checkpoints.CheckpointRows, "find", overtaken)
    assert ThreadkeepSaver(store).get(config())["channel_values"]["messages"] == said[:5]


def test_resuming_many_tasks_does_not_read_them_all_for_each(store, monkeypatch):
    class State(TypedDict):
        done: Annotated[list, operator.add]

    builder = StateGraph(State).add_node("work", lambda n: {"done": [n]})
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(60)])
    graph = builder.compile(ThreadkeepSaver(store), interrupt_before=["work"])
    graph.invoke({"done": []}, config())
    read, reads = checkpoints.CheckpointRows._read, []
    monkeypatch.setattr(
        checkpoints.CheckpointRows, "_read", lambda *given: reads.append(1) or read(*given)
    )
    assert graph.invoke(None, config(), durability="sync")["done"] == [*range(60)]
    assert len(reads) < 300


def test_messages_that_trade_places_leave_the_rest_alone(store):
    graph = chat(ThreadkeepSaver(store))
    for text in "abcde":
        messages = graph.invoke(say(text), config())["messages"]
    reorder(graph, [*messages[2:4], *messages[:2], *messages[4:]])
    assert shown(store) == texts(chat(ThreadkeepSaver(store)).get_state(config()).values)
    assert shown(store)[:5] == ["b", "re: b", "a", "re: a", "c"]
    assert [entry.kind for entry in store.session("t").entries(11)] == ["replace"] * 4


def test_any_edit_of_the_list_is_what_the_session_shows(store):
    rng, graph, messages = random.Random(0), chat(ThreadkeepSaver(store)), []
    for turn in range(150):
        at, other = rng.randrange(len(messages) + 1), rng.randrange(len(messages) + 1)
        new = rng.choice([AIMessage, HumanMessage])(f"m{turn}", id=str(turn))
        match rng.choice(["insert", "insert", "drop", "move", "swap", "edit"]):
            case "drop":
                del messages[at : at + 1]
            case "move" if at < len(messages):
                messages.insert(other, messages.pop(at))
            case "swap" if max(at, other) < len(messages):
                messages[at], messages[other] = messages[other], messages[at]
            case "edit" if at < len(messages):
                messages[at] = messages[at].model_copy(update={"content": new.content})
            case _:
                messages.insert(at, new)
        reorder(graph, messages)
        assert shown(store) == [message.text for message in messages]
    assert chat(ThreadkeepSaver(store)).get_state(config()).values["messages"] == messages


def test_a_filter_passes_over_an_array(store):
    numpy = pytest.importorskip("numpy")
    items = ThreadkeepStore(store)
    items.put(("a",), "array", {"n": numpy.arange(3)})
    items.put(("a",), "number", {"n": 1})
    for wanted in (1, {"$gte": 1}):
        assert [item.key for item in items.search(("a",), filter={"n": wanted})] == ["number"]


def test_a_deep_message_deep_in_a_write_comes_back(store):
    def nested(value):
        return functools.reduce(lambda inner, _: [inner], range(100), value)

    saver, value = ThreadkeepSaver(store), nested(AIMessage("", additional_kwargs={"a": nested(1)}))
    saver.put_writes(saver.put(config(), empty_checkpoint(), {}, {}), [("messages", value)], "task")
    assert ThreadkeepSaver(store).get_tuple(config()).pending_writes[0][2] == value
