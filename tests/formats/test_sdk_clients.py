"""The real SDK clients send our requests, and their responses append and come back unchanged."""

import itertools

import anthropic
import boto3
import openai
import pytest

import threadkeep as tk
from tests.histories import TOOLS, image_block, listed, result, text_block, unmarked, user
from threadkeep._messages.streams import assemble
from threadkeep.testing import Fault, Reply, ToolCall

CLAUDE, GPT = "claude-opus-5-5", "gpt-5.6"
LOOK = Reply("찾아볼게요.", [ToolCall("look", {"z": "부산", "a": [1]}, "call_1")], thinking="hmm")


def claude(client, beta=False):
    def ask(request, stream):
        api = client().beta.messages if beta else client().messages
        if not stream:
            return api.create(model=CLAUDE, max_tokens=99, **request)
        with api.stream(model=CLAUDE, max_tokens=99, **request) as events:
            return events.get_final_message()

    return ask


def converse(request, stream):
    api, model = boto3.client("bedrock-runtime"), f"us.anthropic.{CLAUDE}"
    if not stream:
        return api.converse(modelId=model, **request)
    events = list(api.converse_stream(modelId=model, **request)["stream"])
    return assemble(events, incomplete=False)  # boto3 has no helper that gathers a stream


def chat(request, stream):
    api = openai.OpenAI().chat.completions
    if not stream:
        return api.create(model=GPT, **request)
    with api.stream(model=GPT, stream_options={"include_usage": True}, **request) as events:
        return events.get_final_completion()


def responses(request, stream):
    api = openai.OpenAI().responses
    if not stream:
        return api.create(model=GPT, **request)
    with api.stream(model=GPT, **request) as events:
        return events.get_final_response()


CLIENTS = {
    "anthropic": ("anthropic", claude(anthropic.Anthropic)),
    "anthropic-beta": ("anthropic", claude(anthropic.Anthropic, beta=True)),
    "anthropic-bedrock": ("anthropic", claude(anthropic.AnthropicBedrock)),
    "converse": ("converse", converse),
    "chat": ("openai-chat", chat),
    "responses": ("openai-responses", responses),
}


def said(format, body):
    """The messages in a response as it was on the wire."""
    if format == "anthropic":
        return [{"role": "assistant", "content": body["content"]}]
    if format == "openai-chat":
        return [body["choices"][0]["message"]]
    return [body["output"]["message"]] if format == "converse" else body["output"]


def filled(value):
    """Without the nulls and positions that the SDKs' stream helpers add."""
    if isinstance(value, dict):
        return {k: filled(v) for k, v in value.items() if v not in (None, []) and k != "index"}
    return [filled(member) for member in value] if isinstance(value, list) else value


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_tool_turn_across_a_restart(serve, sqlite_url, client, stream):
    format, ask = CLIENTS[client]
    server = serve([LOOK, "Done."])
    question = user([text_block(format, "Where is it?"), image_block(format)])
    for message in (question, result(format, "call_1", "Busan")):
        with tk.open(sqlite_url) as store:
            session = store.session("s")
            session.append(message)
            request = session.context(format, system="Be brief.", tools=TOOLS).request
            session.append(ask(request, stream))
            replies = [entry for entry in session.entries() if entry.role == "assistant"]
            history = session.messages()

    first, second = (said(format, received.response) for received in server.requests)
    expected = [question, *first, result(format, "call_1", "Busan"), *second]
    assert (filled(history) if stream else history) == (filled(expected) if stream else expected)
    assert [(reply.stop, reply.text) for reply in replies] == [
        ("wants_tools", "찾아볼게요."),
        ("finished", "Done."),
    ]
    assert all(reply.usage.input > 0 and reply.usage.output > 0 for reply in replies)
    if not stream:
        wire = server.requests[0].response
        assert {key: replies[0].data[key] for key in wire} == wire
    # Signatures and the order of an input's keys reach the provider again.
    replayed = unmarked(listed(server.requests[1].body))
    start = next(n for n, item in enumerate(replayed) if "Where is it?" in str(item)) + 1
    assert filled(replayed[start : start + len(first)]) == filled(first)
    assert str(replayed).index('z"' if format.startswith("openai") else "z'") < str(replayed).index(
        "[1]"
    )


def test_one_session_passes_through_every_client(serve, session):
    pairs = list(itertools.permutations(["anthropic", "converse", "chat", "responses"], 2))
    server = serve([LOOK, "Done."] * len(pairs))
    for asking, answering in pairs:
        for client, message in (
            (asking, user("Where?")),
            (answering, result("openai-chat", "call_1", "Busan")),
        ):
            format, ask = CLIENTS[client]
            session.append(message)
            session.append(ask(session.context(format, tools=TOOLS).request, False))
    assert [received.violations for received in server.requests] == [[]] * 24


def test_blocks_and_fields_that_the_sdk_has_never_heard_of_survive(serve, session):
    content = [
        {"type": "hologram", "z": 1, "a": None},
        {"type": "text", "text": "hi", "mood": "ok"},
    ]
    body = {"id": "m", "type": "message", "role": "assistant", "model": CLAUDE, "content": content}
    body |= {"stop_reason": "end_turn", "usage": {"input_tokens": 1, "output_tokens": 1}, "new": []}
    serve([Reply(raw=body)])
    session.append(user("hi"))
    seq = session.append(CLIENTS["anthropic"][1](session.context("anthropic").request, False))
    assert session.entries(seq)[0].data == body


@pytest.mark.parametrize("events", range(1, 14))
def test_a_stream_that_breaks_anywhere_leaves_a_session_that_goes_on(serve, session, events):
    serve([Fault(status=500, break_stream_after=events, reply=LOOK), "Sorry."])
    session.append(user("Where is it?"))
    request = session.context("anthropic", tools=TOOLS).request
    with anthropic.Anthropic().messages.stream(model=CLAUDE, max_tokens=99, **request) as stream:
        with pytest.raises(anthropic.APIError):
            stream.until_done()
        seq = session.append(stream.current_message_snapshot, incomplete=True)
    assert session.entries(seq)[0].incomplete
    answer = CLIENTS["anthropic"][1](session.context("anthropic", tools=TOOLS).request, False)
    assert answer.content[-1].text == "Sorry."
