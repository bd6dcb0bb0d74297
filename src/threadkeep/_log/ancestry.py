"""Reads the part of a deep fork's ancestry that its own description leaves to its ancestors'."""

from collections.abc import Callable
from dataclasses import replace

from threadkeep._log.head import Meta
from threadkeep._log.reader import session_name
from threadkeep._storage import keys
from threadkeep._storage.database import Database, damaged

Decode = Callable[[bytes], Meta]
"""Whoever reads many forks passes one that caches, since they share their old ancestors."""


def completed(db: Database, log: bytes, meta: Meta, decode: Decode = Meta.decode) -> Meta | None:
    """The description with all its ancestry, or None if its log has been removed meanwhile."""
    while meta.unread:
        oldest, end = meta.ancestry[0]
        stored = db.get(oldest, keys.META)
        if stored is None and db.get(log, keys.HEAD) is None:
            return None
        older = decode(stored) if stored else None
        if older is None or older.depth != meta.unread:
            raise damaged(f"{session_name(meta.id)} has lost the description of an ancestor")
        links = older.ancestry
        if older.base > end:
            links = tuple((ancestor, min(last, end)) for ancestor, last in links)
        meta = replace(meta, ancestry=links + meta.ancestry, unread=older.unread)
    return meta
