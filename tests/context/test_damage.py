"""Logged inputs that pass their checksum and hold something else."""

import pytest

import threadkeep as tk
from tests.histories import TOOLS, user
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._storage.codec import pack


def log_inputs(session, change=(), **fields):
    session.append(user("Hello."))
    session.context("anthropic", system="Be brief.", tools=TOOLS)
    reader = session._log.reader()
    entry = reader.latest(EntryIndex.INPUTS)
    logged, packed = reader.body(entry)
    body = [{**logged, **dict(change)}, pack({**reader.value(entry, packed), **fields})]
    session._log.append([Draft(Kind.INPUTS, pack(body), EntryIndex.INPUTS)])


@pytest.mark.parametrize(
    "damage",
    [
        {"settings": {"provider": 7}},
        {"settings": {"provider": {"compact_at": "x"}}},
        {"settings": {"keep_results": None}},
        {"rules": {}},
        {"rules": {"cache_markers": True, "cache_min_tokens": "x"}},
        {"format": "x"},
        {"budget": 0},
        {"model": ""},
        {"system": [{"type": "text"}]},
        {"tools": {"x": 1}},
        {"change": {"scale": 0}},
        {"change": {"swapped": [1]}},
    ],
    ids=str,
)
def test_damage_is_reported_as_such(session, damage):
    log_inputs(session, **damage)
    with pytest.raises(tk.CorruptionError, match="entry 4"):
        session.context(preview=True)


def test_a_setting_from_a_newer_release_is_passed_over(session):
    log_inputs(session, settings={"newer": True, "cache": "off"})
    assert session.context().request["system"] == "Be brief."
