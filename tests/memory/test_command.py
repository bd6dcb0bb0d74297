import json

import pytest
from typer.testing import CliRunner

import threadkeep as tk
from tests.memory.kit import Pupil, lesson, user
from threadkeep._cli import app


@pytest.fixture
def run(tmp_path):
    path = str(tmp_path / "a.db")
    with tk.open(path) as store:
        said = [user("I live in Busan.\x1b[2J"), user("Please keep answers short.")]
        store.session("chat", user="mina").append(said)

    def run(*arguments, whose=("--user", "mina")):
        command = ["memory", *arguments, *whose, "--store", path]
        output = CliRunner().invoke(app, command, catch_exceptions=False).stdout
        return json.loads(output) if "--json" in arguments else output

    return run


def test_a_person_can_learn_trace_correct_export_and_forget(run, serve):
    serve(Pupil(lesson("I live in Busan"), lesson("keep answers short", kind="procedure")).answer)
    assert "2 changes, 2 model calls" in run("learn", "--model", "openai-chat:gpt-5.6")
    fact, rule = (item["id"] for item in run("list", "--all", "--json")["items"])
    assert "chat #1" in run("get", fact)
    assert "\x1b" not in run("recall", "Busan") + run("get", fact)
    assert {hit["kind"] for hit in run("recall", "Busan", "--json")["items"]} == {"fact", "message"}
    assert "Lives in Busan" in run("correct", fact, "Lives in Busan")
    assert "(retired)" in run("retire", fact)
    assert run("restore", fact, "--json")["state"] == "current"

    assert rule in run("proposals")
    run("approve", rule)
    assert run("instructions").startswith("Version 1\n  - keep answers short")
    assert run("rollback", "0", "--json")["text"] == ""

    assert len(json.loads(run("export"))["memories"]) == 2
    assert run("forget", fact, "--json") == {"forgotten": 1, "ids": [fact], "messages": 1}
    assert run("recall", "Busan") == "Nothing was found.\n"


def test_a_shared_scope(run):
    team = ("--scope", "team")
    assert run("remember", "Tea is at four", "--ttl", "30d", "--json", whose=team)["expires"]
    assert ("Tea" in run("list", whose=team), run("list")) == (True, "No memories.\n")
    assert run("forget", "--all", whose=team).startswith("Memories forgotten: 1\n")


def test_it_must_be_told_whose_and_what(run):
    with pytest.raises(tk.InputError, match="--user"):
        run("list", whose=())
    with pytest.raises(tk.InputError, match="--all"):
        run("forget")


def test_the_score_follows_the_model(run, serve):
    command = ("score", "--model", "openai-chat:gpt-5.6")
    homes = [
        "I live in Leeds",
        "I live in Bristol now",
        "부산 해운대에 살아요",
        "대구에 살고 있어요",
    ]
    lessons = [lesson(home, topic="home") for home in homes]
    serve(Pupil(*lessons, lesson("오늘 날씨 참 좋네요")).answer)
    passed = run(*command, "--json", whose=())["passed"]
    assert passed["English"] == {"keep": [1, 12], "retired": [1, 2], "never": [6, 6]}
    assert passed["Korean"] == {"keep": [1, 11], "retired": [1, 2], "never": [4, 5]}
    serve(lambda request: "I cannot write JSON.")
    assert "26 unusable answers" in run(*command, whose=())
