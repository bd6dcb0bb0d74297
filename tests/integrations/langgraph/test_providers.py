"""Real LangChain chat models and SDKs take turns on one thread, against the loopback server."""

import anthropic
import boto3
import openai
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from tests.histories import reply, user
from tests.integrations.langgraph.agents import FORMATS, bedrock_model
from tests.integrations.langgraph.graphs import config, say
from threadkeep.integrations.langgraph import ThreadkeepSaver
from threadkeep.testing import Reply, ToolCall

CALLS = [ToolCall("weather", {"city": "서울"}), ToolCall("weather", {"city": "Busan"})]
TURN = [Reply("Checking.", calls=CALLS, thinking="Two cities."), Reply("Sunny.", thinking="Done.")]


def weather(city: str) -> str:
    """The forecast."""
    return f"clear in {city}"


def agent(store, format, **options):
    if format == "anthropic":
        model = ChatAnthropic(model="claude-opus-5", **options)
    elif format == "converse":
        model = bedrock_model(**options)
    else:
        responses = format == "openai-responses"
        model = ChatOpenAI(model="gpt-5", use_responses_api=responses, **options)
    return create_agent(model, [weather], checkpointer=ThreadkeepSaver(store))


def send(session, format, tools=None):
    request = session.context(format, tools=tools).request
    if format == "anthropic":
        return anthropic.Anthropic().messages.create(
            model="claude-opus-5", max_tokens=99, **request
        )
    if format == "converse":
        client = boto3.client("bedrock-runtime")
        return client.converse(modelId="us.anthropic.claude-opus-5", **request)
    if format == "openai-chat":
        return openai.OpenAI().chat.completions.create(model="gpt-5", **request)
    sealed = {"store": False, "include": ["reasoning.encrypted_content"]}
    return openai.OpenAI().responses.create(model="gpt-5", **sealed, **request)


def seals(value):
    """Every signature and ciphertext in a body."""
    if isinstance(value, list):
        return [seal for member in value for seal in seals(member)]
    if not isinstance(value, dict):
        return []
    own = [value[key] for key in ("signature", "encrypted_content") if value.get(key)]
    return own + seals(list(value.values()))


@pytest.mark.parametrize("version", [None, "v1"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_what_the_provider_said_reaches_it_again(store, serve, format, streaming, version):
    server = serve([*TURN, "Fine.", "Bye."])
    options = {"streaming": streaming, "output_version": version, "stream_usage": True}
    said = agent(store, format, **options).invoke(say("Weather?"), config())["messages"]
    assert agent(store, format).get_state(config()).values["messages"] == said

    session = store.session("t")
    replies = [entry for entry in session.entries() if entry.role == "assistant"]
    assert [reply.stop for reply in replies] == ["wants_tools", "finished"]
    assert replies[0].usage.input == said[1].usage_metadata["input_tokens"]
    issued = seals([request.response for request in server.requests])
    assert len(issued) == (0 if format == "openai-chat" else 2)
    assert seals(session.messages(format)) == issued
    session.append({"role": "user", "content": "Thanks."})
    body = server.requests[0].body
    session.append(send(session, format, body.get("tools") or body["toolConfig"]))
    assert seals(server.requests[-1].body) == issued

    again = agent(store, format).invoke(say("Bye."), config())["messages"]
    assert [message.text for message in again[-4:]] == ["Thanks.", "Fine.", "Bye.", "Bye."]
    assert not any(request.violations for request in server.requests)


@pytest.mark.parametrize("under_langgraph", FORMATS)
@pytest.mark.parametrize("format", FORMATS)
def test_a_conversation_begun_with_an_sdk_continues(store, serve, format, under_langgraph):
    server = serve([*TURN, "Goodbye."])
    session = store.session("t")
    session.append({"role": "user", "content": "Weather?"})
    session.append(send(session, format))
    calls = session.messages("anthropic")[-1]["content"][-2:]
    results = [{"type": "tool_result", "tool_use_id": c["id"], "content": "clear"} for c in calls]
    session.append({"role": "user", "content": results})
    session.append(send(session, format))
    issued, stored = seals([request.response for request in server.requests]), session.messages()

    messages = agent(store, under_langgraph).invoke(say("Bye."), config())["messages"]
    assert [m.type for m in messages] == ["human", "ai", "tool", "tool", "ai", "human", "ai"]
    assert server.requests[-1].violations in ([], ())
    # Both are Claude. Thinking that was appended in Converse's format stays in the log.
    is_claude = (format, under_langgraph) == ("anthropic", "converse")
    reaches = is_claude or format == under_langgraph != "converse"
    assert seals(server.requests[-1].body) == (issued if reaches else [])
    assert session.messages()[: len(stored)] == stored
    assert agent(store, format).get_state(config()).values["messages"] == messages


@pytest.mark.parametrize("under_langgraph", FORMATS)
def test_thinking_from_converse_reaches_no_other_provider(store, serve, under_langgraph):
    server = serve()
    store.session("t").append([user("Hi"), *reply("converse", "Hello.", thinking="A secret.")])

    agent(store, under_langgraph).invoke(say("Bye."), config())

    assert "Hello." in repr(server.requests[-1].body)
    assert "A secret." not in repr(server.requests[-1].body)


def test_a_reply_appended_item_by_item_is_one_message(store):
    call = {"type": "function_call", "name": "weather", "arguments": "{}"}
    session = store.session("t")
    session.append([{"role": "user", "content": "Hi"}, *({**call, "call_id": c} for c in "ab")])
    graph = create_agent(ChatOpenAI(api_key="unused"), checkpointer=ThreadkeepSaver(store))
    graph.update_state(config(), say("Well?"), as_node="model")
    saved = ThreadkeepSaver(store).get(config())["channel_values"]["messages"]
    assert [len(getattr(message, "tool_calls", ())) for message in saved] == [0, 2, 0]
    assert len(session.messages()) == 4
