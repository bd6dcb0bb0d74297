import asyncio
import contextvars
import json
import threading

import anthropic
import pytest

import threadkeep as tk
from tests.integrations.frameworks.drivers import ALL, MAIN, MODELS, Chat, causes, look_up, said
from threadkeep._storage.database import Database
from threadkeep.integrations.adapter._history import history_of
from threadkeep.testing import Reply, ToolCall

LOOK = Reply(thinking="I should look it up.", calls=[ToolCall("look_up", {"code": "ZX81"})])
TURN = [("user", "Is ZX81 booked?"), ("assistant", ""), ("tool", "Booking ZX81 is confirmed.")]
each_framework = pytest.mark.parametrize(("framework", "format"), MAIN)


def sent(server, index=-1):
    assert not [violation for request in server.requests for violation in request.violations]
    return json.dumps(server.requests[index].body, ensure_ascii=False)


def seal(request):
    def found(value):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for key, member in members:
            if key in ("signature", "encrypted_content"):
                yield member
            elif isinstance(member, dict | list):
                yield from found(member)

    return next(found(request.response))


@pytest.mark.parametrize(("framework", "format"), ALL)
def test_a_restarted_chat_keeps_thinking_usage_and_its_cache(serve, session, framework, format):
    server = serve([LOOK, Reply("Yes.", thinking="It is."), "Goodbye."], cache_minimum=100)
    session.pin("Never refund more than $200.")
    policy = tk.Policy(budget=20_000)

    def chat():
        return Chat(framework, format, session, [look_up], policy=policy)

    assert chat().run("Is ZX81 booked?") == ["Yes."]
    again = chat()
    assert again.run("고마워요.") == ["Goodbye."]

    assert said(session) == [
        *TURN,
        ("assistant", "Yes."),
        ("user", "고마워요."),
        ("assistant", "Goodbye."),
    ]
    assert len(server.requests) == 3
    assert sent(server).count("Never refund more than $200.") == 1
    if format != "openai-chat":
        assert seal(server.requests[0]) in sent(server)
        assert seal(server.requests[1]) in sent(server)
        assert not server.requests[-1].response.get("input_transformations")
    replies = [entry for entry in session.entries() if entry.role == "assistant"]
    assert [reply.stop for reply in replies] == ["wants_tools", "finished", "finished"]
    assert replies[2].usage.cache_read >= replies[1].usage.input - 128  # OpenAI's step
    assert again.keep.last_context._facts.measured.reported == replies[1].usage.input
    assert not again.keep.last_context.explain().prefix_moved


@pytest.mark.parametrize(("framework", "format"), MAIN[1:])
def test_a_streamed_run_saves_a_call_before_its_tool_runs(serve, session, framework, format):
    server, seen = serve([LOOK, "Yes.", "Goodbye."]), []

    def look_up(code: str) -> str:
        seen.extend(said(session))
        return f"Booking {code} is confirmed."

    chat = Chat(framework, format, session, [look_up])
    assert chat.run("Is ZX81 booked?", "Thanks.", stream=True) == ["Yes.", "Goodbye."]
    assert seen == TURN[:2]
    assert said(session) == [
        *TURN,
        ("assistant", "Yes."),
        ("user", "Thanks."),
        ("assistant", "Goodbye."),
    ]
    assert all(entry.usage for entry in session.entries() if entry.role == "assistant")
    assert "confirmed" in sent(server)


def test_one_conversation_passes_through_every_framework_and_a_plain_sdk(serve, session):
    stops = [*ALL, *MAIN[::-1], ("pydantic-ai", "anthropic"), ("strands", "anthropic")]
    script = [
        step for n in range(len(stops)) for step in (LOOK, Reply(f"Reply {n}.", thinking="So."))
    ]
    server = serve([*script, "Plain."])
    session.append({"role": "system", "content": "An older prompt."})
    for n, (framework, format) in enumerate(stops):
        assert Chat(framework, format, session, [look_up]).run(f"Question {n}.") == [f"Reply {n}."]
        body = sent(server)
        assert all(body.count(f"Question {k}.") == body.count(f"Reply {k}.") == 1 for k in range(n))
        assert body.count("is confirmed") == n + 1

    session.append({"role": "user", "content": "And now?"})
    inputs = [entry.data for entry in session.entries() if entry.kind == "inputs"][-1]
    model = MODELS["anthropic"]
    context = session.context(
        "anthropic", system=inputs["system"], tools=inputs["tools"], model=model
    )
    anthropic.Anthropic().messages.create(model=model, max_tokens=99, **context.request)
    assert "Reply 0." in sent(server)


@each_framework
def test_the_memory_tools_and_read_back_work(serve, store, session, framework, format):
    def dump() -> str:
        """Give the log."""
        return "filler line\n" * 5_000 + "the needle"

    def read_the_end(request):
        handle = next(f"tk:{e.seq}.0" for e in session.entries() if "needle" in (e.text or ""))
        return Reply(calls=[ToolCall("read_result", {"handle": handle, "offset": 59_000})])

    steps = iter(
        [
            Reply(
                calls=[
                    ToolCall("remember", {"text": "Lives in Busan.", "quote": "I live in Busan"})
                ]
            ),
            Reply(
                calls=[
                    ToolCall("search_memory", {"query": "Busan"}),
                    ToolCall("forget_memory", {"id": "x"}),
                ]
            ),
            Reply(calls=[ToolCall("dump", {})]),
            read_the_end,
            "Done.",
        ]
    )
    server = serve(
        lambda request: step(request) if callable(step := next(steps)) else step, window=6_000
    )
    chat = Chat(framework, format, session, [dump], memory=True, policy=tk.Policy(budget=6_000))
    assert chat.run("I live in Busan.") == ["Done."]

    assert [(item.text, item.trust) for item in store.memory("mina").list()] == [
        ("Lives in Busan.", "user")
    ]
    assert "There is no memory" in sent(server, 2)
    assert "Lives in Busan. (id" in sent(server, 2)
    assert "Characters 59000 to 60010 of 60010" in sent(server)
    assert len(server.requests) == 5


@each_framework
def test_a_second_worker_makes_the_first_fail_rather_than_interleave(
    serve, store, session, framework, format
):
    serve([LOOK, "Second.", "Third."])

    async def look_up(code: str) -> str:
        other = Chat(framework, format, store.session("test"))
        # In the tool's own context, it would count as a subagent.
        return await asyncio.create_task(other.say("Me too."), context=contextvars.Context())

    first = Chat(framework, format, session, [look_up])

    async def talk():
        with pytest.raises(Exception) as raised:
            await first.say("Is ZX81 booked?")
        assert tk.ConflictError in causes(raised.value)
        assert said(session) == [*TURN[:2], ("user", "Me too."), ("assistant", "Second.")]
        return await first.say("Again.")

    assert asyncio.run(talk()) == "Third."
    assert len(said(session)) == 6


@each_framework
def test_a_tool_may_pin_and_set_state_during_its_run(serve, session, framework, format):
    server = serve([LOOK, "Yes."])

    def look_up(code: str) -> str:
        session.state["code"] = code
        session.pin("Keep seat 4A.")
        return "Found."

    assert Chat(framework, format, session, [look_up]).run("Is ZX81 booked?") == ["Yes."]
    assert "Keep seat 4A." in sent(server)


@each_framework
def test_an_async_session_is_never_touched_on_the_loop(serve, monkeypatch, framework, format):
    serve([Reply(calls=[ToolCall("search_memory", {"query": "seat"})]), "None."])
    threads = set()

    async def talk():
        async with tk.open_async(":memory:") as store:
            session = await store.session("test", user="mina")
            chat = Chat(framework, format, session, memory=True)
            for name in ("get", "commit"):
                monkeypatch.setattr(Database, name, watched(getattr(Database, name)))
            return await chat.say("Which seat?"), len(await session.messages("openai-chat"))

    def watched(method):
        return lambda *args, **kwargs: (
            threads.add(threading.current_thread()),
            method(*args, **kwargs),
        )[1]

    assert asyncio.run(talk()) == ("None.", 4)
    assert threads and threading.current_thread() not in threads


@each_framework
def test_bad_arguments_are_refused(store, session, framework, format):
    with pytest.raises(tk.InputError, match="is not a session"):
        Chat(framework, format, store)
    with pytest.raises(tk.InputError, match="must be a threadkeep"):
        Chat(framework, format, session, policy=8_000)


@pytest.mark.parametrize(
    ("module", "range"),
    [("strands", ">=1.70,<2"), ("openai_agents", ">=0.28,<1"), ("pydantic_ai", ">=2.82,<3")],
)
def test_an_unsupported_version_is_named(monkeypatch, module, range):
    import runpy

    monkeypatch.setattr("threadkeep.integrations.adapter._versions.version", lambda name: "0.0.1")
    with pytest.raises(tk.MissingExtraError, match=f"0.0.1 is not supported.*{range}"):
        runpy.run_path(f"{tk.integrations.__path__[0]}/{module}/__init__.py")


@each_framework
def test_another_sessions_tools_are_refused(serve, store, session, framework, format):
    server = serve()
    minas, juns = Chat(framework, format, session), store.session("other", user="jun")
    with pytest.raises(Exception, match="tools of session 'test'") as raised:
        Chat(framework, format, juns, made=minas.keep.tools()).run("What do you know of me?")
    assert tk.InputError in causes(raised.value)
    assert not server.requests


@each_framework
def test_a_tool_that_was_cancelled_has_an_unknown_outcome(serve, session, framework, format):
    server = serve([LOOK, "Unsure."])

    async def talk():
        started = asyncio.Event()

        async def look_up(code: str) -> None:
            started.set()
            await asyncio.Event().wait()

        chat = Chat(framework, format, session, [look_up])
        turn = asyncio.create_task(chat.say("Is ZX81 booked?"))
        await started.wait()
        turn.cancel()
        await asyncio.gather(turn, return_exceptions=True)
        await chat.say("Well?")

    asyncio.run(talk())
    assert "Outcome unknown" in sent(server)
    assert said(session)[-2:] == [("user", "Well?"), ("assistant", "Unsure.")]


@each_framework
def test_a_handover_goes_on_under_it(serve, store, session, framework, format):
    server = serve()
    Chat(framework, format, session).run("Change my flight.")
    session.note("decision", "Keep seat 9F.")
    Chat(framework, format, store.resume(session.handover(budget=2_000), "next")).run("Go on.")
    assert "Keep seat 9F." in sent(server)


@pytest.mark.parametrize("how", ["erase", "delete"])
def test_a_history_leaves_memory_with_its_session(store, session, how):
    sessions = [session, store.session("other", user="jun")]
    for one in sessions:
        one.append({"role": "user", "content": "A secret."})
        history_of(one).read(one)
    held = [history_of(one) for one in sessions]
    store.erase(user="mina") if how == "erase" else store.delete("test")
    assert [len(history._messages) for history in held] == [0, 1]


@each_framework
def test_a_page_is_sized_for_the_models_own_window(serve, session, framework, format):
    def dump() -> str:
        """Give the log."""
        return "filler line\n" * 5_000

    def script(request):
        results = [entry for entry in session.entries() if entry.role == "tool"]
        if len(results) == 1:
            return Reply(calls=[ToolCall("read_result", {"handle": f"tk:{results[0].seq}.0"})])
        return "Done." if results else Reply(calls=[ToolCall("dump", {})])

    serve(script)
    small = tk.ModelProfile("small", window=8_000)
    Chat(framework, format, session, [dump], memory=True, profile=small).run("Read it.")
    assert 500 < len(said(session)[-2][1]) < 4_500


@each_framework
def test_json_goes_as_a_table_and_each_reply_records_its_request(serve, session, framework, format):
    def look_up(code: str) -> str:
        """Look up a booking."""
        return json.dumps([{"flight_number": f"KE{n}", "booking_code": code} for n in range(9)])

    server = serve([LOOK, "Yes."])
    assert Chat(framework, format, session, [look_up]).run("Is ZX81 booked?") == ["Yes."]
    assert ("$columns" in sent(server), sent(server).count("flight_number")) == (True, 1)
    head = session.head_behind(session.history()[-1].seq)
    assert session.context(at=head).explain().as_sent == "same"
