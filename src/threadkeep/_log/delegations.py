"""The links between a session and the sessions in which its subagents work.

Each end records the other's log, since an id can be used again once its session is deleted.
"""

from collections.abc import Iterator

from threadkeep._log import catalog
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._storage.codec import pack
from threadkeep._storage.database import Database


def draft_parent(parent: Log) -> Draft:
    """A child's first entry."""
    return _draft({"parent": parent.meta.id, "log": parent.key.hex()})


def draft_child(child: Log) -> Draft:
    return _draft({"child": child.meta.id, "log": child.key.hex()})


def parent_of(db: Database, reader: Reader) -> Log | None:
    """Find the session that delegated to this one, unless that has been deleted."""
    key = _parent_key(reader)
    return None if key is None else _live(db, key)


def is_private(reader: Reader) -> bool:
    """Whether the session shares nothing with others: it was started so, or is a subagent's."""
    return reader.meta.private or is_subagent(reader)


def is_subagent(reader: Reader) -> bool:
    return _parent_key(reader) is not None


def children(log: Log) -> list[Log]:
    """List the sessions that this one delegated to, oldest first, inherited ones included."""

    def read(reader: Reader) -> list[bytes]:
        bodies = map(reader.body, reader.indexed(EntryIndex.DELEGATION))
        return [bytes.fromhex(body["log"]) for body in bodies if "child" in body]

    return [child for key in log.read(read) if (child := _live(log.db, key))]


def own_child(log: Log, key: bytes | None) -> Log | None:
    """The child, unless it was deleted or works for the session that this one was forked from."""
    child = None if key is None else _live(log.db, key)
    return child if child and child.read(_parent_key) == log.key else None


def descendants(log: Log) -> Iterator[Log]:
    """List the subagents' sessions at all depths, newest first. A fork lacks its origin's."""
    for child in reversed(children(log)):
        if child.read(_parent_key) == log.key:
            yield child
            yield from descendants(child)


def _parent_key(reader: Reader) -> bytes | None:
    first = next(reader.indexed(EntryIndex.DELEGATION), None)
    body = reader.body(first) if first else {}
    return bytes.fromhex(body["log"]) if "parent" in body else None


def _live(db: Database, key: bytes) -> Log | None:
    return next((log for log, head in catalog.load(db, [key]) if not head.deleted), None)


def _draft(body: dict[str, str]) -> Draft:
    return Draft(Kind.DELEGATION, pack(body, inline=True), EntryIndex.DELEGATION)
