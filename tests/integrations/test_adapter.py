"""The public interface for adapters is enough to build one on."""

import ast
import json
from datetime import date
from pathlib import Path

import pytest

import threadkeep as tk
from tests.agent.kit import scripted
from tests.integrations import toy_adapter
from tests.integrations.toy_adapter import ToyAgent
from threadkeep.integrations import adapter
from threadkeep.integrations.adapter import SessionLink, messages
from threadkeep.testing import Reply, ToolCall

INTEGRATIONS = Path(adapter.__file__).parent.parent


def calling(*names):
    calls = [
        {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": "{}"}}
        for name in names
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


class Crash(BaseException):
    pass


class Shop:
    def __init__(self, session):
        self.session, self.done, self.requests, self.crashes = session, [], [], False

    def pay(self):
        self.done.append("pay")
        return "Paid."

    def ship(self):
        self.done.append("ship")
        if self.crashes:
            raise Crash
        return "Shipped."

    def model(self, request):
        self.requests.append(request)
        is_first = len(self.requests) == 1
        return calling("pay", "ship") if is_first else {"role": "assistant", "content": "Done."}

    def run(self, prompt=None):
        return ToyAgent(self.session, self.model, [self.pay, self.ship]).run(prompt)

    def results(self):
        return [m["content"] for m in self.requests[-1]["messages"] if m["role"] == "tool"]


def test_a_toy_adapter_keeps_history_and_builds_requests(session):
    session.pin("Never ship on Sundays.")
    shop = Shop(session)
    assert shop.run("Buy it.") == "Done."
    assert shop.results() == ["Paid.", "Shipped."] and session.pending() == []
    shop.run("Thanks.")
    sent = json.dumps(shop.requests[-1])
    assert all(said in sent for said in ("Be brief.", "Sundays", "Buy it.", "Paid.", "Thanks."))


def test_after_a_crash_its_tools_do_not_run_again(session):
    shop = Shop(session)
    shop.crashes = True
    with pytest.raises(Crash):
        shop.run("Buy it.")
    assert shop.run() == "Done."
    assert shop.done == ["pay", "ship"]
    assert shop.results() == ["Paid.", messages.UNKNOWN_OUTCOME]
    assert [(one.name, one.status) for one in session.pending()] == [("ship", "outcome_unknown")]


def test_calls_start_together_or_not_at_all(session):
    session.append([{"role": "user", "content": "Buy it."}, calling("pay", "ship")])
    link = SessionLink(session, "toy")
    assert link.guard("call_ship").start() is None
    head = session.head

    def sign(state, status_of):
        state["signed"] = True
        return True

    skip = link.start_all([link.guard("call_pay"), link.guard("call_ship")], sign)
    assert skip.text == messages.UNKNOWN_OUTCOME and session.head == head
    assert link.start_all([link.guard("call_pay")], sign) is None and session.state["signed"]


def started(session):
    session.append([{"role": "user", "content": "Buy it."}, calling("pay")])
    guarded = SessionLink(session, "toy").guard("call_pay")
    assert guarded.start() is None
    return guarded


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ("Paid.", "Paid."),
        ("", ""),
        (0, "0"),
        (False, "false"),
        ({"a": 1}, '{"a": 1}'),
        (date(2026, 1, 2), "2026-01-02"),
        (None, messages.RESULT_LOST),
    ],
)
def test_a_skips_text_is_the_result_that_was_kept(session, result, text):
    started(session).finish(result)
    assert SessionLink(session, "toy").guard("call_pay").start() == (text, result, False)


def test_a_result_that_cannot_be_kept_still_finishes_the_call(session):
    with pytest.raises(tk.InputError, match="logged as finished"):
        started(session).finish(object())
    assert SessionLink(session, "toy").guard("call_pay").start().text == messages.RESULT_LOST


@pytest.mark.parametrize("calls", [["call_pay"], [messages.Call("call_pay", "pay", {})], "c", None])
def test_start_all_says_what_it_takes(session, calls):
    with pytest.raises(tk.InputError, match=r"link\.guard"):
        SessionLink(session, "toy").start_all(calls)


def test_the_agent_does_not_repeat_a_call_that_an_adapter_ran(session):
    done = []

    def pay():
        done.append("pay")

    agent = scripted([Reply(calls=[ToolCall("pay", {})])], tk.tool(pay, approval=True))
    agent.run(session, "Buy it.")
    link = SessionLink(session, "toy")
    guarded = link.guard(link.history()[0][-1].record.message.calls[0].id)
    assert guarded.start() is None
    guarded.finish()  # and then its process dies, before the result is saved
    reply = scripted(["Done."], pay).resume(session)
    assert done == [] and [one.status for one in reply.pending] == ["outcome_unknown"]


@pytest.mark.parametrize("own", ["toy", "strands", "openai_agents", "pydantic_ai"])
def test_an_adapter_imports_only_public_names(own):
    files = [Path(toy_adapter.__file__)] if own == "toy" else (INTEGRATIONS / own).glob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert not [name for name in plain if name.startswith("threadkeep")]
    imported = {
        f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("threadkeep")
        for alias in node.names
    }
    public = {messages.__name__} | {
        f"{module.__name__}.{name}" for module in (tk, adapter, messages) for name in module.__all__
    }
    others = {name for name in imported if not name.startswith(f"threadkeep.integrations.{own}.")}
    assert others and others <= public
