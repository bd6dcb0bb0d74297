"""A session's entries as callers see them."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from heapq import merge
from itertools import chain, islice
from typing import Any

from threadkeep._api.page import Page
from threadkeep._context.reduction_entry import shown_reduction
from threadkeep._errors import InputError
from threadkeep._log import edits, entries, state
from threadkeep._log.entries import Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.convert import Messages, convert
from threadkeep._messages.record import Record
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Stop, Usage
from threadkeep._storage import clock

_CURSOR = re.compile(r"[1-9][0-9]{0,17}")


@dataclass(frozen=True, slots=True)
class Entry:
    """One entry of a log. `data` depends on `kind`; for a message it is what was appended."""

    seq: int
    kind: str
    at: datetime
    data: Any = field(repr=False)
    target: int | None = None
    """The entry that this one replaces or withdraws."""
    format: str | None = None
    role: str | None = None
    text: str | None = None
    stop: Stop | None = None
    """Why a reply ended, in the same words for every provider. One that was cut off or refused
    says so even if it holds calls. A filter or a guardrail gives "refused"."""
    usage: Usage | None = None
    incomplete: bool = False


def read_entries(
    reader: Reader, start: int, kinds: Collection[str] | None = None
) -> Iterator[Entry]:
    for stored in reader.entries(start) if kinds is None else _of_kinds(reader, start, kinds):
        at = clock.to_datetime(stored.at, stored.offset)
        yield Entry(stored.seq, stored.kind.name.lower(), at, **_details(reader, stored))


def _of_kinds(reader: Reader, start: int, names: Collection[str]) -> Iterator[entries.Entry]:
    known = {kind.name.lower(): kind for kind in Kind}
    if not isinstance(names, Collection) or not all(str(name) in known for name in names):
        raise InputError(f"kinds is {names!r:.60}. Give a list of these: {', '.join(known)}.")
    wanted = {known[name] for name in names}
    found: Iterable[entries.Entry] = reader.entries(start)
    if wanted <= {Kind.PIN, Kind.NOTE, *edits.EDITS}:
        indexes = (entries.EntryIndex.PINS, entries.EntryIndex.EDITS)
        found = merge(*(reader.indexed(one, start) for one in indexes), key=lambda e: e.seq)
    elif wanted == {Kind.INPUTS}:
        found = reader.indexed(entries.EntryIndex.INPUTS, start)
    return (entry for entry in found if entry.kind in wanted)


def _details(reader: Reader, entry: entries.Entry) -> dict[str, Any]:
    if entry.kind is Kind.WITHDRAW:
        return {"data": None, "target": edits.target(entry)}
    if entry.kind is Kind.STATE:
        key, present, value = state.read_change(reader, entry)
        return {"data": {"key": key, "value": value} if present else {"key": key}}
    if entry.kind is Kind.REDUCTION:
        reduction = shown_reduction(reader, entry)
        return {"data": reduction, "text": reduction.get("reason")}
    body = edits.content(reader, entry)
    if entry.kind is Kind.INPUTS:
        return {"data": reader.value(entry, body[1]), "text": body[0]["moved"]}
    if entry.kind not in (Kind.MESSAGE, Kind.PIN, Kind.NOTE, Kind.REPLACE):
        return {"data": body}
    target = edits.target(entry) if entry.kind is Kind.REPLACE else None
    if entry.index is entries.EntryIndex.PINS:
        return {"data": body, "target": target, "text": body["text"]}
    return {"target": target, **_message_details(Record.from_body(body))}


def _message_details(record: Record) -> dict[str, Any]:
    message, outcome = record.message, record.outcome
    return {
        "data": record.value,
        "format": record.format.name,
        "role": message.shown_role,
        "text": message.shown_text,
        "stop": outcome.stop if outcome else None,
        "usage": outcome.usage if outcome else None,
        "incomplete": record.incomplete,
    }


def to_message(reader: Reader, found: edits.Standing) -> Entry:
    at = clock.to_datetime(found.original.at, found.original.offset)
    details = _message_details(Record.from_body(found.body(reader)))
    return Entry(found.original.seq, "message", at, **details)


def read_history(reader: Reader, limit: int | None, cursor: str | None) -> Page[Entry]:
    """The last `limit` messages before the cursor, oldest first. It reads no earlier ones."""
    if cursor is not None and not (isinstance(cursor, str) and _CURSOR.fullmatch(cursor)):
        raise InputError(f"{cursor!r:.60} is not a cursor. Pass the `cursor` of the page before.")
    newest = _newest_first(reader, reader.upto + 1 if cursor is None else int(cursor))
    found = list(islice(newest, limit))
    more = str(found[-1].original.seq) if next(newest, None) else None
    return Page((to_message(reader, one) for one in reversed(found)), more)


def _newest_first(reader: Reader, before: int) -> Iterator[edits.Standing]:
    later = reader.indexed(entries.EntryIndex.EDITS, before)
    last_edits = {edits.target(edit): edit for edit in later}

    def spared() -> Iterator[entries.Entry]:
        below = min(before, reader.head.watermark)
        yield from reversed(reader.pick(seq for seq in reader.kept if seq < below))

    for entry in chain(reader.before(before).backwards(), spared()):
        if entry.kind in edits.EDITS:
            last_edits.setdefault(edits.target(entry), entry)
        elif entry.kind is Kind.MESSAGE:
            version = last_edits.pop(entry.seq, entry)
            if version.kind is not Kind.WITHDRAW:
                yield edits.Standing(entry, version)


def read_records(reader: Reader) -> Iterator[tuple[int, Record]]:
    for found in edits.standing(reader.entries(), Kind.MESSAGE):
        yield found.original.seq, Record.from_body(found.body(reader))


def read_messages(reader: Reader, target: Format | None) -> Messages:
    if target:
        return convert(read_records(reader), target)
    return Messages(item for _, record in read_records(reader) for item in record.items)
