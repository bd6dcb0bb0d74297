"""What a provider would refuse is mended in the request, and never in the log."""

import json

import pytest

import threadkeep as tk
from tests.histories import (
    FORMATS,
    TOOLS,
    assistant,
    extends,
    listed,
    quarter,
    reply,
    response,
    result,
    texts,
    user,
)
from tests.uncached import uncached
from threadkeep._rules import violations

each_format = pytest.mark.parametrize("format", FORMATS)


def valid(session, format, **inputs):
    request = session.context(format, **{"tools": TOOLS, **inputs}).request
    assert violations(format, request, model=inputs.get("model")) == []
    return request


def words(request):
    return "\n".join(texts(request))


@each_format
@pytest.mark.parametrize("source", FORMATS)
def test_an_unanswered_call_and_an_orphan_result(session, source, format):
    history = [user("Go."), *reply(source, calls=[("A", {})]), result(source, "B", "stray")]
    session.append([*history, user("Well?")])

    request = valid(session, format)
    head = session.head

    assert "Outcome unknown" in words(request)
    assert "stray" in words(request)
    assert valid(session, format) == request
    assert session.head == head
    assert session.messages() == [*history, user("Well?")]


@each_format
def test_a_reused_id_pairs_each_call_with_its_own_result(session, format):
    for n in range(3):
        session.append([user(f"q{n}"), *reply("openai-chat", calls=[("same", {"n": n})])])
        session.append(result("openai-chat", "same", f"r{n}"))

    said = [text for text in texts(listed(valid(session, format))) if text != "Look it up."]

    assert said == [text for n in range(3) for text in (f"q{n}", f'{{"n": {n}}}', f"r{n}")]


@each_format
@pytest.mark.parametrize(
    "history",
    [
        [user(""), assistant(" \n"), user("Hello")],
        [assistant("I speak first."), user("Hello")],
        [user("Hello"), assistant("I speak last.")],
        [user("Hello"), user("again"), assistant("a"), assistant("b"), user("c")],
        [*reply("openai-chat", calls=[("A", {})]), user("Hello"), result("openai-chat", "A", "")],
    ],
)
def test_empty_text_and_odd_order(session, format, history):
    session.append(history)
    assert "Hello" in words(valid(session, format))


@pytest.mark.parametrize(
    ("format", "model", "marked"),
    [
        ("anthropic", None, True),
        ("anthropic", "claude-sonnet-4-5", True),
        ("anthropic", "claude-opus-5", False),
        ("converse", None, True),
        ("openai-chat", None, False),
    ],
)
def test_a_system_message_in_mid_conversation(session, format, model, marked):
    session.append([user("a"), assistant("b"), user("c"), {"role": "system", "content": "Hush."}])

    last = listed(valid(session, format, model=model))[-1]

    assert last["role"] == ("user" if marked else "system")
    assert ("<threadkeep:system>Hush." in words(last)) == marked


@each_format
def test_system_replaces_the_logged_one_only_when_given(session, format):
    session.append([{"role": "system", "content": "Logged."}, user("Hi")])

    assert "Logged." in words(valid(session, format))
    given = words(valid(session, format, system="Given."))
    assert "Given." in given
    assert "Logged." not in given


@each_format
def test_a_reply_that_broke_off_never_spoils_a_request(session, format):
    broken = reply(format, "Let me", [("A", {"q": "x"})], thinking="Hm")
    session.append(user("Go."))
    session.append(broken, incomplete=True)
    session.append(user("Still there?"))

    assert "Let me" in words(valid(session, format))
    assert session.entries(2)[0].incomplete


def test_an_open_turn_with_signed_thinking_survives_a_reduction_and_a_restart(store, session):
    for n in range(12):
        session.append([user(f"question {n} " * 40), assistant(f"answer {n} " * 40)])
    blocks = [
        {"type": "thinking", "thinking": "First.", "signature": "s1"},
        {"type": "text", "text": "Checking."},
        {"type": "thinking", "thinking": "", "signature": "s2"},
        {"type": "tool_use", "id": "A", "name": "look", "input": {"b": 1, "a": 2}},
    ]
    session.append([user("Look."), assistant(blocks), result("anthropic", "A", "Found.")])
    policy = tk.Policy(budget=1000, count_tokens=quarter, cache="off")

    request = valid(session, "anthropic", policy=policy)

    assert "answer 0" not in words(request)
    assert json.dumps(request["messages"][-2]) == json.dumps(assistant(blocks))
    assert valid(uncached(store, "test"), "anthropic", policy=policy) == request


@each_format
@pytest.mark.parametrize("source", FORMATS)
def test_private_items_never_reach_another_provider(session, source, format):
    items = reply(source, "One moment.", [("A", {"q": "x"})], thinking="private thought")
    session.append([user("Go."), *items, result(source, "A", "Found.")])

    request = valid(session, format)

    assert ("private thought" in repr(request)) == (source == format)
    assert source == format or not any(mark in repr(request) for mark in ("sig1", "rs_1", "fc_1"))
    assert "Found." in words(request)


@each_format
def test_a_note_in_turn_one_stays_in_the_prefix_after_a_restart(tmp_path, format):
    with tk.open(tmp_path / "a.db") as store:
        session = store.session("s", user="mina")
        session.append(user("Hello."))
        session.note("decision", "Keep the response shape.")
        first = valid(session, format, system="Be brief.")
        session.append(response(format, reply(format, "Hi."), "stop" if "chat" in format else None))
    with tk.open(tmp_path / "a.db") as store:
        session = store.session("s")
        session.append(user("And now?"))

        assert "Keep the response shape." in words(first)
        assert extends(valid(session, format, system="Be brief."), first)


@each_format
def test_changing_a_request_changes_nothing_in_the_next(session, format):
    session.append(
        [user("Go."), *reply(format, "x", [("A", {"q": [1]})]), result(format, "A", "r")]
    )
    request = valid(session, format)
    before = repr(request)

    def empty(value):
        if isinstance(value, dict | list):
            for member in list(value.values() if isinstance(value, dict) else value):
                empty(member)
            value.clear()

    empty(request)
    assert repr(valid(session, format)) == before


@each_format
@pytest.mark.parametrize(
    "bad", [{}, {"name": "book"}, {**TOOLS[0], "name": "a b"}, {**TOOLS[0], "name": ""}, TOOLS[0]]
)
def test_a_tool_that_no_provider_takes_is_refused_by_its_place(session, format, bad):
    head = session.append(user("Hi"))
    with pytest.raises(tk.InputError, match=r"tools\[1\]"):
        session.context(format, tools=[*TOOLS, bad])
    assert session.head == head


def test_a_tool_message_is_sent_without_keys_that_only_a_reply_has(session):
    answer = {**result("openai-chat", "A", "fine"), "tool_calls": []}
    session.append([user("Go."), *reply("openai-chat", calls=[("A", {})]), answer])
    assert valid(session, "openai-chat")["messages"][-1] == result("openai-chat", "A", "fine")
