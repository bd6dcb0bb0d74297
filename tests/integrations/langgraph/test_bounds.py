"""A run stays within its user, its app and its privacy."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_store

import threadkeep as tk
from tests.integrations.langgraph.agents import MINA, agent, chat_model, sent
from tests.integrations.langgraph.graphs import chat, config, echo, say, shown, texts
from tests.integrations.langgraph.test_cache import forecaster, threaded
from tests.integrations.langgraph.test_import import run as import_threads
from threadkeep.integrations.langgraph import (
    ThreadkeepMiddleware,
    ThreadkeepSaver,
    ThreadkeepStore,
    memory_tools,
)
from threadkeep.testing import Reply, ToolCall

SEOUL = {"city": "Seoul"}
HERS = ("users", "mina")


def bounds(session):
    return session.user, session.app, session.private


def test_a_thread_keeps_its_app_and_privacy(store):
    graph = chat(saver := ThreadkeepSaver(store))
    graph.invoke(say("One."), config(user_id="mina", app_id="shop", private=True))
    graph.invoke(say("Two."), config())
    saver.copy_thread("t", "copy")
    assert bounds(store.session("t")) == bounds(store.session("copy")) == ("mina", "shop", True)
    for app in ("clinic", None):
        with pytest.raises(tk.OwnershipError, match="leave app_id out"):
            graph.invoke(say("Three."), config(app_id=app))
    with pytest.raises(tk.ConflictError, match="private"):
        graph.invoke(say("Three."), config(private=False))
    with pytest.raises(tk.InputError, match="True or False"):
        graph.invoke(say("Three."), config("new", private="no"))
    assert len(shown(store)) == 4


def test_a_user_of_none_opens_and_lists_no_users_thread(store):
    graph = chat(saver := ThreadkeepSaver(store))
    graph.invoke(say("Secret."), config(user_id="mina", app_id="shop"))
    graph.invoke(say("Hello."), config("guest", user_id=None))
    nobody = config(user_id=None)
    for attempt in (
        lambda: graph.invoke(say("Hi."), nobody),
        lambda: graph.get_state(nobody),
        lambda: list(graph.get_state_history(nobody)),
        lambda: graph.update_state(nobody, say("Hi.")),
        lambda: asyncio.run(graph.aget_state(nobody)),
    ):
        with pytest.raises(tk.OwnershipError):
            attempt()

    def listed(**given):
        return {c.config["configurable"]["thread_id"] for c in saver.list({"configurable": given})}

    assert listed(user_id=None) == listed(app_id=None) == {"guest"}
    assert listed(app_id="shop") == {"t"}
    assert listed() == {"t", "guest"}


@pytest.mark.parametrize("saver", ["ours", "theirs", None])
def test_the_middleware_recalls_within_bounds(store, serve, saver):
    server = serve()
    store.memory("mina", app="shop").remember("Her shoe size is 240.")
    graph = agent(store, saver=InMemorySaver() if saver == "theirs" else saver)
    cases = [{"app_id": "shop"}, {"app_id": "clinic"}, {}, {"app_id": "shop", "private": True}]
    for thread, more in enumerate(cases):
        graph.invoke(say("What is my shoe size?"), config(thread, user_id="mina", **more))
    assert ["size is 240" in sent(server, n) for n in range(4)] == [True, False, False, False]
    with pytest.raises(tk.OwnershipError):
        graph.invoke(say("Hi."), config(0, user_id=None))


def test_one_opening_with_no_thread_makes_a_session_in_each_app(store, serve):
    serve()
    model = ThreadkeepMiddleware(store).wrap(chat_model("openai-chat"))
    for more in ({}, {"app_id": "shop"}, {"private": True}):
        model.invoke("Hello.", {"configurable": {"user_id": "mina", **more}})
    found = {(info.app, info.private) for info in store.sessions(user="mina")}
    assert found == {(None, False), ("shop", False), (None, True)}


def test_the_memory_tools_write_to_the_threads_app(store, serve):
    serve([Reply(calls=[ToolCall("remember", {"text": "Likes green tea."})]), "Noted."])
    agent(store, memory_tools(store)).invoke(say("Hi."), config(user_id="mina", app_id="shop"))
    assert [len(store.memory("mina", app=app).list()) for app in ("shop", None)] == [1, 0]


@pytest.mark.parametrize("user_key", ["user_id", None])
def test_cached_results_stay_in_their_app_and_out_of_private_threads(store, user_key):
    ran = []
    graph = forecaster(store, ran, user_key=user_key)

    def runs(**more):
        before = len(ran)
        graph.invoke(SEOUL, config(user_id="mina", **more))
        return len(ran) > before

    assert [runs(private=True), runs(), runs(), runs(private=True)] == [True, True, False, True]
    assert [runs(app_id=app) for app in ("shop", "clinic", "shop")] == [True, True, False]
    graph.clear_cache()
    assert [runs(), runs(app_id="shop")] == [True, True]


def test_the_cache_takes_the_app_and_privacy_from_the_thread(store):
    store.session("shop", user="mina", app="shop")
    store.session("off", user="mina", private=True)
    graph = threaded(store, [], ThreadkeepSaver(store))
    for thread in ("shop", "off"):
        graph.invoke({"city": thread}, config(thread))
    [kept] = store.export(user="mina")["graph_cache"]
    assert kept["app"] == "shop"


def test_a_user_of_none_gets_no_cached_result_of_the_threads_owner(store):
    store.session("t", user="mina")
    graph = forecaster(store, ran := [])
    for given in (MINA, config(), config(user_id=None)):
        graph.invoke(SEOUL, given)
    assert len(ran) == 2


def in_run(items, work, given, how="sync"):
    done = []

    def node(state):
        done.append(work(get_store()))

    async def anode(state):
        done.append(await work(get_store()))

    saver = ThreadkeepSaver(items._link.store())
    graph = chat(saver, node if how == "sync" else anode).copy({"store": items})
    asyncio.run(graph.ainvoke(say("Go."), given)) if how == "async" else graph.invoke(
        say("Go."), given
    )
    return done[0]


def everything(items):
    found = [item.namespace for item in items.search(())]
    assert [item.namespace for item in items.search((), query="tea")] in (found, found[::-1])
    assert items.list_namespaces() == found
    return found


def test_each_app_has_its_own_items(store):
    items, shop = ThreadkeepStore(store), config("shop", user_id="mina", app_id="shop")
    items.put(("faq",), "k", {"text": "tea"})
    in_run(items, lambda s: s.aput(HERS, "k", {"text": "tea"}), shop, "async")
    assert in_run(items, everything, config("shop")) == [HERS]
    assert in_run(items, everything, config("clinic", user_id="mina", app_id="clinic")) == []
    assert in_run(items, everything, MINA) == everything(items) == [("faq",)]
    in_run(items, lambda s: s.delete(HERS, "k"), MINA)
    assert items.get(HERS, "k") is None
    assert ThreadkeepStore(store, app="shop").get(HERS, "k").namespace == HERS
    [kept] = store.export(user="mina")["graph_store"]
    assert (kept["app"], kept["namespace"]) == ("shop", list(HERS))
    store.erase(user="mina")
    assert everything(ThreadkeepStore(store, app="shop")) == []
    assert store.check().ok


@pytest.mark.parametrize("user", ["jun", None])
def test_a_run_reaches_no_other_users_items(store, user):
    items, given = ThreadkeepStore(store), config(user_id=user)
    for namespace in (("faq",), HERS):
        items.put(namespace, "k", {"text": "tea"})
    assert in_run(items, everything, given) == [("faq",)]
    for work in (
        lambda s: s.get(HERS, "k"),
        lambda s: s.search(HERS),
        lambda s: s.delete(HERS, "k"),
    ):
        with pytest.raises(tk.OwnershipError, match="user_key=None"):
            in_run(items, work, given)
    assert in_run(items, everything, config("job")) == [("faq",), HERS]
    assert in_run(ThreadkeepStore(store, user_key=None), everything, given) == [("faq",), HERS]


def test_a_private_thread_neither_writes_items_nor_sees_its_users(store):
    items = ThreadkeepStore(store)
    for namespace in (("faq",), HERS):
        items.put(namespace, "k", {"text": "tea"})
    assert in_run(items, everything, config(user_id="mina", private=True)) == [("faq",)]
    assert in_run(items, lambda s: s.get(HERS, "k"), config()) is None
    with pytest.raises(tk.InputError, match="private_key=None"):
        in_run(items, lambda s: s.put(HERS, "new", {}), config())
    assert items.get(HERS, "new") is None
    in_run(ThreadkeepStore(store, private_key=None), lambda s: s.put(HERS, "new", {}), config())
    assert items.get(HERS, "new")


def test_a_user_with_a_period_in_their_id_is_tied_and_erased(store):
    items, user, hers = ThreadkeepStore(store), "mina@example.com", ("users", "mina@example%2Ecom")
    in_run(items, lambda s: s.put(hers, "k", {"text": "tea"}), config(user_id=user))
    assert in_run(items, everything, config()) == [hers]
    store.erase(user=user)
    assert everything(items) == []


def test_an_import_keeps_the_app_and_privacy(tmp_path):
    old, new = str(tmp_path / "old.sqlite"), str(tmp_path / "new.db")
    with SqliteSaver.from_conn_string(old) as saver:
        chat(saver, echo).invoke(say("One."), config(user_id="mina", app_id="shop", private=True))
        chat(saver, echo).invoke(say("Two."), config())
    assert import_threads(old, new)[0] == 0
    with tk.open(new) as store:
        assert bounds(store.session("t")) == ("mina", "shop", True)


def test_a_subagent_recalls_nothing_and_is_not_recalled(store, serve):
    search = Reply(calls=[ToolCall("search_memory", {"query": "shoe size"})])
    server = serve([Reply(calls=[ToolCall("research", {})]), search, "Quokka.", "Done."])
    store.memory("mina").remember("Her shoe size is 240.")

    def research() -> str:
        """Ask a specialist, who is shown the whole conversation."""
        given = [*graph.get_state(MINA).values["messages"], ("user", "Find the shoe size.")]
        agent(store, memory_tools(store), saver=None).invoke({"messages": given})
        assert not store.memory("mina").recall("quokka")
        return "Asked."

    graph = agent(store, [research])
    graph.invoke(say("What is my shoe size?"), MINA)
    assert ["size is 240" in sent(server, n) for n in range(4)] == [True, False, False, True]


@pytest.mark.parametrize("inner_saver", ["ours", None])
@pytest.mark.parametrize("named", [{}, {"user_id": "mina"}])
def test_a_subagent_with_a_thread_of_its_own_is_one_too(store, serve, inner_saver, named):
    server = serve([Reply(calls=[ToolCall("research", {})]), "Quokka.", "Done."])
    shop = store.memory("mina", app="shop")
    shop.remember("Her shoe size is 240.")

    def research() -> str:
        """Ask a specialist."""
        inner = agent(store, saver=inner_saver)
        return texts(inner.invoke(say("Find the shoe size."), config("inner", **named)))[0]

    agent(store, [research]).invoke(say("Go."), config(user_id="mina", app_id="shop"))
    assert bounds(store.session("inner"))[:2] == ("mina", "shop")
    assert "size is 240" not in sent(server, 1)
    assert not shop.recall("quokka")


def test_a_thread_that_a_private_threads_node_starts_is_private(store):
    saver = ThreadkeepSaver(store)
    store.session("made", user="mina")

    def node(state):
        for thread, user in (("inner", "mina"), ("made", "mina"), ("his", "jun")):
            chat(saver).invoke(state, config(thread, user_id=user))

    chat(saver, node).invoke(say("Hush."), config(user_id="mina", private=True))
    assert [store.session(id).private for id in ("inner", "made", "his")] == [True, False, False]
