"""Cache markers, judged by what the loopback server reports, and what explain() says of them."""

import re

import anthropic
import boto3
import openai
import pytest

import threadkeep as tk
from tests.histories import TOOLS, assistant, result, unmarked, user
from tests.uncached import uncached
from threadkeep.testing import Reply, ToolCall

SYSTEM = "Follow the fare rules. " * 300
MODELS = {
    "anthropic": "claude-opus-5-5",
    "converse": "us.anthropic.claude-opus-5-5",
    "openai-chat": "gpt-5.6",
    "openai-responses": "gpt-5.6",
}


def sender(format):
    model = MODELS[format]
    if format == "anthropic":
        client = anthropic.Anthropic()
        return lambda request: client.messages.create(model=model, max_tokens=99, **request)
    if format == "converse":
        client = boto3.client("bedrock-runtime")
        return lambda request: client.converse(modelId=model, **request)
    client = openai.OpenAI()
    api = client.responses if format == "openai-responses" else client.chat.completions
    return lambda request: api.create(model=model, **request)


def call(session, format, send, **inputs):
    context = session.context(format, system=SYSTEM, tools=TOOLS, model=MODELS[format], **inputs)
    return context, session.entries(session.append(send(context.request)))[0].usage


@pytest.mark.parametrize("format", MODELS)
def test_each_request_reads_the_last_from_the_cache_even_after_many_calls(serve, session, format):
    many = Reply(calls=[ToolCall("look", {"n": n}, id=f"c{n}") for n in range(30)])
    serve([many, "Done.", "Bye."])
    send = sender(format)
    session.append(user("Look at everything."))
    _, first = call(session, format, send)
    session.append([result(format, f"c{n}", "fine") for n in range(30)])
    context, second = call(session, format, send)
    session.append(user("Thanks."))
    _, third = call(session, format, send)

    assert first.cache_read == 0
    assert second.cache_read >= first.input * 0.99
    assert third.cache_read >= second.input * 0.99
    assert context.explain().cached_tokens == first.input


@pytest.mark.parametrize("format", ["anthropic", "converse"])
def test_thinking_that_is_bound_to_its_prefix_is_never_refused(serve, store, session, format):
    def model(request):
        step = len(server.requests)
        calls = [ToolCall("look", {"q": step}, id=f"c{step}")] * (step % 3 > 0)
        return Reply(text="Hm.", thinking=f"Thought {step}.", calls=calls)

    server, send, moves = serve(model), sender(format), 0
    session.append(user("Start."))
    for step in range(1, 46):
        context, _ = call(uncached(store, "test"), format, send, policy=tk.Policy(budget=4500))
        moves += context.explain().prefix_moved
        session.append(result(format, f"c{step}", "data " * 150) if step % 3 else user("More."))

    assert moves >= 2
    assert "Thought 44." in repr(server.requests[-1].body) or context.explain().prefix_moved


def markers(request):
    return repr(request).count("cache_control")


def test_no_marker_below_the_minimum_or_when_off(session):
    session.append(user("Hi"))
    assert markers(session.context("anthropic", system="Short.").request) == 0
    assert (
        markers(session.context("anthropic", system=SYSTEM, model="claude-opus-4-5").request) == 0
    )
    assert markers(session.context("anthropic", system=SYSTEM, model="claude-opus-5").request) == 2
    off = session.context("anthropic", system=SYSTEM, policy=tk.Policy(cache="off"))
    assert off.request == unmarked(off.request)


def test_the_callers_own_markers_count_towards_the_four(serve, session):
    serve()
    marked = {"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    session.append([user("Hi"), assistant("Hello"), user("More")])

    request = session.context("anthropic", system=[marked] * 3).request

    assert markers(request) == 4
    assert sender("anthropic")(request).stop_reason == "end_turn"


def test_a_long_cache_asks_for_the_longer_lifetime(session):
    session.append(user("Hi"))
    request = session.context("anthropic", system=SYSTEM, policy=tk.Policy(cache="long")).request
    assert request["system"][-1]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"system": "It is 09:01. " + SYSTEM}, "system prompt changed at character 10.*clock"),
        (
            {"tools": [*TOOLS, {**TOOLS[0], "name": "book"}]},
            r"tools changed: the set \(added book\)",
        ),
        ({"model": "claude-sonnet-4-5"}, "model changed from claude-opus-5 to"),
        ({"format": "converse"}, "format changed"),
    ],
)
def test_explain_names_the_callers_own_change(store, session, change, reason):
    inputs = {"format": "anthropic", "model": "claude-opus-5", "tools": TOOLS}
    inputs["system"] = "It is 09:00. " + SYSTEM
    session.append(user("Hi"))
    session.context(**inputs)
    session.append([assistant("Hello"), user("More")])
    held = session.context(**inputs).explain()
    session.append([assistant("Sure"), user("Again")])

    moved = store.session("test").context(**{**inputs, **change}).explain()

    assert (held.prefix_moved, moved.prefix_moved) == (False, True)
    assert held.cached_tokens > 0 == moved.cached_tokens
    assert 0 < held.cost < moved.cost
    assert re.search(reason, str(moved))


def tools_named(names, edited=""):
    return [
        {**TOOLS[0], "name": name, "description": "New." if name in edited else "Old."}
        for name in names
    ]


@pytest.mark.parametrize("format", MODELS)
@pytest.mark.parametrize(
    ("tools", "reason"),
    [
        (tools_named("acb"), "the order (from b, c to c, b; give them in a fixed order)"),
        (tools_named("abc", edited="ac"), "the definition of a, c"),
        (tools_named("dac"), "the set (added d and removed b)"),
        (tools_named("abcdefghijklm"), "the set (added d, e, f, g, h, i, j, k and 2 more)"),
        (
            tools_named("ba", edited="a"),
            "the set (removed c), and the definition of a, and "
            "the order (from a, b to b, a; give them in a fixed order)",
        ),
    ],
)
def test_explain_says_what_changed_in_the_tools(session, format, tools, reason):
    session.append(user("Hi"))
    session.context(format, tools=tools_named("abc"))
    [given] = session.context(format, tools=tools).explain().reasons
    assert given.partition(": ")[2] == f"the tools changed: {reason}"


def test_a_cache_point_among_the_tools_is_not_named_as_one(session):
    session.append(user("Hi"))
    tools = session.context("converse", tools=TOOLS).request["toolConfig"]["tools"]
    marked = [*tools, {"cachePoint": {"type": "default"}}]
    [reason] = session.context("converse", tools=marked).explain().reasons
    assert reason.endswith("their settings or cache markers")


def test_a_build_does_not_upset_expect(session):
    seq = session.append(user("Hi"))
    assert session.context("anthropic").head > seq
    assert session.append(assistant("Hello"), expect=seq) == session.head
