"""Rows of an adapter's own that belong to a user. This is part of the stored format.

They live in a sub-namespace of their user's, with a search index of its own, so that they never mix
with memories, and erasing the user purges them.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, Final, NamedTuple

from msgspec.msgpack import encode as encode_plain

from threadkeep._api.internals import resources_of
from threadkeep._api.resources import Resources
from threadkeep._api.store import Store
from threadkeep._errors import CorruptionError, InputError
from threadkeep._jobs import queue
from threadkeep._namespaces import subnamespaces
from threadkeep._namespaces.namespaces import ErasedError, Namespace
from threadkeep._search.index import documents
from threadkeep._search.query import Match, Query
from threadkeep._search.search import EMBED_JOB, Search
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import Database, attempts, damaged
from threadkeep._storage.port import Delete, Operation, Put
from threadkeep.integrations.adapter._rows import placement_of

Labels = tuple[str, ...]

ITEMS: Final = b"g"
CACHE: Final = b"c"

# Each of these follows ITEMS or CACHE.
_ITEM: Final = b"i"  # + the row's id
_STAMP: Final = b"s"  # + the row's id; its place in the two lists, small enough for a condition
_ORDER: Final = b"o"  # + the namespace's path + the time of its first write + the row's id
_EXPIRY: Final = b"x"  # + time + the row's id

_LABELS_IN_A_PATH = 16
_ID_BYTES = 16
_ORDER_BYTES = 200
_PAGE = 16
_SWEPT_AT_A_WRITE = 2
_LAST_TIME = 2**57  # microseconds, within what a datetime holds
_MICROSECOND = timedelta(microseconds=1)
_LONGEST_WAIT = 10  # seconds for another worker's vectors; without them, words still match


class UserRow(NamedTuple):
    """A value under a key, in a namespace of labels such as `("notes", "work")`."""

    namespace: tuple[str, ...]
    key: str
    value: Any
    created: datetime
    updated: datetime
    ttl: timedelta | None


class _Stamp(NamedTuple):
    """What a write to a row is conditional on. Times are microseconds."""

    order: bytes
    created: int
    updated: int
    expires: int | None
    indexed: bool


def subnamespace_of(db: Database, adapter: str, user: str | None) -> subnamespaces.Subnamespace:
    holder = placement_of(adapter).holder
    return subnamespaces.Subnamespace(
        db, holder, holder + b"-" if user is None else keys.user(user)
    )


class UserRows:
    """The rows that an adapter keeps for one user, or for nobody. Get them from `open` or `find`.

    They are erased and exported with the user. An expired row is out of sight at once, and
    `Store.prune` removes it. `cache=True` gives a second set, for what can be made again. Every
    method blocks, and each write is atomic.
    """

    def __init__(self, home: Namespace, root: bytes, resources: Resources | None = None) -> None:
        self._home = home
        self._root = root
        self._resources = resources  # export and pruning have none, and neither write nor search

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserRows) and self._at(b"") == other._at(b"")

    @classmethod
    def open(
        cls, store: Store, adapter: str, user: str | None, *, cache: bool = False
    ) -> "UserRows":
        """The user's rows, ready for a write. Open them before reading what will go into them."""
        for _ in attempts(f"the rows of {adapter}"):
            if rows := cls.find(store, adapter, user, cache=cache):
                return rows
            subnamespace_of(resources_of(store).db, adapter, user).start({"holder": adapter}, ())
        raise AssertionError("attempts() ends by raising")

    @classmethod
    def find(
        cls, store: Store, adapter: str, user: str | None, *, cache: bool = False
    ) -> "UserRows | None":
        """The user's rows, or None if they were never opened. It writes nothing."""
        resources = resources_of(store)
        home = subnamespace_of(resources.db, adapter, user).find()
        return cls(home, CACHE if cache else ITEMS, resources) if home else None

    @classmethod
    def of_everyone(
        cls, store: Store, adapter: str, *, cache: bool = False
    ) -> Iterator["UserRows"]:
        """The rows of each user who has any, and those of nobody."""
        resources = resources_of(store)
        for listed in subnamespaces.of_holder(resources.db, placement_of(adapter).holder):
            if home := listed.find():
                yield cls(home, CACHE if cache else ITEMS, resources)

    def get(self, *places: tuple[Sequence[str], str]) -> list[UserRow | None]:
        """The row at each (namespace, key), or None."""
        return self._get([_id(namespace, key) for namespace, key in places])

    def put(
        self,
        namespace: Sequence[str],
        key: str,
        value: Any,
        *,
        text: str = "",
        ttl: timedelta | float | None = None,
    ) -> None:
        """Store plain data, which `search` finds by `text`. A row that is replaced keeps its place.

        It raises NotFoundError, and writes nothing, if the user was erased since `open`.
        """
        id, labels, now = _id(namespace, key), tuple(namespace), clock.now()
        lifetime = None if ttl is None else clock.read_duration(ttl, "ttl")
        for _ in attempts("a row"):
            stored, old = self._stamp(id)
            created = old.created if old and _lives(old.expires) else now
            order = _path(labels, whole=True) + keys.number(created) + id
            new = _Stamp(order, created, now, _expiry(now, lifetime), bool(text))
            row = compress(_encode([[*labels], key, value, created, now, lifetime]))
            operations = [*self._restamp(id, stored, new, labels), Put(*self._at(_ITEM + id), row)]
            if text:
                document = documents.Document(id.hex(), _kind(labels), text, now)
                operations += documents.put(self._home, document)
                operations += self._search.embedding_operations(self._home)
            if self._home.commit(operations):
                break
        if lifetime is not None:
            self._sweep(_SWEPT_AT_A_WRITE)
        if text and self._resources and self.finds_by_meaning:
            self._resources.jobs_were_queued()

    def refresh(self, row: UserRow) -> None:
        """Start the row's time to live anew, unless it has been written since it was read."""
        if row.ttl is None:
            return
        stored, old = self._stamp(id := _id(row.namespace, row.key))
        if old and clock.to_datetime(old.updated) == row.updated:
            new = old._replace(expires=_expiry(clock.now(), row.ttl // _MICROSECOND))
            with suppress(ErasedError):
                self._home.commit(self._restamp(id, stored, new, row.namespace))

    def remove(self, namespace: Sequence[str], key: str) -> None:
        """Remove the row, if there is one."""
        self._remove(_id(namespace, key))

    def remove_expired(self) -> int:
        """Take the expired rows out of storage and out of the index, and return how many."""
        if removed := self._sweep():
            with suppress(ErasedError):
                self._search.catch_up(self._home.owner)
        return removed

    def clear(self, namespace: Sequence[str] | None = None) -> None:
        """Remove the rows of exactly this namespace, or all. It is not atomic."""
        path = b"" if namespace is None else _path(namespace, whole=True)
        for key, _ in self._scan(_ORDER + path):
            self._remove(key[-_ID_BYTES:])

    def namespaces(self, prefix: Sequence[str] = ()) -> Iterator[tuple[tuple[str, ...], datetime]]:
        """Each namespace that starts with `prefix`, and when its oldest row was first written."""
        start, last, repeats = _path(prefix), None, 0
        rows = self._scan(_ORDER + start)
        while row := next(rows, None):
            namespace, created, expires = _read_listing(row[1])
            if not (start + row[0]).startswith(_path(namespace, whole=True)):
                raise damaged("An adapter's row is listed under another namespace")
            if namespace != last and _lives(expires):
                last, repeats = namespace, 0
                if namespace[: len(prefix)] == tuple(prefix):
                    yield namespace, clock.to_datetime(created)
            elif namespace == last and (repeats := repeats + 1) == _PAGE:  # skip over a large one
                low = _path(namespace, whole=True)[len(start) :] + b"\xff"
                rows = self._scan(_ORDER + start, low, high=b"\xff")

    def within(self, namespace: Sequence[str]) -> Iterator[UserRow]:
        """The rows of exactly this namespace, in the order of their first writes, read lazily."""
        rows = self._scan(_ORDER + _path(namespace, whole=True))
        while ids := [key[-_ID_BYTES:] for key, _ in islice(rows, _PAGE)]:
            yield from filter(None, self._get(ids))

    def stored(self) -> list[UserRow]:
        """Every row, the oldest first, with the expired ones that have not been removed yet."""
        return sorted((_read_row(row) for _, row in self._scan(_ITEM)), key=lambda row: row.created)

    @property
    def finds_by_meaning(self) -> bool:
        """Whether the store has an embedder. Without one, `search` matches only words."""
        return bool(self._search.handlers)

    @staticmethod
    def search(
        places: Sequence[tuple["UserRows", Sequence[str]]],
        query: str,
        *,
        limit: int = 10,
        accept: Callable[[UserRow], bool] | None = None,
    ) -> list[tuple["UserRows", UserRow, float]]:
        """The best rows in these (rows, namespace) places of one store, each with its score."""
        homes = {rows._home.owner: rows for rows, _ in places}
        for rows in homes.values():
            rows._finish_embedding()
        found = []

        def take(hit: Match) -> bool:
            rows = homes[hit.owner]
            row = rows._get([bytes.fromhex(hit.document or "")])[0]
            if row is None or (accept and not accept(row)):
                return False
            found.append((rows, row, hit.score))
            return True

        if places:
            kinds = {_kind(namespace) for _, namespace in places}
            places[0][0]._search.find([*homes], Query(query, limit=limit, kinds=kinds, accept=take))
        return found

    @property
    def _search(self) -> Search:
        assert self._resources
        return self._resources.search

    def _finish_embedding(self) -> None:
        """A caller expects to find by meaning what it has just put."""
        if not (self._resources and self.finds_by_meaning):
            return
        slot = queue.JobSlot(self._home.db, EMBED_JOB, self._home.partition)
        deadline = time.monotonic() + _LONGEST_WAIT
        while (job := slot.read()) and not job.error and time.monotonic() < deadline:
            if not self._resources.worker.run_one(slot, job.listed):
                time.sleep(0.01)

    def _get(self, ids: Sequence[bytes]) -> list[UserRow | None]:
        places = [self._at(kind + id) for id in ids for kind in (_ITEM, _STAMP)]
        rows = self._home.db.get_many(places)
        return [
            _read_row(row) if row and stamp and _lives(_read_stamp(stamp).expires) else None
            for row, stamp in zip(rows[::2], rows[1::2], strict=True)
        ]

    def _remove(self, id: bytes, *, only_expired: bool = False) -> bool:
        with suppress(ErasedError):
            for _ in attempts("a row"):
                stored, old = self._stamp(id)
                if old is None or (only_expired and _lives(old.expires)):
                    break
                if self._home.commit([*self._restamp(id, stored), Delete(*self._at(_ITEM + id))]):
                    return True
        return False

    def _sweep(self, most: int | None = None) -> int:
        due = self._scan(_EXPIRY, high=keys.number(clock.now()) + keys.LAST)
        ids = [key[-_ID_BYTES:] for key, _ in islice(due, most)]
        return sum(self._remove(id, only_expired=True) for id in ids)

    def _restamp(
        self, id: bytes, stored: bytes | None, new: _Stamp | None = None, namespace: Labels = ()
    ) -> list[Operation]:
        """The operations that swap the stamp, and with it the listings that it accounts for."""
        place, old = self._at(_STAMP + id), _read_stamp(stored) if stored else None
        swap: Operation = Delete(*place, stored)
        wanted: dict[bytes, bytes] = {}
        if new:
            swap = Put(*place, _encode([*new]), stored)
            wanted = dict.fromkeys(_listings(id, new), keys.PRESENT)
            wanted[_ORDER + new.order] = _encode([[*namespace], new.created, new.expires])
        stale = [key for key in (_listings(id, old) if old else ()) if key not in wanted]
        unindexed = old and old.indexed and not (new and new.indexed)
        return [
            swap,
            *(Put(*self._at(key), value) for key, value in wanted.items()),
            *(Delete(*self._at(key)) for key in stale),
            *(documents.remove(self._home, id.hex()) if unindexed else ()),
        ]

    def _stamp(self, id: bytes) -> tuple[bytes | None, _Stamp | None]:
        stored = self._home.db.get(*self._at(_STAMP + id))
        return stored, _read_stamp(stored) if stored else None

    def _at(self, key: bytes) -> tuple[bytes, bytes]:
        return self._home.partition, self._root + key

    def _scan(
        self, prefix: bytes, low: bytes = b"", high: bytes = keys.LAST
    ) -> Iterator[tuple[bytes, bytes]]:
        return self._home.db.scan(*self._at(prefix), low, high, page=2 * _PAGE)


def _id(namespace: Sequence[str], key: str) -> bytes:
    if isinstance(namespace, str) or not all(isinstance(part, str) for part in (*namespace, key)):
        raise InputError(
            "A row has a tuple of strings for its namespace, and a string for its key."
        )
    return keys.digest("\0".join([*namespace, "", key]))[:_ID_BYTES]


def _kind(namespace: Sequence[str]) -> str:
    """The kind of its rows' search documents, by which a search is narrowed to the namespace."""
    return _id(namespace, "").hex()


def _path(namespace: Sequence[str], *, whole: bool = False) -> bytes:
    """Short at any depth, and a prefix's path starts those of the namespaces below it."""
    path = b"".join(b"\1" + keys.digest(label)[:6] for label in namespace[:_LABELS_IN_A_PATH])
    return path + b"\0" + _id(namespace, "") if whole else path


def _listings(id: bytes, stamp: _Stamp) -> list[bytes]:
    due = [] if stamp.expires is None else [_EXPIRY + keys.number(stamp.expires) + id]
    return [_ORDER + stamp.order, *due]


def _expiry(start: int, ttl: int | None) -> int | None:
    return None if ttl is None else min(start + ttl, _LAST_TIME - 1)


def _lives(expires: int | None) -> bool:
    return expires is None or clock.now() < expires


def _encode(value: Any) -> bytes:
    """`pack` is slow, and is needed only for what MessagePack alone would not give back."""
    with suppress(TypeError, ValueError, OverflowError, RecursionError, CorruptionError):
        if unpack(data := encode_plain(value)) == value:
            return data
    return pack(value, "row", inline=True).data


def _read_row(stored: bytes) -> UserRow:
    match unpack(expand(stored)):
        case [labels, str(key), value, created, updated, None | int() as ttl] if _is_namespace(
            labels
        ) and _are_times(created, updated, ttl or 0):
            times = clock.to_datetime(created), clock.to_datetime(updated)
            lifetime = None if ttl is None else ttl * _MICROSECOND
            return UserRow(tuple(labels), key, value, *times, lifetime)
    raise damaged("An adapter's row is malformed")


def _read_stamp(stored: bytes) -> _Stamp:
    match unpack(stored):
        case [bytes(order), created, updated, None | int() as expires, bool(indexed)] if len(
            order
        ) <= _ORDER_BYTES and _are_times(created, updated, expires or 0):
            return _Stamp(order, created, updated, expires, indexed)
    raise damaged("The stamp of an adapter's row is malformed")


def _read_listing(stored: bytes) -> tuple[Labels, int, int | None]:
    match unpack(stored):
        case [labels, int(created), None | int() as expires] if _is_namespace(labels):
            return tuple(labels), created, expires
    raise damaged("The listing of an adapter's row is malformed")


def _is_namespace(labels: Any) -> bool:
    return type(labels) is list and set(map(type, labels)) <= {str}


def _are_times(*times: Any) -> bool:
    return all(type(time) is int and 0 <= time < _LAST_TIME for time in times)
