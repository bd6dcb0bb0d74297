"""Users, apps and private sessions on the command line."""

from pathlib import Path

import pytest

import threadkeep as tk
from tests.cli.transcripts import exchange
from threadkeep._log.tools import ledger as tool_runs
from threadkeep._transcripts.conversation import stored_turns

HELLO = [{"role": "user", "content": "My parcel is a kettle."}]


@pytest.fixture(autouse=True)
def filled(_folder):
    with tk.open("threadkeep.db") as store:
        store.session("plain", user="mina").append(HELLO)
        store.session("shop", user="mina", app="shop").append(HELLO)
        store.session("aside", user="mina", app="shop", private=True).append(HELLO)
        store.session("nobody").append(HELLO)
        yield store


def ids(done):
    return sorted(item["id"] for item in done.json["items"])


@pytest.mark.parametrize("command", ["sessions", "export"])
def test_a_filter_that_is_left_out_selects_all(run, command):
    assert ids(run(command, "--json")) == ["aside", "nobody", "plain", "shop"]
    assert ids(run(command, "--json", "--user", "mina")) == ["aside", "plain", "shop"]
    assert ids(run(command, "--json", "--app", "shop")) == ["aside", "shop"]


def test_the_app_and_privacy_are_shown(run):
    assert "aside  (app shop, private)" in run("sessions").out
    assert "user mina, app shop, private" in run("show", "aside").out


@pytest.mark.parametrize(
    "command",
    [
        "sessions --user", "sessions --app", "export --user", "export --app", "approvals --user",
        "approvals --app", "prune --idle 1s --user", "erase --user", "export-user --user",
        "memory list --user", "memory list --scope", "memory forget --all --user mina --app",
        "chat --model openai:x --user", "import chat.json --user", "import chat.json --app",
        "handover resume packet.json next --user", "token list --user", "token issue",
    ],
)  # fmt: skip
def test_an_empty_name_is_an_error(run, command):
    done = run(*command.split(), "", code=1)
    assert done.out == ""
    assert "empty" in done.err or "1 to" in done.err


def test_an_export_and_import_keep_the_bounds(run, write):
    file = write(run("export").out)
    run("import", file, "--store", "new.db")
    with tk.open("new.db") as store:
        found = {info.id: (info.user, info.app, info.private) for info in store.sessions()}
    assert found == {
        "plain": ("mina", None, False),
        "shop": ("mina", "shop", False),
        "aside": ("mina", "shop", True),
        "nobody": (None, None, False),
    }


@pytest.mark.parametrize(
    "options", [(), ("--format", "anthropic"), ("--format", "openai-responses")]
)
def test_a_call_that_was_cut_off_stays_unknown_after_an_import(run, write, filled, options):
    session = filled.session("cut")
    session.append(exchange("openai-chat")[:2])
    [call] = session._log.read(stored_turns)[1].record.message.calls
    tool_runs.update(
        session._log,
        lambda ledger: ledger.start(tool_runs.new_run(ledger.reader, 2, 0, call, "started"), None),
    )
    file = write(run("export", "cut", *options).out)
    for _ in range(2):
        run("import", file, "--store", "new.db")
        [waiting] = run("approvals", "--store", "new.db", "--json").json["items"]
        assert (waiting["name"], waiting["status"]) == (call.name, "outcome_unknown")


def test_import_takes_an_app_and_privacy(run, write, filled):
    run("import", write(HELLO), "--user", "jo", "--app", "bank", "--private")
    assert (filled.session("chat").app, filled.session("chat").private) == ("bank", True)
    lines = [{"session_id": "logged", "app": "bank", "private": True, "message": HELLO[0]}]
    run("import", write(lines))
    assert (filled.session("logged").app, filled.session("logged").private) == ("bank", True)
    assert "private" in run("import", write(HELLO), "--session", "shop", "--private", code=1).err
    assert "app" in run("import", write(HELLO), "--session", "shop", "--app", "bank", code=1).err


def test_memory_stays_within_an_app(run):
    run("memory", "remember", "Likes tea", "--user", "mina", "--app", "shop")
    assert "Likes tea" in run("memory", "list", "--user", "mina", "--app", "shop").out
    done = run("memory", "list", "--user", "mina")
    assert "Likes tea" not in done.out
    assert "shop" in done.err


def test_recall_has_tool_output_only_on_request(run, filled):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    filled.session("plain").append(
        [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "Suspected fraud."},
        ]
    )
    asked = ("memory", "recall", "fraud", "--user", "mina")
    assert "Suspected" not in run(*asked).out
    assert "Suspected" in run(*asked, "--tool-output").out


def test_a_successor_keeps_its_app_or_is_given_one(run):
    run("handover", "write", "aside", "-o", "a.json")
    made = run("handover", "resume", "a.json", "next", "--json").json
    assert (made["user"], made["app"], made["private"]) == ("mina", "shop", True)
    run("handover", "write", "nobody", "-o", "b.json")
    assert run("handover", "resume", "b.json", "b", "--app", "bank", "--json").json["app"] == "bank"


def test_erasing_nobody_fails_and_writes_nothing(run, filled):
    filled.close()
    before = Path("threadkeep.db").read_bytes()
    assert "no such user" in run("erase", "--user", "mina ", code=1).err
    assert Path("threadkeep.db").read_bytes() == before


def test_delete_and_prune_count_the_memories_that_stay(run):
    assert "without their quotes: 0" in run("delete", "plain").out
    done = run("prune", "--idle", "0.001s")
    assert "Sessions expired: 3" in done.out
    assert "without their quotes: 0" in done.out
