"""A malformed message is refused with its place. One that is accepted breaks nothing later."""

import os
import random
import re

import pytest

import threadkeep as tk
from tests.histories import FORMATS, TOOLS, Chatter, assistant, mutated, user
from tests.services.selection import slow_after
from threadkeep._rules import violations

SEEDS = range(int(os.environ.get("THREADKEEP_SEEDS", "20")))
_AS_GIVEN = re.compile(r"unknown key|tool name|stay in tools|\.toolResult\.content\[")
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.mark.parametrize(
    ("message", "place"),
    [
        ("hello", r"message is a string"),
        (None, r"message is null"),
        ({}, r"message\.role is missing"),
        ({"content": "hi"}, r"message\.role is missing"),
        ({"role": "robot", "content": "hi"}, r"message\.role is 'robot'"),
        ({"role": "user"}, r"message\.content is missing"),
        (user(5), r"message\.content is 5"),
        (user(["hi"]), r"message\.content\[0\] is a string"),
        (user([{"type": "text"}]), r"message\.content\[0\]\.text is missing"),
        (user([{"text": "a", "image": {}}]), r"message\.content\[0\] must have"),
        (user([{"type": "image", "source": 1}]), r"content\[0\]\.source is 1"),
        (user([{"type": "text", "text": {1}}]), r"content\[0\]\.text is a set"),
        (user([{"type": "tool_use", "id": "a", "name": "f"}]), "only an assistant"),
        ({"role": "tool", "content": "x"}, r"message\.tool_call_id is missing"),
        ({"role": "assistant", "tool_calls": [{"id": "a"}]}, r"tool_calls\[0\]\.function"),
        ({"type": "function_call", "name": "f"}, r"message\.call_id is missing"),
        ({"choices": []}, r"message\.choices is empty"),
        ({"type": "content_block_delta"}, "one event of a stream"),
        ({**user("hi"), 1: 2}, "key of type int"),
        ([user("hi"), assistant(5)], r"messages\[1\]\.content"),
    ],
)
def test_the_error_names_the_place(session, message, place):
    with pytest.raises(tk.InputError, match=place):
        session.append(message)
    assert session.head == 0


@pytest.mark.parametrize("seed", slow_after(8, SEEDS))
def test_whatever_is_accepted_can_be_read_and_sent(store, seed):
    chooser = random.Random(seed)
    chatter = Chatter(seed, [FORMATS[seed % len(FORMATS)]])
    accepted = 0
    for attempt in range(25):
        session = store.session(str(attempt))
        for _ in range(5):
            batch = [mutated(m, chooser) if chatter.chance(0.7) else m for m in chatter.next()]
            head = session.head
            try:
                session.append(batch)
                accepted += 1
            except tk.InputError as error:
                assert str(error).startswith(("messages[", "events[", "These events"))
                assert session.head == head
        stored = {entry.format for entry in session.entries()}
        for format in FORMATS:
            session.messages(format)
            tools = [*TOOLS, SEARCH] if format == "anthropic" else TOOLS
            policy = tk.Policy(budget=chooser.choice([30_000, 100_000]))
            context = session.context(format, tools=tools, policy=policy, preview=True)
            # What a provider's own blocks hold beside the fields that we read is sent as given.
            found = violations(format, context.request)
            assert [v for v in found if format not in stored or not _AS_GIVEN.search(v)] == []
            assert str(context.explain())
    assert accepted


def test_a_batch_has_limits_of_its_own(session):
    with pytest.raises(tk.InputError, match=r"messages\[25\] takes the batch past 256 MB"):
        session.append([user("x" * 10 * 2**20)] * 1000)
    with pytest.raises(tk.InputError, match="over 1,000,000 messages"):
        session.append([user("x")] * 1_000_001)
    assert session.head == 0
