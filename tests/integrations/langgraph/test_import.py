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
