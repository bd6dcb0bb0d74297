"""Entries, and the rows that hold them. A batch shares few rows, so any size commits at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import msgspec

from threadkeep._errors import CorruptionError, InputError
from threadkeep._plain import MAX_BATCH_BYTES
from threadkeep._storage.codec import Packed, read_struct
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import newer

_MAX_ROWS = 8
_ROW_BYTES = 32_768


class Kind(IntEnum):
    """The kinds of entry. The numbers are stored: add to them, and never change one."""

    MESSAGE = 0
    STATE = 1
    PIN = 2
    NOTE = 3
    REPLACE = 4
    WITHDRAW = 5
    INPUTS = 6
    REDUCTION = 7
    TOOL = 8
    FOLD = 9
    RECALL = 10
    HANDOVER = 11
    PERMISSIONS = 12
    DELEGATION = 13


BY_CONTEXT = frozenset({Kind.INPUTS, Kind.REDUCTION, Kind.FOLD, Kind.RECALL})
"""What `context()` writes. These do not upset a caller's `expect=`."""


class EntryIndex(IntEnum):
    """An index of some of a log's entries, to find them without reading the rest."""

    NONE = 0
    STATE = 1
    PINS = 2  # pins, notes, and edits of them
    EDITS = 3  # edits of messages
    INPUTS = 4
    REDUCTIONS = 5
    TOOLS = 6
    FOLDS = 7
    HANDOVER = 8
    PERMISSIONS = 9
    DELEGATION = 10


@dataclass(slots=True)
class Draft:
    """An entry before it has a number. `at` is (microseconds, UTC offset), by default now."""

    kind: Kind
    body: Packed
    index: EntryIndex = EntryIndex.NONE
    at: tuple[int, int] | None = None
    is_reply: bool = False  # it is then stored with the id of the request that it answers
    answers: str | None = None  # that id, if the caller gave it
    is_repeat: bool = False  # the log has held this message before, so no call was made for it


class Entry(msgspec.Struct, array_like=True, forbid_unknown_fields=True, frozen=True, gc=False):
    """One entry of a log as it is stored, with its body still packed."""

    seq: int
    kind: Kind
    at: int
    body: bytes
    index: EntryIndex = EntryIndex.NONE
    offset: int = 0
    blobs: tuple[bytes, ...] = ()


class _Row(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    nonce: bytes  # the commit's: tells it from any other, even one with identical entries
    entries: Sequence[Entry]


def number_drafts(drafts: Sequence[Draft], after: int, now: int) -> list[Entry]:
    entries = []
    for seq, draft in enumerate(drafts, after + 1):
        at, offset = draft.at or (now, 0)
        body = draft.body
        entries.append(
            Entry(seq, draft.kind, at, body.data, draft.index, offset, tuple(body.blobs))
        )
    return entries


def split_into_rows(entries: Sequence[Entry]) -> list[Sequence[Entry]]:
    if len(entries) <= 1:
        return [entries] if entries else []
    total = sum(len(entry.body) for entry in entries)
    if total > MAX_BATCH_BYTES:
        raise InputError(f"The batch is over {MAX_BATCH_BYTES >> 20} MB. Append it in parts.")
    rows = min(total // _ROW_BYTES + 1, _MAX_ROWS)
    length = -(-len(entries) // rows)
    return [entries[start : start + length] for start in range(0, len(entries), length)]


def new_nonce() -> bytes:
    """Four random bytes that read as a negative number, as `Head.nonce` needs."""
    return (int.from_bytes(os.urandom(4)) | 1 << 31).to_bytes(4)


def write_row(entries: Sequence[Entry], nonce: bytes | None = None) -> bytes:
    return compress(msgspec.msgpack.encode(_Row(nonce or new_nonce(), entries)))


def read_nonce(value: bytes) -> bytes:
    return read_struct(expand(value), tuple[bytes, msgspec.Raw])[0]


def read_row(value: bytes) -> Sequence[Entry]:
    data = expand(value)
    try:
        return read_struct(data, _Row).entries
    except CorruptionError:
        if _is_newer(read_struct(data, list[Any])):
            raise newer("An entry has a kind or a field") from None
        raise


def _is_newer(row: list[Any]) -> bool:
    """Such an entry is never skipped, since it may change what the others mean."""
    match row:
        case [bytes(), list(entries), *more]:
            return bool(more) or any(map(_is_newer_entry, entries))
    return False


def _is_newer_entry(fields: object) -> bool:
    match fields:
        case [int(), int(kind), int(), bytes(), int(index), int(), list(), *more]:
            return bool(more) or kind > max(Kind) or index > max(EntryIndex)
    return False
