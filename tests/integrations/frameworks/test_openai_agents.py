import asyncio
import json

import agents
import pytest
from agents import Runner, RunState

import threadkeep as tk
from tests.integrations.frameworks.drivers import Chat, agents_model, look_up, said
from threadkeep.integrations.openai_agents import ThreadkeepSession
from threadkeep.testing import Reply, ToolCall

LOOK = Reply("Let me see.", thinking="Look.", calls=[ToolCall("look_up", {"code": "ZX81"})])


def chat(session, *tools, **more):
    return Chat("openai-agents", "openai-responses", session, tools, **more)


@pytest.mark.parametrize("hooked", [True, False])
def test_it_holds_the_same_items_as_the_sdks_own_session(serve, session, hooked):
    serve([LOOK, Reply("Yes.", thinking="It is.")] * 2)
    talk, theirs = chat(session, look_up), agents.SQLiteSession("test")
    options = talk.keep.run_options() if hooked else {"session": talk.keep}

    async def compare():
        for text in ("Yes?", "Yes?"):
            result = await Runner.run(talk.agent, text, **options)
            await theirs.add_items([{"content": text, "role": "user"}])
            await theirs.add_items([item.to_input_item() for item in result.new_items])
        ours = ThreadkeepSession(session)
        for limit in (None, 0, 1, 3, 99):
            assert await ours.get_items(limit) == await theirs.get_items(limit)
        for _ in range(5):
            assert await ours.pop_item() == await theirs.pop_item()
            assert await talk.keep.get_items() == await theirs.get_items()
        before = session.head
        await ours.clear_session()
        assert (await ours.get_items(), await ours.pop_item()) == ([], None)
        assert session.messages(at=before) == await theirs.get_items()

    asyncio.run(compare())
    theirs.close()


def test_a_streamed_run_saves_its_input_once_and_without_what_was_recalled(serve, store, session):
    server = serve()
    store.memory("mina").remember("Allergic to peanuts.")
    chat(session).run("Peanuts?", "Peanuts?", stream=True)
    assert said(session) == [("user", "Peanuts?"), ("assistant", "OK")] * 2
    assert "Allergic" in json.dumps(server.requests[0].body)


@pytest.mark.parametrize("streamed", [False, True])
def test_an_approval_resumes_in_another_worker(serve, store, session, streamed):
    server = serve([LOOK, "Yes."])

    async def run(talk, given):
        if not streamed:
            return await Runner.run(talk.agent, given, **talk.keep.run_options())
        result = Runner.run_streamed(talk.agent, given, **talk.keep.run_options())
        async for _ in result.stream_events():
            pass
        return result

    def worker():
        talk = chat(store.session("test"))
        talk.agent.tools = [agents.function_tool(look_up, needs_approval=True)]
        return talk

    async def approve():
        saved, second = (await run(worker(), "Is ZX81 booked?")).to_state().to_json(), worker()
        state = await RunState.from_json(second.agent, saved)
        state.approve(state.get_interruptions()[0])
        assert (await run(second, state)).final_output == "Yes."
        assert second.keep.last_context

    asyncio.run(approve())
    assert [role for role, _ in said(session)] == ["user", "assistant", "tool", "assistant"]
    assert [request.violations for request in server.requests] == [[], []]


def test_a_reply_that_a_guardrail_refuses_is_not_saved(serve, session):
    serve(["A secret."])

    @agents.output_guardrail
    def refuse(context, agent, output):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        chat(session, output_guardrails=[refuse]).run("Tell me.")
    assert said(session) == [("user", "Tell me.")]


def test_handoffs_share_the_session_and_an_agent_as_a_tool_does_not(serve, session):
    ask = Reply(calls=[ToolCall("ask", {"input": "Help."})])
    server = serve([Reply(calls=[ToolCall("transfer_to_desk", {})]), ask, "Inner.", "Outer."])
    inner = agents.Agent("inner", model=agents_model("openai-responses"))
    desk = agents.Agent("desk", model=inner.model, tools=[inner.as_tool("ask", "Ask.")])
    assert chat(session, handoffs=[desk]).run("Help.") == ["Outer."]
    assert len(server.requests[2].body["input"]) == 1
    assert said(session)[-2:] == [("tool", "Inner."), ("assistant", "Outer.")]
    assert len(said(session)) == 6


def test_settings_that_the_filter_would_undo_are_refused(serve, session):
    serve()
    hidden = agents.handoff(agents.Agent("desk"), input_filter=lambda data: data)
    with pytest.raises(tk.InputError, match="has an input_filter"):
        chat(session, handoffs=[hidden]).run("Hello.")
    nested = agents.handoff(agents.Agent("desk"), nest_handoff_history=True)
    with pytest.raises(tk.InputError, match="nest_handoff_history"):
        chat(session, handoffs=[nested]).run("Hello.")
    talk = chat(session)
    with pytest.raises(tk.InputError, match="session_input_callback"):
        talk.keep.run_options(
            run_config=agents.RunConfig(session_input_callback=lambda old, new: new)
        )
    config = agents.RunConfig(call_model_input_filter=talk.keep.input_filter)
    with pytest.raises(tk.InputError, match="session="):
        asyncio.run(Runner.run(talk.agent, "Another.", run_config=config))


@pytest.mark.parametrize("policy", ["preserve", "omit"])
def test_reasoning_ids_are_omitted_when_the_run_says_so(serve, session, policy):
    server, talk = serve(), chat(session)
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    answer = {"type": "message", "role": "assistant", "content": "Yes."}
    session.append([{"role": "user", "content": "Booked?"}, {"output": [thought, answer]}])
    options = talk.keep.run_options(run_config=agents.RunConfig(reasoning_item_id_policy=policy))
    asyncio.run(Runner.run(talk.agent, "Sure?", **options))
    [sent] = [item for item in server.requests[0].body["input"] if item.get("type") == "reasoning"]
    assert ("id" in sent) == (policy == "preserve")


def test_two_runs_on_one_object_do_not_interleave(serve, session):
    serve([LOOK, "Second."])

    async def look_up(code: str) -> str:
        return await talk.say("Me too.")

    talk = chat(session, look_up)
    with pytest.raises(tk.ConflictError):
        talk.run("First.")
    assert said(session)[2:] == [("user", "Me too."), ("assistant", "Second.")]


def test_popping_a_message_takes_back_what_it_taught(store, session):
    def extract(said):
        return [tk.Candidate(one.text, quote=one.text, entries=[one.seq]) for one in said]

    keep, memory = ThreadkeepSession(session), store.memory("mina")
    asyncio.run(keep.add_items([{"role": "user", "content": "I adopted a greyhound."}]))
    memory.learn("test", learning=tk.Learning(extractor=extract))
    assert memory.list()
    asyncio.run(keep.pop_item())
    assert not memory.list()
