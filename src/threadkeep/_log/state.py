"""A session's state: one entry for each change, and now and then an index of the live ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from threadkeep._errors import InputError
from threadkeep._log.entries import Draft, Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._storage.codec import Packed, pack

_CHANGES_BETWEEN_INDEXES = 16

Changes = Mapping[str, Packed | None]
"""New values by key. None deletes the key."""


@dataclass(frozen=True, slots=True)
class StateIndex:
    """Which entry holds each key's value, as of entry `upto`."""

    upto: int = 0
    holders: Mapping[str, int] = field(default_factory=dict)
    # The changes since a stored index, that one included: all that reading this one took.
    chain: Sequence[int] = ()


def pack_value(key: object, value: object) -> Packed:
    if type(key) is not str:
        raise InputError(f"A state key must be a string, not {type(key).__name__}.")
    return pack(value, f"state[{key[:60]!a}]")


def read_index(reader: Reader, known: StateIndex | None = None) -> StateIndex:
    """Reads back only to the last stored index, or to an index that the caller already has."""
    base = known if known and known.upto <= reader.upto else StateIndex()
    if reader.head.last_in(EntryIndex.STATE) <= base.upto:
        return StateIndex(reader.upto, base.holders, base.chain)
    holders, chain = dict(base.holders), list(base.chain)
    changes = []
    for entry in reader.indexed(EntryIndex.STATE, base.upto + 1, reverse=True):
        key, value, index = reader.body(entry)
        changes.append((entry.seq, key, value is not None))
        if index is not None:
            holders, chain = index, []
            break
    for seq, key, present in reversed(changes):
        chain.append(seq)
        if present:
            holders[key] = seq
        else:
            holders.pop(key, None)
    return StateIndex(reader.upto, holders, chain)


def read_change(reader: Reader, entry: Entry) -> tuple[str, bool, Any]:
    """The entry's key, whether it sets rather than deletes it, and the value."""
    key, value, _ = reader.body(entry)
    return key, value is not None, None if value is None else reader.value(entry, value)


def read_values(reader: Reader, index: StateIndex) -> dict[str, Any]:
    entries = {entry.seq: entry for entry in reader.pick(index.holders.values())}
    return {key: read_change(reader, entries[seq])[2] for key, seq in index.holders.items()}


def draft_changes(index: StateIndex, changes: Changes) -> list[Draft]:
    # Spacing the indexes by their own size keeps growth linear however many keys there are.
    due = len(index.chain) >= max(_CHANGES_BETWEEN_INDEXES, len(index.holders) // 2)
    return [
        Draft(
            Kind.STATE,
            pack([key, value, dict(index.holders) if due and position == 0 else None]),
            EntryIndex.STATE,
        )
        for position, (key, value) in enumerate(changes.items())
    ]
