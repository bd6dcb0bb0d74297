"""Ways round a restriction, and decisions that could be lost or acted on twice."""

import pytest

import threadkeep as tk
from tests.agent.kit import calling, drive, scripted
from tests.delegation.kit import ALLOWED, helper, refusals
from threadkeep._log.tools.ledger import open_runs
from threadkeep.testing import Reply, ToolCall


@pytest.mark.parametrize("at", [0, 1, 2])
def test_a_fork_from_before_a_restriction_keeps_it(store, session, shop, at):
    session.pin("Be brief.")
    session.restrict(ALLOWED)
    narrow = session.restrict(tk.Permissions(tools=["write"], write=["src/out"]))
    fork = session.fork("branch", at=at).fork("twig", at=0)
    assert fork.permissions() == narrow
    script = [calling("write", what="tests/a"), calling("write", what="src/out/a"), "No."]
    scripted(script, *shop.tools).run(fork, "Go.")
    assert (shop.done, len(refusals(fork))) == ([], 2)
    assert store.check().ok


def test_a_decision_made_while_the_parent_is_busy_is_acted_on(session, bank, way):
    def meanwhile():
        session.approve(*session.pending())

    tool, _ = helper([calling("refund", amount=9), "Refunded."], *bank.tools)
    both = Reply(calls=[ToolCall("helper", {"task": "Refund."}), ToolCall("meanwhile", {})])
    reply = drive(way, scripted([both, "Done."], tool, meanwhile, max_parallel=1), session, "Go.")
    assert (reply.stop, bank.done) == ("finished", [("refund", 9)])


@pytest.mark.parametrize("how", [{"rerun": True}, {"result": "Done."}])
def test_a_delegation_that_can_go_on_is_not_settled_over_its_childs_head(session, bank, how):
    script = [calling("mail", to="jun"), calling("refund", amount=9), "Refunded."]
    agent = scripted([calling("helper", task="Refund."), "Done."], helper(script, *bank.tools)[0])
    [asked] = agent.run(session, "Go.").pending
    [delegation] = session._log.read(open_runs)
    with pytest.raises(tk.ConflictError, match="can go on"):
        session.settle(delegation.id, **how)
    session.approve(asked)
    agent.resume(session)
    assert bank.done == [("mail", "jun"), ("refund", 9)]
