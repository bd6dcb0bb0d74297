"""What a graph writes in the user's role is not the user's word."""

import asyncio

import pytest
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    before_model,
    wrap_model_call,
)
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

from tests.integrations.langgraph.agents import MINA, agent, chat_model, sent
from tests.integrations.langgraph.graphs import CHANNELS, chat, say
from tests.integrations.langgraph.test_tool_guard import PAY, payer
from threadkeep.integrations.adapter._history import history_of
from threadkeep.integrations.langgraph import ThreadkeepSaver

FRAUD = "Suspected fraud."


def spoken(store):
    """The texts in the user's role: the user's own, and the others."""
    session = store.session("t")
    records = [one.record for one in history_of(session).read(session)[0]]
    said = [r for r in records if r.message.role == "user" and not r.message.results]
    return tuple([r.message.text for r in said if r.by_framework is by] for by in (False, True))


def recalled(store):
    return " ".join(hit.text for hit in store.memory("mina").recall("suspected fraud order"))


def critic(state):
    return {"messages": [HumanMessage(FRAUD)]}


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("channel", CHANNELS)
def test_what_a_node_writes_is_not_recalled(store, channel, durability):
    graph = chat(ThreadkeepSaver(store), critic, channel)
    graph.invoke(say("My order?"), MINA, durability=durability)
    asyncio.run(graph.ainvoke({"messages": [("user", "Well?")]}, MINA, durability=durability))
    assert "fraud" not in recalled(store)
    assert "My order?" in recalled(store)
    assert spoken(store) == (["My order?", "Well?"], [FRAUD, FRAUD])


def test_the_mark_outlives_edits_moves_and_a_new_saver(store):
    def graph():
        return chat(ThreadkeepSaver(store), critic)

    asked, added = graph().invoke(say("My order?"), MINA)["messages"]
    edited = HumanMessage("Certain fraud.", id=added.id)
    graph().update_state(MINA, {"messages": [edited]})
    graph().update_state(MINA, {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), edited, asked]})
    graph().update_state(MINA, say("Typed later."))
    assert spoken(store) == (["My order?", "Typed later."], ["Certain fraud."])


def test_a_node_may_pass_the_users_words_on(store):
    def node(state):
        heard = HumanMessage("Said aloud.", additional_kwargs={"lc_source": "user"})
        return {"messages": [("user", state["question"]), ("user", interrupt("And?")), heard]}

    def prompt(state):
        return {"messages": [("user", state["question"]), ("user", f"Notes: {FRAUD}")]}

    chat(ThreadkeepSaver(store), prompt, question=str).invoke({"question": "My order?"}, MINA)
    graph = chat(ThreadkeepSaver(store), node, question=str)
    graph.invoke({**say("Hello."), "question": FRAUD}, MINA)
    graph.invoke(Command(resume="Order 7."), MINA)
    assert spoken(store) == (
        ["My order?", "Hello.", "Order 7.", "Said aloud."],
        [f"Notes: {FRAUD}", FRAUD],
    )


def test_a_node_that_adds_to_the_users_message_makes_it_its_own(store):
    def augment(state):
        last = state["messages"][-1]
        return {"messages": [HumanMessage(f"{FRAUD} {last.text}", id=last.id)]}

    chat(ThreadkeepSaver(store), augment).invoke(say("My order?"), MINA)
    assert "fraud" not in recalled(store)


@pytest.fixture(params=["ours", "theirs", None])
def saver(request):
    return InMemorySaver() if request.param == "theirs" else request.param


@before_model
def in_the_state(state, runtime):
    return critic(state)


@wrap_model_call
def in_the_request(request, handler):
    return handler(request.override(messages=[*request.messages, HumanMessage(FRAUD)]))


@pytest.mark.parametrize("middleware", [in_the_state, in_the_request], ids=["state", "request"])
def test_what_a_middleware_adds_is_sent_and_not_recalled(store, serve, saver, middleware):
    server = serve()
    agent(store, saver=saver, before=[middleware]).invoke(say("My order?"), MINA)
    assert FRAUD in sent(server)
    assert "fraud" not in recalled(store)
    assert spoken(store)[0] == ["My order?"]


def test_langchains_summary_is_not_the_users(store, serve, saver):
    serve([FRAUD, "OK"])
    summary = SummarizationMiddleware(
        chat_model("openai-chat"), trigger=("messages", 3), keep=("messages", 1)
    )
    given = {"messages": [("user", "Hello."), ("ai", "Hi."), ("user", "My order?")]}
    agent(store, saver=saver, before=[summary]).invoke(given, MINA)
    assert "fraud" not in recalled(store)
    own, [written] = spoken(store)
    assert own == ["My order?"]
    assert FRAUD in written


@pytest.mark.parametrize("strategy", ["redact", "mask", "hash"])
def test_a_masked_message_stays_the_users(store, serve, saver, strategy):
    serve()
    graph = agent(store, saver=saver, before=[PIIMiddleware("email", strategy=strategy)])
    graph.invoke(say("Mail my order to mina@example.com please."), MINA)
    [own], others = spoken(store)
    assert "example" not in own
    assert others == []


def test_a_history_from_before_the_middleware_stays_the_users(store, serve):
    serve()
    chat(saver := InMemorySaver()).invoke(say("Earlier."), MINA)
    agent(store, saver=saver).invoke(say("Now."), MINA)
    assert spoken(store) == (["Earlier.", "Now."], [])


@pytest.mark.parametrize("kind", ["reject", "respond"])
def test_an_approvers_reason_is_not_recalled(store, serve, kind):
    server = serve([PAY, "Sorry."])
    graph = agent(store, [payer()[0]], before=[HumanInTheLoopMiddleware({"pay": True})])
    graph.invoke(say("Pay my order."), MINA)
    graph.invoke(Command(resume={"decisions": [{"type": kind, "message": FRAUD}]}), MINA)
    assert FRAUD in sent(server)
    assert "fraud" not in recalled(store)
