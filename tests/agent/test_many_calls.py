"""The ledger of tool runs, when one reply makes many calls."""

import random
from dataclasses import replace

import pytest

import threadkeep as tk
from tests.agent.kit import scripted
from tests.histories import assistant, reply, result, user
from tests.services.selection import slow_after
from threadkeep._log.entries import Kind
from threadkeep._log.reader import Reader
from threadkeep._log.tools import ledger as tool_runs
from threadkeep._log.tools.ledger import open_runs
from threadkeep._messages.record import Record
from threadkeep.testing import Reply, ToolCall


def calling(ids):
    return reply("openai-chat", calls=[(id, {"to": id}) for id in ids])[0]


def take_up(session, ids):
    reader = session._log.reader(seq := session.append(calling(ids)))
    calls = Record.from_body(reader.body(reader.entry(seq))).message.calls
    return [tool_runs.new_run(reader, seq, at, call, "approved") for at, call in enumerate(calls)]


def commit(session, method, *arguments):
    return session._update_runs(lambda ledger: getattr(ledger, method)(*arguments))


@pytest.fixture
def unpacked(monkeypatch):
    """The sizes of the entries that were decoded."""
    sizes, value = [], Reader.value

    def counted(reader, entry, packed):
        sizes.append(len(packed))
        return value(reader, entry, packed)

    monkeypatch.setattr(Reader, "value", counted)
    return sizes


def test_bytes_written_and_read_are_linear_in_the_calls(store, unpacked):
    def cost(count):
        session = store.session(str(count))
        unpacked.clear()
        runs = [commit(session, "ask", r) for r in take_up(session, map(str, range(count)))]
        random.Random(0).shuffle(runs)
        for run in runs:
            commit(session, "record", replace(run, status="approved"))
        for run in runs:
            commit(session, "settle", commit(session, "start", run, None), "sent")
        assert session.pending() == []
        written = (e.body for e in session._log.reader().entries() if e.kind is Kind.TOOL)
        return sum(map(len, written)), sum(unpacked)

    for few, many in zip(cost(30), cost(300), strict=True):
        assert many < 11 * few


@pytest.mark.parametrize("seed", slow_after(2, range(6)))
def test_a_ledger_that_keeps_up_agrees_with_one_read_afresh(session, monkeypatch, seed):
    monkeypatch.setattr(tool_runs, "_SHORT_LIST", 1)
    chance = random.Random(seed)
    session.append(user("Go."))
    for turn in range(6):
        ids = [f"c{turn}_{chance.randrange(40)}" for _ in range(12)]
        runs = [commit(session, "ask", run) for run in take_up(session, ids)]
        for _ in range(25):
            run = chance.choice(runs or [None])
            match chance.randrange(12) if run else None:
                case 0 | 1 | 2:
                    commit(session, "start", run, None)
                case 3 | 4:
                    commit(session, "record", replace(run, status="approved"))
                case 5:
                    commit(session, "settle", run, "sent")
                case 6 | 7 if not run.deferred:
                    commit(session, "defer", run, "later")
                case 8:
                    session.append(result("openai-chat", run.call_id, "by hand"))
                case 9 if chance.random() < 0.3:
                    session.replace(run.reply, calling(ids[1:]))
                case 10 if chance.random() < 0.3:
                    session.append(assistant("Meanwhile."))
            runs = session._log.read(open_runs)
            kept = session._update_runs(lambda ledger: ledger.runs)
            assert kept == {run.place: run for run in runs}


def test_many_waiting_calls_outlast_forks_and_pruning(store, session, bank):
    calls = [ToolCall("refund", {"amount": amount}) for amount in range(60)]
    asked = scripted([Reply(calls=calls)], *bank.tools).run(session, "Go.").pending
    for one in asked[:5]:
        session.approve(one)
    scripted(["They wait."], *bank.tools).run(session, "And?")
    session.approve(asked[5])
    session.deny(asked[6])
    for turn in range(20):
        session.append([user(f"Question {turn}. " * 50), assistant("Answer")])
    session.context("anthropic", policy=tk.Policy(budget=4000))
    assert [one.arguments["amount"] for one in session.fork("f").pending()] == [5, *range(7, 60)]
    store.delete("f")

    assert store.prune(keep=4).entries
    session = store.session("test")
    assert session.pending() == asked[7:]
    for one in asked[7:]:
        session.approve(one)
    assert scripted(["Done."], *bank.tools).resume(session).text == "Done."
    assert sorted(amount for _, amount in bank.done) == [*range(6), *range(7, 60)]
    assert store.check().problems == ()
