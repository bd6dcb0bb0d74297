"""Schemas, arguments, results, parallel calls, the cache and reading back."""

import asyncio
import enum
import re
import threading
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Literal

import pytest

import threadkeep as tk
from tests.agent.kit import awaiting, calling, drive, results_of, scripted, told
from threadkeep._storage import clock
from threadkeep.testing import Reply, ToolCall


class Cabin(enum.Enum):
    ECONOMY = "economy"


@dataclass
class Traveller:
    name: str
    born: date


def book(who: list[Traveller], cabin: Cabin, meal: Literal["veg"] | None = None, json: int = 1):
    """Book a flight.

    Args:
        who: Everyone who
            flies.
    """
    return {"born": who[0].born, "cabin": cabin, "meal": meal, "이름": who[0].name}


@pytest.mark.parametrize(
    ("listed", "after"),
    [
        ("Args:\n    city: Where\n        to go.\n", "Returns:\n    A  price."),
        ("Arguments:\n\n    city (:obj:`str`): Where to go.\n\n", "Example:\n    >>> fly()"),
        ("Parameters\n----------\ncity : str\n    Where\n    to go.\n\n", "Notes\n-----\nSlow."),
        (":param str city: Where\n    to go.\n", ":returns: A price."),
    ],
)
def test_each_style_of_docstring_loses_only_its_parameters(session, caplog, listed, after):
    def fly(city: str):
        pass

    fly.__doc__ = f"Fly.\n{listed}{after}"
    agent = scripted(["Done."], fly)
    agent.run(session, "Go.")
    definition = agent.model.requests[0].body["tools"][0]
    assert definition["description"] == f"Fly.\n{after}"
    assert definition["input_schema"]["properties"]["city"]["description"] == "Where to go."
    assert not caplog.records


def test_schema_and_values_follow_the_signature(session):
    who = [{"name": "미나", "born": "1990-01-02"}]
    agent = scripted([calling("book", who=who, cabin="economy"), "Booked."], book)
    agent.run(session, "Book.")
    definition = agent.model.requests[0].body["tools"][0]
    schema = definition["input_schema"]
    assert (definition["description"], schema["required"]) == ("Book a flight.", ["who", "cabin"])
    assert list(schema["properties"]) == ["who", "cabin", "meal", "json"]
    assert schema["properties"]["who"]["description"] == "Everyone who flies."
    assert told(agent) == ['{"born":"1990-01-02","cabin":"economy","meal":null,"이름":"미나"}']


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (ToolCall("mail", {}), "to: Field required"),
        (ToolCall("mail", {"to": 3}), "valid string"),
        (ToolCall("mail", {"to": "a", "cc": "b"}), "cc: Extra"),
        (ToolCall("refund", {"amount": "x"}), "valid integer"),
        (ToolCall("post", {}), "no such tool. Use one of: mail"),
    ],
)
def test_a_bad_call_goes_back_to_the_model(session, bank, call, words):
    agent = scripted([Reply(calls=[call]), "Sorry."], *bank.tools)
    assert agent.run(session, "Go.").text == "Sorry."
    [result] = results_of(agent.model.requests[-1])
    assert result.is_error and words in result.text and bank.done == []


def test_an_exception_goes_back_to_the_model(session, way):
    def plain():
        raise KeyError("a")

    async def awaited():
        raise KeyError("b")

    agent = scripted([calling("plain"), calling("awaited"), "Sorry."], plain, awaited)
    drive(way, agent, session, "Go.")
    assert told(agent) == ["KeyError: 'a'", "KeyError: 'b'"]


@pytest.mark.parametrize("value", [None, "", " ", b"\xff", "\ud800\0", object(), float("nan"), 0])
def test_any_result_makes_a_valid_request(session, name, value):
    agent = scripted([calling("get"), "Done."], tk.tool(lambda: value, name="get"), name=name)
    assert agent.run(session, "Go.").text == "Done."


def test_what_partial_fixed_is_not_the_models_to_change(session):
    def orders(user: str, limit: int):
        return user

    script = [calling("orders", user="jun", limit=1), calling("orders", limit=1), "Done."]
    agent = scripted(script, tk.tool(partial(orders, user="mina"), name="orders"))
    agent.run(session, "Go.")
    assert "Extra" in told(agent)[0] and told(agent)[1] == "mina"


def takes_any(*values): ...
def takes_a_lock(lock: threading.Event): ...


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tools": [lambda: 1]}, "name"),
        ({"tools": [book, book]}, "taken"),
        ({"tools": book}, "list"),
        ({"tools": ["book"]}, "function"),
        ({"tools": [takes_any]}, "name each"),
        ({"tools": [takes_a_lock]}, "no JSON form"),
        ({"tools": [{"name": "f", "input_schema": {"type": "object"}}]}, "schema alone"),
        ({"tools": [tk.tool(book, approval=lambda price: True)]}, "predicate"),
        ({"max_steps": 0}, "max_steps"),
        ({"max_cost": -1}, "max_cost"),
        ({"policy": 8000}, "Policy"),
    ],
)
def test_bad_settings_are_named(options, words):
    with pytest.raises(tk.InputError, match=words):
        tk.Agent("anthropic:claude-opus-5", **options)


@pytest.mark.parametrize("message", [None, " ", 3, {"role": "assistant", "content": "Hi."}])
def test_a_bad_message_stores_nothing(session, message):
    with pytest.raises(tk.InputError):
        scripted([]).run(session, message)
    assert session.head == 0


def test_calls_run_at_once_and_reach_the_state(session, way):
    meeting = threading.Barrier(3, timeout=60)

    def plain(context: tk.ToolContext, slot: str):
        meeting.wait()
        context.state[slot] = context.idempotency_key

    async def awaited(context: tk.ToolContext):
        await asyncio.to_thread(meeting.wait)
        await context.async_session.state.set("c", context.idempotency_key)

    calls = [
        ToolCall("plain", {"slot": "a"}),
        ToolCall("plain", {"slot": "b"}),
        ToolCall("awaited"),
    ]
    agent = scripted([Reply(calls=calls), "Done."], plain, awaited)
    drive(way, agent, session, "Go.")
    assert len({session.state[slot] for slot in "abc"}) == 3
    assert list(agent.model.requests[0].body["tools"][0]["input_schema"]["properties"]) == ["slot"]


def test_one_at_a_time_keeps_the_models_order(session, way, bank):
    calls = [ToolCall("mail", {"to": to}) for to in "abcdef"]
    drive(way, scripted([Reply(calls=calls), "Done."], *bank.tools, max_parallel=1), session, "Go.")
    assert [to for _, to in bank.done] == list("abcdef")


def test_streamed_events(session, bank):
    first = Reply("On it.", [ToolCall("mail", {"to": "a"}, "c1")], thinking="Hm.")
    events = list(scripted([first, "Sent."], *bank.tools).stream(session, "Mail a."))
    assert [(event.kind, event.text, event.call_id) for event in events] == [
        ("thinking", "Hm.", ""),
        ("text", "On it.", ""),
        ("tool_call", "", "c1"),
        ("tool_result", "sent", "c1"),
        ("text", "Sent.", ""),
        ("done", "Sent.", ""),
    ]


def test_leaving_a_stream_frees_the_session(session, bank):
    agent = scripted([calling("mail", to="a"), "Sent."], *bank.tools, lease_wait=0)
    events = agent.stream(session, "Mail a.")
    assert next(events).kind == "tool_call"
    events.close()
    assert (agent.resume(session).text, len(bank.done)) == ("Sent.", 1)


def test_cancelling_leaves_a_running_async_tool_unknown(session):
    async def cancel(twin):
        began = asyncio.Event()

        async def slow():
            began.set()
            await asyncio.Event().wait()

        agent = scripted([calling("slow")], slow, lease_wait=0)
        task = asyncio.create_task(agent.run(twin, "Go."))
        await began.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await agent.resume(twin)

    assert [pending.status for pending in awaiting(session, cancel).pending] == ["outcome_unknown"]


def test_a_cached_result_is_for_one_user_the_same_arguments_and_a_time(any_store, monkeypatch):
    asked = []

    @tk.tool(cache=60)
    def rate(pair: str):
        asked.append(pair)
        if pair == "bad":
            raise ValueError(len(asked))
        return len(asked)

    def ask(id, user, pair="KRW"):
        agent = scripted([calling("rate", pair=pair), "Done."], rate)
        agent.run(any_store.session(id, user=user), "Rate?")
        return told(agent)[-1]

    assert [ask("a", "mina"), ask("b", "mina"), ask("c", "jun")] == ["1", "1", "2"]
    assert [ask("d", None), ask("d", None), ask("e", None)] == ["3", "3", "4"]
    assert ask("a", "mina", "JPY") == "5"
    assert ask("a", "mina", "bad") != ask("a", "mina", "bad")
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + 61 * clock.SECOND)
    assert ask("a", "mina") == "8"


@pytest.mark.parametrize("offload_over", [None, 300])
@pytest.mark.parametrize("line", ["row {} of the report\n", "보고서의 {}번째 줄입니다\n"])
def test_a_result_larger_than_the_budget_is_read_back_whole(session, line, offload_over):
    report, pages = "".join(map(line.format, range(1000))), []

    def model(request):
        if not (results := results_of(request)):
            return calling("fetch")
        if not pages:
            pages.append(re.search(r"handle (tk:\d+\.\d+)", results[-1].text)[1])
            return calling("read_result", handle=pages[0])
        heading, _, page = results[-1].text.partition("\n")
        pages.append(page)
        more = re.search(r"next offset (\d+)", heading)
        return calling("read_result", handle=pages[0], offset=int(more[1])) if more else "Read."

    policy = tk.Policy(budget=4000, offload_over=offload_over)
    agent = scripted(model, tk.tool(lambda: report, name="fetch"), policy=policy, max_steps=200)
    assert agent.run(session, "Read it all.").text == "Read."
    assert "".join(pages[1:]) == report


def test_messages_queue_their_jobs_in_the_same_commit(bank):
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return [[1.0, len(text)] for text in texts]

    with tk.open(":memory:", embedder=embed, background=False) as store:
        store.drain()
        scripted(["I booked the window seat."]).run(store.session("s", user="mina"), "Book a seat.")
        assert store.jobs()
        store.drain()
    assert "window seat" in str(embedded)


def test_spans_nest_and_hold_no_content(session, way, bank, spans):
    agent = scripted([calling("mail", to="secret-a"), "secret-b"], *bank.tools, name="openai:gpt-5")
    drive(way, agent, session, "secret-c")
    *inner, outer = spans()
    calls = [span.name for span in inner if not span.name.startswith("threadkeep.")]
    assert calls == ["chat gpt-5", "execute_tool mail", "chat gpt-5"]
    assert {"threadkeep.append", "threadkeep.context"} < {span.name for span in inner}
    assert outer.attributes["gen_ai.conversation.id"] == session.id
    assert {s.parent.span_id for s in inner if s.name != "threadkeep.recall"} == {
        outer.context.span_id
    }
    assert not any("secret" in span.to_json() for span in spans())


def test_erasing_a_user_empties_their_cache(store):
    results = iter(["before", "after"])
    rate = tk.tool(lambda: next(results), name="rate", cache=60)
    for expected in ("before", "after"):
        agent = scripted([calling("rate"), "Done."], rate)
        agent.run(store.session("s", user="mina"), "Rate?")
        assert told(agent) == [expected]
        store.erase(user="mina")
