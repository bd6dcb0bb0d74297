"""An adapter sends what its bare framework would have, on the same script."""

import asyncio

import pytest

import threadkeep as tk
from tests.integrations.frameworks import drivers
from tests.integrations.frameworks.drivers import SYSTEM, Chat, look_up
from threadkeep.testing import LoopbackServer, Reply, ToolCall

QUESTIONS = ("Is AB1 confirmed?", "Thanks. And CD2 and EF3?")
SCRIPT = (
    Reply("Checking.", [ToolCall("look_up", {"code": "AB1"}, "call_1")], thinking="First AB1."),
    Reply("It is.", thinking="That is all."),
    Reply(
        calls=[ToolCall("look_up", {"code": code}, f"call_{code}") for code in ("CD2", "EF3")],
        thinking="Two more.",
    ),
    Reply(calls=[ToolCall("look_up", {"kode": "É"}, "functions_look_up_0")], thinking="Once more."),
    "Both are.",
)
MODELS = [*drivers.MODELS.items(), ("openai-chat", "glm-5.2")]
CASES = [
    (framework, format, model)
    for framework in (*drivers.FRAMEWORKS, "langchain")
    for format, model in MODELS
    if framework == "langchain" or (framework, format) in drivers.ALL
]
# The other two never send reasoning back through Chat Completions, so DeepSeek refuses them bare.
CASES += [(one, "openai-chat", "deepseek-reasoner") for one in ("openai-agents", "pydantic-ai")]
MARKERS = ("cache_control", "cachePoint", "prompt_cache_breakpoint", "prompt_cache_options")
# The server makes these up anew for each run.
MADE_UP = ("signature", "encrypted_content")


def langchain_model(format):
    name = drivers.MODELS[format]
    if format == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model=name, max_tokens=1000)
    if format == "converse":
        import os

        from langchain_aws import ChatBedrockConverse

        return ChatBedrockConverse(model=name, endpoint_url=os.environ["ANTHROPIC_BASE_URL"])
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=name, use_responses_api=format == "openai-responses")


def run_langchain(format, store):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver

    from threadkeep.integrations.langgraph import ThreadkeepMiddleware, ThreadkeepSaver

    agent = create_agent(
        langchain_model(format),
        [look_up],
        system_prompt=SYSTEM,
        checkpointer=ThreadkeepSaver(store) if store else InMemorySaver(),
        middleware=[ThreadkeepMiddleware(store)] if store else [],
    )
    for question in QUESTIONS:
        agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "chat"}})


async def run_bare(framework, format):
    history = []
    if framework == "strands":
        import strands

        model, tools = drivers.strands_model(format), [strands.tool(look_up)]
        agent = strands.Agent(model=model, system_prompt=SYSTEM, tools=tools, callback_handler=None)
        for question in QUESTIONS:
            await agent.invoke_async(question)
    elif framework == "openai-agents":
        import agents

        model, tools = drivers.agents_model(format), [agents.function_tool(look_up)]
        agent = agents.Agent("assistant", model=model, instructions=SYSTEM, tools=tools)
        for question in QUESTIONS:
            asked = [*history, {"role": "user", "content": question}]
            history = (await agents.Runner.run(agent, asked)).to_input_list()
    else:
        import pydantic_ai

        model = drivers.pydantic_model(format)
        agent = pydantic_ai.Agent(model, instructions=SYSTEM, tools=[look_up])
        for question in QUESTIONS:
            history = (await agent.run(question, message_history=history)).all_messages()


def is_our_tool(value):
    """LangChain's middleware adds the tool that reads a shortened result."""
    fields = value.get("function") or value.get("toolSpec") or value if type(value) is dict else {}
    return fields.get("name") == "read_result"


def comparable(value):
    """Without cache markers, the blocks that text becomes to carry one, and made-up values."""
    if isinstance(value, list):
        kept = [one for one in map(comparable, value) if one != {}]
        kept = [one for one in kept if not is_our_tool(one)]
        is_text = (
            len(kept) == 1 and isinstance(kept[0], dict) and kept[0].keys() == {"type", "text"}
        )
        return kept[0]["text"] if is_text else kept
    if not isinstance(value, dict):
        return value
    kept = {key: comparable(one) for key, one in value.items() if key not in MARKERS}
    if kept.get("is_error") is False:  # the default
        del kept["is_error"]
    if "instructions" in kept:  # a marker needs them in a message
        kept["input"].insert(0, {"role": "system", "content": kept.pop("instructions").strip()})
    if kept.get("role") in ("system", "developer"):
        kept |= {"role": "system", "content": kept["content"].strip()}
    if str(kept.get("id")).startswith(("rs_", "msg_", "fc_")):
        kept["id"] = kept["id"].partition("_")[0]
    return kept | {key: bool(kept[key]) for key in MADE_UP if key in kept}


@pytest.mark.parametrize(("framework", "format", "model"), CASES)
def test_the_requests_are_the_bare_frameworks(framework, format, model, monkeypatch):
    monkeypatch.setitem(drivers.MODELS, format, model)

    def bodies(store):
        with LoopbackServer(SCRIPT) as server:
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            if framework == "langchain":
                run_langchain(format, store)
            elif store:
                Chat(framework, format, store.session("chat"), [look_up]).run(*QUESTIONS)
            else:
                asyncio.run(run_bare(framework, format))
        return [comparable(request.body) for request in server.requests]

    with tk.open(":memory:") as store:
        ours, bare = bodies(store), bodies(None)
    assert len(ours) == len(SCRIPT)
    assert ours == bare


def test_the_agents_sdk_gives_deepseek_its_reasoning_after_a_reduction(monkeypatch):
    def read_page(number: int) -> str:
        """Read a page."""
        return f"Page {number} is long. " * 90

    monkeypatch.setitem(drivers.MODELS, "openai-chat", "deepseek-reasoner")
    steps = [Reply(calls=[ToolCall("read_page", {"number": n})], thinking=f"{n}") for n in range(8)]
    with LoopbackServer([*steps, "Done."]) as server, tk.open(":memory:") as store:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        session, policy = store.session("chat"), tk.Policy(budget=3_000)
        Chat("openai-agents", "openai-chat", session, [read_page], policy=policy).run("Read on.")
    last = server.requests[-1].body["messages"]
    assert read_page(0) not in [message.get("content") for message in last]
    for message in filter(lambda message: message.get("tool_calls"), last):
        assert message["reasoning_content"] in message["tool_calls"][0]["function"]["arguments"]
