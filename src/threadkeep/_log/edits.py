"""Entries as they stand after the later entries that replace or withdraw them.

A replacement's body is [target, packed new body], and a withdrawal's is [target].
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from threadkeep._errors import InputError, NotFoundError
from threadkeep._log.entries import Draft, Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._storage.codec import Packed, pack, unpack

EDITS = (Kind.REPLACE, Kind.WITHDRAW)
_EDIT_INDEXES = {
    Kind.MESSAGE: EntryIndex.EDITS,
    Kind.PIN: EntryIndex.PINS,
    Kind.NOTE: EntryIndex.PINS,
}


@dataclass(frozen=True, slots=True)
class Standing:
    """An entry, and the entry that holds its present content: itself or its last replacement."""

    original: Entry
    version: Entry

    def body(self, reader: Reader) -> Any:
        return content(reader, self.version)


def content(reader: Reader, entry: Entry) -> Any:
    body = reader.body(entry)
    return reader.value(entry, body[1]) if entry.kind is Kind.REPLACE else body


def target(edit: Entry) -> int:
    seq: int = unpack(edit.body)[0]
    return seq


def standing(entries: Iterable[Entry], *kinds: Kind) -> list[Standing]:
    """The entries of these kinds that were not withdrawn, in their first order."""
    found: dict[int, Standing] = {}
    for entry in entries:
        if entry.kind in kinds:
            found[entry.seq] = Standing(entry, entry)
        elif entry.kind in EDITS and (seq := target(entry)) in found:
            if entry.kind is Kind.WITHDRAW:
                del found[seq]
            else:
                found[seq] = Standing(found[seq].original, entry)
    return list(found.values())


def find_standing(reader: Reader, seq: int) -> Standing:
    """The message, pin or note at `seq`. A replacement's number stands for what it replaced."""
    entry = reader.entry(seq)
    if entry.kind is Kind.REPLACE:
        entry = reader.entry(target(entry))
    if entry.kind not in _EDIT_INDEXES:
        raise InputError(
            f"Entry {seq} is of the kind '{entry.kind.name.lower()}', "
            "and only a message, a pin or a note will do. entries() lists them."
        )
    last = _last_edit(reader, _EDIT_INDEXES[entry.kind], entry.seq)
    version = entry if last is None else reader.entry(last)
    if version.kind is Kind.WITHDRAW:
        raise NotFoundError(f"Entry {entry.seq} was withdrawn. Append it again instead.")
    return Standing(entry, version)


def _last_edit(reader: Reader, index: EntryIndex, seq: int) -> int | None:
    """Reads each edit once, so that editing every message of a session takes linear time."""
    nothing: tuple[int, int, dict[int, int]] = seq, seq, {}
    after, upto, edited = reader.memo.pop(index, nothing)
    if upto > reader.upto:
        after, upto, edited = nothing
    earlier = reader.before(after + 1).indexed(index, seq + 1) if seq < after else ()
    for edit in chain(earlier, reader.indexed(index, upto + 1)):
        if edit.kind in EDITS:
            at = target(edit)
            edited[at] = max(edited.get(at, 0), edit.seq)
    last: int | None = edited.get(seq)
    reader.memo[index] = min(after, seq), reader.upto, edited
    return last


def draft_edit(original: Entry, replacement: Packed | None) -> Draft:
    index = _EDIT_INDEXES[original.kind]
    if replacement is None:
        return Draft(Kind.WITHDRAW, pack([original.seq]), index)
    return Draft(Kind.REPLACE, pack([original.seq, replacement]), index)
