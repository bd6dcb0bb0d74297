"""Approvals, unknown outcomes and forks."""

from contextlib import contextmanager

import pytest

import threadkeep as tk
from tests.agent.kit import Crash, calling, scripted, sent, told
from tests.services.selection import slow_after
from threadkeep.testing import Reply, ToolCall

REFUND, DELETE = ToolCall("refund", {"amount": 500}), ToolCall("delete", {"account": "a"})


def test_one_mail_across_two_approvals_and_restarts(store_url, bank):
    @contextmanager
    def restarted():
        with tk.open(store_url) as store:
            yield store, store.session("s", user="mina")

    script = [calling("mail", to="a"), Reply(calls=[REFUND, DELETE])]
    with restarted() as (_, session):
        refund, delete = scripted(script, *bank.tools).run(session, "Close it.").pending
    with restarted() as (_, session):
        session.approve(refund.id)
    with restarted() as (store, session):
        reply = scripted([], *bank.tools).resume(session)
        assert (reply.stop, reply.pending) == ("pending", [delete])
        assert store.pending() == store.pending(user="mina") == [delete]
        assert store.pending(user="jun") == []
    with restarted() as (store, session):
        session.approve(delete.id)
        assert scripted(["Closed."], *bank.tools).resume(session).text == "Closed."
        assert store.pending() == []
    assert bank.done == [("mail", "a"), ("refund", 500), ("delete", "a")]


def test_deny_the_delete_and_approve_the_refund_twice(session, bank, name):
    agent = scripted([Reply(calls=[REFUND, DELETE]), "Done."], *bank.tools, name=name)
    refund, delete = agent.run(session, "Close it.").pending
    session.deny(delete, "Keep the account.")
    for _ in range(2):
        session.approve(refund, arguments={"amount": 200})
    for _ in range(2):
        assert agent.resume(session).text == "Done."
        session.approve(refund, arguments={"amount": 200})
    assert bank.done == [("refund", 200)]
    assert "Keep the account." in sent(agent) and "changed the arguments" in sent(agent)


def test_a_decision_cannot_be_changed(session, bank):
    refund, delete = (
        scripted([Reply(calls=[REFUND, DELETE])], *bank.tools).run(session, "Go.").pending
    )
    session.approve(refund, arguments={"amount": 200})
    session.deny(delete)
    head = session.head
    for decide in (
        lambda: session.deny(refund),
        lambda: session.approve(refund),
        lambda: session.approve(refund, arguments={"amount": 900}),
        lambda: session.approve(delete),
        lambda: session.settle(refund, "ok"),
    ):
        with pytest.raises(tk.ConflictError, match="already"):
            decide()
    assert session.head == head


def test_a_decision_binds_to_one_call_though_the_model_reuses_its_id(store, session, bank):
    same = Reply(calls=[ToolCall("refund", {"amount": 5}, "call_1")])
    agent = scripted(lambda _: same, *bank.tools)
    [first] = agent.run(session, "Refund.").pending
    other = store.session("other", user="jun")
    agent.run(other, "Refund.")
    with pytest.raises(tk.NotFoundError):
        other.approve(first)
    session.approve(first)
    [second] = agent.resume(session).pending
    session.approve(first)
    assert agent.resume(session).pending == [second] != [first]
    assert bank.done == [("refund", 5)]


def test_replacing_the_call_voids_its_approval(session, bank):
    agent = scripted([Reply(calls=[ToolCall("refund", {"amount": 5}, "c1")])], *bank.tools)
    session.approve(agent.run(session, "Refund.").pending[0])
    [seq] = [entry.seq for entry in session.entries() if entry.role == "assistant"]
    call = {"type": "tool_use", "id": "c1", "name": "refund", "input": {"amount": 5000}}
    session.replace(seq, {"role": "assistant", "content": [call]})
    [asked] = agent.resume(session).pending
    assert (asked.arguments, bank.done) == ({"amount": 5000}, [])


def test_edited_arguments_are_checked_too(session, bank):
    agent = scripted([Reply(calls=[REFUND]), "Sorry."], *bank.tools)
    session.approve(agent.run(session, "Refund.").pending[0], arguments={"amount": "lots"})
    agent.resume(session)
    assert bank.done == [] and "Invalid arguments" in told(agent)[0]


@pytest.mark.parametrize(
    ("amount", "asks"), [(100, False), (201, True), ("201", True), (0, True), ("NaN", False)]
)
def test_a_predicate_sees_checked_arguments_and_asks_if_it_fails(session, amount, asks):
    paid = []

    @tk.tool(approval=lambda amount: 200 / amount < 1)
    def pay(amount: float, memo: str = ""):
        paid.append(amount)

    reply = scripted([calling("pay", amount=amount), "Done."], pay).run(session, "Pay.")
    assert bool(reply.pending) == asks and paid == ([100] if amount == 100 else [])


def test_the_chat_goes_on_while_a_call_waits(session, bank, name):
    script = [Reply(calls=[REFUND]), Reply(calls=[REFUND]), "It waits.", "Refunded."]
    agent = scripted(script, *bank.tools, name=name)
    [pending] = agent.run(session, "Refund.").pending
    reply = agent.run(session, "Any news?")
    assert (reply.text, reply.pending) == ("It waits.", [pending])
    session.approve(pending)
    assert agent.resume(session).text == "Refunded."
    assert bank.done == [("refund", 500)] and "refunded 500" in sent(agent)


def test_one_approval_is_not_spent_in_both_a_session_and_its_fork(store, session, bank):
    agent = scripted([Reply(calls=[REFUND]), "Done."], *bank.tools)
    session.approve(agent.run(session, "Refund.").pending[0])
    fork = session.fork("fork")
    agent.resume(session)
    assert store.pending() == fork.pending() != []
    assert [pending.status for pending in agent.resume(fork).pending] == ["awaiting_approval"]
    assert [pending.session for pending in store.pending()] == ["fork"]
    assert len(bank.done) == 1


@pytest.mark.parametrize("count", slow_after(2, [1, 3, 18]))
def test_no_fork_repeats_a_call_that_had_started(session, bank, count):
    mails = [ToolCall("mail", {"to": f"u{n}"}) for n in range(count)]
    scripted([Reply(calls=mails), "Done."], *bank.tools).run(session, "Mail them.")
    begun = set()
    for entry in session.entries():
        if entry.kind == "tool" and entry.data["status"] == "started":
            begun.add(("mail", entry.data["arguments"]["to"]))
        fork = session.fork(f"at-{entry.seq}", at=entry.seq)
        for branch in (fork.fork(f"twice-{entry.seq}"), fork):
            bank.done.clear()
            agent = scripted(["Done."], *bank.tools)
            for pending in agent.resume(branch).pending:
                assert pending.status == "outcome_unknown"
                branch.settle(pending.id, "Sent.")
            assert agent.resume(branch).text == "Done."
            assert not begun & set(bank.done), entry.seq
    assert len(begun) == count


def test_rerunning_from_an_earlier_entry_is_a_fork(session):
    agent = scripted(["Paris.", "Lyon."])
    agent.run(session, "Pick a city.")
    assert agent.resume(session.fork("again", at=1)).text == "Lyon."
    assert agent.resume(session).text == "Paris."


def crashed(session, script=("Done.",), **options):
    keys = []

    @tk.tool(**options)
    def charge(context: tk.ToolContext):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            raise Crash
        return "charged"

    agent = scripted([calling("charge"), *script], charge)
    with pytest.raises(Crash):
        agent.run(session, "Charge.")
    return agent, keys


@pytest.mark.parametrize("count", [3, 20])
def test_an_edit_after_the_user_spoke_loses_no_waiting_call(session, bank, count):
    refunds = [ToolCall("refund", {"amount": n}) for n in range(count)]
    agent = scripted([Reply(calls=refunds), "They wait."], *bank.tools)
    session.approve(agent.run(session, "Refund them.").pending[1])
    session.append({"role": "user", "content": "Well?"})
    session.deny(session.pending()[0])
    agent = scripted(["They wait.", "Done."], *bank.tools)
    stale = agent.resume(session).pending[0]
    session.approve(stale)
    seq = next(entry.seq for entry in session.entries() if entry.role == "assistant")
    _, _, first, *rest = session.messages("anthropic")[1]["content"]
    edited = [{**first, "input": {"amount": 99}}, *rest]
    session.replace(seq, {"role": "assistant", "content": edited})
    assert [one.arguments["amount"] for one in session.pending()] == [99, *range(3, count)]
    assert stale.id not in [one.id for one in session.pending()]
    session.approve(session.pending()[0])
    assert len(agent.resume(session).pending) == count - 3
    assert bank.done == [("refund", 1), ("refund", 99)] and "refunded 99" in sent(agent)


@pytest.mark.parametrize("new", [None, {"role": "assistant", "content": "[redacted]"}])
def test_the_model_is_told_of_a_call_whose_reply_was_taken_out(session, new):
    agent, keys = crashed(session, ["Unclear.", "Still."])
    seq = next(entry.seq for entry in session.entries() if entry.role == "assistant")
    session.replace(seq, new) if new else session.withdraw(seq)
    assert len(session.notes()) == 1
    for _ in range(2):
        agent.run(session, "Did it work?")
        assert sent(agent).count("The call charge began") == 1 == len(keys)


def test_an_idempotent_tool_runs_again_with_the_same_key(session):
    agent, keys = crashed(session, idempotent=True)
    assert agent.resume(session).text == "Done."
    assert keys == [keys[0]] * 2


@pytest.mark.parametrize(
    ("settlement", "result", "runs"),
    [
        ({"result": {"id": 7}}, '{"id": 7}', 1),
        ({"result": "declined", "error": True}, "declined", 1),
        ({"rerun": True}, "charged", 2),
    ],
)
def test_an_unknown_outcome_waits_to_be_settled(session, settlement, result, runs):
    agent, keys = crashed(session)
    [unknown] = agent.resume(session).pending
    assert (unknown.status, [unknown.idempotency_key]) == ("outcome_unknown", keys)
    with pytest.raises(tk.ConflictError, match="settle"):
        session.approve(unknown)
    for _ in range(2):
        session.settle(unknown, **settlement)
        assert agent.resume(session).text == "Done."
    assert (told(agent), len(keys)) == ([result], runs)


def test_the_model_cannot_repeat_a_call_whose_outcome_is_unknown(session):
    agent, keys = crashed(session, [calling("charge"), "I cannot tell."])
    reply = agent.run(session, "Did it work?")
    assert (len(keys), reply.pending[0].status) == (1, "outcome_unknown")
    assert "Outcome unknown" in told(agent)[0]
