"""Pins and notes: short texts that stay in view however much of the conversation is left out."""

from dataclasses import dataclass
from typing import Any

from threadkeep._log.edits import standing
from threadkeep._log.entries import Draft, Kind, Lane
from threadkeep._log.reader import Reader
from threadkeep._log.values import Packed, pack


@dataclass(frozen=True, slots=True)
class Note:
    """A note or a pin. `seq` is its entry, and a pin's `kind` is "pin"."""

    seq: int
    kind: str
    text: str


@dataclass(frozen=True, slots=True)
class Posted:
    note: Note
    pinned: bool


def pack_note(kind: str, text: str) -> Packed:
    return pack({"kind": kind, "text": text})


def read_note(seq: int, body: Any) -> Note:
    return Note(seq, body["kind"], body["text"])


def draft_note(kind: str, text: str, *, pinned: bool) -> Draft:
    return Draft(Kind.PIN if pinned else Kind.NOTE, pack_note(kind, text), Lane.BOARD)


def read_board(reader: Reader) -> list[Posted]:
    return [
        Posted(read_note(s.original.seq, s.body(reader)), s.original.kind is Kind.PIN)
        for s in standing(reader.lane(Lane.BOARD), Kind.PIN, Kind.NOTE)
    ]
