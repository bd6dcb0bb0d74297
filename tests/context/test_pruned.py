"""Requests and handovers once pruning has taken what they were made from."""

from dataclasses import replace

import pytest

import threadkeep as tk
from tests.histories import FORMATS, assistant, reply, user
from tests.summaries.scripts import POLICY, answer, claim, shown, summariser, turns
from tests.uncached import uncached
from threadkeep._rules import violations

LONG_AGO = "2020-01-01"


@pytest.mark.parametrize("format", FORMATS)
def test_force_takes_old_messages_from_a_request_that_fits(store, format):
    session = store.session("s", user="mina")
    session.append([user("오래된 비밀 이야기"), assistant("네.")], at=LONG_AGO)
    session.append(user("Hello."))
    session.pin("Never refund.")
    session.context(format)
    assert store.prune(older_than=3600).held == ("s",)
    store.set_retention(older_than=3600, force=True)
    assert store.prune().entries == 2

    context = session.context(format)
    assert violations(format, context.request) == []
    assert "비밀" not in repr(context.request) + repr(store.export(user="mina"))
    assert "Never refund." in repr(context.request)
    assert context.explain().reasons[-1].endswith("entries before 3 were pruned")
    again = store.session("s").context(format)
    assert (again.request, again.head) == (context.request, context.head)
    assert store.check().ok


def test_force_needs_a_rule_to_apply_to(store):
    with pytest.raises(tk.InputError, match="older_than or keep"):
        store.prune(idle=60, force=True)


def test_thinking_that_was_signed_over_pruned_turns_is_not_sent(store, session):
    for n in "123":
        session.append([user(f"Question {n}."), *reply("anthropic", "Yes.", (), "Hm.", n)])
    session.append(user("And?"))
    store.prune(keep=3)
    request = session.context("anthropic", model="claude-opus-5-5").request
    assert "Question 3." in repr(request)
    assert "signature" not in repr(request)


def test_force_does_not_bring_a_redacted_identifier_back(store, session):
    session.append([user("My code is ZX-4471."), assistant("Noted.")])
    turns(session, 30)
    assert "ZX-4471" in shown(session)
    session.withdraw(1)
    turns(session, 2)
    store.prune(keep=2, force=True)
    assert "ZX-4471" not in shown(session)


@pytest.mark.parametrize("handover", [False, True])
def test_a_larger_budget_keeps_what_stood_in_for_pruned_turns(store, session, handover):
    policy = replace(POLICY, handover=handover)
    session.append([user("My code is ZX-4471."), assistant("Noted.")])
    turns(session, 30)
    shown(session, policy)
    assert store.prune(keep=1).entries
    larger = replace(policy, budget=3000)
    assert "ZX-4471" in shown(session, larger)
    turns(session, 60, start=30)
    assert "ZX-4471" in shown(uncached(store, session.id), larger)


def test_a_packet_takes_no_later_turn_for_the_goal_and_keeps_the_summary(store, session):
    session.append([user("Move my flight. Never book a red-eye."), assistant("Yes.")])
    turns(session, 3)
    session.fold(model=summariser([answer(claim(1, "Never book a red-eye"))]))
    shown(session)
    store.prune(keep=1)
    packet = session.handover()
    assert packet.goal is None
    assert ("user", "Never book a red-eye.") in [(item.by, item.text) for item in packet.verbatim]
    assert store.verify(packet).ok


def test_a_packet_still_verifies_once_what_came_before_its_goal_is_pruned(store, session):
    session.append([assistant("Welcome."), user("Move my flight."), assistant("Yes.")])
    packet = session.handover()
    store.prune(keep=2)
    assert store.verify(packet).problems == []


def test_a_request_settles_at_once_when_its_compaction_is_pruned(store, session):
    session.append(assistant([{"type": "compaction", "content": "Earlier.", "signature": "s"}]))
    shown(session)
    turns(session, 30)
    store.prune(keep=60, force=True)
    text, head = shown(session), session.head
    assert (shown(session), session.head) == (text, head)
