"""sessions, show, context and fork."""

import json
import re

import pytest
from rich.cells import cell_len

import threadkeep as tk
from tests.cli.transcripts import CHAT, MORE
from tests.histories import FORMATS, TOOLS, assistant
from threadkeep._log.entries import Draft, Kind
from threadkeep._rules import violations
from threadkeep._storage.codec import pack_plain


@pytest.fixture
def store():
    with tk.open("threadkeep.db") as opened:
        yield opened


@pytest.fixture
def session(store):
    session = store.session("여행", user="민아")
    session.append(CHAT + MORE[:1], at="2026-03-21T09:30+09:00")
    return session


def test_sessions_are_listed_newest_first_in_pages(run, store):
    assert run("sessions").out == "No sessions.\n"
    for id in "abc":
        store.session(id, user="joon" if id == "b" else "mina").append(MORE)
    first = run("sessions", "--limit", 2, "--json").json
    assert first["cursor"] in run("sessions", "--limit", 2).err
    rest = run("sessions", "--cursor", first["cursor"], "--json").json
    assert [info["id"] for info in first["items"] + rest["items"]] == ["c", "b", "a"]
    assert len(run("sessions", "--user", "joon", "--json").json["items"]) == 1


def test_columns_line_up_with_korean_names(run, store):
    for id, name in (("a", "김민아"), ("b", "jo")):
        store.session(id, user=name).append(MORE)
    rows = run("sessions").out.splitlines()
    assert len({cell_len(row.rsplit(" ", 1)[0]) for row in rows}) == 1


def test_show_prints_messages_pins_and_state(run, session):
    session.pin("환불 금지")
    session.state["step"] = 3
    session.append(assistant("one\r\ntwo"))
    out = run("show", "여행").out
    assert "#1 user  2026-03-21 09:30:00+09:00\n  제주 항공편\n" in out
    for expected in ("[call call_1] look", "KE1201", "환불 금지", "step = 3", "  one\n  two\n"):
        assert expected in out
    earlier = run("show", "여행", "--at", 4, "--json").json
    assert (earlier["messages"], earlier["pins"], earlier["state"]) == (CHAT, [], {})


def test_show_shortens_long_texts_unless_told_not_to(run, session):
    session.append(assistant("가" * 5_000))
    assert "5,000 characters; --full" in run("show", "여행").out
    assert "가" * 5_000 in run("show", "여행", "--full").out


def test_only_the_log_shows_what_was_withdrawn(run, session):
    session.withdraw(5)
    assert "고맙습니다" not in run("show", "여행").out
    assert re.search("고맙습니다.*#6 withdraw of #5", run("show", "여행", "--entries").out, re.S)


def test_the_log_says_why_the_prefix_moved(run, session):
    for minute in (41, 42):
        session.context("anthropic", system=f"It is 09:{minute}.")
    assert "the system prompt changed at character 10" in run("show", "여행", "--entries").out


def test_an_empty_session_is_shown_and_exported(run, store):
    store.session("empty")
    assert run("show", "empty", "--entries", "--json").json["entries"] == []
    assert run("export", "empty").json["messages"] == []


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind > Kind.REDUCTION])
def test_entries_of_other_layers_are_shown_in_the_log_and_passed_over_elsewhere(run, session, kind):
    session._log.append([Draft(kind, pack_plain({"text": "\x1b[2J", "raw": b"\xff"}))])
    assert f"#6 {kind.name.lower()}" in run("show", "여행", "--entries").out
    last = run("show", "여행", "--entries", "--json").json["entries"][-1]
    assert last["data"] == {"text": "\x1b[2J", "raw": "/w=="}
    assert run("show", "여행", "--json").json["messages"] == CHAT + MORE[:1]
    assert run("export").json["messages"] == CHAT + MORE[:1]


def test_context_repeats_the_last_request_and_writes_nothing(run, session):
    policy = tk.Policy(budget=900)
    context = session.context("anthropic", system="Be brief.", tools=TOOLS, policy=policy)
    head = session.head
    assert run("context", "여행", "--json").json["request"] == context.request
    assert "of a budget of 900" in run("context", "여행").out
    assert "of a budget of 2,000" in run("context", "여행", "--budget", 2_000).out
    for format in FORMATS:
        request = run("context", "여행", "--format", format, "--json").json["request"]
        assert violations(format, request) == []
        assert "Be brief." in json.dumps(request)
    assert "Raise the budget" in run("context", "여행", "--budget", 5, code=1).err
    assert session.head == head


def test_fork_starts_from_an_entry_and_overwrites_nothing(run, store, session):
    made = run("fork", "여행", "둘째", "--at", 4, "--json").json
    assert made.items() >= {"id": "둘째", "user": "민아", "parent": "여행", "head": 4}.items()
    assert made == run("sessions", "--json").json["items"][0]
    assert "둘째  (fork of 여행)" in run("sessions").out
    run("fork", "여행", "둘째", code=1)
    assert store.session("둘째").messages() == CHAT


@pytest.mark.parametrize("command", ["show", "context", "export"])
def test_a_mistyped_id_starts_no_session(run, store, command):
    assert "does not exist" in run(command, "nope", code=1).err
    assert store.sessions() == []
