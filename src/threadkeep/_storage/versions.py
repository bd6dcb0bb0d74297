"""Whether this release may use a store, and what it does with rows from a later one.

A backend records the version of its own tables. The version of the rows in them is itself a row,
so a migration is written once, above the port, for every backend. It belongs here: it raises that
row first, which keeps older releases out, and then rewrites the rest. Format 1 has no such row.
"""

from typing import TypeVar

import msgspec
from msgspec.msgpack import decode, encode

from threadkeep._errors import StorageError
from threadkeep._storage import keys
from threadkeep._storage.database import Database, damaged, newer, retrying, unseal
from threadkeep._storage.port import require_known_format

S = TypeVar("S", bound=msgspec.Struct)


def require_usable(db: Database) -> None:
    """Refuse a store in a newer format, or an unfinished copy, where writes would be undone."""
    place = keys.SETTINGS, keys.FORMAT
    version, copying = retrying(lambda: db.backend.get([place, (keys.COPYING, keys.COPY_MARK)]))
    if version is not None:
        require_known_format(keys.read_number(unseal(*place, version)), "The store")
    if copying is not None:
        raise StorageError(
            "This store holds an unfinished copy of another. Run the same `threadkeep copy` "
            "again to finish it."
        )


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
