"""The promises about requests, over seeded random histories, policies and restarts.

THREADKEEP_SEEDS sets how many histories are tried.
"""

import contextlib
import os

import pytest

import threadkeep as tk
from tests.histories import (
    FORMATS,
    TOOLS,
    Chatter,
    assistant,
    extends,
    prefix_units,
    quarter,
    texts,
    user,
)
from tests.services.selection import slow_after
from tests.uncached import uncached
from threadkeep._rules import violations

# Two rare cases come first: a system message at the end, and a compaction under `window=`.
SEEDS = dict.fromkeys([83, 235, *range(int(os.environ.get("THREADKEEP_SEEDS", "40")))])
MODELS = {
    "anthropic": [None, "claude-opus-5-5", "claude-sonnet-4-5"],
    "converse": [None, "us.anthropic.claude-opus-5-5", "amazon.nova-pro-v1:0"],
    "gemini": [None, "gemini-3-flash-preview", "gemini-2.5-flash"],
    "openai-chat": [None, "gpt-5.6"],
    "openai-responses": [None, "gpt-5.6"],
}
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def random_inputs(chatter, format):
    pick, chance = chatter.random.choice, chatter.chance
    steps = ("offload", "clear_thinking", "clear_results", "clear_inputs", "drop_turns")
    policy = tk.Policy(
        budget=pick([900, 2000, 2000, 6000, 20_000]),
        count_tokens=quarter if chance(0.6) else None,
        offload_over=100 if chance(0.1) else None,
        window=pick([1, 4, 9]) if chance(0.1) else None,
        recall=pick([None, None, 0, 700]),
        handover=chance(0.2),
        keep_results=pick([0, 3]),
        identifiers=pick([0, 500, 500]),
        reduce_to=pick([0, 0.4, 0.4, 1]),
        cache=pick(["short", "short", "long", "off"]),
        **{step: chance(0.9) for step in steps},
    )
    return {
        "format": format,
        "system": pick([None, "Be brief.", "Be thorough. " * 40]),
        "tools": [*TOOLS, WEB_SEARCH] if format == "anthropic" else pick([TOOLS, TOOLS, None]),
        "model": pick(MODELS[format]),
        "policy": policy,
    }


def write_something(session, chatter):
    """Returns the entries of any messages that it appended."""
    roll, head = chatter.random.random(), session.head
    if roll < 0.03:
        session.pin(f"Never touch prod-{chatter.tag()}.db!")
    elif roll < 0.06:
        session.note("done", chatter.text(10))
    elif roll < 0.12 and session.head:
        [entry] = session.entries(chatter.random.randint(1, session.head), limit=1)
        new = {"assistant": assistant, "user": user}.get(entry.role)
        if entry.kind in ("message", "pin", "note"):
            with contextlib.suppress(tk.NotFoundError):  # withdrawn already
                if new and chatter.chance(0.5):
                    session.replace(entry.seq, new(chatter.text(5)))
                else:
                    session.withdraw(entry.seq)
    else:
        session.append(chatter.next())
        return session.entries(head + 1)
    return []


def is_reply_item(entry):
    return entry and entry.role == "assistant" and entry.format == "openai-responses"


def check_request(session, context, inputs):
    assert violations(inputs["format"], context.request, model=inputs["model"]) == []
    said, policy = list(texts(context.request)), inputs["policy"]
    assert context.tokens <= policy.budget
    if policy.count_tokens:
        assert sum(map(quarter, said)) <= context.tokens
    for pin in session.pins():
        assert sum(text.count(pin.text) for text in said) == 1
    assert sum(context.explain().parts.values()) == context.tokens


@pytest.mark.parametrize("seed", slow_after(10, SEEDS))
def test_every_request_keeps_the_promises(store, seed):
    format = FORMATS[seed % len(FORMATS)]
    chatter = Chatter(seed, FORMATS if seed % 3 == 0 else [format])
    session = store.session("s", user="mina" if seed % 5 < 2 else None)
    inputs = random_inputs(chatter, format)
    store.memory("mina").remember("Lives in Busan.", kind="profile")
    built, last, newest = [], None, None
    for _ in range(70):
        is_current = bool(built) and built[-1][0] == session.head
        added = write_something(session, chatter)
        if any(entry.role == "assistant" for entry in added) and not is_current:
            last = None  # explain() compares with the request that this reply answered
        if added and is_reply_item(added[0]) and is_reply_item(newest):
            last = None  # that request was built in the middle of a reply
        newest = added[-1] if added else newest
        if chatter.chance(0.03):
            inputs = random_inputs(chatter, chatter.random.choice([format, *FORMATS]))
        if chatter.chance(0.05):
            session = store.session("s")
        if chatter.chance(0.55):
            continue
        head = session.head
        try:
            preview = uncached(store, "s").context(**inputs, preview=True)
        except tk.BudgetError:
            with pytest.raises(tk.BudgetError):
                session.context(**inputs)
            assert session.head == head
            continue
        assert session.head == head
        context = session.context(**inputs)
        check_request(session, context, inputs)
        assert repr(context.request) == repr(preview.request)
        for again in (session, uncached(store, "s")):
            assert repr(again.context(**inputs).request) == repr(context.request)
            assert again.head == context.head
        if last and not context.explain().prefix_moved:
            assert extends(context.request, last, settled=True)
        last = context.request
        built.append((context.head, context.request, inputs))
    for head, request, inputs in built:
        if "[removed]" in repr(session.context(at=head).request) and "[removed]" not in repr(
            request
        ):
            continue  # it had recalled a message that was edited since
        assert repr(session.context(**inputs, at=head).request) == repr(request)
        # A caller's counter is not logged, and only it knows which places are worth a marker.
        same = prefix_units if inputs["policy"].count_tokens else repr
        assert same(session.context(at=head).request) == same(request)
