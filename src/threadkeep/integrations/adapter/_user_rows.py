"""The rows of a graph's store and node cache. This is part of the stored format.

They live in an annex: a second space of their user, with a search index of its own, so that they
never mix with memories. Values are trees of plain data, and nothing here needs LangGraph.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final, NamedTuple
from urllib.parse import quote, unquote

from threadkeep._namespaces import subnamespaces
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._plain import Json
from threadkeep._search.index import documents
from threadkeep._search.search import Search
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import unpack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import Database, attempts, damaged
from threadkeep._storage.port import Delete, Operation, Put
from threadkeep.integrations._langgraph_rows.trees import encode, is_tree

ItemPath = tuple[str, ...]

STORE: Final = b"g"
CACHE: Final = b"c"
HOLDER: Final = b"G"
"""The partition that lists these annexes."""
_NOBODY: Final = HOLDER + b"-"  # stands for the user of what is tied to none

# Each of these follows STORE or CACHE.
_ITEM: Final = b"i"  # + the item's id
_STAMP: Final = b"s"  # + the item's id; its place in the two lists, small enough for a condition
_ORDER: Final = b"o"  # + the namespace's path + the time of its first write + the item's id
_EXPIRY: Final = b"x"  # + time + the item's id

_APP: Final = ".app:"  # + an app's name: a first label that LangGraph would refuse for its period

_LABELS_IN_A_PATH = 16
_ID_BYTES = 16
_ORDER_BYTES = 200
_PAGE = 16
_SWEPT_AT_A_WRITE = 2
_LAST_TIME = 2**57  # microseconds, within what a datetime holds


class Item(NamedTuple):
    """Times are microseconds."""

    namespace: ItemPath
    key: str
    value: Any
    created: int
    updated: int
    ttl: int | None = None


class Stamp(NamedTuple):
    order: bytes
    created: int
    updated: int
    expires: int | None
    indexed: bool


class Listed(NamedTuple):
    """A namespace, and when the oldest of its items was first written."""

    created: int
    namespace: ItemPath


def in_app(app: str | None, namespace: Sequence[str]) -> ItemPath:
    """The namespace as it is stored, which keeps each app's items apart."""
    lead = () if app is None else (_APP + quote(app, errors="surrogatepass"),)
    return (*lead, *namespace)


def split_app(stored: ItemPath) -> tuple[str | None, ItemPath]:
    """The app and the namespace that `in_app` was given."""
    if not (stored and stored[0].startswith(_APP)):
        return None, stored
    return unquote(stored[0].removeprefix(_APP), errors="surrogatepass"), stored[1:]


def item_id(namespace: ItemPath, key: str) -> bytes:
    return keys.digest("\0".join([*namespace, "", key]))[:_ID_BYTES]


def kind_of(namespace: ItemPath) -> str:
    """Of its items' documents, by which a search is narrowed to it."""
    return item_id(namespace, "").hex()


def find_subnamespace(db: Database, user: str | None) -> Namespace | None:
    return _subnamespace(db, user).find()


def open_subnamespace(db: Database, user: str | None) -> Namespace:
    subnamespace = _subnamespace(db, user)
    for _ in attempts("a graph's store"):
        if space := subnamespace.find():
            return space
        subnamespace.start({"holder": "langgraph"}, ())
    raise AssertionError("attempts() ends by raising")


def all_subnamespaces(db: Database) -> Iterator[Namespace]:
    return filter(
        None, (subnamespace.find() for subnamespace in subnamespaces.of_holder(db, HOLDER))
    )


def _subnamespace(db: Database, user: str | None) -> subnamespaces.Subnamespace:
    return subnamespaces.Subnamespace(db, HOLDER, _NOBODY if user is None else keys.user(user))


@dataclass(frozen=True, slots=True)
class Items:
    """The store's or the cache's items in one annex. An expired item is out of sight at once."""

    space: Namespace
    root: bytes

    def get(self, ids: Sequence[bytes]) -> list[Item | None]:
        places = [self._at(kind + id) for id in ids for kind in (_ITEM, _STAMP)]
        rows = self.space.db.get_many(places)
        return [
            _read_item(item) if item and stamp and _lives(_read_stamp(stamp).expires) else None
            for item, stamp in zip(rows[::2], rows[1::2], strict=True)
        ]

    def put(self, item: Item, text: str = "", search: Search | None = None) -> None:
        """Atomic, with the `text` that it is found by. One that is replaced keeps its place."""
        id = item_id(item.namespace, item.key)
        for _ in attempts("an item"):
            stored, old = self._stamp(id)
            created = old.created if old and _lives(old.expires) else item.created
            order = _path(item.namespace, whole=True) + keys.number(created) + id
            expires = _expiry(item.updated, item.ttl)
            new = Stamp(order, created, item.updated, expires, bool(text))
            operations = self._restamp(id, stored, new, item.namespace)
            operations.append(Put(*self._at(_ITEM + id), _encode(item._replace(created=created))))
            if text:
                document = documents.Document(id.hex(), kind_of(item.namespace), text, item.updated)
                operations += documents.put(self.space, document)
                operations += search.embedding_operations(self.space) if search else ()
            if self.space.commit(operations):
                break
        if item.ttl is not None:
            self.remove_expired(_SWEPT_AT_A_WRITE)

    def refresh(self, item: Item) -> None:
        """Start its time to live anew, unless it has been written since it was read."""
        id = item_id(item.namespace, item.key)
        stored, old = self._stamp(id)
        if item.ttl is not None and old and old.updated == item.updated:
            new = old._replace(expires=_expiry(clock.now(), item.ttl))
            self.space.commit(self._restamp(id, stored, new, item.namespace))

    def remove(self, id: bytes, *, only_expired: bool = False) -> bool:
        for _ in attempts("an item"):
            stored, old = self._stamp(id)
            if old is None or (only_expired and _lives(old.expires)):
                break
            if self.space.commit([*self._restamp(id, stored), Delete(*self._at(_ITEM + id))]):
                return True
        return False

    def remove_expired(self, most: int | None = None) -> int:
        due = self._scan(_EXPIRY, high=keys.number(clock.now()) + keys.LAST)
        ids = [key[-_ID_BYTES:] for key, _ in islice(due, most)]
        return sum(self.remove(id, only_expired=True) for id in ids)

    def clear(self, namespace: ItemPath | None = None) -> None:
        path = b"" if namespace is None else _path(namespace, whole=True)
        for key, _ in self._scan(_ORDER + path):
            self.remove(key[-_ID_BYTES:])

    def namespaces(self, prefix: ItemPath = ()) -> Iterator[Listed]:
        """It skips over a large namespace, and does not read through it."""
        start, last, repeats = _path(prefix), None, 0
        rows = self._scan(_ORDER + start)
        while row := next(rows, None):
            namespace, created, expires = _read_listing(row[1])
            if not (start + row[0]).startswith(_path(namespace, whole=True)):
                raise damaged("An item of a graph's store is listed under another namespace")
            if namespace != last and _lives(expires):
                last, repeats = namespace, 0
                if namespace[: len(prefix)] == prefix:
                    yield Listed(created, namespace)
            elif namespace == last and (repeats := repeats + 1) == _PAGE:
                low = _path(namespace, whole=True)[len(start) :] + b"\xff"
                rows = self._scan(_ORDER + start, low, high=b"\xff")

    def within(self, namespace: ItemPath) -> Iterator[Item]:
        """In the order of their first writes, read lazily."""
        rows = self._scan(_ORDER + _path(namespace, whole=True))
        while ids := [key[-_ID_BYTES:] for key, _ in islice(rows, _PAGE)]:
            yield from filter(None, self.get(ids))

    def exported(self) -> list[Json]:
        """Expired ones too, for as long as they are stored."""
        found = sorted((_read_item(row) for _, row in self._scan(_ITEM)), key=lambda i: i.created)
        return [
            {"namespace": list(namespace), "key": item.key, "value": item.value}
            | ({} if app is None else {"app": app})
            | {"created": clock.to_datetime(item.created)}
            | {"updated": clock.to_datetime(item.updated)}
            for item in found
            for app, namespace in [split_app(item.namespace)]
        ]

    def _restamp(
        self, id: bytes, stored: bytes | None, new: Stamp | None = None, namespace: ItemPath = ()
    ) -> list[Operation]:
        """Swaps the stamp, and with it the rows that it accounts for."""
        place, old = self._at(_STAMP + id), _read_stamp(stored) if stored else None
        swap: Operation = Delete(*place, stored)
        wanted: dict[bytes, bytes] = {}
        if new:
            swap = Put(*place, encode(new), stored)
            wanted = dict.fromkeys(_listings(id, new), keys.PRESENT)
            wanted[_ORDER + new.order] = encode([namespace, new.created, new.expires])
        stale = [key for key in (_listings(id, old) if old else ()) if key not in wanted]
        unindexed = old and old.indexed and not (new and new.indexed)
        return [
            swap,
            *(Put(*self._at(key), value) for key, value in wanted.items()),
            *(Delete(*self._at(key)) for key in stale),
            *(documents.remove(self.space, id.hex()) if unindexed else ()),
        ]

    def _stamp(self, id: bytes) -> tuple[bytes | None, Stamp | None]:
        stored = self.space.db.get(*self._at(_STAMP + id))
        return stored, _read_stamp(stored) if stored else None

    def _at(self, key: bytes) -> tuple[bytes, bytes]:
        return self.space.partition, self.root + key

    def _scan(
        self, prefix: bytes, low: bytes = b"", high: bytes = keys.LAST
    ) -> Iterator[tuple[bytes, bytes]]:
        return self.space.db.scan(*self._at(prefix), low, high, page=2 * _PAGE)


def remove_expired(search: Search, space: Namespace) -> int:
    """Takes expired items and cached results out of storage, and out of the index."""
    removed = sum(Items(space, root).remove_expired() for root in (STORE, CACHE))
    if removed:
        search.catch_up(space.owner)
    return removed


def exported(db: Database, user: str) -> dict[str, list[Json]]:
    space = find_subnamespace(db, user)
    roots = {"graph_store": STORE, "graph_cache": CACHE}
    return {name: Items(space, root).exported() if space else [] for name, root in roots.items()}


def _path(namespace: ItemPath, *, whole: bool = False) -> bytes:
    """Short at any depth, and a prefix's path starts those of the namespaces below it."""
    path = b"".join(b"\1" + keys.digest(label)[:6] for label in namespace[:_LABELS_IN_A_PATH])
    return path + b"\0" + item_id(namespace, "") if whole else path


def _listings(id: bytes, stamp: Stamp) -> list[bytes]:
    due = [] if stamp.expires is None else [_EXPIRY + keys.number(stamp.expires) + id]
    return [_ORDER + stamp.order, *due]


def _expiry(start: int, ttl: int | None) -> int | None:
    return None if ttl is None else min(start + ttl, _LAST_TIME - 1)


def _lives(expires: int | None) -> bool:
    return expires is None or clock.now() < expires


def _encode(item: Item) -> bytes:
    return compress(encode(item))


def _read_item(stored: bytes) -> Item:
    match unpack(expand(stored)):
        case [labels, str(key), value, created, updated, None | int() as ttl] if (
            _is_namespace(labels)
            and _are_times(created, updated)
            and (ttl or 0) >= 0
            and is_tree(value, linked=False)
        ):
            return Item(tuple(labels), key, value, created, updated, ttl)
    raise damaged("An item of a graph's store or cache is malformed")


def _read_stamp(stored: bytes) -> Stamp:
    match unpack(stored):
        case [bytes(order), created, updated, None | int() as expires, bool(indexed)] if len(
            order
        ) <= _ORDER_BYTES and _are_times(created, updated, expires or 0):
            return Stamp(order, created, updated, expires, indexed)
    raise damaged("The stamp of an item of a graph's store or cache is malformed")


def _read_listing(stored: bytes) -> tuple[ItemPath, int, int | None]:
    match unpack(stored):
        case [labels, int(created), None | int() as expires] if _is_namespace(labels):
            return tuple(labels), created, expires
    raise damaged("The listing of an item of a graph's store or cache is malformed")


def _is_namespace(labels: Any) -> bool:
    return type(labels) is list and set(map(type, labels)) <= {str}


def _are_times(*times: Any) -> bool:
    return all(type(time) is int and 0 <= time < _LAST_TIME for time in times)
