"""The provider's own context editing and compaction, through the real clients."""

import anthropic
import openai
import pytest

import threadkeep as tk
from tests.histories import TOOLS, assistant, listed, quarter, reply, result, texts, user
from tests.summaries.scripts import turns
from tests.uncached import uncached
from threadkeep._rules import violations
from threadkeep.testing import Reply

PIN = "never touch prod.db"


def policy(budget=100_000, **settings):
    return tk.Policy(budget=budget, recall=0, provider=tk.ProviderReduction(**settings))


def send(format, request):
    if format == "anthropic":
        create = anthropic.Anthropic().beta.messages.create
        return create(model="claude-opus-5-5", max_tokens=99, **request)
    return openai.OpenAI().responses.create(model="gpt-5.6", **request)


def test_context_editing_goes_with_its_beta_and_thinking_first(serve, session):
    server = serve()
    for n in range(8):
        session.append([user("Look."), *reply("anthropic", calls=[(f"c{n}", {})])])
        session.append(result("anthropic", f"c{n}", "row " * 2000))
    wanted = policy(
        clear_tool_uses_at=9000, keep_tool_uses=2, clear_tool_inputs=True, keep_thinking_turns=1
    )

    response = send("anthropic", session.context("anthropic", tools=TOOLS, policy=wanted).request)

    [request] = server.requests
    assert request.headers["anthropic-beta"] == "context-management-2025-06-27"
    edits = [edit["type"] for edit in request.body["context_management"]["edits"]]
    assert edits == ["clear_thinking_20251015", "clear_tool_uses_20250919"]
    assert response.context_management.applied_edits[-1].cleared_tool_uses == 6


def check_compacted(session, format, wanted):
    session.append(user("And now?"))
    request = session.context(format, policy=wanted).request
    wire = repr(listed(request))
    [block] = [e for e in session.entries() if "'compaction'" in repr(e.data) and e.role]
    sent = next(
        b for b in block.data.get("content") or block.data["output"] if b["type"] == "compaction"
    )

    assert repr(sent)[:-1] in wire
    assert wire.count(PIN) == 1
    assert wire.index("'compaction'") < wire.index(PIN)
    assert "Answer 0." not in wire
    session.append(send(format, request))

    moved = session.context("openai-chat").request
    assert violations("openai-chat", moved) == []
    assert "Answer 0." in "".join(texts(moved))


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
def test_threshold_compaction_is_replayed_with_the_pins_after_it(serve, session, format):
    serve([Reply(text="Done.", compaction="All that came before."), "Fine."])
    session.pin(PIN)
    turns(session, 3)
    session.append(user("Go on."))
    wanted = policy(compact_at=60_000)

    session.append(send(format, session.context(format, policy=wanted).request))

    check_compacted(session, format, wanted)


@pytest.mark.parametrize(
    ("format", "model"),
    [("anthropic", "anthropic:claude-opus-5-5"), ("openai-responses", "openai:gpt-5.6")],
)
def test_compaction_on_demand(serve, session, format, model):
    serve(["All that came before.", "Fine."])
    session.pin(PIN)
    turns(session, 3)
    session.append(user("Go on."))
    wanted = policy(compact_on_demand_at=60_000)
    session.context(format, policy=wanted)

    session.compact(model)

    check_compacted(session, format, wanted)


def test_a_failed_compaction_changes_nothing(serve, session):
    serve([""])
    session.append([user("a"), assistant("b"), user("c")])
    head = session.context("anthropic").head

    with pytest.raises(tk.ModelError, match="no compaction"):
        session.compact("anthropic:claude-opus-5")

    assert session.head == head


def test_an_agent_compacts_before_a_long_request_and_still_answers_it(serve, session):
    server = serve(["All that came before.", "Fine."])
    turns(session, 80)
    agent = tk.Agent("anthropic:claude-opus-5-5", policy=policy(compact_on_demand_at=6000))

    assert agent.run(session, "Which seat did I pick?").text == "Fine."

    last = repr(server.requests[-1].body)
    assert "All that came before." in last
    assert "Answer 0." not in last
    assert "Which seat did I pick?" in last


@pytest.mark.parametrize(
    ("format", "settings"),
    [
        ("converse", {"compact_at": 60_000}),
        ("openai-chat", {"compact_on_demand_at": 60_000}),
        ("openai-responses", {"clear_tool_uses_at": 60_000}),
        ("anthropic", {"compact_at": 10_000}),
        ("anthropic", {"compact_on_demand_at": 60_000, "keep_thinking_turns": 1}),
        ("anthropic", {"keep_tool_uses": 3}),
    ],
)
def test_what_the_target_does_not_support_is_refused(session, format, settings):
    head = session.append(user("Hi"))
    with pytest.raises(tk.InputError):
        session.context(format, policy=policy(**settings))
    assert session.head == head


@pytest.mark.parametrize(("at", "warning"), [(200, "breaking the cache"), (150_000, "never fires")])
def test_a_trigger_that_is_too_low_or_too_high(session, at, warning):
    session.append(user("Hi"))
    with pytest.warns(UserWarning, match=warning):
        context = session.context("anthropic", policy=policy(clear_tool_uses_at=at))
    assert warning in context.explain().warnings[0]


def test_a_reply_is_not_joined_to_the_compaction_that_is_kept_before_it(store, session):
    format, policy = "openai-responses", tk.Policy(budget=600, count_tokens=quarter)
    session.append([user("Go."), {"type": "compaction", "id": "cmp", "encrypted_content": "a"}])
    session.append(result(format, "lost", "found"))
    for n in "123456789":
        session.append(
            [*reply(format, "Looking. " * 60, [(n, {})], tag=n), result(format, n, "ok")]
        )
        request = session.context(format, policy=policy).request
        assert uncached(store, session.id).context(format, policy=policy).request == request
    assert "Earlier turns" in repr(request)
