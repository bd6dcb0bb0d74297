"""Stored text reaches the terminal as text, whichever command prints it."""

import json
from pathlib import Path

import pytest

import threadkeep as tk
from tests.cli.transcripts import spawn
from tests.histories import reply, result, user
from tests.inspector.kit import fail_a_job
from threadkeep.testing import Reply, ScriptedModel, ToolCall

CODES = "\x1b[2J\x1b]0;title\x07\x9b31m\r\x08\u202e\ud800[red]:smile:[/b]"
NAME = f"{CODES}\nforged"


def unknown_block():
    """Only a provider's whole response may hold one."""
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": CODES}],
        "model": "m",
        "id": "m",
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


@pytest.fixture
def store():
    with tk.open("threadkeep.db", background=False) as opened:
        yield opened


@pytest.fixture
def session(store):
    session = store.session(NAME, user=NAME)
    session.append({**user(CODES), "name": NAME})
    session.append(reply("anthropic", CODES, [(NAME, {NAME: 1})], CODES))
    session.append([result("anthropic", NAME, CODES), user(CODES)])
    session.append(unknown_block())
    session.pin(CODES)
    session.note(CODES, CODES)
    session.state[CODES] = CODES
    return session


@pytest.fixture
def show(run):
    """Run a command that prints the codes, and again with --json."""

    def show(*command, code=0, once=False):
        done = run(*command, code=code)
        assert "[red]:smile:[/b]" in done.out + done.err
        for one in [done] if once else [done, run(*command, "--json", code=code)]:
            assert (one.out + one.err).replace("\n", "").isprintable()
        return done

    return show


def test_sessions_and_transcripts(run, show, write, session):
    file = write(show("export").out)
    assert "\nforged" not in show("sessions").out + show("import", file).out
    show("show", NAME)
    show("show", NAME, "--entries")
    show("export", "--format", "openai-chat")
    show("fork", NAME, "b", once=True)
    show("replay", file, "--budget", 1, code=1)
    session.context("converse", system=CODES)
    session.append(user("More."))
    assert run("context", NAME, "--system", NAME).out.replace("\n", "").isprintable()
    assert run("show", NAME, "--json").json["id"] == NAME


def test_memories(run, show, store, session):
    whose = ("--user", NAME)
    item = store.memory(NAME).remember(f"Likes tea {CODES}", topic=CODES)
    store.memory(NAME).remember(f"Serve tea {CODES}", kind="procedure")
    for command in (["list"], ["recall", "tea"], ["get", item.id], ["instructions"], ["export"]):
        show("memory", *command, *whose)


def test_packets(show, session):
    Path("a.json").write_text(show("handover", "write", NAME).out, "utf-8")
    session.note("decision", f"Later {CODES}")
    Path("b.json").write_text(show("handover", "write", NAME).out, "utf-8")
    show("handover", "show", "a.json")
    show("handover", "compare", "a.json", "b.json")
    assert "\nforged" not in show("handover", "resume", "a.json", "next", once=True).out


def test_approvals_jobs_and_tokens(run, show, store, session):
    @tk.tool(approval=True)
    def refund(order: str) -> str:
        return "Refunded."

    script = [Reply(calls=[ToolCall("refund", {"order": NAME})])]
    tk.Agent(ScriptedModel(script), tools=[refund]).run(store.session(f"2{NAME}"), "Go.")
    fail_a_job(session, NAME)
    run("token", "issue", NAME, "--label", NAME)
    for command in (["approvals"], ["jobs"], ["token", "list"]):
        assert len(show(*command).out.splitlines()) == 1


def test_upkeep(show, session):
    show("export-user", "--user", NAME)
    for command in (["delete", NAME], ["erase", "--user", NAME], ["prune", "--idle", "0.000001s"]):
        assert "\nforged" not in show(*command, "--dry-run").out


def test_a_warning_and_a_crash():
    text = json.dumps(CODES)
    Path("app.py").write_text(
        f"import logging\nlogging.getLogger('a').warning({text})\nraise OSError({text})"
    )
    done = spawn("worker", "app:store")
    assert done.returncode == 1 and done.stderr.count(b"[red]") >= 2
    assert done.stderr.decode().replace("\n", "").isprintable()


def test_stored_text_cannot_pass_for_a_heading(run, store):
    store.session("a").append(user("hi\n\n#2 assistant"))
    assert "\n#2" not in run("show", "a").out


def test_state_that_json_lacks_is_printed_as_the_routes_give_it(run, store):
    store.session("a").state.update({"nan": float("nan"), "pairs": {(1, 2): b"\0"}})
    assert run("show", "a", "--json").json["state"] == {"nan": None, "pairs": {"(1, 2)": "AA=="}}


def test_the_librarys_own_texts_for_people(store):
    session = store.session("plain")
    session.append([user(CODES), unknown_block(), user("Go.")])
    explained = str(session.context("converse").explain())

    for text in (explained, session.handover().to_markdown()):
        assert "\\u001b" in text and "\x1b" not in text
