"""One scope's memories: reading them, and changing several in one commit.

Every change swaps the scope's revision, so changes behave as if they ran one after another.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Final, TypeVar

import msgspec

from threadkeep._claims.evidence import tidy
from threadkeep._errors import InputError, NotFoundError
from threadkeep._log.catalog import named, require_id
from threadkeep._log.head import Meta
from threadkeep._memory.store import indexes
from threadkeep._memory.store.records import (
    MemoryKind,
    MemoryRecord,
    Place,
    Version,
    decode,
    encode,
)
from threadkeep._memory.store.stored_filter import StoredFilter
from threadkeep._memory.words import is_translation, normal
from threadkeep._namespaces import apps
from threadkeep._namespaces.namespaces import Namespace, find_namespace, open_namespace
from threadkeep._privacy.filter import kinds_masked
from threadkeep._search.index import documents
from threadkeep._search.search import Search
from threadkeep._storage import keys
from threadkeep._storage.database import Database, attempts, damaged
from threadkeep._storage.port import Check, Delete, Operation, Put

T = TypeVar("T")

# Rows in a namespace's partition. This is part of the stored format.
REVISION: Final = b"mv"
SCOPE: Final = b"mu"  # its name, whether it is shared, and its app. Format 1 lacks it.
RECORD: Final = b"mr"  # + id
CURSOR: Final = b"mc"  # + a log; the last entry that was learned from
FORGOTTEN: Final = b"mf"  # + a text's fingerprint; when it was forgotten
INSTRUCTIONS: Final = b"mi"  # + a version's number
FILE: Final = b"mn"  # + digest of a path
OLD_FILE: Final = b"mo"  # + digest of a path + the time that it was deleted or overwritten

SEARCHED: Final[tuple[MemoryKind, ...]] = ("profile", "fact", "summary", "episode")
MOST_CHARS: Final = 10_000
_REVISION_BYTES: Final = 9  # format 1 wrote 8, and kept fewer indexes
_MOST_ENDED: Final = 8
_MOST_OPEN: Final = 32
_ROWS_AT_ONCE: Final = 90


@dataclass(frozen=True, slots=True)
class Services:
    """The parts of a store that memory works with: its database, search and filter."""

    db: Database
    search: Search
    filter: StoredFilter
    queued: Callable[[], None]

    def mask(self, text: str) -> str:
        return self.filter.mask(text)

    def masked(self, record: MemoryRecord) -> MemoryRecord:
        """Mask a memory for a model or a hit, since the filter may have become stricter."""

        def mask(version: Version, text: str) -> str:
            return self.filter.mask_secrets(text) if version.on_purpose else self.mask(text)

        history = tuple(msgspec.structs.replace(v, text=mask(v, v.text)) for v in record.history)
        steps, topic = tuple(map(self.mask, record.steps)), mask(history[0], record.topic)
        return record.changed(history=history, steps=steps, topic=topic)

    def clean(self, text: str) -> str:
        """A text from a conversation or a model, as it may be remembered."""
        return self.mask(tidy(text))

    def without_secrets(self, text: str, place: str) -> str:
        """A text that is remembered on purpose. Only the caller's own patterns are masked."""
        masked = self.filter.mask_secrets(tidy(text))
        if found := ", ".join(kind for kind in kinds_masked(text, masked) if kind != "custom"):
            raise InputError(
                f"{place} holds a secret ({found}), and memories are sent to models. Nothing was "
                "stored. Leave the secret out, and remember where it is kept instead."
            )
        return masked

    def change(self, namespace: Namespace, work: Callable[["Edit"], T]) -> T:
        """Commit what `work` stages, atomically. It runs again if another change came first."""
        for _ in attempts("a memory scope"):
            edit = Edit(namespace)
            if not edit.is_indexed:
                edit.complete_indexes()
                continue
            result = work(edit)
            if not (operations := edit.operations()):
                return result
            embedding = self.search.embedding_operations(namespace) if edit.indexes else []
            if namespace.commit([*operations, *embedding]):
                if embedding:
                    self.queued()
                return result
        raise AssertionError("attempts() ends by raising")


@dataclass(frozen=True, slots=True)
class Scope:
    """Whose memories are meant: a user's within one app, or a named scope that users share."""

    services: Services
    name: str
    shared: bool = False
    app: str | None = None

    def __post_init__(self) -> None:
        require_id(self.name, "A shared scope's name" if self.shared else "user")
        named(self.app, "app")

    @classmethod
    def of(cls, services: Services, meta: Meta) -> "Scope":
        """The scope of a session that has a user."""
        return cls(services, meta.user or "", app=meta.app)

    @property
    def owner(self) -> bytes:
        if self.shared:
            return keys.shared_scope(self.name)
        return keys.home(keys.user(self.name), self.app)

    @property
    def authors(self) -> tuple[str, ...]:
        """Whose word a caller may store here. A shared scope would outlive a user's erasure."""
        return ("caller",) if self.shared else ("caller", "user")

    def beside(self, shared: Iterable[str]) -> list["Scope"]:
        """This scope, then the named ones."""
        others = (Scope(self.services, name, True) for name in shared_names(shared))
        return list(dict.fromkeys([self, *others]))

    def read(self) -> "Repository":
        """Open the scope for reading. This writes nothing, even if it has never been used."""
        return Repository(find_namespace(self.services.db, self.owner))

    def open(self) -> Namespace:
        namespace = open_namespace(self.services.db, self.owner)
        if self.app is not None:
            # In this order, since an erasure unlists only an app that has no namespace.
            apps.ensure_listed(namespace.db, keys.user(self.name), self.app)
        return namespace

    def change(self, work: Callable[["Edit"], T], namespace: Namespace | None = None) -> T:
        namespace = namespace or self.open()
        if Repository(namespace).row(SCOPE) is None:
            # The owner's partition is named by a hash, and an export of all scopes needs names.
            label = encode([self.name, self.shared, self.app])
            namespace.commit([Put(namespace.partition, SCOPE, label)])
        return self.services.change(namespace, work)


def shared_names(names: Iterable[str]) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"scopes takes a list of names, such as [{names!r:.60}].")
    return [require_id(name, "A shared scope's name") for name in names]


class Repository:
    """Reads a scope, each memory once. An expired memory reads as absent."""

    def __init__(self, namespace: Namespace | None) -> None:
        self._namespace = namespace
        self._stored: dict[str, MemoryRecord | None] = {}
        self._staged: dict[str, MemoryRecord | None] = {}
        self._changed: dict[int, list[str]] = {}

    def row(self, key: bytes) -> bytes | None:
        return self._namespace.db.get(self._namespace.partition, key) if self._namespace else None

    def rows(
        self, prefix: bytes, low: bytes = b"", high: bytes = keys.LAST, *, reverse: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        if namespace := self._namespace:
            yield from namespace.db.scan(namespace.partition, prefix, low, high, reverse=reverse)

    def load(self, ids: Iterable[str]) -> list[MemoryRecord]:
        """Those that exist, expired ones included."""
        ids = list(dict.fromkeys(ids))
        if (namespace := self._namespace) and (new := [id for id in ids if id not in self._stored]):
            values = namespace.db.get_many(
                [(namespace.partition, RECORD + id.encode()) for id in new]
            )
            for id, value in zip(new, values, strict=True):
                self._stored[id] = None if value is None else _record(id, value)
        return [record for id in ids if (record := self._staged.get(id, self._stored.get(id)))]

    def find(self, id: str) -> MemoryRecord | None:
        is_id = isinstance(id, str) and id.isascii() and 0 < len(id) < 64
        return next((r for r in self.load([id] if is_id else []) if not r.expired), None)

    def get(self, id: str) -> MemoryRecord:
        if (record := self.find(id)) is None:
            raise NotFoundError(f"This scope has no memory {id!r:.60}. list() shows those it has.")
        return record

    def all(self, after: str = "") -> Iterator[MemoryRecord]:
        """As stored, the oldest first."""
        for key, value in self.rows(RECORD, after.encode()):
            id = key.decode(errors="replace")
            if id != after and not (record := _record(id, value)).expired:
                yield record

    def standing(self, kind: MemoryKind) -> list[MemoryRecord]:
        """The profile or the procedures in force, the oldest first."""
        return self._listed(indexes.of_kind(kind))

    def few_facts(self, most: int) -> list[MemoryRecord]:
        """The current facts, the oldest first, or none if there are more than `most`."""
        prefix = indexes.of_kind("fact")
        ids = [key.decode() for key in islice(self._keys(prefix), most + 1)]
        return self._under(prefix, ids) if len(ids) <= most else []

    def proposed(self) -> list[MemoryRecord]:
        return self._listed(indexes.of_kind("proposed"))

    def saying(self, text: str, since: int) -> list[MemoryRecord]:
        return self._around(indexes.BY_TEXT + self.fingerprint(text), since)

    def on_topic(self, about: str, topic: str, since: int | None = None) -> list[MemoryRecord]:
        """Those that have not ended, and the first few to end from `since` on."""
        prefix = indexes.BY_TOPIC + self.fingerprint(about, topic)
        return self._around(prefix, since) if topic else []

    def citing(self, places: set[Place]) -> list[MemoryRecord]:
        """The memories that were learned from any of these messages."""
        prefixes = {indexes.WIDESPREAD, *map(indexes.of_place, places)} if places else ()
        ids = {key.decode() for prefix in prefixes for key in self._keys(prefix)}
        return [r for r in self.load(sorted(ids)) if r.places & places and not r.expired]

    def last_changed(self, most: int) -> list[str]:
        """The ids of the memories last retired or corrected, and of the last rules learned."""
        if most not in self._changed:
            found = islice(self._keys(indexes.CHANGED, reverse=True), most)
            self._changed[most] = [key[len(indexes.OPEN) :].decode() for key in found]
        return self._changed[most]

    @cached_property
    def revision(self) -> bytes | None:
        return self.row(REVISION)

    @property
    def is_indexed(self) -> bool:
        """False from a write in format 1 until the next change. All memories are read meanwhile."""
        return self.revision is None or len(self.revision) == _REVISION_BYTES

    def fingerprint(self, *texts: str) -> bytes:
        """Salted by the namespace, so that equal texts of two scopes cannot be matched."""
        salt = self._namespace.partition.hex() if self._namespace else ""
        return keys.digest("\0".join([salt, *map(normal, texts)]))[:12]

    def _listed(self, prefix: bytes) -> list[MemoryRecord]:
        return self._under(prefix, (key.decode() for key in self._keys(prefix)))

    def _around(self, prefix: bytes, since: int | None) -> list[MemoryRecord]:
        found = [*islice(self._keys(prefix, indexes.OPEN, reverse=True), _MOST_OPEN)]
        if since is not None:
            found += islice(self._keys(prefix, indexes.moment(since)), _MOST_ENDED)
        return self._under(prefix, (key[len(indexes.OPEN) :].decode() for key in found))

    def _under(self, prefix: bytes, ids: Iterable[str]) -> list[MemoryRecord]:
        return [
            record
            for record in self.load(sorted({*ids, *self._staged}))
            if not record.expired and any(k.startswith(prefix) for k in self._index_keys(record))
        ]

    def _keys(self, prefix: bytes, low: bytes = b"", *, reverse: bool = False) -> Iterator[bytes]:
        # Every format lists the standing kinds, which spares a request the read of the revision.
        if prefix in map(indexes.of_kind, indexes.STANDING) or self.is_indexed:
            return (key for key, _ in self.rows(prefix, low, reverse=reverse))
        found = (key for key in self._all_index_keys if key.startswith(prefix))
        return iter(sorted((k[len(prefix) :] for k in found if k >= prefix + low), reverse=reverse))

    @cached_property
    def _all_index_keys(self) -> set[bytes]:
        records = (_record(key.decode(errors="replace"), row) for key, row in self.rows(RECORD))
        return {key for record in records for key in self._index_keys(record)}

    def _index_keys(self, record: MemoryRecord | None) -> set[bytes]:
        return indexes.rows(record, self.fingerprint)


class Edit(Repository):
    """Staged changes to a scope, for one commit. All reads but `all`, `row` and `rows` see them."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace)
        self.namespace = namespace
        self._revision = self.revision  # read first, so that it vouches for all later reads
        self._rows: dict[bytes, bytes | None] = {}
        self._others: list[Operation] = []

    def complete_indexes(self) -> None:
        """Bring a scope of format 1 up to date. It stops if another change comes first."""
        home = self.namespace.partition
        old = [prefix + key for prefix in indexes.OF_FORMAT_1 for key, _ in self.rows(prefix)]
        todo: list[Operation] = [Put(home, key, keys.PRESENT) for key in self._all_index_keys]
        todo += [Delete(home, key) for key in old]
        for start in range(0, len(todo), _ROWS_AT_ONCE):
            unchanged = Check(home, REVISION, self._revision)
            if not self.namespace.commit([unchanged, *todo[start : start + _ROWS_AT_ONCE]]):
                return
        self.namespace.commit([self._next_revision()])

    def _next_revision(self) -> Put:
        return Put(self.namespace.partition, REVISION, os.urandom(_REVISION_BYTES), self._revision)

    def put(self, record: MemoryRecord) -> MemoryRecord:
        self.load([record.id])
        self._staged[record.id] = record
        return record

    def remove(self, id: str) -> None:
        self.load([id])
        self._staged[id] = None

    def put_row(self, key: bytes, value: bytes | None) -> None:
        self._rows[key] = value

    def also(self, operations: Iterable[Operation]) -> None:
        self._others += operations

    @property
    def indexes(self) -> bool:
        return any(record and record.kind in SEARCHED for record in self._staged.values())

    def operations(self) -> list[Operation]:
        rows, others = dict(self._rows), list(self._others)
        for id, new in self._staged.items():
            if (old := self._stored[id]) == new:
                continue
            rows[RECORD + id.encode()] = None if new is None else encode(new)
            was, now = self._index_keys(old), self._index_keys(new)
            rows |= dict.fromkeys(was - now) | dict.fromkeys(now - was, keys.PRESENT)
            if (document := _document(new)) != _document(old):
                others += (
                    documents.put(self.namespace, document)
                    if document
                    else documents.remove(self.namespace, _DOCUMENT_ID + id)
                )
        if not rows and not others:
            return []
        home = self.namespace.partition
        return [
            self._next_revision(),
            *(Delete(home, k) if v is None else Put(home, k, v) for k, v in rows.items()),
            *others,
        ]


_DOCUMENT_ID: Final = "memory:"


def _record(id: str, stored: bytes) -> MemoryRecord:
    if (record := decode(stored, MemoryRecord)).id != id:
        raise damaged(f"The row of memory {id} holds another")
    return record


def memory_id(document: str) -> str:
    return document.removeprefix(_DOCUMENT_ID)


def _document(record: MemoryRecord | None) -> documents.Document | None:
    if record is None or record.kind not in SEARCHED:
        return None
    # The quote lets a question in the user's language find a memory written in another.
    quotes = [] if record.was_corrected else [evidence.quote for evidence in record.evidence[:3]]
    quotes = [quote for quote in quotes if is_translation(record.text, quote)]
    subject = [record.topic, record.about if record.about != "user" else ""]
    cues = ", ".join(record.cues)
    text = "\n".join(filter(None, dict.fromkeys([record.text, *subject, *quotes, cues])))
    first = record.evidence[0]
    return documents.Document(
        _DOCUMENT_ID + record.id,
        record.kind,
        text,
        first.at,
        first.offset,
        record.valid_from,
        record.valid_until,
        record.expires,
    )
