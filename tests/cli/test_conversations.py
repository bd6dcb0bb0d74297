"""`describe`, `rewind`, `search`, and `usage` over a whole store."""

import pytest

import threadkeep as tk
from tests.histories import user
from tests.log.test_ledger import response


@pytest.fixture(autouse=True)
def _chats():
    with tk.open("threadkeep.db") as store:
        for id, name, model in (("a", "민아", "claude-opus-5"), ("b", "jun", "my-own")):
            said = [user(f"The kettle of {name} leaks."), response(1000, 100, model=model)]
            store.session(id, user=name).append(said, at="2026-12-03")


def test_describe_and_list(run):
    run("describe", "a", "--title", "Kettle\x1b[2J", "--metadata", '{"via": "web"}', "--archived")
    listing = run("sessions", "--archived").out
    assert "a  Kettle" in listing and "(archived)" in listing and "\x1b" not in listing
    assert [one["id"] for one in run("sessions", "--no-archived", "--json").json["items"]] == ["b"]
    facts = run("describe", "a", "--title", "", "--json").json
    assert (facts["title"], facts["metadata"], facts["archived"]) == (None, {"via": "web"}, True)
    assert "not JSON" in run("describe", "a", "--metadata", "{", code=1).err


def test_search_and_rewind(run):
    assert (
        run("search", "KETTLE", "jun").out == "b, user jun\n  #1 user: The kettle of jun leaks.\n"
    )
    assert "#1" not in run("show", "b", "--last", 1).out
    assert run("rewind", "b", 1, "--json").json == {"head": 4}
    assert [one["session"]["id"] for one in run("search", "kettle", "--json").json["items"]] == [
        "a"
    ]


def test_usage_of_the_store(run):
    header, jun, mina, total, note = run("usage", "--by", "month,user").out.splitlines()
    assert header.split()[:3] == ["Month", "User", "Calls"]
    assert jun.split() == ["2026-12", "jun", "1", "1,000", "0", "0", "100", "0%", "-", "-", "1"]
    assert mina.split()[-3:] == ["$0.0075", "$0.0000", "0"]
    assert "$0.0075+" in total and "unpriced" in note
    [row] = run("usage", "--user", "jun", "--by", "day", "--json").json["items"]
    assert (row["day"], row["cost"], row["unknown_calls"]) == ("2026-12-03", None, 1)
    assert run("usage", "--since", "2027-01-01").out == "No model calls.\n"
    assert "session, purpose" in run("usage", "--by", "week", code=1).err
    assert "whole store" in run("usage", "a", "--by", "day", code=1).err
