"""A fifth provider takes one package, `toy`, and one line of the registry."""

import inspect
from typing import get_args

import pytest

import threadkeep as tk
from tests.formats.toy.provider import ToyProvider
from threadkeep._providers import registry


@pytest.fixture(autouse=True)
def _registered():
    format = registry.register(ToyProvider())
    yield
    registry.FORMATS.remove(format)
    del registry.PROVIDERS["toy"]


@pytest.fixture
def session(tmp_path):
    with tk.open(tmp_path / "toy.db") as store:
        yield store.session("play")


class Client:
    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    def play(self, **request):
        self.requests.append(request)
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return {"reply": said("bot", reply), "spent": [10, 2]}

    def trickle(self, **request):
        return [{"begin": True}, {"more": "Hel"}, {"more": "lo"}, {"end": True}]


def said(who, *pieces):
    return {"who": who, "pieces": [{"say": p} if isinstance(p, str) else p for p in pieces]}


def weather(city: str) -> str:
    """Look up the weather."""
    return f"Rain in {city}"


CALL = {"do": "weather", "with": {"city": "Seoul"}, "ticket": "t1"}
RESULT = {"got": "Rain in Seoul", "ticket": "t1"}


def test_its_messages_are_detected_stored_and_converted(session):
    talk = [said("me", "Weather?"), said("bot", CALL), said("me", RESULT)]
    session.append(talk)
    session.append(Client().trickle())
    assert session.messages() == [*talk, said("bot", "Hello")]
    assert session.messages("openai-chat")[2] == {
        "role": "tool",
        "tool_call_id": "t1",
        "content": "Rain in Seoul",
    }


def test_context_builds_its_request_from_any_history(session):
    session.append({"role": "user", "content": "Weather?"})
    session.append(said("bot", CALL))
    session.append({"role": "tool", "tool_call_id": "t1", "content": "Rain in Seoul"})
    tools = [{"name": "weather", "input_schema": {"type": "object"}}]
    assert session.context("toy", system="Be brief.", tools=tools).request == {
        "orders": ["Be brief."],
        "skills": [{"can": "weather", "takes": {"type": "object"}}],
        "talk": [said("me", "Weather?"), said("bot", CALL), said("me", RESULT)],
    }


def test_context_keeps_it_within_a_budget(session):
    for turn in range(40):
        session.append([said("me", f"Question {turn}. " * 30), said("bot", "An answer. " * 30)])
    session.append(said("me", "And now?"))
    context = session.context("toy", policy=tk.Policy(budget=2000))
    assert context.tokens <= 2000
    assert 1 < len(context.request["talk"]) < 40
    assert context.request["talk"][-1] == said("me", "And now?")


def test_an_agent_runs_tools_and_streams_on_it(session):
    client = Client(CALL, "Take an umbrella.")
    agent = tk.Agent(tk.Model("toy:tiny", client=client), tools=[weather])
    reply = agent.run(session, "Weather?")
    assert (reply.text, reply.usage.input) == ("Take an umbrella.", 20)
    sent = client.requests[-1]
    assert (sent["model"], sent["at_most"]) == ("tiny", 99)
    assert sent["talk"] == [said("me", "Weather?"), said("bot", CALL), said("me", RESULT)]
    list(agent.stream(session, "Thanks."))
    assert session.messages("toy")[-1] == said("bot", "Hello")


def test_errors_know_its_names_and_hide_its_key(session, monkeypatch):
    with pytest.raises(tk.InputError, match="'toy'"):
        session.context("tyo")
    with pytest.raises(tk.InputError, match="toy:"):
        tk.Model("tyo:tiny")
    with pytest.raises(ImportError, match=r"pip install .*\[toy\]"):
        tk.Model("toy:tiny")
    monkeypatch.setenv("TOY_KEY", "a-long-toy-secret")
    client = Client(RuntimeError("authentication failed for a-long-toy-secret"))
    with pytest.raises(tk.ModelError, match=r"for \[hidden\]\. Check TOY_KEY"):
        tk.Agent(tk.Model("toy:tiny", client=client)).run(session, "Hello")


def test_a_name_cannot_be_registered_twice():
    with pytest.raises(ValueError, match="taken"):
        registry.register(ToyProvider())


def test_type_checkers_are_told_of_every_built_in_format():
    names = ", ".join(f'"{name}"' for name in get_args(registry.FormatName))
    assert f"FormatName = Literal[{names}]" in inspect.getsource(registry)
