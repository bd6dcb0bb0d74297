"""What OpenAI Agents or Strands writes in the user's role is not the user's word."""

import asyncio
import json

import pydantic
import pytest
import strands
from strands.hooks import AfterInvocationEvent
from strands.interventions import Guide, InterventionHandler

import threadkeep as tk
from tests.integrations.frameworks.drivers import MAIN, Chat, look_up, strands_model
from threadkeep.integrations.adapter import SessionLink
from threadkeep.integrations.strands import ThreadkeepMemoryStore
from threadkeep.testing import Reply, ToolCall

ASK = Reply(calls=[ToolCall("ask", {"input": "The zebra account is flagged."})])


def users_words(session):
    messages = (stored.record.message for stored in SessionLink(session, "test").history()[0])
    return [message.text for message in messages if message.author == "user" and message.text]


def test_a_structured_output_nudge(serve, session):
    class Seat(pydantic.BaseModel):
        row: int

    server = serve(["Row 4.", Reply(calls=[ToolCall("Seat", {"row": 4})])])
    Chat(*MAIN[0], session).agent("Which seat?", structured_output_model=Seat)
    assert len(server.requests[1].body["messages"]) == 3
    assert users_words(session) == ["Which seat?"]


def test_the_record_of_a_direct_tool_call(serve, session):
    server, agent = serve(), Chat(*MAIN[0], session, [look_up]).agent
    agent.tool.look_up(code="ZX81")
    agent("So?")
    assert "direct tool call" in json.dumps(server.requests[0].body)
    assert users_words(session) == ["So?"]


def test_the_prompt_that_a_hook_resumes_with(serve, session):
    server, agent = serve(), Chat(*MAIN[0], session).agent

    def again(event: AfterInvocationEvent):
        event.resume = "Try harder." if len(server.requests) == 1 else None

    agent.add_hook(again)
    agent("Plan it.")
    agent("Thanks.")
    assert "Try harder." in json.dumps(server.requests[1].body)
    assert users_words(session) == ["Plan it.", "Thanks."]


def test_an_interventions_guidance_is_sent_once(serve, session):
    class Polite(InterventionHandler):
        name = "polite"

        def before_model_call(self, event, **_):
            return Guide(feedback=f"Be polite, {len(server.requests)}.")

    server = serve([Reply(calls=[ToolCall("look_up", {"code": "A"})]), "Yes."])
    Chat(*MAIN[0], session, [look_up], interventions=[Polite()]).run("Booked?")
    assert [json.dumps(one.body).count("Be polite") for one in server.requests] == [1, 2]
    assert users_words(session) == ["Booked?"] and not server.requests[1].violations


def test_a_prompt_that_continues_a_budget_is_the_users(serve, session):
    serve()
    first = Chat(*MAIN[0], session).agent("One.")
    Chat(*MAIN[0], session).agent("Two.", invocation_context=first.invocation_context)
    assert users_words(session) == ["One.", "Two."]


def delegate(how, outer, inner):
    if how == "openai-agents":
        helper = Chat(*MAIN[1], inner)
        tool = helper.agent.as_tool("ask", "Ask.", **helper.keep.run_options())
        return Chat(*MAIN[1], outer, made=[tool]).run("Help.")
    helper = Chat(*MAIN[0], inner).agent

    def ask(input: str) -> str:
        """Ask."""
        return str(helper(input))

    if how == "strands function":
        return Chat(*MAIN[0], outer, [ask]).run("Help.")
    tools = [helper.as_tool(name="ask", description="Ask.", preserve_context=True)]
    return strands.Agent(strands_model("converse"), tools=tools, callback_handler=None)("Help.")


@pytest.mark.parametrize("how", ["openai-agents", "strands function", "strands as_tool"])
def test_an_agent_that_runs_as_a_tool_on_a_session_of_its_own(serve, store, session, how):
    server = serve([ASK, "The zebra account is frozen.", "I cannot say.", "No."])
    delegate(how, session, inner := store.session("inner", user="mina"))
    assert "flagged" in json.dumps(server.requests[1].body)
    assert [one.record.by_framework for one in SessionLink(inner, "test").history()[0]] == [
        True,
        True,
    ]
    Chat(*MAIN[0], store.session("later", user="mina")).run("Is the zebra account all right?")
    sent = json.dumps(server.requests[-1].body)
    assert "flagged" not in sent and "frozen" not in sent


@pytest.mark.parametrize("pair", MAIN[:2], ids=lambda pair: pair[0])
def test_recall_stays_within_the_app_and_out_of_a_private_session(serve, store, pair):
    server = serve()

    def sent(id, **bounds):
        Chat(*pair, store.session(id, user="mina", **bounds)).run("Any peanuts?")
        return json.dumps(server.requests[-1].body)

    store.memory("mina", app="travel").remember("Allergic to peanuts.")
    assert "Allergic" in sent("same", app="travel")
    assert "Allergic" not in sent("other", app="bank") + sent("none")
    assert "Allergic" not in sent("private", app="travel", private=True)


def test_the_strands_memory_store_keeps_the_same_bounds(store):
    def memory(id, **bounds):
        return ThreadkeepMemoryStore(store.session(id, user="mina", **bounds))

    def found(one):
        return [entry.content for entry in asyncio.run(one.search("peanuts"))]

    store.memory("mina").remember("Sells peanuts.")
    asyncio.run(memory("first", app="travel").add("Allergic to peanuts."))
    assert found(memory("same", app="travel")) == ["Allergic to peanuts."]
    assert found(memory("other", app="bank")) == []
    private = memory("private", app="travel", private=True)
    assert found(private) == []
    with pytest.raises(tk.InputError, match="private"):
        asyncio.run(private.add("Hides peanuts."))
    assert len(store.memory("mina", app="travel").list()) == 1
