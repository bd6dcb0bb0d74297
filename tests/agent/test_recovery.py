"""Finding what a dead worker left behind."""

import asyncio

import pytest

import threadkeep as tk
from tests.agent.kit import Crash, calling, scripted
from tests.cli.conftest import _folder, run  # noqa: F401
from tests.delegation.kit import helper
from threadkeep._log.tools import ledger
from threadkeep._storage import clock, keys
from threadkeep.testing import Fault, Reply, ToolCall

ASK = calling("helper", task="Do it.")
BOTH = Reply(calls=[ToolCall("refund", {"amount": 5}), ToolCall("delete", {"account": "a"})])


def resumable(store, **options):
    return [info.id for info in store.resumable(**options)]


@tk.tool(approval=True)
def charge():
    raise Crash


def approve_and_crash(agent, session):
    """Gives the id that the call was approved under."""
    [asked] = agent.run(session, "Charge.").pending
    session.approve(asked)
    with pytest.raises(Crash):
        agent.resume(session)
    return asked.id


def test_a_decision_is_listed_until_a_run_acts_on_it(any_store, bank):
    session = any_store.session("s", user="mina")
    agent = scripted([BOTH, "Done."], *bank.tools)
    refund, delete = agent.run(session, "Close it.").pending
    assert resumable(any_store) == []
    for decide, call in ((session.approve, refund), (session.deny, delete)):
        decide(call)
        assert resumable(any_store) == resumable(any_store, user="mina") == ["s"]
        assert resumable(any_store, user="jun") == []
        agent.resume(session)
        assert resumable(any_store) == []
    assert bank.done == [("refund", 5)]


def test_a_leased_session_is_listed_once_its_lease_lapses(store, session, bank, monkeypatch):
    session.approve(scripted([BOTH], *bank.tools).run(session, "Go.").pending[0])
    session.lease(ttl=3600, renew=False)
    assert resumable(store) == []
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + 3601 * clock.SECOND)
    assert resumable(store) == ["test"]


def test_a_settled_call_is_listed_until_the_model_has_answered(any_store):
    session = any_store.session("s", user="mina")
    agent = scripted([calling("charge"), Fault(status=400), "Done."], charge)
    approve_and_crash(agent, session)
    assert resumable(any_store) == []
    session.settle(session.pending()[0], "paid")
    assert (resumable(any_store), any_store.pending()) == (["s"], [])
    with pytest.raises(tk.ModelError):
        agent.resume(session)
    assert resumable(any_store) == ["s"]
    assert agent.resume(session).text == "Done."
    assert resumable(any_store) == []
    assert list(any_store._db.scan(keys.OPEN_RUNS, b"w")) == []


def test_a_settled_call_is_not_listed_while_another_needs_a_person(store, session):
    agent = scripted([Reply(calls=[ToolCall("charge", {})] * 2)], charge)
    session.approve(agent.run(session, "Charge twice.").pending[0])
    with pytest.raises(Crash):
        agent.resume(session)
    session.settle(session.pending()[0], "paid")
    assert (resumable(store), len(store.pending())) == ([], 1)


def test_a_subagents_decision_lists_the_session_at_the_top(store, session, bank):
    bottom, _ = helper([calling("refund", amount=9), "Refunded."], *bank.tools)
    agent = scripted([ASK, "Done."], helper([ASK, "Passed on."], bottom)[0])
    [asked] = agent.run(session, "Go.").pending
    assert resumable(store) == []
    session.approve(asked)
    assert resumable(store) == ["test"]
    agent.resume(session)
    assert (resumable(store), bank.done) == ([], [("refund", 9)])


def test_a_subagent_that_was_interrupted_is_listed(store, session):
    agent = scripted([ASK, "Done."], helper([Fault(status=400), "Did it."])[0])
    with pytest.raises(tk.ModelError):
        agent.run(session, "Go.")
    assert (resumable(store), store.pending()) == (["test"], [])
    agent.resume(session)
    assert resumable(store) == []


def test_only_sessions_with_open_calls_are_read(store, bank, monkeypatch):
    for id in "abc":
        scripted([calling("mail", to="a"), "Sent."], *bank.tools).run(store.session(id), "Mail.")
    for id in "ed":
        session = store.session(id)
        session.approve(scripted([BOTH], *bank.tools).run(session, "Go.").pending[0])
    read, open_runs = set(), ledger.open_runs
    monkeypatch.setattr(ledger, "open_runs", lambda r: read.add(r.meta.id) or open_runs(r))
    assert (resumable(store), read) == (["e", "d"], {"d", "e"})


def test_the_command_and_the_async_twin_list_the_same(request, bank):
    command = request.getfixturevalue("run")

    async def awaited():
        async with tk.open_async("threadkeep.db") as store:
            return await store.resumable()

    with tk.open("threadkeep.db") as store:
        session = store.session("order-7")
        [asked] = scripted([calling("refund", amount=5)], *bank.tools).run(session, "Go.").pending
        assert command("approvals", "--resumable").out == "No session waits for a resume.\n"
        session.approve(asked)
        assert asyncio.run(awaited()) == store.resumable() != []
    assert command("approvals", "--resumable").out.endswith("UTC  order-7\n")
    assert command("approvals", "--resumable", "--json").json["items"][0]["id"] == "order-7"
    assert "1 session. See --resumable" in command("approvals").err
    assert "Give no more" in command("approvals", "order-7", "--resumable", code=1).err


@pytest.mark.parametrize("in_subagent", [False, True])
def test_settling_by_the_approvals_id_names_the_new_id(session, in_subagent):
    script = [calling("charge")]
    agent = scripted([ASK], helper(script, charge)[0]) if in_subagent else scripted(script, charge)
    old = approve_and_crash(agent, session)
    [unknown] = session.pending()
    with pytest.raises(tk.ConflictError, match=f"already approved.*new id {unknown.id}"):
        session.settle(old, "paid")
    session.approve(old)  # a repeat is still harmless
    assert session.pending() == [unknown]


def test_settling_by_the_id_of_an_earlier_start_names_the_new_id(session):
    agent = scripted([calling("charge")], tk.tool(charge, idempotent=True))
    approve_and_crash(agent, session)
    [first] = session.pending()
    with pytest.raises(Crash):
        agent.resume(session)
    [second] = session.pending()
    with pytest.raises(tk.ConflictError, match=f"new id {second.id}"):
        session.settle(first, "paid")
    assert session.pending() == [second]
