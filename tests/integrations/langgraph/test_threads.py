"""A thread as a session: its messages, its owner, its races and its upkeep."""

import asyncio
import operator
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

import threadkeep as tk
from tests.integrations.langgraph.graphs import (
    CHANNELS,
    chat,
    config,
    echo,
    say,
    shown,
    stored_bytes,
    texts,
)
from threadkeep.integrations.adapter._versions import require_framework
from threadkeep.integrations.langgraph import ThreadkeepSaver

every_channel = pytest.mark.parametrize("channel", CHANNELS)


def noise(number, length=2000):
    """Text that does not compress."""
    return random.Random(number).randbytes(length // 2).hex()


def test_a_thread_reads_as_a_session_without_langchain(sqlite_url):
    with tk.open(sqlite_url) as store:
        chat(ThreadkeepSaver(store)).invoke(say("I like 냉면"), config(user_id="mina"))
    script = """
import sys, threadkeep as tk
sys.modules.update(langchain_core=None, langgraph=None)
with tk.open(sys.argv[1]) as store:
    session = store.session("t", user="mina")
    assert session.messages()[1] == {"role": "assistant", "content": "re: I like 냉면"}
    session.append({"role": "user", "content": "And?"})
    assert len(session.context("anthropic").request["messages"]) == 3
    store.prune(keep=1)
    assert store.erase(user="mina").sessions == ("t",)
"""
    subprocess.run([sys.executable, "-c", script, sqlite_url], check=True)
    with tk.open(sqlite_url) as store:
        assert ThreadkeepSaver(store).get_tuple(config()) is None


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@every_channel
def test_each_message_is_stored_once(store, channel, durability):
    graph = chat(ThreadkeepSaver(store), lambda s: {"messages": [answer(s)]}, channel)

    def answer(state):
        return AIMessage(noise(-len(state["messages"]) - 100))

    for turn in range(20):
        graph.invoke({"messages": [HumanMessage(noise(turn))]}, config(), durability=durability)
    # Hex halves under compression, so a second copy would take this past 2,000 a message.
    assert stored_bytes(store) < 40 * 1900


def test_reordering_and_unchanged_values_do_not_grow_the_store(store):
    def reverse(state):
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *state["messages"][::-1]]}

    graph = chat(ThreadkeepSaver(store), reverse, document=dict)
    messages = [HumanMessage(noise(n, 3000), id=str(n)) for n in range(6)]
    graph.invoke({"messages": messages}, config())
    sizes = []
    for turn in range(12):
        state = graph.invoke({"document": {"text": noise(9, 50_000), "turn": turn}}, config())
        assert shown(store) == texts(state)
        sizes.append(stored_bytes(store))
    assert (sizes[-1] - sizes[1]) / 10 < 2500  # one copy of the messages is 9,000


def test_a_growing_list_is_not_stored_again_at_each_step(store):
    graph = chat(ThreadkeepSaver(store), lambda s: None, found=Annotated[list, operator.add])
    for turn in range(60):
        graph.invoke({"found": [noise(turn * 9 + n, 200) for n in range(5)]}, config())
    assert stored_bytes(store) < 200_000  # whole copies would take 900,000
    assert len(chat(ThreadkeepSaver(store), found=list).get_state(config()).values["found"]) == 300


def test_an_edit_in_place_is_saved_and_spares_history(store):
    def redact(state):
        state["messages"][0].additional_kwargs["seen"] = len(state["messages"])
        return echo(state)

    graph = chat(ThreadkeepSaver(store), redact)
    graph.invoke(say("a"), config(), durability="sync")
    first = graph.get_state(config())
    graph.invoke(say("b"), config(), durability="sync").get("messages")[0].content = "not saved"
    for reader in (graph, chat(ThreadkeepSaver(store))):
        assert reader.get_state(first.config).values["messages"][0].additional_kwargs == {"seen": 1}
        latest = reader.get_state(config()).values["messages"][0]
        assert (latest.text, latest.additional_kwargs) == ("a", {"seen": 3})


def test_a_summary_replaces_and_withdraws_without_rewriting_the_rest(store):
    graph = chat(ThreadkeepSaver(store))
    for text in "abc":
        messages = graph.invoke(say(text), config())["messages"]
    kept = [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("summary"), *messages[-2:]]
    graph.update_state(config(), {"messages": kept})
    assert shown(store) == ["summary", "c", "re: c"]
    assert [e.kind for e in store.session("t").entries(7)] == ["replace", *["withdraw"] * 3]


def race(graphs, run):
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(run, graph, name) for graph, name in zip(graphs, "ab", strict=True)]
    return {name: future.exception() for name, future in zip("ab", futures, strict=True)}


def check_one_run_wins(store, channel, earlier, durability):
    both_have_read = threading.Barrier(2, timeout=60)

    class Meeting(ThreadkeepSaver):
        def get_tuple(self, config):
            found = super().get_tuple(config)
            both_have_read.wait()
            return found

    plain = chat(ThreadkeepSaver(store), channel=channel)
    before = texts(plain.invoke(say("first"), config())) if earlier else []
    graphs = [chat(Meeting(store), channel=channel) for _ in "ab"]
    errors = race(graphs, lambda g, name: g.invoke(say(name), config(), durability=durability))
    (winner,) = [name for name, error in errors.items() if error is None]
    assert [type(error) for error in errors.values() if error] == [tk.ConflictError]
    assert texts(plain.get_state(config()).values) == [*before, winner, f"re: {winner}"]
    assert shown(store) == [*before, winner, f"re: {winner}"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("earlier", [False, True])
@every_channel
def test_of_two_runs_one_gets_a_conflict(store, channel, earlier, durability):
    check_one_run_wins(store, channel, earlier, durability)


def test_a_race_has_one_winner_on_every_backend(any_store):
    check_one_run_wins(any_store, "list", True, "async")


def test_a_message_appended_during_a_run_is_not_lost(store):
    def interfering(state):
        store.session("t").append({"role": "user", "content": "from outside"})
        return echo(state)

    with pytest.raises(tk.ConflictError):
        chat(ThreadkeepSaver(store), interfering).invoke(say("a"), config(), durability="sync")
    assert shown(store) == ["a", "from outside"]


def test_building_a_request_inside_a_node_is_no_conflict(store):
    def node(state):
        store.session("t").context("anthropic", system=f"Turn {len(state['messages'])}")
        store.session("t").state["n"] = 1
        return echo(state)

    graph = chat(ThreadkeepSaver(store), node)
    for text in "abc":
        state = graph.invoke(say(text), config(), durability="sync")
    assert texts(chat(ThreadkeepSaver(store)).get_state(config()).values) == texts(state)


@every_channel
def test_a_conversation_moves_between_a_plain_session_and_a_graph(store, channel):
    session, graph = store.session("t"), chat(ThreadkeepSaver(store), channel=channel)
    first = session.append({"role": "user", "content": "one"})
    session.append({"role": "assistant", "content": "two"})
    assert texts(graph.invoke(say("a"), config())) == ["one", "two", "a", "re: a"]
    session.replace(first, {"role": "user", "content": "ONE"})
    session.withdraw(first + 1)
    session.append({"role": "user", "content": "three"})
    expected = ["ONE", "a", "re: a", "three", "b", "re: b"]
    assert texts(graph.invoke(say("b"), config())) == expected == shown(store)
    assert (
        texts(chat(ThreadkeepSaver(store), channel=channel).get_state(config()).values) == expected
    )
    assert sum(entry.kind == "message" for entry in session.entries()) == 7


def test_a_session_emptied_elsewhere_starts_a_graph(store):
    session = store.session("t")
    session.withdraw(session.append({"role": "user", "content": "never mind"}))
    assert texts(chat(ThreadkeepSaver(store)).invoke(say("a"), config())) == ["a", "re: a"]


def test_messages_kept_as_dicts_are_the_sessions_too(store):
    class State(TypedDict):
        chat: Annotated[list, operator.add]

    reply = {"role": "assistant", "content": "ok"}
    builder = StateGraph(State).add_node("n", lambda s: {"chat": [reply]}).add_edge(START, "n")
    for _ in range(2):
        graph = builder.compile(checkpointer=ThreadkeepSaver(store, messages_key="chat"))
        result = graph.invoke({"chat": [{"role": "user", "content": "go"}]}, config())
    assert result["chat"] == store.session("t").messages() == [result["chat"][0], reply] * 2


def test_a_step_past_the_commit_limits_and_a_long_id(any_store):
    here = config("긴" * 300)
    messages = [HumanMessage(noise(n, 5000 if n < 10 else 20), id=str(n)) for n in range(130)]
    chat(ThreadkeepSaver(any_store)).invoke({"messages": messages}, here)
    assert chat(ThreadkeepSaver(any_store)).get_state(here).values["messages"][:-1] == messages


def test_the_config_names_the_user(store):
    saver = ThreadkeepSaver(store, user_key="customer")
    chat(saver).invoke(say("mine"), config(customer=7))
    chat(saver).invoke(say("theirs"), config("other", customer=8))
    assert [session.id for session in store.sessions(user="7")] == ["t"]
    with pytest.raises(tk.OwnershipError, match="leave customer out"):
        chat(saver).get_state(config(customer=8))
    listed = saver.list({"configurable": {"customer": 8}})
    assert {one.config["configurable"]["thread_id"] for one in listed} == {"other"}


def test_a_run_does_not_bring_back_an_erased_user(store):
    def erasing(state):
        store.erase(user="mina")
        return echo(state)

    graph = chat(ThreadkeepSaver(store), erasing)
    with pytest.raises(tk.NotFoundError, match="deleted during this run"):
        graph.invoke(say("secret"), config(user_id="mina"), durability="sync")
    assert store.sessions() == []


@every_channel
def test_a_copy_goes_on_alone_after_its_source_is_deleted(store, channel):
    saver = ThreadkeepSaver(store)
    graph = chat(saver, lambda s: {"messages": [AIMessage(interrupt("?"))]}, channel)
    graph.invoke(say("a"), config())
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    assert texts(graph.invoke(Command(resume="yes"), config("copy"))) == ["a", "yes"]
    assert graph.get_state(config()).values == {}
    assert store.check().ok


def test_deleting_a_run_takes_its_messages_out(store):
    graph = chat(saver := ThreadkeepSaver(store))
    for run in "ab":
        graph.invoke(say(run), {**config(), "metadata": {"run_id": run}})
    saver.delete_for_runs(["b"])
    assert texts(graph.invoke(say("c"), config())) == ["a", "re: a", "c", "re: c"] == shown(store)


def test_pruning_frees_what_only_old_checkpoints_held(store):
    graph = chat(saver := ThreadkeepSaver(store), draft=str)
    for turn in range(10):
        given = [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage(noise(turn, 3000))]
        state = graph.invoke({"messages": given, "draft": noise(turn + 50, 9000)}, config())
    full = stored_bytes(store)
    store.prune(older_than=0)
    assert stored_bytes(store) < full / 5
    assert len(list(saver.list(config()))) == 1
    assert graph.get_state(config()).values == state
    assert graph.invoke({**say("z"), "draft": noise(50, 9000)}, config())["draft"] == noise(
        50, 9000
    )
    assert chat(ThreadkeepSaver(store), draft=str).get_state(config()).values["draft"]


def test_an_async_store_is_used_off_the_event_loop(sqlite_url, monkeypatch):
    from threadkeep._storage.sqlite.backend import SQLiteBackend

    callers, run = set(), SQLiteBackend._run

    def noting(*arguments):
        callers.add(threading.get_ident())
        return run(*arguments)

    async def main():
        store = tk.open_async(sqlite_url)  # not even opened yet
        graph = chat(ThreadkeepSaver(store), channel="delta")
        await graph.ainvoke(say("a"), config())
        history = [state async for state in graph.aget_state_history(config())]
        await store.close()
        return texts(history[0].values)

    monkeypatch.setattr(SQLiteBackend, "_run", noting)
    assert asyncio.run(main()) == ["a", "re: a"]
    assert callers and threading.get_ident() not in callers


def test_mistakes_are_named(store):
    with pytest.raises(tk.InputError, match="not a store"):
        ThreadkeepSaver("agent.db")
    with pytest.raises(tk.InputError, match="names no thread"):
        ThreadkeepSaver(store).get_tuple({})
    with pytest.raises(tk.InputError, match="keep_latest"):
        ThreadkeepSaver(store).prune(["t"], strategy="all")
    with pytest.raises(tk.MissingExtraError, match=r"works with >=0\.1,<0\.2"):
        require_framework("langgraph", "langgraph>=0.1,<0.2")
    with pytest.raises(tk.MissingExtraError, match=r"pip install .*\[langgraph\]"):
        require_framework("langgraph", "not-installed-here>=1")
