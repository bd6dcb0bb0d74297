"""Finds and names sessions for the routes, and keeps what is slow to read in the store's cache.

It reads beneath the public API, which has neither a look-up by reference nor marks. A cache keeps
a mark and not an entry's number, since a failover can give that number to another entry.
"""

import re
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from threadkeep import NotFoundError, Session, Store
from threadkeep._api.internals import log_of, resources_of
from threadkeep._context.inputs import read_inputs
from threadkeep._log import catalog, delegations
from threadkeep._log.entries import EntryIndex
from threadkeep._log.marks import Mark
from threadkeep._log.reader import MissingRowError, PrunedError, Reader
from threadkeep._storage import keys

T = TypeVar("T")

_HANDLE_BYTES = 4000
_BY_DIGEST = re.compile("sha256-([0-9a-f]{64})")
_TAG_CHARS = 16
_MOST_NAMES = 50_000


def reference(session_id: str) -> str:
    """Give the text that stands for an id in a path, where proxies would mangle the id itself."""
    return f"sha256-{keys.digest(session_id).hex()}"


def make_id(user: str | None, key: str | None, purpose: str | Session) -> str:
    """Make a random id, or one that is the same for a key. A fork's purpose is its parent."""
    if key is None:
        return secrets.token_hex(16)
    named = purpose if isinstance(purpose, str) else f"fork {log_of(purpose).key.hex()}"
    parts = (user or "", named, catalog.require_id(key, "key"))
    return keys.digest("".join(keys.digest(part).hex() for part in parts))[:16].hex()


def claimed(id: str, user: str) -> str:
    """Tag the id of a private session as one that the user's own token started.

    The tag is in the id, so that it is stored in the same commit and no fork inherits it. Users
    never choose ids, so it needs no secret.
    """
    return f"{id}-{keys.digest(keys.digest(user).hex() + id).hex()[:_TAG_CHARS]}"


def is_claimed(session: Session) -> bool:
    id, user = session.id, session.user
    return session.private and user is not None and id == claimed(id[: -_TAG_CHARS - 1], user)


class Found(NamedTuple):
    """A session, and its log as it stood when a request found it."""

    session: Session
    reader: Reader

    @property
    def is_isolated(self) -> bool:
        return self.read(delegations.is_private)

    def read(self, work: Callable[[Reader], T]) -> T:
        """Run `work` without reading the head again, unless the log has changed beneath it."""
        with suppress(PrunedError, MissingRowError):
            return work(self.reader)
        return log_of(self.session).read(work)


class RecallGrants(NamedTuple):
    """What any of a session's requests was allowed to recall, up to `mark`."""

    mark: Mark
    scopes: frozenset[str]
    tool_output: bool


@dataclass(slots=True)
class _Cached:
    session: Session
    grants: RecallGrants | None = None
    size: int = _HANDLE_BYTES


class Sessions:
    """The routes' way to a store's sessions. A request reads only a session's new entries."""

    def __init__(self, store: Store) -> None:
        self._resources = resources_of(store)
        self._logs: dict[bytes, bytes] = {}  # by the hash of an id, the log that last had it

    def find(self, ref: str) -> Found | None:
        """Find anyone's session by its id or its reference. A recent one takes a single read."""
        db, digest = self._resources.db, _BY_DIGEST.fullmatch(ref)
        name = keys.name("")[:1] + bytes.fromhex(digest[1]) if digest else keys.name(ref)
        # A log keeps its name until its head says that it is deleted.
        if found := self._live(self._logs.get(name)):
            return found
        if (key := db.get(name, keys.NAME)) is None:
            return None
        if len(self._logs) >= _MOST_NAMES:
            self._logs = {}
        self._logs[name] = key
        if found := self._live(key):
            return found
        for log, head in catalog.load(db, [key]):
            if not head.deleted:
                with self._using(Session(log, self._resources)) as cached:
                    return Found(cached.session, Reader(db, key, log.meta, head, trail=log.trail))
        return None

    def _live(self, key: bytes | None) -> Found | None:
        if key and (cached := self._resources.sessions.find(key, _Cached)):
            with suppress(NotFoundError):
                return Found(cached.session, log_of(cached.session).reader())
        return None

    def _using(self, session: Session) -> AbstractContextManager[_Cached]:
        return self._resources.sessions.using(log_of(session), _Cached, lambda: _Cached(session))

    def recall_grants(self, found: Found) -> RecallGrants:
        def read(reader: Reader) -> RecallGrants:
            known = cached.grants
            if known is None or not reader.holds(known.mark):
                known = RecallGrants(reader.mark._replace(seq=0), frozenset(), False)
            new = reader.indexed(EntryIndex.INPUTS, known.mark.seq + 1)
            policies = [read_inputs(reader, entry).settings for entry in new]
            return RecallGrants(
                reader.mark,
                known.scopes.union(*(one.get("scopes", ()) for one in policies)),
                known.tool_output or any(one.get("recall_tool_output") for one in policies),
            )

        with self._using(found.session) as cached:
            cached.grants = grants = found.read(read)
        return grants
