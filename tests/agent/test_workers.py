"""Two workers on one session."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import threadkeep as tk
from tests.agent.kit import calling, scripted
from threadkeep._storage import clock


@pytest.fixture
def workers(store_url):
    with tk.open(store_url) as first, tk.open(store_url) as second:
        yield [store.session("s", user="mina") for store in (first, second)]


@pytest.mark.every_backend
def test_a_message_delivered_to_both_runs_once(workers, bank):
    agent = scripted([calling("mail", to="a"), "Sent."], *bank.tools)
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda session: agent.run(session, "Mail.", key="m1"), workers))
    assert [reply.text for reply in replies] == ["Sent."] * 2
    assert (len(bank.done), len(workers[0].messages())) == (1, 4)


@pytest.mark.every_backend
def test_both_resume_after_one_approval(workers, bank):
    agent = scripted([calling("refund", amount=5), "Done."], *bank.tools)
    workers[1].approve(agent.run(workers[0], "Refund.").pending[0])
    with ThreadPoolExecutor() as pool:
        assert [reply.text for reply in pool.map(agent.resume, workers)] == ["Done."] * 2
    assert bank.done == [("refund", 5)]


def test_a_late_repeat_gets_its_own_turns_answer(session):
    agent = scripted(["One.", "Two."])
    agent.run(session, "First.", key="m1")
    agent.run(session, "Second.", key="m2")
    assert agent.run(session, "First.", key="m1").text == "One."


@pytest.mark.every_backend
def test_a_worker_that_stalls_past_its_lease(workers, monkeypatch):
    first, second = workers
    charging, wake, charges = threading.Event(), threading.Event(), []

    def charge():
        charges.append(1)
        charging.set()
        wake.wait(60)
        return "charged by the first"

    agent = scripted([calling("charge"), "Done."], charge, lease_ttl=3600, lease_wait=0)
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(agent.run, first, "Charge.")
        try:
            assert charging.wait(60)
            assert second.pending() == []
            with pytest.raises(tk.LeaseError):
                agent.run(second, "Me too.")
            now = clock.now
            monkeypatch.setattr(clock, "now", lambda: now() + 3601 * clock.SECOND)
            [unknown] = agent.resume(second).pending
        finally:
            wake.set()
        with pytest.raises(tk.LeaseError):
            stalled.result()
    assert second.pending() == [unknown] and unknown.status == "outcome_unknown"
    second.settle(unknown, "found in the ledger")
    assert (agent.resume(second).text, charges) == ("Done.", [1])
    assert not any(words in str(second.messages()) for words in ("by the first", "Me too"))
