"""A turn does only what is new, and gives the request that starting over would."""

import json
from copy import deepcopy
from unittest.mock import patch

import pytest

import threadkeep as tk
from tests.context.test_properties import FORMATS, random_inputs, write_something
from tests.context.test_session_cache import calls_of, reply, user
from tests.histories import Chatter
from tests.services.selection import slow_after
from tests.uncached import uncached
from threadkeep._context.render import stretch
from threadkeep._context.render.repair import Repair
from threadkeep._providers.registry import format_named


def call(id):
    function = {"name": "look", "arguments": json.dumps({"ids": [id]})}
    calls = [{"id": id, "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": f"Found {id}."}


def exchange(n):
    return [user(f"Where is {n}?"), call(f"c{n}"), result(f"c{n}"), reply(f"{n} is here.")]


def in_one_pass(store, **inputs):
    with patch.object(stretch, "_last_cut", return_value=None):
        return uncached(store, "s").context(**inputs, preview=True)


def assert_same(context, expected):
    assert repr(context.request) == repr(expected.request)
    assert (context.tokens, context.explain()) == (expected.tokens, expected.explain())


@pytest.mark.parametrize("seed", slow_after(5, range(1000, 1100)))
def test_going_on_gives_what_one_pass_does(store, seed):
    format = FORMATS[seed % len(FORMATS)]
    chatter, session = Chatter(seed, FORMATS if seed % 2 else [format]), store.session("s")
    inputs = {**random_inputs(chatter, format), "policy": tk.Policy(budget=200_000)}
    for _ in range(30):
        write_something(session, chatter)
        assert_same(session.context(**inputs, preview=True), in_one_pass(store, **inputs))


@pytest.mark.parametrize("format", FORMATS)
def test_a_late_result_and_a_reused_id_reach_across_what_was_kept(store, format):
    session = store.session("s")
    late = [user("Look."), call("c9"), user("Well?"), reply("Soon."), user("Now?"), reply("No.")]
    for message in [*exchange(1), *late, result("c9"), *exchange(1), *exchange(2)]:
        session.append(message)
        assert_same(session.context(format, preview=True), in_one_pass(store, format=format))


def by_name(kind, **fields):
    role = "model" if kind == "functionCall" else "user"
    return {"role": role, "parts": [{kind: {"name": "look", **fields}}]}


TWICE = {**call("c9"), "tool_calls": call("c9")["tool_calls"] * 2}
NAMED = by_name("functionResponse", response={"output": "Found c9."})


@pytest.mark.parametrize(
    ("asked", "late"),
    [
        ([call("c9")], result("c9")),
        ([TWICE, result("c9")], result("c9")),
        ([by_name("functionCall", args={}, id="c9")], NAMED),
        ([by_name("functionCall", args={})], by_name("functionResponse", response={}, id="c9")),
    ],
    ids=["by id", "one id for two calls", "the result has no id", "the call has no id"],
)
def test_a_late_result_is_reported_as_moving_the_prefix(store, asked, late):
    session = store.session("s")
    session.append([user("Look."), *asked, user("Well?"), reply("Soon."), user("Now?")])
    assert "Outcome unknown" in str(session.context("openai-chat").request)
    session.append([reply("No."), late])
    context = session.context("openai-chat")
    assert "Outcome unknown" not in str(context.request)
    assert "a late result joined its call at entry 2" in str(context.explain())


@pytest.mark.parametrize("format", FORMATS)
def test_a_turn_repairs_and_writes_no_more_in_a_longer_session(store, format):
    def work(length):
        session = store.session(f"s{length}", user=f"user{length}")
        store.memory(session.user).remember("Keeps alpacas in Busan.")
        session.append([message for n in range(length) for message in exchange(n)])
        session.context(format)
        session.append([*exchange(length), user("Who keeps alpacas?")])
        with (
            calls_of(Repair, "_emit") as repaired,
            calls_of(type(format_named(format)), "write") as written,
        ):
            assert "in Busan" in str(store.session(session.id).context(format).request)
        return repaired.call_count, written.call_count

    assert work(40) == work(4)


@pytest.mark.parametrize("format", FORMATS)
def test_the_caller_may_change_every_part_of_a_request(store, format):
    def spoil(value):
        if isinstance(value, dict | list):
            for member in value.values() if isinstance(value, dict) else value:
                spoil(member)
            value.clear()

    session = store.session("s")
    session.append([*exchange(1), *exchange(2), user("And 3?")])
    inputs = {
        "system": "Be brief.",
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
    }
    request = session.context(format, **inputs).request
    expected = deepcopy(request)
    spoil(request)
    assert store.session("s").context(format, **inputs).request == expected
