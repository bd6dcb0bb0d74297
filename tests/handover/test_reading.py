"""Packets as people pass them on."""

import json

import pytest

import threadkeep as tk
from tests.handover.work import debugging

OWN_WORDS = ("state", "arguments", "measures")


@pytest.fixture
def packet(session):
    session.state["Next Step"] = {"Count": "3", "by": "User", "ratio": 2.0}
    return debugging(session).handover(permissions={"tools": ["Test"], "budget": 9})


def respelled(text, key=str, number=lambda number: number):
    def walk(value, name=""):
        if isinstance(value, dict) and name not in OWN_WORDS:
            return {key(name): walk(member, name) for name, member in value.items()}
        if isinstance(value, list):
            return list(map(walk, value))
        return key(value) if name == "by" else number(value) if type(value) is int else value

    return json.dumps(walk(json.loads(text)), indent=1)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: "\n\n" + text.replace("\n", "\n\n"),
        lambda text: f"```json\n{text}\n```\n",
        lambda text: f'{{"ok": true, "data": {{"packet": {text}}}}}',
        lambda text: f"[{text}]",
        lambda text: respelled(text, str.upper),
        lambda text: respelled(text, lambda name: name.title().replace("_", "")),
        lambda text: respelled(text, number=float),
        lambda text: respelled(text, number=str),
    ],
)
def test_another_spelling_is_the_same_packet(packet, save):
    assert tk.Packet.from_json(save(packet.to_json())).to_json() == packet.to_json()


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda text: "\n".join(text.splitlines()[:9]), "line 9, .* cut off"),
        (
            lambda text: text.replace("{\n", '{\n"goal": null,\n', 1),
            r"line \d+: goal is given twice",
        ),
        (
            lambda text: text.replace("{\n", '{\n"Version": 1,\n', 1),
            "line 3: version is given twice",
        ),
        (lambda text: f"[{text},\n{text}]", r"line \d+: \[1\] is a second packet"),
        (lambda text: f"{text}\n{text}", r"line \d+: a second JSON value"),
        (lambda text: text.replace('"head": ', '"Head": -', 1), r"line 7: .*lineage\[0\]\.head"),
        (lambda text: "", "is empty"),
    ],
)
def test_what_is_cut_off_or_ambiguous_is_refused_with_its_line(packet, spoil, error):
    with pytest.raises(tk.InputError, match=error):
        tk.Packet.from_json(spoil(packet.to_json()))


@pytest.mark.parametrize(
    "time",
    ["2024-03-15 09:30", "2024/03/15", "15 March 2024", "2024년 3월 15일 오후 3:00", 1710495000],
)
def test_a_conditions_time_may_be_spelled_in_other_ways(store, session, time):
    def resume(check):
        conditions = [tk.Condition(check, {"time": time})]
        return store.resume(session.handover(conditions=conditions), check)

    assert resume("after").id == "after"
    with pytest.raises(tk.ResumeError, match="does not hold"):
        resume("before")


def test_a_time_that_could_be_either_of_two_is_not_guessed(store, session):
    packet = session.handover(conditions=[tk.Condition("after", {"time": "01/02/2024"})])
    with pytest.raises(tk.ResumeError, match="either number could be the month"):
        store.resume(packet, "next")
