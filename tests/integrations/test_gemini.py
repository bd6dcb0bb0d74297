"""Each framework's own Gemini model, with its adapter and bare, on the same script."""

import json

import pytest

import threadkeep as tk
from tests.formats.test_gemini import MODEL, UNSIGNED, look, serve  # noqa: F401
from threadkeep._rules import violations
from threadkeep.testing import Reply, ToolCall

SCRIPT = [
    Reply(calls=[ToolCall("look", {"city": c}, id=c) for c in ("Busan", "Jeju")], thinking="Both."),
    Reply("Sunny in both.", thinking="Say so."),
    "You are welcome.",
]


def with_strands(store):
    from strands import Agent, tool
    from strands.models.gemini import GeminiModel

    from threadkeep.integrations.strands import ThreadkeepSessionManager

    options = {"session_manager": ThreadkeepSessionManager(store.session("chat"))} if store else {}
    model = GeminiModel(model_id=MODEL)
    return Agent(model=model, tools=[tool(look)], callback_handler=None, **options)


def with_pydantic_ai(store):
    from pydantic_ai import Agent

    from threadkeep.integrations.pydantic_ai import ThreadkeepCapability

    capabilities = [ThreadkeepCapability(store.session("chat"))] if store else []
    agent, history = Agent(f"google:{MODEL}", tools=[look], capabilities=capabilities), []

    def run(text):
        done = agent.run_sync(text, message_history=None if store else history)
        history[:] = done.all_messages()

    return run


def with_langchain(store):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver

    from threadkeep.integrations.langgraph import ThreadkeepMiddleware, ThreadkeepSaver

    model = pytest.importorskip("langchain_google_genai").ChatGoogleGenerativeAI(model=MODEL)
    agent = create_agent(
        model,
        [look],
        middleware=[ThreadkeepMiddleware(store)] if store else [],
        checkpointer=ThreadkeepSaver(store) if store else InMemorySaver(),
    )
    config = {"configurable": {"thread_id": "chat"}}
    return lambda text: agent.invoke({"messages": [{"role": "user", "content": text}]}, config)


FRAMEWORKS = pytest.mark.parametrize("make", [with_strands, with_pydantic_ai, with_langchain])


def signature_in(request):
    return request.response["candidates"][0]["content"]["parts"][1]["thoughtSignature"]


def shape(request):
    """The contents, without the signatures' values, which depend on the tools that were sent."""
    return [
        [{k: True if "ignature" in k else v for k, v in part.items()} for part in content["parts"]]
        for content in request.body["contents"]
    ]


@FRAMEWORKS
def test_an_adapter_sends_what_the_bare_framework_does(make, serve):  # noqa: F811
    server = serve(SCRIPT * 2)
    with tk.open(":memory:") as store:
        for run in (make(None), make(store)):
            run("Weather?")
            run("Thanks.")
        bare, ours = server.requests[:3], server.requests[3:]
        assert list(map(shape, ours)) == list(map(shape, bare))
        assert signature_in(ours[0]) in json.dumps(ours[2].body)

        # The session goes on outside the framework, with its signatures.
        session = store.session("chat")
        session.append({"role": "user", "content": "More."})
        request = session.context("gemini", model=MODEL).request
        assert violations("gemini", request) == []
        assert signature_in(ours[0]) in json.dumps(request)
        assert signature_in(ours[0]) not in json.dumps(session.context("anthropic").request)


@FRAMEWORKS
@pytest.mark.parametrize("first", [f"google:{MODEL}", "anthropic:claude-opus-5"])
def test_a_framework_takes_over_a_session(make, first, serve):  # noqa: F811
    server = serve(SCRIPT)
    with tk.open(":memory:") as store:
        tk.Agent(tk.Model(first), tools=[look]).run(store.session("chat"), "Weather?")
        make(store)("Thanks.")
    last = server.requests[-1]
    sent = json.dumps(last.body)
    assert (last.format, last.violations) == ("gemini", [])
    assert "Sunny in Jeju." in sent
    if first.startswith("google"):
        assert signature_in(server.requests[0]) in sent
    elif make is not with_langchain:  # which signs only the current turn
        assert UNSIGNED in sent
