import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Send

import threadkeep as tk
from tests.integrations.langgraph.graphs import config
from tests.integrations.langgraph.test_store import Trip, later  # noqa: F401
from threadkeep.integrations.langgraph import ThreadkeepCache, ThreadkeepSaver


class State(TypedDict, total=False):
    city: str
    forecast: str


def forecaster(store, ran, ttl=None, **options):
    def look(state):
        ran.append(state["city"])
        return {"forecast": f"rain in {state['city']}"}

    builder = StateGraph(State).add_node(look, cache_policy=CachePolicy(ttl=ttl))
    return builder.add_edge(START, "look").compile(cache=ThreadkeepCache(store, **options))


def invoke(graph, how, user=None):
    given = {"city": "Seoul"}, config(user_id=user)
    return asyncio.run(graph.ainvoke(*given)) if how == "async" else graph.invoke(*given)


def test_another_worker_reuses_a_result_until_it_is_cleared(store_url):
    ran = []
    for _ in range(2):
        with tk.open(store_url) as store:
            assert invoke(forecaster(store, ran), "sync", "mina")["forecast"] == "rain in Seoul"
    assert ran == ["Seoul"]
    with tk.open(store_url) as store:
        forecaster(store, ran).clear_cache()
        invoke(forecaster(store, ran), "sync", "mina")
    assert len(ran) == 2


@pytest.mark.parametrize("how", ["sync", "async"])
def test_results_are_their_users_and_go_with_them(store, how):
    ran = []
    graph = forecaster(store, ran)
    for user in ("mina", "jun", None, "mina", "jun", None):
        invoke(graph, how, user)
    assert len(ran) == 3
    assert "rain in Seoul" in str(store.export(user="mina")["graph_cache"])
    store.erase(user="mina")
    assert store.export(user="mina")["graph_cache"] == []
    for user in ("mina", "jun", None):
        invoke(graph, how, user)
    assert len(ran) == 4
    assert store.check().ok


def test_without_a_user_key_everyone_shares(store):
    ran = []
    for user in ("mina", "jun"):
        invoke(forecaster(store, ran, user_key=None), "sync", user)
    assert len(ran) == 1


def test_a_result_expires(store, later):  # noqa: F811
    ran = []
    graph = forecaster(store, ran, ttl=90)
    for expected in (1, 1, 2):
        invoke(graph, "sync")
        assert len(ran) == expected
        later(1)


def test_a_user_erased_while_a_task_runs_leaves_no_result(store):
    @task(cache_policy=CachePolicy())
    def work(erase):
        if erase:
            store.erase(user="mina")
        return "private"

    @entrypoint(cache=ThreadkeepCache(store))
    def flow(erase):
        return work(erase).result()

    flow.invoke(False, config(user_id="mina"))
    assert len(store.export(user="mina")["graph_cache"]) == 1
    flow.invoke(True, config(user_id="mina"))
    assert store.export(user="mina")["graph_cache"] == []
    assert store.export(user="jun")["graph_cache"] == []


def test_clearing_takes_whole_namespaces_and_an_unlisted_type_is_a_miss(store):
    cache = ThreadkeepCache(store, allow=[Trip], user_key=None)
    keys = [(("a",), "k"), (("a", "b"), "k")]
    cache.set(dict.fromkeys(keys, (Trip(None), None)))
    cache.clear([("a",)])
    assert cache.get(keys) == {keys[1]: Trip(None)}
    assert ThreadkeepCache(store, user_key=None).get(keys) == {}


def test_a_repeated_task_leaves_nothing_outside_its_user(store):
    ran = []

    def look(state):
        ran.append(state)

    builder = StateGraph(State).add_node(look, cache_policy=CachePolicy())
    builder.add_conditional_edges(START, lambda state: [Send("look", state)] * 2)
    graph = builder.compile(cache=ThreadkeepCache(store))
    invoke(graph, "sync", "mina")
    store.erase(user="mina")
    invoke(graph, "sync")
    assert len(ran) == 4


def test_a_run_that_cannot_be_seen_is_refused_and_not_shared(store):
    class Elsewhere(ThreadkeepCache):
        def get(self, keys):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(super().get, keys).result()

    graph = forecaster(store, []).copy({"cache": Elsewhere(store)})
    with pytest.raises(tk.InputError, match="whose run"):
        invoke(graph, "sync", "mina")


def test_a_result_of_an_unknown_user_is_not_stored(store, caplog):
    keys = [(("node",), "key")]
    ThreadkeepCache(store).set(dict.fromkeys(keys, ("private", None)))
    assert ThreadkeepCache(store, user_key=None).get(keys) == {}
    assert "user is not known" in caplog.text


def threaded(store, ran, saver, nesting="root"):
    graph = forecaster(store, ran)
    if nesting != "root":
        inner = graph.copy({"checkpointer": False if nesting == "unsaved" else None})
        graph = StateGraph(State).add_node("inner", inner).add_edge(START, "inner").compile()
    return graph.copy({"checkpointer": saver})


@pytest.mark.parametrize("how", ["sync", "async"])
@pytest.mark.parametrize("nesting", ["root", "subgraph", "unsaved"])
def test_a_run_that_names_only_its_thread_has_its_owners_results(store, how, nesting):
    ran = []
    graph = threaded(store, ran, ThreadkeepSaver(store), nesting)
    run = (lambda *given: asyncio.run(graph.ainvoke(*given))) if how == "async" else graph.invoke
    for user in ("mina", "jun"):
        run({"city": user}, config(user, user_id=user))
        before = next(state for state in graph.get_state_history(config(user)) if state.next)
        run(None, before.config)
        run({"city": "Jeju"}, config(user))
    assert ran == ["mina", "Jeju", "jun", "Jeju"]
    assert "rain in Jeju" in str(store.export(user="mina")["graph_cache"])
    store.erase(user="mina")
    run({"city": "mina"}, config("nobody's"))
    assert ran[4:] == ["mina"]


def test_another_savers_thread_is_not_cached_without_its_user(store, caplog):
    ran = []
    graph = threaded(store, ran, InMemorySaver())
    for thread, user in enumerate(("mina", "mina", None, None)):
        graph.invoke({"city": "Seoul"}, config(thread, user_id=user))
    assert len(ran) == 3
    assert caplog.text.count("Give user_id in the config") == 1


def test_with_no_saver_the_owner_is_the_sessions(store):
    store.session("t", user="mina")
    forecaster(store, []).invoke({"city": "Seoul"}, config())
    assert len(store.export(user="mina")["graph_cache"]) == 1


def test_a_task_that_starts_after_its_user_was_erased_leaves_no_result(store):
    @task(cache_policy=CachePolicy())
    def work():
        return "private"

    @entrypoint(checkpointer=ThreadkeepSaver(store), cache=ThreadkeepCache(store))
    def flow(_):
        store.erase(user="mina")
        return work().result()

    with pytest.raises(tk.NotFoundError):
        flow.invoke(1, config(user_id="mina"), durability="exit")
    assert store.export(user="mina")["graph_cache"] == []
