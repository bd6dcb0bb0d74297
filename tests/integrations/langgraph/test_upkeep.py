"""Summaries and erasure under the middleware."""

from langchain.agents import create_agent

import threadkeep as tk
from tests.integrations.langgraph.agents import MINA, agent, chat_model, sent
from tests.integrations.langgraph.graphs import say
from tests.summaries.scripts import summariser
from threadkeep.integrations.langgraph import ThreadkeepMiddleware, ThreadkeepSaver


def question(turn):
    return f"Question number {turn}. " + f"The shipment {turn} holds crates of tea and rice. " * 8


def test_a_summary_reaches_the_request_and_not_the_state(serve):
    server = serve()
    with tk.open(":memory:", model=summariser(), background=False, learning=False) as store:
        graph = agent(store, policy=tk.Policy(budget=1_500, recall=0))
        for turn in range(22):
            state = graph.invoke(say(question(turn)), MINA)
            store.drain()
        assert store.session("t").folds()
        assert store.check().ok
    assert "Question number 0" in sent(server)
    assert "threadkeep:summary" in sent(server)
    assert sent(server).count("holds crates") < 22 * 8 * 2 / 3
    assert not any(request.violations for request in server.requests)
    assert [m.text for m in state["messages"]] == [
        t for n in range(22) for t in (question(n), "OK")
    ]


def test_an_erased_user_leaves_the_savers_and_the_middlewares_memory(store, serve):
    serve()
    keep, saver = ThreadkeepMiddleware(store), ThreadkeepSaver(store)
    graph = create_agent(chat_model("openai-chat"), middleware=[keep], checkpointer=saver)
    juns = {"configurable": {"thread_id": "other", "user_id": "jun"}}
    for user in (MINA, juns):
        graph.invoke(say("A secret."), user)
    store.erase(user="mina")
    assert list(saver._threads._recent._held) == ["other"]
    assert list(keep._runs._links._held) == ["other"]
    assert len(graph.invoke(say("Still here."), juns)["messages"]) == 4
