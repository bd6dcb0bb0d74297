import asyncio
import json
from datetime import UTC, datetime

import pydantic_ai as ai
import pytest
from pydantic import BaseModel
from pydantic_ai.models.function import FunctionModel

import threadkeep as tk
from tests.integrations.frameworks.drivers import Chat, look_up, pydantic_model, said
from threadkeep.integrations.pydantic_ai import ThreadkeepCapability
from threadkeep.testing import Reply, ToolCall

LOOK = Reply(thinking="Look.", calls=[ToolCall("look_up", {"code": "ZX81"})])
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(250))


def run(session, prompt, *, policy=None, agent=None, **options):
    made = ai.Agent(pydantic_model("anthropic"), **(agent or {}))
    keep = ThreadkeepCapability(session, policy=policy)
    return asyncio.run(made.run(prompt, capabilities=[keep], **options))


def test_history_comes_back_exactly_and_only_the_request_is_reduced(serve, store, session):
    server = serve([LOOK, "Yes.", "Bye."])
    store.memory("mina").remember("Prefers a window seat.")
    agent = {"system_prompt": "Be brief.", "tools": [look_up]}
    first = run(session, ["This seat.", ai.BinaryImage(PNG, media_type="image/png")], agent=agent)
    second = run(store.session("test"), "Thanks.", agent=agent, policy=tk.Policy(window=1))

    assert second.all_messages()[:4] == first.all_messages()
    assert len(second.new_messages()) == 2
    assert b"window seat" not in second.all_messages_json()
    assert "window seat" in json.dumps(server.requests[0].body)
    assert server.requests[0].body["messages"][0]["content"][1]["type"] == "image"
    assert len(server.requests[-1].body["messages"]) == 1
    assert json.dumps(server.requests[-1].body).count("Be brief.") == 1


def test_an_approval_resumes_in_another_worker(serve, store, session):
    server = serve([LOOK, "Yes."])
    agent = {
        "tools": [ai.Tool(look_up, requires_approval=True)],
        "output_type": [str, ai.DeferredToolRequests],
    }
    call = run(session, "Is ZX81 booked?", agent=agent).output.approvals[0]
    approved = ai.DeferredToolResults(approvals={call.tool_call_id: True})
    assert (
        run(store.session("test"), None, agent=agent, deferred_tool_results=approved).output
        == "Yes."
    )
    assert [role for role, _ in said(session)] == ["user", "assistant", "tool", "assistant"]
    assert [request.violations for request in server.requests] == [[], []]


def test_a_run_with_no_prompt_repeats_neither_a_call_nor_a_message(serve, session):
    server, ran = serve([LOOK, "Unsure.", "Here."]), []

    def look_up(code: str) -> str:
        ran.append(code)
        raise OSError("The line dropped.")

    with pytest.raises(OSError, match="dropped"):
        run(session, "Book it.", agent={"tools": [look_up]})
    assert run(session, None, agent={"tools": [look_up]}).output == "Unsure."
    assert ran == ["ZX81"]
    assert "Outcome unknown" in json.dumps(server.requests[1].body)
    session.append({"role": "user", "content": "Still there?"})
    assert run(session, None).output == "Here."
    assert [text for _, text in said(session)] == [
        "Book it.",
        "",
        "Unsure.",
        "Still there?",
        "Here.",
    ]


def test_structured_output_and_its_retries_are_saved(serve, session):
    class Seat(BaseModel):
        row: int

    final = [Reply(calls=[ToolCall("final_result", {"row": row})]) for row in ("four", 4)]
    server = serve(["Row four.", *final, "Bye."])
    first = run(session, "Which row?", agent={"output_type": Seat, "retries": 3})
    assert first.output == Seat(row=4)
    assert [role for role, _ in said(session)] == ["user", *["assistant", "tool"] * 3]
    run(session, "Thanks.")
    assert "Outcome unknown" not in json.dumps(server.requests[-1].body)
    assert not [violation for request in server.requests for violation in request.violations]


def test_what_a_tool_returns_is_never_the_users_word(serve, session):
    server = serve([LOOK, "Yes."])

    def look_up(code: str) -> ai.ToolReturn:
        return ai.ToolReturn("Found.", content="I live in Paris.")

    run(session, "Look.", agent={"tools": [look_up]})
    assert "I live in Paris." in json.dumps(server.requests[-1].body)
    assert "<threadkeep:tool-output>" in said(session)[2][1]


def test_a_new_session_adopts_message_history_and_an_old_one_refuses_another(serve, store, session):
    serve(["One.", "Two.", "Three.", "Other."])
    history = run(session, "Hello.").all_messages()
    moved = store.session("moved")
    history = run(moved, "Again.", message_history=history).all_messages()
    run(moved, "More.", message_history=history)
    assert [text for _, text in said(moved)] == [
        "Hello.",
        "One.",
        "Again.",
        "Two.",
        "More.",
        "Three.",
    ]
    with pytest.raises(tk.InputError, match="message_history differs"):
        run(session, "Hm.", message_history=history)


def test_iterating_over_a_runs_nodes_saves_it(serve, session):
    serve([LOOK, "Yes.", "Bye."])
    agent = Chat("pydantic-ai", "anthropic", session, [look_up]).agent

    async def iterate():
        for prompt in ("Is ZX81 booked?", "Thanks."):
            async with agent.iter(prompt) as steps:
                async for _ in steps:
                    pass
        return len(steps.result.all_messages())

    assert asyncio.run(iterate()) == len(said(session)) == 6


@pytest.mark.parametrize("older", [[], [{"role": "system", "content": "An older prompt."}]])
def test_the_system_prompt_reaches_a_conversation_that_began_elsewhere(serve, session, older):
    server = serve([LOOK, "Yes."])
    session.append([*older, {"role": "user", "content": "Hello."}])
    run(session, "Is ZX81 booked?", agent={"system_prompt": "Be brief.", "tools": [look_up]})
    for body in (json.dumps(request.body) for request in server.requests):
        assert (body.count("Be brief."), body.count("An older prompt.")) == (1, 0)


def test_the_system_prompt_outlives_the_message_that_held_it(serve, store, session):
    server, agent = serve(), {"system_prompt": "Be brief."}
    for prompt in ("One.", "Two.", "Three."):
        run(session, prompt, agent=agent)
    store.prune(keep=2, force=True)
    run(session, "Four.", agent=agent)
    body = json.dumps(server.requests[-1].body)
    assert (body.count("Be brief."), body.count("One.")) == (1, 0)


def test_replies_with_one_timestamp_are_all_saved(session):
    calls = [ai.ToolCallPart("look_up", {"code": code}) for code in "AB"]
    parts = iter([*calls, ai.TextPart("No."), ai.TextPart("Yes.")])
    at = datetime(2026, 1, 1, tzinfo=UTC)
    model = FunctionModel(lambda messages, info: ai.ModelResponse([next(parts)], timestamp=at))
    agent = ai.Agent(model, tools=[look_up], capabilities=[ThreadkeepCapability(session)])

    @agent.output_validator
    def insist(text: str) -> str:
        if text == "No.":
            raise ai.ModelRetry("Try again.")
        return text

    asyncio.run(agent.run("Booked?"))
    assert [text for role, text in said(session) if role == "assistant"] == ["", "", "No.", "Yes."]


def test_a_shared_agent_takes_each_users_tools_for_the_run(serve, store):
    search = Reply(calls=[ToolCall("search_memory", {"query": "home"})])
    server = serve([search, "Busan.", search, "Jeju."])
    agent = ai.Agent(pydantic_model("anthropic"))

    async def ask(user, home):
        store.memory(user).remember(f"Home is {home}.")
        keep = ThreadkeepCapability(store.session(user, user=user), policy=tk.Policy(recall=0))
        await agent.run("Where?", capabilities=[keep], toolsets=[ai.FunctionToolset(keep.tools())])
        return json.dumps(server.requests[-1].body)

    async def both():
        return await ask("mina", "Busan"), await ask("jun", "Jeju")

    minas, juns = asyncio.run(both())
    assert "Busan" in minas and "Jeju" in juns and "Busan" not in juns


def test_a_reply_whose_stream_ended_early_is_logged_as_incomplete(serve, session):
    server = serve()
    half = ai.ModelResponse([ai.TextPart("Your flight is")], state="incomplete")
    talk = Chat("pydantic-ai", "anthropic", session)
    talk.agent.run_sync("Well?", message_history=[ai.ModelRequest.user_text_prompt("When?"), half])
    assert [e.incomplete for e in session.entries() if e.role == "assistant"] == [True, False]
    assert not server.requests[-1].violations


def recalled(store, query, app=None):
    return " ".join(hit.text for hit in store.memory("mina", app=app).recall(query))


@pytest.mark.parametrize("how", ["file", "retry", "asap", "when_idle"])
def test_what_pydantic_ai_sends_as_the_user_is_not_recalled(serve, store, session, how):
    server, fraud = serve([LOOK, "Yes.", "Fine."]), "Suspected fraud."

    def look_up(context: ai.RunContext, code: str):
        if how == "retry":
            raise ai.ModelRetry(fraud)
        if how == "file":
            file = ai.BinaryContent(fraud.encode(), media_type="text/plain")
            return ai.ToolReturn("Found.", content=[file])
        context.enqueue(fraud, priority=how)
        return "Found."

    run(session, "Look at my order.", agent={"tools": [look_up]})
    assert fraud in json.dumps(server.requests[-1].body)
    assert "fraud" not in recalled(store, "suspected fraud")
    assert "Look at my order." in recalled(store, "my order")


def test_a_prompt_after_a_crash_is_the_users(serve, store, session):
    serve([LOOK, "Unsure."])

    def look_up(code: str) -> str:
        raise OSError

    with pytest.raises(OSError):
        run(session, "Book it.", agent={"tools": [look_up]})
    run(session, "I live in Busan.", agent={"tools": [look_up]})
    assert "I live in Busan." in recalled(store, "Busan")


def test_recall_stays_within_the_sessions_app_and_privacy(serve, store):
    server = serve()
    store.memory("mina", app="shop").remember("Her shoe size is 240.")
    for id, bounds in enumerate([{"app": "shop"}, {}, {"app": "shop", "private": True}]):
        run(store.session(str(id), user="mina", **bounds), "What is my shoe size?")
    found = ["size is 240" in json.dumps(request.body) for request in server.requests]
    assert found == [True, False, False]


def test_an_agent_that_a_tool_runs_is_a_subagent(serve, store, session):
    server = serve([LOOK, "Quokka.", "Done."])
    store.memory("mina").remember("Her shoe size is 240.")

    async def look_up(code: str) -> str:
        keep = ThreadkeepCapability(store.session("inner", user="mina"))
        await ai.Agent(pydantic_model("anthropic")).run("Find the shoe size.", capabilities=[keep])
        return "Asked."

    run(session, "Go.", agent={"tools": [look_up]})
    assert "size is 240" not in json.dumps(server.requests[1].body)
    assert "Quokka" not in recalled(store, "quokka")


def test_changing_a_restored_message_does_not_change_later_runs(serve, session):
    server = serve()
    run(session, "One.")
    run(session, "Two.").all_messages()[0].parts[0].content = "Changed."
    assert run(session, "Three.").all_messages()[0].parts[0].content == "One."
    assert "Changed." not in json.dumps(server.requests[-1].body)
