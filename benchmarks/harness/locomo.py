"""LoCoMo's conversations as sessions of dated messages, with their questions and evidence."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

import threadkeep as tk
from harness.data import LOCOMO, airline_runs
from harness.script import Run

Place = tuple[str, int]
"""A session's id, and an entry's number in it."""

USER = "reader"
_DATE = "%I:%M %p on %d %B, %Y"


class Line(NamedTuple):
    place: Place
    when: str
    role: str
    speaker: str
    text: str

    @property
    def labelled(self) -> str:
        return f"[{self.when}] {self.speaker}: {self.text}"


class Question(NamedTuple):
    text: str
    evidence: set[Place]


class History(NamedTuple):
    """All that one user said, in the order of time, and what is asked about it."""

    lines: list[Line]
    questions: list[Question]

    def append_to(self, store: tk.Store) -> None:
        for (id, when), lines in groupby(self.lines, lambda line: (line.place[0], line.when)):
            messages = [{"role": a.role, "name": a.speaker, "content": a.text} for a in lines]
            store.session(id, user=USER).append(messages, at=datetime.strptime(when, _DATE))
        store.memory(USER).recall("x")  # old messages are embedded only once a search wants them
        store.drain()


def _history(sample: dict[str, Any]) -> History:
    talk, lines = sample["conversation"], {}
    for name in filter(re.compile(r"session_\d+").fullmatch, talk):
        for seq, turn in enumerate(talk[name], 1):
            caption = f" [image: {turn['blip_caption']}]" if "blip_caption" in turn else ""
            role = "user" if turn["speaker"] == talk["speaker_a"] else "assistant"
            place, when = (f"{sample['sample_id']}/{name}", seq), talk[f"{name}_date_time"]
            lines[turn["dia_id"]] = Line(place, when, role, turn["speaker"], turn["text"] + caption)
    questions = []
    for asked in sample["qa"]:
        named = re.findall(r"D\d+:\d+", " ".join(asked["evidence"]))
        if asked["category"] <= 4 and (evidence := {lines[n].place for n in named if n in lines}):
            questions.append(Question(asked["question"], evidence))
    return History(list(lines.values()), questions)


def _support_chats(run: Run, dates: list[str]) -> Iterator[Line]:
    for number, messages in enumerate(airline_runs(run.data)):
        said = (m for m in messages if m["role"] in ("user", "assistant") and m["content"])
        when = dates[number % len(dates)]
        for seq, message in enumerate(said, 1):
            speaker = "Customer" if message["role"] == "user" else "Agent"
            yield Line((f"chat/{number}", seq), when, message["role"], speaker, message["content"])


def _characters(lines: Iterable[Line]) -> int:
    return sum(len(line.text) for line in lines)


def histories(run: Run, scale: int) -> list[History]:
    """One for each conversation; or, at a larger scale, one that holds them all and other chats."""
    apart = [_history(sample) for sample in LOCOMO.read(run.data)[: run.size(5, quick=2)]]
    if run.options.quick:
        apart = [
            History(lines[:60], [q for q in asked if q.evidence <= {a.place for a in lines[:60]}])
            for lines, asked in apart
        ]
    if scale == 1:
        return apart
    lines = [line for history in apart for line in history.lines]
    room = _characters(lines) * (scale / len(apart) - 1)
    for line in _support_chats(run, list(dict.fromkeys(line.when for line in lines))):
        if room <= 0:
            break
        lines.append(line)
        room -= len(line.text)
    lines.sort(key=lambda line: datetime.strptime(line.when, _DATE))
    return [History(lines, [question for history in apart for question in history.questions])]
