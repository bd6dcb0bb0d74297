"""What the command does through the public API, called from Python."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

import threadkeep as tk
from tests.cli.transcripts import CHAT
from tests.histories import assistant, user


def test_an_export_is_plain_json_that_imports_again(store, write):
    session = store.session("trip", user="mina")
    session.append(CHAT, at="2026-03-21T09:30+09:00")
    session.pin("Ask first.")
    exported = session.export()
    assert [loss.rpartition(": ")[2] for loss in exported.lost] == [
        "a transcript has no place for pins"
    ]
    transcripts = tk.read_transcripts(Path(write(json.dumps(exported))), session="copy")
    for added in (len(CHAT), 0):
        assert store.import_transcripts(transcripts) == [
            tk.Imported("copy", "mina", len(CHAT), added)
        ]
    assert store.session("copy").export() == {**exported, "id": "copy"}


@pytest.mark.parametrize("given", ["chat.json", [CHAT], None])
def test_an_import_takes_only_what_was_read(store, given):
    with pytest.raises(tk.InputError, match="read_transcripts"):
        store.import_transcripts(given)


def test_history_applies_edits_under_the_first_number_and_time(session):
    then = datetime(2026, 3, 21, tzinfo=UTC)
    session.append([user("a"), assistant("b"), user("c")], at=then)
    session.replace(1, user("A"))
    session.withdraw(2)
    assert [(e.seq, e.text, e.at) for e in session.history()] == [(1, "A", then), (3, "c", then)]
    assert [entry.text for entry in session.history(at=3)] == ["a", "b", "c"]


def test_a_forks_inputs_include_its_parents(session):
    session.append(user("a"))
    session.context("anthropic", system="one")
    fork = session.fork("fork")
    fork.context("anthropic", system="two")
    assert [entry.data["system"] for entry in fork.entries(kinds=["inputs"])] == ["one", "two"]
