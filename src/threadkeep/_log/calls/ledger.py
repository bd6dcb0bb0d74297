"""The ledger of model calls. It holds no text, and outlives the sessions that made the calls.

The calls of one commit share a row, which is keyed by when it was written. So a report reads only
its own period, and a reader that has seen the ledger up to some time can go on from there. Calls
with times of their own, such as imported ones, are kept apart, since any later row may have one.
A pointer to each row, kept with its user, serves a report on one user or session, and erasure.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Final, NamedTuple

import msgspec

from threadkeep._log.head import Meta
from threadkeep._providers.parts import Usage
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import read_struct
from threadkeep._storage.database import Database, damaged
from threadkeep._storage.port import Operation, Put

REPLY: Final = "reply"

_LAG = 3_600 * clock.SECOND  # how long after its calls a row may be written and still be timely
_OF_REPLIES, _OF_OTHERS = b"r", b"s"
_LOG_BYTES = len(keys.new_log())
_PAGE = 512


class Call(msgspec.Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """One call of a model. It is priced when it is read, unless the caller gave its prices."""

    purpose: str
    model: str | None
    at: int
    tokens: tuple[int, int, int, int]  # input, output, cache reads and cache writes
    seq: int | None = None  # the reply's entry
    rare: dict[str, object] | None = None  # the other fields of its Usage, where they are set
    long_cache: bool = False
    # What moved the prefix since the request before, such as "tools", and at which entry.
    moved_by: tuple[str, int] | None = None
    priced: tuple[float, float] | None = None  # its cost, and what the cache saved
    cache_minutes: int | None = None  # 0 with the cache off, None if the provider does not say
    uncached_cost: float | None = None  # with `priced`: what reading all its input would have saved

    @classmethod
    def of(cls, purpose: str, model: str | None, at: int, usage: Usage) -> "Call":
        rare = {name: value for name, usual in _USUAL if (value := getattr(usage, name)) != usual}
        tokens = usage.input, usage.output, usage.cache_read, usage.cache_write
        return cls(purpose, model, at, tokens, rare=rare or None)

    @property
    def usage(self) -> Usage:
        return Usage(*self.tokens, **(self.rare or {}))  # type: ignore[arg-type]


_USUAL: Final = [
    (name, getattr(Usage(0, 0), name))
    for name in ("cache_write_1h", "extras", "tier", "billed", "unreported")
]


class Row(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Calls, and whose they were. Erasure leaves only the app."""

    session: str | None
    user: str | None
    app: str | None
    calls: Sequence[Call]

    def encode(self) -> bytes:
        # Ids may hold lone surrogates, which MessagePack's strings cannot.
        names = (self.session, self.user, self.app)
        stored = [name and name.encode("utf-8", "surrogatepass") for name in names]
        return msgspec.msgpack.encode([*stored, self.calls])

    @classmethod
    def decode(cls, data: bytes) -> "Row":
        row = read_struct(data, _Stored)
        names = (row.session, row.user, row.app)
        session, user, app = (n.decode("utf-8", "surrogatepass") if n else None for n in names)
        return cls(session, user, app, row.calls)

    def anonymous(self) -> "Row":
        return Row(None, None, self.app, self.calls)


class _Stored(msgspec.Struct, array_like=True, gc=False):
    session: bytes | None
    user: bytes | None
    app: bytes | None
    calls: list[Call]


class Place(NamedTuple):
    """Where a row is. With a call's position in that row, `key` names the call for good."""

    partition: bytes
    key: bytes


def writes(log: bytes, meta: Meta, calls: Sequence[Call], now: int, tag: bytes) -> list[Operation]:
    """Enter calls that are all replies or all not. `tag` tells the log's rows of one time apart."""
    is_timely = all(now - _LAG <= call.at <= now for call in calls)
    latest = max(now, *(call.at for call in calls))
    stamp = (keys.TIMELY if is_timely else keys.BACKDATED) + keys.number(max(latest, 0)) + tag
    row = Row(meta.id or None, meta.user, meta.app, calls)
    entered = Put(keys.ledger(log), stamp + log, row.encode())
    if row.session is None and row.user is None:
        return [entered]
    return [entered, Put(*pointer(entered.key, row), keys.PRESENT)]


def pointer(key: bytes, row: Row) -> tuple[bytes, bytes]:
    stamp, log = key[:-_LOG_BYTES], key[-_LOG_BYTES:]
    kind = _OF_REPLIES if row.calls[0].purpose == REPLY else _OF_OTHERS
    return _holder(log, row.user), keys.CALL + log + kind + stamp


def _holder(log: bytes, user: str | None) -> bytes:
    return log if user is None else keys.user_calls(keys.user(user))


def pointed_at(pointer: bytes) -> tuple[bytes, Place]:
    """The log and the row that a pointer's key, without its prefix, stands for."""
    log, stamp = pointer[:_LOG_BYTES], pointer[_LOG_BYTES + 1 :]
    return log, Place(keys.ledger(log), stamp + log)


def of_session(db: Database, log: bytes, meta: Meta, *, replies: bool = True) -> Iterator[Call]:
    """A session's own calls, which leaves out those that a fork inherited."""
    rows = _own_rows(db, log, meta, b"" if replies else _OF_OTHERS)
    return (call for _, row in rows for call in row.calls)


def corrections(db: Database, log: bytes, meta: Meta, seq: int, usage: Usage) -> list[Operation]:
    """Give the call behind a session's own reply its final usage."""

    def corrected(call: Call) -> Call:
        final = Call.of(call.purpose, call.model, call.at, usage)
        changed = msgspec.structs.replace(call, tokens=final.tokens, rare=final.rare)
        return changed if call.seq == seq else call

    return [
        Put(*place, Row(row.session, row.user, row.app, [*map(corrected, row.calls)]).encode())
        for place, row in _own_rows(db, log, meta, _OF_REPLIES)
        if any(call.seq == seq for call in row.calls)
    ]


def _own_rows(db: Database, log: bytes, meta: Meta, kind: bytes) -> Iterator[tuple[Place, Row]]:
    pointers = db.scan(_holder(log, meta.user), keys.CALL + log + kind)
    return _fetch(db, (pointed_at(log + kind + rest)[1] for rest, _ in pointers))


def replies_before(db: Database, log: bytes, user: str | None, time: int) -> Iterator[Call]:
    """The calls in a log's last rows of replies that were written before this time."""
    for kind in (keys.TIMELY, keys.BACKDATED):
        start, high = log + _OF_REPLIES + kind, keys.number(max(time, 0))
        pointers = db.scan(_holder(log, user), keys.CALL + start, high=high, reverse=True, page=2)
        places = [pointed_at(start + rest)[1] for rest, _ in islice(pointers, 1)]
        yield from (call for _, row in _fetch(db, places) for call in row.calls)


def log_of(place: Place) -> bytes:
    return place.key[-_LOG_BYTES:]


def rows(
    db: Database, user: str | None = None, since: int = 0, until: int | None = None
) -> Iterator[tuple[Place, Row]]:
    """Every row that may have a call in this period, in no order: one user's, or all."""
    low = keys.number(max(since, 0))
    high = keys.LAST if until is None else keys.number(max(until + _LAG, 0))
    ranges = {keys.TIMELY: high, keys.BACKDATED: keys.LAST}
    if user is not None:
        pointers = db.scan(keys.user_calls(keys.user(user)), keys.CALL, page=_PAGE)
        places = (pointed_at(pointer)[1] for pointer, _ in pointers)
        yield from _fetch(db, (one for one in places if low <= one.key[1:] <= ranges[one.key[:1]]))
        return
    for partition in keys.LEDGERS:
        for prefix, end in ranges.items():
            for key, value in db.scan(partition, prefix, low, end, page=_PAGE):
                yield Place(partition, prefix + key), Row.decode(value)


def _fetch(db: Database, places: Iterable[Place]) -> Iterator[tuple[Place, Row]]:
    left = iter(places)
    while batch := list(islice(left, _PAGE)):
        for place, value in zip(batch, db.get_many(batch), strict=True):
            if value is None:
                raise damaged("A row of the ledger of model calls is missing")
            yield place, Row.decode(value)
