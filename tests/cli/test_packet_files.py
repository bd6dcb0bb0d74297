"""Packets as people have them give what clean ones give, or an error with the line."""

import json

import pytest

import threadkeep as tk
from tests.histories import user
from threadkeep._cli.commands.handover import _load, _permissions


@pytest.fixture
def packet(session):
    session.append(user("제주 예약 AB-1234를 바꿔 주세요."))
    session.state["by"] = "Mina"
    return session.handover()


SPELLINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16 and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "one line": lambda text: json.loads(text),
    "wrapped": lambda text: {"version": 7, "data": {"packet": json.loads(text)}},
    "in an array": lambda text: [json.loads(text)],
    "capitals": lambda text: text.replace('"by": "user"', '"by": "User"'),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_packet(write, packet, name):
    assert _load(write(SPELLINGS[name](packet.to_json()))) == packet


def test_what_is_ambiguous_or_cut_off_names_its_line(write, packet):
    text = packet.to_json()
    lines = text.count("\n") + 1
    for content, expected in (
        (f"[{text},\n{text}]", f"line {lines + 1}: .*second packet"),
        (f"{text}\n{text}", f"line {lines + 1}: a second JSON value"),
        (text[:-1], f"line {lines}, .*cut off"),
        ('{"packet":\n' + text.replace('"version": 1', '"version": "x"') + "}", "line 2: "),
    ):
        with pytest.raises(tk.InputError, match=rf"^chat\.json, {expected}"):
            _load(write(content))


def test_bad_permissions_name_their_file(write):
    with pytest.raises(tk.InputError, match=r"^chat\.json, line 1: "):
        _permissions(write({"tools": 7}))
