"""One case of each kind of damage that once raised another error, or hung."""

import pytest
from msgspec.msgpack import encode

import threadkeep as tk
from tests.fuzz.test_model_output import tampered
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._storage import keys
from threadkeep._storage.codec import pack
from threadkeep._storage.compression import compress
from threadkeep._storage.port import Put

HELLO = {"role": "user", "content": "Hello."}


@pytest.mark.parametrize(
    ("kind", "index", "body", "reader"),
    [
        (Kind.MESSAGE, EntryIndex.NONE, None, "messages"),
        (Kind.MESSAGE, EntryIndex.NONE, [1, {"role": 7}, 0], "entries"),
        (Kind.PIN, EntryIndex.PINS, {"kind": "pin"}, "pins"),
        (Kind.WITHDRAW, EntryIndex.EDITS, [], "messages"),
        (Kind.STATE, EntryIndex.STATE, ["key"], "entries"),
        (Kind.TOOL, EntryIndex.TOOLS, {"open": 1}, "pending"),
        (Kind.DELEGATION, EntryIndex.DELEGATION, {"child": "a", "log": "x"}, "subagents"),
    ],
)
def test_an_entry_of_the_wrong_shape_is_named(session, kind, index, body, reader, monkeypatch):
    monkeypatch.setattr(type(session._log), "_ledger_rows", lambda *_: [])  # it reads the drafts
    session._log.append([Draft(kind, pack(body), index)])
    with pytest.raises(tk.CorruptionError, match="malformed entry 1"):
        getattr(session, reader)()


def test_a_fault_in_sound_data_is_not_called_damage(session):
    session.append(HELLO)
    with pytest.raises(KeyError):
        session._log.read(lambda reader: {}["missing"])


@pytest.mark.parametrize(
    "rows",
    [
        {keys.ENTRY + keys.number(1): compress(encode([b"", []]))},
        {keys.ENTRY + keys.number(1): compress(encode([b"", [[1, 9, 2**62, encode(None)]]]))},
        {keys.META: encode(["test", None, 0, b"x", None, [1]])},
        {keys.HEAD: encode([-1, 0, 0, 0])},
        {keys.HEAD: encode([1, 1, 0, 0, [], False, 2]), keys.KEPT: encode([9])},
    ],
    ids=["no entries", "a time out of range", "ancestry", "a negative head", "kept past the floor"],
)
def test_a_row_that_makes_no_sense_is_damage(store, session, findings, rows):
    session.append(HELLO)
    store._db.commit([Put(session._log.key, key, value) for key, value in rows.items()])
    with findings.watching(rows), pytest.raises(tk.CorruptionError):
        store.session("test").entries()
    findings.require_none()


def test_a_head_behind_its_entries_is_not_taken_for_another_writer(store, session):
    old = session._log.head().encode()
    session.append(HELLO)
    store._db.commit([Put(session._log.key, keys.HEAD, old)])
    with pytest.raises(tk.CorruptionError, match="past its head"):
        store.session("test").append(HELLO)


@pytest.mark.parametrize(
    "stray",
    [
        {"type": "content_block_start", "index": "x", "content_block": {"type": "other"}},
        {"type": "content_block_start", "index": 9, "content_block": {"type": "text", "text": 7}},
    ],
)
def test_events_that_do_not_fit_together_are_a_damaged_reply(session, stray):
    model = tampered("anthropic", lambda events: [*events[:-1], stray, events[-1]])
    events = list(tk.Agent(model).stream(session, "Go."))
    assert "retry" in [event.kind for event in events]
    assert all(isinstance(event.text, str) for event in events)
    assert events[-1].text == "Ok."
