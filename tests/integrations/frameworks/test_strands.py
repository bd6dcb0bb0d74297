import asyncio
import json
from unittest.mock import create_autospec

import pytest
import strands
from strands.hooks import BeforeModelCallEvent
from strands.memory import MemoryManager

import threadkeep as tk
from tests.integrations.frameworks.drivers import Chat, look_up, said, strands_model
from threadkeep.integrations.strands import ThreadkeepMemoryStore, ThreadkeepSessionManager
from threadkeep.testing import Reply, ToolCall

LOOK = Reply(thinking="Look.", calls=[ToolCall("look_up", {"code": "ZX81"})])
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(64))


def chat(session, *tools, **more):
    return Chat("strands", "converse", session, tools, **more)


def test_messages_and_state_come_back_exactly(serve, store, session):
    server = serve([LOOK, "Yes."])
    first = chat(session, look_up, state={"seat": "4A", "gone": 1})
    first.agent.state.delete("gone")
    first.agent.state.set("legs", [1, {"to": "부산"}])
    first.agent([{"text": "This one."}, {"image": {"format": "png", "source": {"bytes": PNG}}}])

    second = chat(store.session("test"), state={"seat": "default"}).agent
    assert second.messages == first.agent.messages
    assert second.state.get() == {"seat": "4A", "legs": [1, {"to": "부산"}]}
    assert "image" in server.requests[-1].body["messages"][0]["content"][1]


def test_an_interrupt_resumes_in_another_worker(serve, store, session):
    server = serve([LOOK, "Approved."])

    @strands.tool(context=True)
    def look_up(code: str, tool_context: strands.ToolContext) -> str:
        return tool_context.interrupt("approval", reason=code)

    def worker():
        manager = ThreadkeepSessionManager(store.session("test"))
        model = strands_model("converse")
        return strands.Agent(
            model=model, tools=[look_up], session_manager=manager, callback_handler=None
        )

    waiting = worker()("Is ZX81 booked?").interrupts[0]
    worker()([{"interruptResponse": {"interruptId": waiting.id, "response": "Go on."}}])
    assert said(session)[2:] == [("tool", "Go on."), ("assistant", "Approved.")]
    assert [request.violations for request in server.requests] == [[], []]


def test_an_open_call_is_not_run_again(serve, session):
    server, ran = serve(), []
    call = {"toolUse": {"toolUseId": "a1", "name": "look_up", "input": {"code": "ZX81"}}}
    session.append(
        [{"role": "user", "content": "Book it."}, {"role": "assistant", "content": [call]}]
    )

    def look_up(code: str) -> None:
        ran.append(code)

    chat(session, look_up).agent()
    assert not ran
    assert "Outcome unknown" in json.dumps(server.requests[0].body)


def test_redactions_reach_the_session_and_the_request(serve, session):
    server = serve()

    def mask(event: BeforeModelCallEvent):
        event.agent.messages[-1]["content"] = [{"text": "My card is [masked]."}]

    agent = chat(session, hooks=[mask]).agent
    agent("My card is 4111.")
    assert "4111" not in json.dumps(server.requests[0].body)
    asyncio.run(agent._redact_last_user_message("[refused]"))
    assert [m["content"] for m in session.messages("openai-chat")] == ["[refused]", "OK"]


def test_redacting_a_message_takes_back_what_it_taught(serve, store, session):
    def extract(said):
        return [tk.Candidate(one.text, quote=one.text, entries=[one.seq]) for one in said[:1]]

    serve()
    agent, memory = chat(session).agent, store.memory("mina")
    agent("I adopted a greyhound.")
    memory.learn("test", learning=tk.Learning(extractor=extract))
    assert memory.list()
    asyncio.run(agent._redact_last_user_message("[refused]"))
    assert not memory.list()


def test_a_refusal_is_logged_as_one(serve, session):
    serve([Reply("No.", stop="refused")])
    Chat("strands", "anthropic", session).run("Do it.")
    assert [entry.stop for entry in session.entries() if entry.role == "assistant"] == ["refused"]


def test_the_agents_own_window_does_not_limit_the_request(serve, session):
    server = serve()
    history = [
        {"role": ("user", "assistant")[n % 2], "content": [{"text": f"No. {n}"}]} for n in range(60)
    ]
    talk = chat(session, messages=history)
    talk.run("One.", "Two.")
    assert len(talk.agent.messages) <= 40
    assert len(server.requests[-1].body["messages"]) == 63


def test_an_overflow_cuts_the_next_attempt(serve, session):
    server = serve(window=2_500)
    for n in range(30):
        session.append({"role": ("user", "assistant")[n % 2], "content": "A long remark. " * 20})
    assert chat(session).run("Go on.") == ["OK"]
    assert 1 < len(server.requests) <= 4


def test_the_memory_store_serves_a_memory_manager(serve, store, session):
    server, memory = serve(), ThreadkeepMemoryStore(session)
    asyncio.run(memory.add("Allergic to peanuts."))
    store.memory("jun").remember("Loves peanuts.")
    found = asyncio.run(memory.search("peanuts"))
    assert [entry.content for entry in found] == ["Allergic to peanuts."]
    assert found[0].metadata["trust"] not in ("user", "caller")

    chat(session, policy=tk.Policy(recall=0), memory_manager=MemoryManager([memory])).agent(
        "Peanuts?"
    )
    assert "Allergic" in json.dumps(server.requests[0].body)
    assert said(session)[0] == ("user", "Peanuts?")
    with pytest.raises(tk.InputError, match="no user"):
        ThreadkeepMemoryStore(store.session("anonymous"))


def test_a_manager_serves_one_agent(serve, session):
    serve()
    with pytest.raises(tk.InputError, match="one Agent"):
        strands.Agent(model=strands_model("converse"), session_manager=chat(session).keep)


@pytest.mark.parametrize("with_a_message", [False, True])
def test_two_workers_state_changes_both_stand(serve, store, session, with_a_message):
    serve()
    first = chat(session, state={"old": 1, "stale": 1})
    second = chat(store.session("test"))
    second.agent.state.set("meal", "vegan")
    second.agent.state.delete("old")
    second.run("Hello.") if with_a_message else second.keep.sync_agent(second.agent)

    first.agent.state.set("seat", "4A")
    first.agent.state.delete("stale")
    first.run("Hello.")
    expected = {"meal": "vegan", "seat": "4A"}
    assert first.agent.state.get() == chat(session).agent.state.get() == expected


def test_a_direct_tool_call_follows_what_others_added(serve, session):
    serve()
    talk = chat(session, look_up)
    session.append({"role": "user", "content": "From elsewhere."})
    talk.agent.tool.look_up(code="ZX81")
    talk.run("Thanks.")
    assert ("tool", "Booking ZX81 is confirmed.") in said(session)
    assert talk.agent.messages[0]["content"] == [{"text": "From elsewhere."}]


def test_what_a_session_cannot_hold_is_refused(serve, session):
    from strands.bidi.agent.agent import BidiAgent
    from strands.bidi.models.model import BidiModel
    from strands.models.openai_responses import OpenAIResponsesModel

    serve()
    keep = ThreadkeepSessionManager(session)
    with pytest.raises(tk.InputError, match="stateful=False"):
        strands.Agent(OpenAIResponsesModel(model_id="gpt-5.6", stateful=True), session_manager=keep)
    with pytest.raises(tk.InputError, match="BidiAgent cannot be saved"):
        BidiAgent(model=create_autospec(BidiModel, instance=True), session_manager=keep)
    assert not list(session.entries())


def test_clearing_the_messages_hides_them_from_the_model(serve, session):
    server, talk = serve(), Chat("strands", "converse", session)
    talk.run("My code is ZX81.")
    talk.agent.messages.clear()
    talk.run("Hello.", "Again.")
    assert "ZX81" not in json.dumps([request.body for request in server.requests[1:]])
    assert len(session.messages()) == len(talk.agent.messages) == 4
