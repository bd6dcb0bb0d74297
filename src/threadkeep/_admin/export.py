"""Everything that is stored for one user. A feature with rows of its own adds a line."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Final

from threadkeep._admin import adapter_rows, raw_rows, tokens
from threadkeep._admin.fork_tree import unnamed
from threadkeep._errors import CorruptionError, NotFoundError
from threadkeep._log import catalog, descriptions
from threadkeep._log.calls import ledger, spending
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._memory.store import export as memory
from threadkeep._namespaces import apps, namespaces, subnamespaces
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._search.index import rows as index
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import unpack
from threadkeep._storage.compression import expand
from threadkeep._storage.database import Database, damaged

Json = dict[str, Any]

VERSION: Final = 1
"""Of an export's layout, which may gain fields within one version."""


@dataclass(frozen=True, slots=True)
class Section:
    """One part of an export, and the prefixes of the namespace's rows that it stands for."""

    prefixes: tuple[bytes, ...]
    read: Callable[[Namespace], list[Any]]


SECTIONS: Final[Mapping[str, Section]] = {
    **{name: Section((memory.PREFIX,), read) for name, read in memory.SECTIONS.items()},
}
"""A row that no section stands for is exported all the same, under "other"."""

# Bookkeeping, and indexes of what is exported anyway.
_BOOKKEEPING: Final = (
    *(keys.JOB, index.SUPPRESSED, index.CHANGED, index.OWNER, index.VERSION),
    *(index.MANIFEST, index.SEGMENT, index.VECTORS),
)
_LOG_ACCOUNTED_FOR: Final = (
    *(keys.DESCRIPTION, keys.ENTRY, keys.HEAD, keys.FORK, keys.RETRY, keys.JOB, keys.KEPT),
    *(keys.META, keys.BLOB_USE, keys.CALL, keys.ENTRY_INDEX, keys.GRAPH, keys.BOOKMARKS),
    keys.REWOUND,
)


def export(db: Database, user: str, entries: Callable[[Reader], list[Json]]) -> Json:
    owner = keys.user(catalog.require_id(user, "user"))
    sessions = []
    for key in raw_rows.suffixes(db, owner, keys.MEMBER):
        found = catalog.load(db, [key])
        if not found and raw_rows.get(db, owner, keys.MEMBER + key):
            raise damaged(f"The user's session {unnamed(key)} is missing")
        with suppress(NotFoundError):  # deleted, though its forks may show some of it
            sessions += [_session(log, entries) for log, _ in found]
    sessions.sort(key=lambda session: session["created"])
    elsewhere = (*adapter_rows.rules().exported_holders, keys.APP_PREFIX)
    held = (
        a.find() for a in subnamespaces.of_user(db, owner) if not a.holder.startswith(elsewhere)
    )
    return {
        "version": VERSION,
        "user": user,
        "sessions": sessions,
        **_memory(db, owner),
        "apps": {app: _memory(db, keys.home(owner, app)) for app in apps.of_user(db, owner)},
        **adapter_rows.rules().export_user(db, user),
        "ledger": [
            {"session": row.session, "app": row.app, "seq": call.seq, **_call(call)}
            for _, row in ledger.rows(db, user)
            for call in row.calls
        ],
        "tokens": tokens.exported(db, user),
        "annexes": [_subnamespace(subnamespace) for subnamespace in held if subnamespace],
    }


def _memory(db: Database, home: bytes) -> Json:
    namespace = namespaces.find_namespace(db, home)
    claimed = tuple(prefix for section in SECTIONS.values() for prefix in section.prefixes)
    return {
        **{
            name: section.read(namespace) if namespace else [] for name, section in SECTIONS.items()
        },
        "other": _other(db, namespace.partition, _BOOKKEEPING + claimed) if namespace else [],
    }


def _subnamespace(namespace: Namespace) -> Json:
    """Such as the user's scope in one of the server's Foundry memory stores."""
    known = (*_BOOKKEEPING, subnamespaces.LABEL, index.DOCUMENT, memory.PREFIX)
    label = subnamespaces.read_label(namespace.db, namespace.partition) or {}
    other = _other(namespace.db, namespace.partition, known)
    return {**label, "memories": memory.memories(namespace), "other": other}


def _session(log: Log, entries: Callable[[Reader], list[Json]]) -> Json:
    return {
        "id": log.meta.id,
        "parent": log.meta.parent,
        "app": log.meta.app,
        "private": log.meta.private,
        **asdict(descriptions.read(log)),
        "archived": log.last_seen.archived,
        "created": clock.to_datetime(log.meta.created),
        "entries": log.read(entries),
        "model_calls": [*map(_call, spending.side_calls(log))],
        **adapter_rows.rules().export_session(log),
        "other": _other(log.db, log.key, _LOG_ACCOUNTED_FOR),
    }


def _call(call: ledger.Call) -> Json:
    at = clock.to_datetime(call.at)
    return {"purpose": call.purpose, "model": call.model, "at": at, "usage": call.usage}


def _other(db: Database, partition: bytes, known: Iterable[bytes]) -> list[Json]:
    unknown = (row for row in raw_rows.scan(db, partition) if not row.key.startswith(tuple(known)))
    return [{"key": row.key.hex(), "value": _legible(row.value)} for row in unknown]


def _legible(value: bytes) -> object:
    """As far as the usual encodings go. What is in none of them stays bytes."""
    if len(value) > 1:
        with suppress(CorruptionError):
            value = expand(value)
    try:
        return unpack(value)
    except CorruptionError:
        return value
