"""Tells which of a log's entries are model calls' responses, and what each was asked under."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import msgspec

from threadkeep._log import edits
from threadkeep._log.calls.ledger import REPLY, Call
from threadkeep._log.entries import Draft, Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record, may_be_response
from threadkeep._models.pricing import all_cached, cost_of, without_cache
from threadkeep._models.profile import ModelProfile
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Usage
from threadkeep._providers.registry import format_named
from threadkeep._storage.codec import unpack


class Asked(NamedTuple):
    """What bears on the price of a request's reply."""

    format: Format
    model: ModelProfile | None
    cache: object  # the policy's setting
    moved_by: tuple[str, int] | None = None
    cache_minutes: int | None = None

    @property
    def long_cache(self) -> bool:
        return self.cache == "long" and self.format.long_cache_costs_more


def cache_minutes(format: Format, cache: object, markers: object, long: object) -> int | None:
    """The cache's lifetime, or None where the provider keeps it for as long as it sees fit.

    `markers` and `long` are whether the model takes cache markers, and long-lived ones.
    """
    if not markers:
        return None
    if cache == "off":
        return 0
    usual, longer = (5, 60) if format.strict_turns else (30, 12 * 60)
    return longer if cache == "long" and long else usual


def priced(call: Call, model: ModelProfile | None) -> Call:
    """Fix the cost of a call whose caller gave prices, since no later reader will know them."""
    if model is None or model.prices is None:
        return call
    usage = call.usage
    cost = cost_of(model, usage, long_cache=call.long_cache)
    plain = cost_of(model, without_cache(usage))
    if cost is None or plain is None:
        return call
    uncached = cost - (cost_of(model, all_cached(usage)) or 0.0)
    return msgspec.structs.replace(call, priced=(cost, plain - cost), uncached_cost=uncached)


def may_bring_call(draft: Draft) -> bool:
    """Whether it is a response or replaces a message. Most appends are neither."""
    if draft.kind is Kind.MESSAGE:
        return may_be_response(draft.body.data)
    return draft.kind is Kind.REPLACE and draft.index is EntryIndex.EDITS


def calls_in_drafts(
    reader: Reader, drafts: Sequence[Draft], now: int, asked: Asked | None
) -> list[Call]:
    """The calls behind what is about to be appended. Without `asked`, the log is consulted."""
    calls: list[Call] = []
    request = cache(lambda: asked or _read_asked(reader, reader.latest(EntryIndex.INPUTS)))
    drafted: dict[int, list[Record]] = defaultdict(list)
    for seq, draft in enumerate(drafts, reader.upto + 1):
        if not may_bring_call(draft):
            continue
        read = partial(unpack, load_blob=draft.body.blobs.__getitem__)
        if draft.kind is Kind.MESSAGE:
            target, body = seq, read(draft.body.data)
        else:
            target, packed = read(draft.body.data)
            body = read(packed)
        record = Record.from_body(body)
        if record.usage and not draft.is_repeat:
            stored = _versions(reader, target) if target <= reader.upto else ()
            if _is_new(record, [*drafted[target], *stored]):
                at = draft.at[0] if draft.at else now
                call = _call(record, record.usage, seq, at, request, replaces=target != seq)
                calls.append(msgspec.structs.replace(call, moved_by=None) if calls else call)
        drafted[target].append(record)
    return calls


def calls_in_log(reader: Reader) -> Iterator[Call]:
    """The calls behind every entry that is left, inherited and withdrawn ones included."""
    request: Callable[[], Asked | None] = partial(_read_asked, reader, None)
    for entry in reader.entries():
        if entry.kind is Kind.INPUTS:
            request = cache(partial(_read_asked, reader, entry))
        elif (record := response_in(reader, entry)) and record.usage:
            replaces = entry.kind is Kind.REPLACE
            yield _call(record, record.usage, entry.seq, entry.at, request, replaces=replaces)


def response_in(reader: Reader, entry: Entry) -> Record | None:
    """The response that an entry brings in, unless it only edits one that was counted."""
    is_edit = entry.kind is Kind.REPLACE and entry.index is EntryIndex.EDITS
    if not (is_edit or (entry.kind is Kind.MESSAGE and may_be_response(entry.body))):
        return None
    record = Record.from_body(edits.content(reader, entry))
    if record.usage is None:
        return None
    earlier = _versions(reader.before(entry.seq), edits.target(entry)) if is_edit else []
    return record if _is_new(record, earlier) else None


def _versions(reader: Reader, seq: int) -> list[Record]:
    later = reader.indexed(EntryIndex.EDITS, seq + 1)
    replacements = (one for one in later if one.kind is Kind.REPLACE and edits.target(one) == seq)
    entries = (*reader.pick([seq]), *replacements)
    return [Record.from_body(edits.content(reader, one)) for one in entries]


def _is_new(record: Record, versions: Sequence[Record]) -> bool:
    def identity(one: Record) -> object:
        return one.value.get("id"), one.value.get("ResponseMetadata"), one.usage

    return all(identity(one) != identity(record) for one in versions)


def _call(
    record: Record,
    usage: Usage,
    seq: int,
    at: int,
    request: Callable[[], Asked | None],
    *,
    replaces: bool,
) -> Call:
    answered = record.outcome.model if record.outcome else None
    if (asked := request()) is None or asked.format is not record.format:
        return msgspec.structs.replace(Call.of(REPLY, answered, at, usage), seq=seq)
    # The name that was asked for tells Bedrock's price from the maker's. A replacement, though,
    # may be another model's.
    model = None if replaces and answered else asked.model
    call = msgspec.structs.replace(
        Call.of(REPLY, model.name if model else answered, at, usage),
        seq=seq,
        long_cache=asked.long_cache,
        moved_by=None if replaces else asked.moved_by,
        cache_minutes=asked.cache_minutes,
    )
    return priced(call, model)


def _read_asked(reader: Reader, entry: Entry | None) -> Asked | None:
    if entry is None:
        return None
    inputs = reader.value(entry, reader.body(entry)[1])
    model = ModelProfile(inputs["model"]) if inputs["model"] else None
    format, cache = format_named(inputs["format"]), inputs["settings"].get("cache")
    rules = inputs["rules"]
    minutes = cache_minutes(format, cache, rules.get("cache_markers"), rules.get("cache_long"))
    return Asked(format, model, cache, None, minutes)
