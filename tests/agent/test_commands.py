"""`threadkeep chat`, `approvals` and `check-provider`."""

import io
import json
import re
import sys
from pathlib import Path

import pytest

import threadkeep as tk
from tests.agent.kit import CLAUDE, Crash, calling, messages_of, scripted, told
from tests.cli.conftest import _folder, run  # noqa: F401
from threadkeep.testing import Fault, Reply, ToolCall

APP = """
import threadkeep as tk

@tk.tool(approval=True)
def refund(amount: int):
    return f"refunded {amount}"

agent = tk.Agent("anthropic:claude-opus-5", tools=[refund])
"""


@pytest.fixture
def command(request):
    return request.getfixturevalue("run")


@pytest.fixture
def chat(command, monkeypatch):
    def chat(typed, *options, terminal=False, code=0):
        stdin = io.StringIO(typed)
        stdin.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stdin", stdin)
        return command("chat", *(options or ("--model", CLAUDE)), code=code)

    return chat


def obliging(request):
    """Does what each request asks for."""
    body, messages = json.dumps(request.body), messages_of(request)
    if "Add up" in body:
        return {"total": 5}
    if said := re.search(r"\[(\d+)\] user: (.{20})", messages[-1].text):
        claim = {"section": "Requests", "source": "user", "text": said[2], "quote": said[2]}
        return {"claims": [claim | {"entries": [int(said[1])]}]}
    if "Call parcel_status" in messages[-1].text:
        return Reply(calls=[ToolCall("parcel_status", {"parcel": "A1"})], thinking="Look it up.")
    return "안녕하세요"


def test_a_chat_resumes_with_its_system_prompt_and_its_cache(serve, chat, name):
    server = serve(["안녕하세요, 미나 님. \x1b[2J", "Again."])
    first = chat("저는 미나예요.\n", "--model", name, "--system", "Be kind. " * 1000).out
    assert "안녕하세요, 미나 님. \\u001b[2J\n" in first
    assert re.search(r"\[[\d,]+ tokens in, \d+ out \| 0% cached \| \$0\.\d{4}\]", first)
    second = chat("\n//etc\n/quit\nUnread.\n", "--model", name).out
    assert "Resuming" in second and re.search(r"\| (9\d|100)% cached", second)
    assert messages_of(server.requests[-1])[-1].text == "/etc" and len(server.requests) == 2


def test_pin_fold_explain_undo_and_fork(serve, chat):
    server = serve(obliging)
    turns = "".join(f"Please send parcel {number} to Daegu.\n" for number in range(4))
    out = chat(f"/pin No air freight.\n{turns}/fold\n/explain\nFolded?\n/undo\n/fork b\nHi.\n").out
    assert "Folded at entry" in out and "tokens of a budget" in out
    folded, undone = (json.dumps(request.body) for request in server.requests[-2:])
    assert "No air freight." in folded and "threadkeep:summary" in folded
    assert "parcel 1" in undone and "threadkeep:summary" not in undone
    with tk.open("threadkeep.db") as store:
        assert len(store.session("b").messages()) == len(store.session("chat").messages()) + 2


def test_at_a_terminal_errors_do_not_end_the_chat(serve, chat):
    serve([Fault(status=401), "Here."])
    done = chat("/what\n/pin\n/undo\n/fork a b\n/approve 1\nHello?\n/resume\n", terminal=True)
    assert len(done.err.splitlines()) == 6
    assert "/resume finishes it" in done.out and "Here." in done.out


def test_piped_input_stops_at_an_error(serve, chat):
    server = serve([Fault(status=401)])
    assert "401" in chat("One.\nTwo.\n", code=1).err
    assert len(server.requests) == 1


def test_a_chat_with_the_applications_agent(serve, chat, command, monkeypatch):
    serve([calling("refund", amount=5), "Refunded."])
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("chat_app.py").write_text(APP)
    assert "awaiting approval" in chat("Refund me.\n", "--agent", "chat_app:agent").out
    assert "--agent" in chat("Hello.\n", code=1).err
    [pending] = command("approvals", "--json").json["items"]
    out = chat(f"/approve {pending['id']}\n", "--agent", "chat_app:agent", "--json").out
    events = [json.loads(line) for line in out.splitlines()]
    assert [e["text"] for e in events if e["kind"] == "tool_result"] == ["refunded 5"]
    assert events[-1]["reply"]["text"] == "Refunded."


@pytest.mark.parametrize(
    ("line", "result"), [("/settle {} paid", "paid"), ("/rerun {}", "refunded 5")]
)
def test_a_chat_settles_an_unknown_outcome(serve, chat, monkeypatch, line, result):
    def refund(amount: int):
        raise Crash

    server = serve(["Refunded."])
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "crashed_app", raising=False)
    Path("crashed_app.py").write_text(APP)
    with tk.open("crashed.db") as store, pytest.raises(Crash):
        scripted([calling("refund", amount=5)], refund).run(store.session("s"), "Refund me.")
    options = ("s", "--agent", "crashed_app:agent", "--store", "crashed.db")
    call = re.search(r"(\S+)  outcome unknown", chat("", *options).out)[1]
    assert "Refunded." in chat(line.format(call), *options).out
    assert messages_of(server.requests[-1])[-1].results[0].text == result


@pytest.mark.parametrize(
    "options",
    [["s"], ["--model", "opus"], ["--agent", "os:sep"], ["--agent", "a:b", "--budget", 5]],
)
def test_a_chat_that_cannot_start_makes_no_store(chat, options):
    chat("", *options, code=1)
    assert not Path("threadkeep.db").exists()


def test_approvals_lists_and_decides(command, bank):
    calls = [ToolCall("refund", {"amount": 500}), ToolCall("delete", {"account": "a\n\x1b"})]
    agent = scripted([Reply(calls=calls), "Done."], *bank.tools)
    with tk.open("threadkeep.db") as store:
        session = store.session("s", user="mina")
        refund, delete = agent.run(session, "Close it.").pending
        first, _ = command("approvals").out.splitlines()
        assert refund.id in first and first.endswith('refund {"amount": 500}')
        assert command("approvals", "--user", "jun").out == "Nothing waits.\n"
        for wrong in (
            ["--approve", refund.id],
            ["s", "--approve", refund.id, "--deny", delete.id],
            ["s", "--approve", refund.id, "--arguments", "[1]"],
            ["s", "--approve", refund.id, "--user", "jun"],
            ["s", "--reason", "No."],
            ["s", "--settle", refund.id, "--rerun"],
            ["nobody"],
        ):
            command("approvals", *wrong, code=1)
        assert len(command("approvals", "s", "--json").json["items"]) == 2
        command("approvals", "s", "--approve", refund.id, "--arguments", '{"amount": 20}')
        command("approvals", "s", "--deny", delete.id, "--reason", "Keep it.")
        agent.resume(session)
    assert bank.done == [("refund", 20)] and "Keep it." in str(told(agent))


def test_approvals_settles_an_unknown_outcome(command):
    def charge():
        raise Crash

    agent = scripted([calling("charge"), "Done."], charge)
    with tk.open("threadkeep.db") as store:
        session = store.session("s")
        with pytest.raises(Crash):
            agent.run(session, "Charge.")
        command("approvals", "s", "--settle", session.pending()[0].id, "--rerun")
        with pytest.raises(Crash):
            agent.resume(session)
        command("approvals", "s", "--settle", session.pending()[0].id, "--result", "paid")
        agent.resume(session)
    assert told(agent) == ["paid"]


def test_the_provider_check_passes_on_a_provider_that_obliges(serve, command, name):
    server = serve(obliging, bind_thinking=True)
    outcomes = command("check-provider", name, "--yes", "--json").json["items"]
    skipped = {
        "converse": {"editing", "threshold", "compaction"},
        "openai": {"editing"},
        "openai-chat": {"count", "editing", "threshold", "compaction"},
    }.get(name.partition(":")[0], set())
    assert {one["check"] for one in outcomes if one["status"] != "passed"} == skipped
    assert len(server.requests) <= 25 and not list(Path().iterdir())


def test_the_provider_check_fails_where_the_provider_does(serve, command):
    serve(cache_minimum=10**6)
    outcomes = command("check-provider", CLAUDE, "--yes", "--json", code=1).json["items"]
    failed = {one["check"] for one in outcomes if one["status"] == "failed"}
    assert failed == {"tools", "structure", "cache", "summary"}


def test_the_provider_check_needs_consent_and_stops_at_a_bad_key(serve, command):
    server = serve(lambda _: Fault(status=401))
    assert "--yes" in command("check-provider", CLAUDE, code=1).err
    assert server.requests == []
    assert "ANTHROPIC_API_KEY" in command("check-provider", CLAUDE, "--yes", code=1).out
    assert len(server.requests) == 1
