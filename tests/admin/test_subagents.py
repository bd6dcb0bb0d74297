"""A subagent's session in its parent's deletion, expiry and handover."""

import pytest

from tests.admin.kit import ids
from tests.agent.kit import Bank, calling, scripted
from tests.delegation.kit import helper


@pytest.fixture
def waiting(session):
    """The parent's agent, once its subagent awaits an approval."""
    tool, _ = helper([calling("refund", amount=9), "Refunded."], *Bank().tools)
    agent = scripted([calling("helper", task="Refund it."), "Done."], tool)
    assert agent.run(session, "Go.").pending
    return agent


def test_deleting_a_session_takes_its_subagents(store, session, waiting):
    everyone = ids(store)
    planned = store.delete(session.id, dry_run=True)
    assert sorted(planned.deleted) == everyone == ids(store)
    assert store.delete(session.id) == planned
    assert (len(everyone), ids(store), list(store.pending())) == (2, [], [])
    assert store.check().ok


def test_a_subagent_expires_only_with_its_parent(store, session, waiting):
    session.approve(session.pending()[0])
    waiting.resume(session)
    everyone = ids(store)
    with session.lease():
        assert store.prune(idle=0).expired == ()
    assert list(store.prune(idle=0).expired) == everyone
    assert ids(store) == []


def test_a_packet_names_what_waits_in_a_subagent(store, session, waiting):
    packet = session.handover()
    delegated, asked = packet.pending
    assert (delegated.id, asked.name, asked.status) == (None, "refund", "awaiting_approval")
    session.approve(asked.id)
    assert store.verify(packet).ok
    assert store.verify(store.resume(packet, "next").handover()).ok
