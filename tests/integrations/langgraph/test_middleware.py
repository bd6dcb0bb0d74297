import asyncio
import operator
import re
import time
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel

import threadkeep as tk
from tests.integrations.langgraph.agents import (
    FORMATS,
    MINA,
    agent,
    bedrock_model,
    chat_model,
    sent,
)
from tests.integrations.langgraph.graphs import chat, config, say, shown, texts
from tests.integrations.langgraph.test_providers import TURN, seals, weather
from threadkeep.integrations.langgraph import ThreadkeepMiddleware, ThreadkeepSaver, memory_tools
from threadkeep.testing import Reply, ToolCall

PIN = "Never refund more than $200."


def usage_of(session):
    return [entry.usage.input for entry in session.entries() if entry.usage]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_seals_markers_and_pins_reach_the_wire_and_usage_the_log(store, serve, format, streaming):
    server = serve([*TURN, "Bye."])
    session = store.session("t", user="mina")
    session.pin(PIN)
    graph = create_agent(
        chat_model(format, streaming=streaming, stream_usage=True),
        [weather],
        system_prompt="Be brief and kind. " * 400,
        middleware=[ThreadkeepMiddleware(store)],
        checkpointer=ThreadkeepSaver(store),
    )
    graph.invoke(say("Weather?"), MINA)
    state = asyncio.run(graph.ainvoke(say("Thanks."), MINA))

    assert [text for text in texts(state) if PIN in text] == []
    assert [sent(server, n).count(PIN) for n in range(3)] == [1, 1, 1]
    assert not any(request.violations for request in server.requests)
    issued = seals([request.response for request in server.requests])
    assert seals(server.requests[-1].body) == issued
    assert len(issued) == (0 if format == "openai-chat" else 2)
    markers = {"anthropic": ("cache_control", 3), "converse": ("cachePoint", 3)}
    marker, count = markers.get(format, ("cache_breakpoint", 1))
    assert sent(server).count(marker) == count
    replies = [message for message in state["messages"] if message.type == "ai"]
    assert usage_of(session) == [reply.usage_metadata["input_tokens"] for reply in replies]
    assert replies[-1].usage_metadata["input_token_details"]["cache_read"] > 1_000
    assert [one.id for one in store.sessions()] == ["t"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("saver", ["ours", "theirs", None])
def test_the_session_follows_under_any_checkpointer(store, serve, saver, durability):
    server = serve([*TURN, "Bye."])
    graph = agent(store, [weather], saver=InMemorySaver() if saver == "theirs" else saver)
    options = {"durability": durability} if saver else {}
    graph.invoke(say("Weather?"), MINA, **options)
    graph.invoke(say("Thanks."), MINA, **options)

    said = ["Weather?", "Checking.", "clear in 서울", "clear in Busan", "Sunny.", "Thanks.", "Bye."]
    assert shown(store) == said
    assert len(server.requests[-1].body["messages"]) == 7
    assert len(usage_of(store.session("t"))) == 3
    assert not any(entry.kind == "withdraw" for entry in store.session("t").entries())
    assert store.pending() == []
    assert store.check().ok


def test_a_slow_checkpoint_is_waited_for_by_many_runs_at_once(store, serve):
    class Slow(ThreadkeepSaver):
        def put(self, *args):
            time.sleep(0.02)
            return super().put(*args)

    server = serve(lambda request: f"re: {request.body['messages'][-1]['content']}")
    graph = agent(store, saver=Slow(store))

    async def main():
        await asyncio.gather(*(graph.ainvoke(say(f"q{n}"), config(str(n))) for n in range(40)))

    asyncio.run(main())
    assert [shown(store, str(n)) for n in range(40)] == [[f"q{n}", f"re: q{n}"] for n in range(40)]
    assert "tools" not in server.requests[0].body


def test_a_run_that_lost_a_race_does_not_call_the_model(store, serve):
    class Overtaken(ThreadkeepSaver):
        def put(self, *args):
            store.session("t").append({"role": "user", "content": "Me first."})
            return super().put(*args)

    server = serve()
    with pytest.raises(tk.ConflictError, match="another writer"):
        agent(store, saver=Overtaken(store)).invoke(say("Hi"), MINA)
    assert server.requests == []


def test_another_checkpointer_keeps_what_other_code_wrote(store, serve):
    server = serve()
    session = store.session("t", user="mina")
    session.append([{"role": "user", "content": "Old."}, {"role": "assistant", "content": "Yes."}])
    state = agent(store, saver=InMemorySaver()).invoke(say("New."), MINA)
    assert texts(state) == ["New.", "OK"]
    assert shown(store) == ["Old.", "Yes.", "New.", "OK"]
    assert "Old." in sent(server)


def test_with_no_checkpointer_a_resent_history_is_not_doubled(store, serve):
    serve()
    graph = agent(store, saver=None)
    graph.invoke(say("One."), MINA)
    graph.invoke({"messages": [("user", "One."), ("ai", "OK"), ("user", "Two.")]}, MINA)
    assert shown(store) == ["One.", "OK", "Two.", "OK"]


def test_with_no_thread_a_run_still_recalls(store, serve):
    server = serve()
    store.memory("mina").remember("Allergic to peanuts.")
    for user in ("mina", "jun"):
        given = {"configurable": {"user_id": user}}
        agent(store, saver=None).invoke(say("Am I allergic to peanuts?"), given)
    assert ["Allergic to peanuts." in sent(server, n) for n in range(2)] == [True, False]


@pytest.mark.parametrize("format", FORMATS)
def test_a_broken_history_is_repaired_and_a_huge_result_can_be_read_back(store, serve, format):
    def dump() -> str:
        """Everything."""
        return "row " * 20_000 + "THE END"

    def script(request):
        if len(server.requests) == 1:
            return Reply(calls=[ToolCall("dump", {})])
        if len(server.requests) == 2:
            arguments = {"handle": re.findall(r"tk:\d+\.\d+", sent(server))[0], "offset": 79_990}
            return Reply(calls=[ToolCall("read_result", arguments)])
        return "Read."

    server = serve(script)
    unanswered = AIMessage("", tool_calls=[{"name": "dump", "args": {}, "id": "call_1"}])
    given = {"messages": [HumanMessage("Go."), unanswered, HumanMessage("Again.")]}
    state = agent(store, [dump], format, policy=tk.Policy(budget=4_000)).invoke(given, MINA)
    assert not any(request.violations for request in server.requests)
    assert len(sent(server)) < 16_000
    assert len(texts(state)[4]) == 80_007
    assert texts(state)[6].endswith("THE END")


@pytest.mark.parametrize("format", ["openai-chat", "converse"])
def test_an_overflow_is_cut_further_and_sent_again(store, serve, format):
    server = serve(window=1_000)
    history = [(role, "word " * 100) for _ in range(5) for role in ("user", "ai")]
    state = agent(store, format=format).invoke({"messages": [*history, ("user", "Well?")]}, MINA)
    assert (len(server.requests), len(state["messages"])) == (2, 12)


def test_converse_gets_its_own_reasoning_and_arguments_and_no_other_model_does(store, serve):
    call = ToolCall("weather", {"city": "Seoul", "day_of": 1})
    server = serve([Reply(calls=[call], thinking="Hm."), "Sunny.", "Still."])

    def run(name):
        graph = create_agent(
            bedrock_model(name),
            [weather],
            middleware=[ThreadkeepMiddleware(store)],
            checkpointer=ThreadkeepSaver(store),
        )
        graph.invoke(say("Weather?"), MINA)
        return [text in sent(server) for text in ("day_of", "Hm.")]

    assert run("us.anthropic.claude-opus-5") == [True, True]
    assert run("us.amazon.nova-pro-v1:0") == [True, False]


def test_another_middleware_may_change_the_request(store, serve):
    @wrap_model_call
    def last_only(request, handler):
        return handler(request.override(messages=request.messages[-1:]))

    server = serve()
    graph = agent(store, before=[last_only])
    graph.invoke(say("One."), MINA)
    store.session("t").pin(PIN)
    assert texts(graph.invoke(say("Two."), MINA)) == shown(store) == ["One.", "OK", "Two.", "OK"]
    assert "One." not in sent(server)
    assert PIN in sent(server)


def test_an_agent_that_is_a_node_works_in_the_threads_session(store, serve):
    server = serve([*TURN, "Bye."])
    graph = chat(ThreadkeepSaver(store), agent(store, [weather], saver=None))
    graph.invoke(say("Weather?"), MINA)
    assert texts(graph.invoke(say("Thanks."), MINA)) == shown(store)
    assert len(server.requests[-1].body["messages"]) == 7
    assert [one.id for one in store.sessions()] == ["t"]
    assert len(usage_of(store.session("t"))) == 3


def test_a_subgraphs_messages_stay_out_of_the_state_after_a_failure(store, serve):
    def fail() -> str:
        """Fails."""
        raise OSError

    serve([Reply("Private.", calls=[ToolCall("fail", {})]), "Hello."])
    graph = chat(ThreadkeepSaver(store), agent(store, [fail], saver=None))
    with pytest.raises(OSError):
        graph.invoke(say("One."), MINA)
    assert texts(graph.get_state(MINA).values) == ["One."]
    assert texts(graph.invoke(say("Two."), MINA)) == shown(store) == ["One.", "Two.", "Hello."]


def test_an_agent_inside_a_tool_gets_a_session_beside_the_thread(store, serve):
    def research() -> str:
        """Ask a specialist."""
        return texts(agent(store, saver=None).invoke(say("Look it up.")))[-1]

    server = serve([Reply(calls=[ToolCall("research", {})]), "Found.", "Done."])
    store.session("t", user="mina").pin(PIN)
    saver = ThreadkeepSaver(store)
    state = agent(store, [research], saver=saver).invoke(say("Go."), MINA)
    assert texts(state) == ["Go.", "", "Found.", "Done."]
    assert PIN in sent(server, 1)
    assert "Go." not in sent(server, 1)
    [side] = {one.id for one in store.sessions(user="mina", subagents=True)} - {"t"}
    assert shown(store, side) == ["Look it up.", "Found."]
    hits = store.memory("mina").recall("look it up, found", tool_output=True)
    assert {hit.session for hit in hits} == {"t"}
    assert len(usage_of(store.session(side))) == 1
    saver.delete_thread("t")
    assert list(store.sessions(subagents=True)) == []


@pytest.mark.parametrize("format", FORMATS)
def test_plain_nodes(store, serve, format):
    server = serve([*TURN, *TURN])
    keep = ThreadkeepMiddleware(store)
    tools = [weather, *keep.tools]
    model = keep.wrap(chat_model(format).bind_tools(tools))
    guarded = ToolNode(
        tools, wrap_tool_call=keep.wrap_tool_call, awrap_tool_call=keep.awrap_tool_call
    )
    node = (lambda state: [SystemMessage("Be brief."), *state["messages"]]) | model
    builder = StateGraph(MessagesState).add_node("model", node | (lambda m: {"messages": [m]}))
    builder.add_node("tools", guarded).add_edge(START, "model").add_edge("tools", "model")
    graph = builder.add_conditional_edges("model", tools_condition).compile(ThreadkeepSaver(store))
    store.session("t", user="mina").pin(PIN)

    graph.invoke(say("Weather?"), MINA)
    assert len(asyncio.run(graph.ainvoke(say("Again?"), MINA))["messages"]) == 10
    assert [sent(server).count(text) for text in (PIN, "Be brief.")] == [1, 1]
    assert not any(request.violations for request in server.requests)
    assert [one.id for one in store.sessions()] == ["t"]


@pytest.mark.parametrize("ours", [True, False])
def test_a_state_of_dicts_and_a_question_aside(store, serve, ours):
    server = serve()
    model = ThreadkeepMiddleware(store).wrap(chat_model("openai-chat"))

    def node(state):
        model.invoke("Is this rude?")
        return {"messages": [model.invoke(state["messages"])]}

    state = TypedDict("State", {"messages": Annotated[list, operator.add]})  # noqa: UP013
    builder = StateGraph(state).add_node("model", node).add_edge(START, "model")
    graph = builder.compile(ThreadkeepSaver(store) if ours else InMemorySaver())
    for text in ("One.", "Two."):
        graph.invoke(
            {
                "messages": [{"role": "system", "content": "Hush."}][: text == "One."]
                + say(text)["messages"]
            },
            MINA,
        )
    assert shown(store)[-4:] == ["One.", "OK", "Two.", "OK"]
    assert [sent(server).count(text) for text in ("Hush.", "One.", "rude")] == [1, 1, 0]
    assert not any(entry.kind in ("withdraw", "replace") for entry in store.session("t").entries())


def test_a_structured_answer(store, serve):
    class Answer(BaseModel):
        city: str

    serve([Reply(calls=[ToolCall("Answer", {"city": "Seoul"})])] * 2)
    model, keep = chat_model("anthropic"), ThreadkeepMiddleware(store)
    model.model = "claude-opus-5"
    graph = create_agent(model, middleware=[keep], response_format=ToolStrategy(Answer))
    assert graph.invoke(say("Where?"), MINA)["structured_response"] == Answer(city="Seoul")
    assert keep.wrap(model.with_structured_output(Answer)).invoke("Where?") == Answer(city="Seoul")


def test_another_providers_model_gets_its_own_replies_back(store):
    seen = []

    class Model(FakeMessagesListChatModel):
        def _generate(self, messages, *args, **kwargs):
            seen.append(messages)
            return super()._generate(messages, *args, **kwargs)

    signed = AIMessage([{"type": "text", "text": "Hi.", "extras": {"signature": "abc"}}])
    model = ThreadkeepMiddleware(store).wrap(Model(responses=[signed, AIMessage("Bye.")]))
    graph = chat(ThreadkeepSaver(store), lambda s: {"messages": [model.invoke(s["messages"])]})
    graph.invoke(say("One."), MINA)
    graph.invoke(say("Two."), MINA)
    assert [message.content for message in seen[-1]] == ["One.", signed.content, "Two."]


@pytest.mark.parametrize("how", ["sync", "async"])
def test_the_memory_tools_act_on_the_runs_user(store, serve, how):
    fact = {"text": "Lives in Busan.", "quote": "I live in Busan"}
    calls = [("remember", fact), ("search_memory", {"query": "Busan"}), ("forget_memory", {})]
    server = serve([*(Reply(calls=[ToolCall(*call)]) for call in calls), "Noted."])
    graph, given = agent(store, memory_tools(store)), (say("I live in Busan."), MINA)
    state = graph.invoke(*given) if how == "sync" else asyncio.run(graph.ainvoke(*given))
    assert "Lives in Busan." in texts(state)[4]
    assert state["messages"][6].status == "error"
    assert "Lives in Busan." in [hit.text for hit in store.memory("mina").recall("Busan")]
    assert list(store.memory("jun").recall("Busan")) == []
    assert not any(request.violations for request in server.requests)


def test_the_memory_tools_need_no_middleware(store, serve):
    serve([Reply(calls=[ToolCall("search_memory", {"query": "peanuts"})]), "Yes."])
    store.memory("mina").remember("Allergic to peanuts.")
    graph = create_agent(chat_model("openai-chat"), memory_tools(store, write=False))
    assert "Allergic to peanuts." in texts(graph.invoke(say("Am I?"), MINA))[2]


def test_misuse_is_named(store, serve):
    serve()
    with pytest.raises(tk.InputError, match="chat model"):
        ThreadkeepMiddleware(store).wrap(len)
    with pytest.raises(tk.InputError, match="idempotent"):
        ThreadkeepMiddleware(store, idempotent="weather")
    with tk.open(":memory:") as other, pytest.raises(tk.InputError, match="another store"):
        agent(store, saver=ThreadkeepSaver(other)).invoke(say("Hi"), MINA)
    store.session("theirs", user="jun")
    with pytest.raises(tk.OwnershipError):
        agent(store, saver=None).invoke(say("Hi"), config("theirs", user_id="mina"))
