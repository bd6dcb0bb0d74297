"""Seeded runs in which the model, the tools and the people all do what they like."""

import contextlib
import random
from collections import Counter

import pytest

import threadkeep as tk
from tests.agent.kit import Crash, scripted
from tests.services.selection import slow_after
from threadkeep.testing import Fault, Reply, ToolCall


@pytest.mark.parametrize("seed", slow_after(2, range(4)))
def test_no_call_runs_twice_or_unapproved_and_every_request_is_valid(store, session, name, seed):
    chance = random.Random(f"{name}{seed}")
    ran, allowed, numbers, calm = Counter(), Counter(), iter(range(10**6)), []

    def act(number: int):
        ran[number] += 1
        if not calm and chance.random() < 0.2:
            raise Crash
        return "결과 " * chance.choice([1, 1, 900])

    def call():
        tool, number = chance.choice(["plain", "guarded", "missing"]), next(numbers)
        allowed[number] += tool == "plain"
        return ToolCall(tool, {"number": number}, chance.choice([None, None, "call_1"]))

    def model(_):
        if calm:
            return "Done."
        if chance.random() < 0.1:
            return Fault(status=500)
        calls = [call() for _ in range(chance.choice([0, 0, 1, 3]))]
        stop = chance.choice([*[None] * 8, "cut_off", "refused", "overflowed"])
        return Reply(
            chance.choice(["", "Well."]), calls, thinking=chance.choice([None, "Hm."]), stop=stop
        )

    def decide(pending):
        if chance.random() < 0.6:
            allowed[pending.arguments["number"]] += 1
            if pending.status == "awaiting_approval":
                session.approve(pending)
            else:
                session.settle(pending, rerun=True)
        elif pending.status == "awaiting_approval":
            session.deny(pending)
        else:
            session.settle(pending, "It went through.")

    tools = tk.tool(act, name="plain"), tk.tool(act, name="guarded", approval=True)
    options = {"policy": tk.Policy(budget=3000), "max_parallel": 1, "max_steps": 4}
    agent = scripted(model, *tools, name=name.replace("opus-5", "opus-5-5"), **options)
    while len(ran) < 6:
        with contextlib.suppress(Crash, tk.ModelError):
            agent.run(session, "More.") if chance.random() < 0.5 else agent.resume(session)
        for pending in session.pending():
            if chance.random() < 0.4:
                decide(pending)
    calm.append(True)
    while waiting := agent.resume(session).pending:
        decide(waiting[0])

    assert agent.run(session, "Finish.").text == "Done."
    assert not ran - allowed
    assert [request.violations for request in agent.model.requests if request.violations] == []
    assert store.pending() == [] and store.check().ok
