"""A caller's own stream, appended as the list of its events."""

import contextlib

import anthropic
import boto3
import openai
import pytest

import threadkeep as tk
from threadkeep.testing import Fault, Reply, ToolCall

LOOK = Reply("부산을 볼게요.", [ToolCall("look", {"z": "부산", "a": [1]}, "c1")], thinking="Hm.")
CLAUDE = {"model": "claude-opus-5", "max_tokens": 99}


def converse(request):
    client = boto3.Session().client("bedrock-runtime")
    return client.converse_stream(modelId="claude-opus-5", **request)["stream"]


def claude_helper(request):
    with anthropic.Anthropic().messages.stream(**CLAUDE, **request) as stream:
        yield from stream


def chat(request):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    return openai.OpenAI().chat.completions.create(model="gpt-5.6", **options, **request)


def chat_helper(request):
    options = {"model": "gpt-5.6", "stream_options": {"include_usage": True}}
    with openai.OpenAI().chat.completions.stream(**options, **request) as stream:
        yield from stream


def responses_helper(request):
    with openai.OpenAI().responses.stream(model="gpt-5.6", **request) as stream:
        yield from stream


STREAMS = [
    ("converse", converse),
    ("anthropic", lambda r: anthropic.Anthropic().messages.create(stream=True, **CLAUDE, **r)),
    ("anthropic", claude_helper),
    ("openai-chat", chat),
    ("openai-chat", chat_helper),
    ("openai-responses", lambda r: openai.OpenAI().responses.create(model="m", stream=True, **r)),
    ("openai-responses", responses_helper),
]


@pytest.fixture(params=STREAMS, ids=lambda one: f"{one[0]}-{one[1].__name__}")
def stream(request, session):
    format, start = request.param
    session.append({"role": "user", "content": "Where is it?"})
    return lambda: start(session.context(format).request)


def test_the_events_are_stored_as_the_providers_reply(serve, session, stream):
    server = serve([LOOK])
    events = list(stream())
    before = repr(events)
    [entry] = session.entries(session.append(events))
    plain = tk.open(":memory:").session("whole")
    [whole] = plain.entries(plain.append(server.requests[0].response))
    assert (entry.stop, entry.usage, entry.incomplete) == ("wants_tools", whole.usage, False)
    assert session.messages("anthropic")[1:] == plain.messages("anthropic")
    assert repr(events) == before


def test_an_unfinished_stream_is_stored_only_when_marked(serve, session, stream):
    server, events = serve([Fault(status=500, break_stream_after=6, reply=LOOK), "Sorry."]), []
    with contextlib.suppress(Exception):  # each SDK has its own
        events.extend(stream())
    head = session.head
    with pytest.raises(tk.InputError, match="incomplete=True"):
        session.append(events)
    assert session.head == head
    assert session.entries(session.append(events, incomplete=True))[0].incomplete
    session.append({"role": "user", "content": "Well?"})
    list(stream())
    assert not server.requests[-1].violations


@pytest.mark.parametrize("start", [converse, chat])
def test_a_stream_itself_is_refused(serve, session, start):
    serve()
    session.append({"role": "user", "content": "Hello."})
    opened = start(session.context("converse" if start is converse else "openai-chat").request)
    with contextlib.closing(opened), pytest.raises(tk.InputError, match="Read it to its end"):
        session.append(opened)


def test_nothing_that_follows_the_events_is_dropped(serve, session, stream):
    serve()
    events = list(stream())
    with pytest.raises(tk.InputError, match="not an event"):
        session.append([*events, {"role": "user", "content": "Thanks."}])
    with pytest.raises(tk.InputError, match="another reply"):
        session.append(events + events)
    with pytest.raises(tk.InputError, match="event of a stream"):
        session.append(events[0])
