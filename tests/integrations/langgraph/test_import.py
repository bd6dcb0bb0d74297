"""`threadkeep import-langgraph`, from real SqliteSaver and PostgresSaver databases."""

import dataclasses
import json
from typing import Any

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from typer.testing import CliRunner

import threadkeep as tk
from tests.integrations.langgraph.graphs import chat, config, echo, say, shown, texts
from threadkeep._cli import app
from threadkeep.integrations.langgraph import ThreadkeepSaver


@dataclasses.dataclass
class Ticket:
    number: int


@pytest.fixture(params=["sqlite", "postgres"])
def source(request, tmp_path):
    kind, location = SqliteSaver, str(tmp_path / "old checkpoints.db")
    if request.param == "postgres":
        server = request.getfixturevalue("postgres_server")
        kind, location = PostgresSaver, server.url(server.new_database())
    with kind.from_conn_string(location) as saver:
        saver.setup()
        yield saver, location


def run(location, url, *options):
    result = CliRunner().invoke(
        app, ["import-langgraph", location, "--store", url, "--json", *options]
    )
    return result.exit_code, {one["thread"]: one for one in json.loads(result.stdout)["items"]}


def asking(state):
    if state["messages"][-1].text == "ask":
        return {"messages": [AIMessage(interrupt("?"))]}
    return echo(state)


def history(graph):
    return [
        (state.config, state.parent_config, state.values, state.next, state.interrupts)
        for state in graph.get_state_history(config())
    ]


@pytest.mark.parametrize("channel", ["list", "delta"])
def test_history_moves_and_the_thread_resumes(source, sqlite_url, channel):
    saver, location = source
    old, here = chat(saver, asking, channel), config(user_id="mina")
    old.invoke(say("a"), here)
    branch = old.get_state(here).config
    old.invoke(say("abandoned"), here)
    old.invoke(say("b"), {"configurable": {**branch["configurable"], "user_id": "mina"}})
    assert run(location, sqlite_url)[1]["t"]["checkpoints"] == 9
    old.invoke(say("ask"), here)
    untouched = list(saver.list(None))

    assert run(location, sqlite_url) == (
        0,
        {"t": {"thread": "t", "user": "mina", "checkpoints": 2, "error": None}},
    )
    assert list(saver.list(None)) == untouched
    with tk.open(sqlite_url) as store:
        new = chat(ThreadkeepSaver(store), asking, channel)
        assert history(new) == history(old)
        expected = ["a", "re: a", "b", "re: b", "ask", "yes"]
        assert texts(new.invoke(Command(resume="yes"), here)) == expected
        assert run(location, sqlite_url)[1]["t"]["checkpoints"] == 0
        assert shown(store) == expected


def test_a_thread_that_cannot_move_stops_no_other(source, sqlite_url):
    saver, location = source
    old = chat(saver, ticket=Any)
    old.invoke({**say("a"), "ticket": Ticket(1)}, config("typed"))
    for thread in ("taken", "plain"):
        old.invoke(say("a"), config(thread))
    with tk.open(sqlite_url) as store:
        store.session("taken").append({"role": "user", "content": "mine"})
        code, moved = run(location, sqlite_url)
        assert (code, moved["plain"]["checkpoints"]) == (1, 3)
        assert "other content" in moved["taken"]["error"]
        assert shown(store, "taken") == ["mine"]
        name = f"{__name__}:Ticket"
        assert f"--allow {name}" in moved["typed"]["error"]
        assert run(location, sqlite_url, "--thread", "typed", "--allow", name)[0] == 0
        loaded = ThreadkeepSaver(store, allow=[Ticket]).get(config("typed"))
        assert loaded["channel_values"]["ticket"] == Ticket(1)


def test_a_wrong_source_is_named(tmp_path, sqlite_url):
    (tmp_path / "notes.txt").write_text("not a database at all")
    for name, error in (("missing.db", tk.NotFoundError), ("notes.txt", tk.StorageError)):
        arguments = ["import-langgraph", str(tmp_path / name), "--store", sqlite_url]
        assert isinstance(CliRunner().invoke(app, arguments).exception, error)
    assert not (tmp_path / "missing.db").exists()


def told(location, url, *options):
    return CliRunner().invoke(app, ["import-langgraph", location, "--store", url, *options])


def test_a_thread_of_several_users_needs_a_choice(source, sqlite_url):
    saver, location = source
    for user in ("mina", *["jun"] * 8):
        chat(saver).invoke(say("a"), config(user_id=user))
    for options in ([], ["--user", "mina"], ["--thread", "t", "--user", "else"]):
        code, moved = run(location, sqlite_url, *options)
        assert code == 1
        assert "(jun, mina)" in moved["t"]["error"]
        assert "--thread t --user" in moved["t"]["error"]
    assert run(location, sqlite_url, "--thread", "t", "--user", "mina")[1]["t"]["user"] == "mina"
    assert run(location, sqlite_url)[0] == 0
    chat(saver).invoke(say("b"), config(user_id="third"))
    assert "(jun, mina, third)" in run(location, sqlite_url)[1]["t"]["error"]


def test_a_user_who_was_named_only_at_the_start_is_the_owner(source, sqlite_url):
    saver, location = source
    for user in ("mina", *[None] * 8):
        chat(saver).invoke(say("a"), config(user_id=user))
    assert run(location, sqlite_url)[1]["t"]["user"] == "mina"


def test_a_thread_with_no_user_is_warned_of_and_can_be_given_one(source, sqlite_url):
    saver, location = source
    chat(saver).invoke(say("a"), config())
    assert "1 thread came in with no user" in told(location, sqlite_url).stderr
    assert "`threadkeep delete t`" in told(location, sqlite_url, "--user", "mina").stdout
    assert CliRunner().invoke(app, ["delete", "t", "--store", sqlite_url]).exit_code == 0
    again = told(location, sqlite_url, "--user", "mina")
    assert (again.exit_code, again.stderr) == (0, "")
    assert run(location, sqlite_url)[1]["t"]["user"] == "mina"


def test_the_count_tells_what_this_call_did(source, sqlite_url):
    saver, location = source
    old = chat(saver, ticket=Any)
    for thread in ("same", "both", "typed"):
        old.invoke(say("a"), config(thread))
    old.invoke({**say("b"), "ticket": Ticket(1)}, config("typed"))
    assert "imported: 2. Already there: 0. Failed: 1." in told(location, sqlite_url).stdout
    with tk.open(sqlite_url) as store:
        assert {session.id for session in store.sessions()} == {"same", "both"}
        old.invoke(say("old"), config("both"))
        chat(ThreadkeepSaver(store)).invoke(say("new"), config("both"))
        said = told(location, sqlite_url).stdout
        assert "imported: 0. Already there: 1. Failed: 2." in said
        assert "both: It has gone on both in the source and in the store" in said
        assert shown(store, "both") == ["a", "re: a", "new", "re: new"]


def test_a_mistake_leaves_no_file(tmp_path):
    (tmp_path / "empty.db").touch()
    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as saver:
        saver.setup()
    for name, *options in (["missing.db"], ["empty.db", "--thread", "t"], ["old.db", "--user", ""]):
        result = told(str(tmp_path / name), str(tmp_path / "agent.db"), *options)
        assert isinstance(result.exception, tk.ThreadkeepError)
    assert {path.name for path in tmp_path.glob("*.db")} == {"empty.db", "old.db"}
