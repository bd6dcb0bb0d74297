"""The rows of `memories`. A source is one scope."""

from collections.abc import Iterator
from itertools import islice
from typing import Final

from threadkeep._admin import raw_rows
from threadkeep._api.tables.sources import Fields, Output, SourceKind
from threadkeep._log import catalog
from threadkeep._memory.store.records import decode
from threadkeep._memory.store.repository import REVISION, SCOPE, Repository
from threadkeep._namespaces import subnamespaces
from threadkeep._namespaces.namespaces import Namespace, find_namespace
from threadkeep._storage import keys
from threadkeep._storage.database import Database

_BATCH: Final = 100


def _survey(db: Database) -> Iterator[tuple[bytes, bytes]]:
    owners = iter(raw_rows.owners(db))
    while batch := list(islice(owners, _BATCH)):
        pointers = [*filter(None, raw_rows.get_many(db, [(one, keys.NAMESPACE) for one in batch]))]
        # A damaged pointer stands for itself, and is reported when its scope is read.
        places = [(pointer.read(bytes) or pointer.partition, REVISION) for pointer in pointers]
        for pointer, revision in zip(pointers, raw_rows.get_many(db, places), strict=True):
            if revision or pointer.read(bytes) is None:
                yield pointer.partition, pointer.stored + (revision.stored if revision else b"")


def _read(db: Database, owner: bytes, out: Output) -> None:
    if (namespace := find_namespace(db, owner)) is None:
        return
    whose = _whose(namespace)
    out.is_settled = bool(whose)
    for record in Repository(namespace).all():
        if record.expires is not None:
            out.is_settled = False
        first = record.evidence[0]
        fields: Fields = {
            "id": record.id,
            "kind": record.kind,
            "state": record.state,
            "text": record.text,
            "about": record.about,
            "topic": record.topic or None,
            "trust": record.trust,
            "confidence": record.confidence,
            "valid_from": record.valid_from,
            "valid_until": record.valid_until,
            "expires_at": record.expires,
            "updated_at": record.history[-1].at,
            "replaced_by": record.replaced_by,
            "session_id": first.session,
            "seq": first.entries[0] if first.entries else None,
        }
        out.row("memories", whose | fields)


def _whose(namespace: Namespace) -> Fields:
    db = namespace.db
    if label := subnamespaces.read_label(db, namespace.partition):
        return {"user_id": label.get("scope"), "scope": label.get("memory_store")}
    if stored := db.get(namespace.partition, SCOPE):
        name, shared, app = decode(stored, tuple[str, bool, str | None])
        return {"scope": name} if shared else {"user_id": name, "app": app}
    # In format 1, only a user's sessions hold their name.
    for key, _ in db.scan(namespace.owner, keys.MEMBER):
        for log, _ in catalog.load(db, [key]):
            if log.meta.home == namespace.owner:
                return {"user_id": log.meta.user, "app": log.meta.app}
    return {}


MEMORIES: Final = SourceKind("m", ("memories",), _survey, _read)
