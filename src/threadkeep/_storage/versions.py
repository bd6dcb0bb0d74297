"""Whether this release may use a store, and how an older store is brought up to its format.

A backend records the version of its own tables. The version of the rows in them is itself a row,
so a migration is written once, above the port, for every backend. That row is raised first, which
keeps older releases out, and then the steps listed in `_admin/upgrade/` rewrite the rest.
Format 1 has no such row.
"""

from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec.msgpack import decode, encode

from threadkeep._errors import CorruptionError, StorageError, UnavailableError, VersionError
from threadkeep._storage import keys
from threadkeep._storage.database import Database, damaged, newer, retrying, unseal
from threadkeep._storage.port import FORMAT_VERSION, Delete, Put, require_known_format

S = TypeVar("S", bound=msgspec.Struct)
Migrate = Callable[[Database], None]

_FORMAT = keys.SETTINGS, keys.FORMAT
_UPGRADING = keys.SETTINGS, keys.UPGRADING


def require_usable(db: Database) -> bool:
    """Refuse a store in a newer format, or an unfinished copy, where writes would be undone.

    Returns whether the store is wholly in today's format.
    """
    places = [_FORMAT, _UPGRADING, (keys.COPYING, keys.COPY_MARK)]
    stored, upgrading, copying = retrying(lambda: db.backend.get(places))
    version = 1 if stored is None else keys.read_number(unseal(*_FORMAT, stored))
    require_known_format(version, "The store", FORMAT_VERSION)
    if copying is not None:
        raise StorageError(
            "This store holds an unfinished copy of another. Run the same `threadkeep copy` "
            "again to finish it."
        )
    return version == FORMAT_VERSION and upgrading is None


def make_current(db: Database, migrate: Migrate) -> None:
    """Upgrade the store if it needs that. One that cannot be written is upgraded in memory."""
    # An older release that was already running may have started sessions or jobs since the upgrade.
    if require_usable(db) and not _has_format_1_rows(db):
        return
    try:
        _upgrade(db, migrate)
    except (UnavailableError, CorruptionError, VersionError):
        raise
    except StorageError:
        from threadkeep._storage.overlay import Overlay

        real = Database(db.backend)
        db.backend = overlay = Overlay(real.backend)
        _upgrade(db, migrate)
        overlay.before_writing(lambda: _upgrade(real, migrate))


def _has_format_1_rows(db: Database) -> bool:
    emptied = keys.ALL_SESSIONS, keys.QUEUE
    return retrying(lambda: any(db.backend.scan(p, b"\0", keys.LAST, limit=1) for p in emptied))


def _upgrade(db: Database, migrate: Migrate) -> None:
    today = keys.number(FORMAT_VERSION)
    while (stored := db.get(*_FORMAT)) != today:
        require_usable(db)
        db.commit([Put(*_FORMAT, today, stored), Put(*_UPGRADING, keys.PRESENT)])
    # Every process that finds the mark runs every step, so none has to wait for one that died.
    migrate(db)
    if db.get(*_UPGRADING):
        db.commit([Delete(*_UPGRADING)])


def read_whole(data: bytes, kind: type[S]) -> S:
    """Decode a record that commits name in their conditions, so that none of it may be lost."""
    try:
        record = decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise damaged(f"A stored record cannot be read ({error})") from error
    if encode(record) == data:
        return record
    if len(decode(data, type=list[msgspec.Raw])) > len(kind.__struct_fields__):
        raise newer(f"A {kind.__name__.lower()} has a field")
    raise damaged("A stored record is not as it was written")
