"""The facts about a session as a whole: whose it is, how long, and where it came from."""

from dataclasses import dataclass
from datetime import datetime

from threadkeep._log.head import Head
from threadkeep._log.writer import Log
from threadkeep._storage import clock


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """One session in a listing."""

    id: str
    user: str | None
    head: int
    created: datetime
    updated: datetime
    parent: str | None
    """The session that it was forked from."""
    app: str | None = None
    private: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionDetails(SessionInfo):
    """What `Session.info` gives: the facts of a listing, and a few that cost more to read."""

    forked_at: int
    """The last entry that it shares with `parent`, or 0."""
    pruned_before: int
    """Pruning has removed the entries before this one, but for those still needed."""
    isolated: bool
    """Whether it shares nothing with other sessions: it is private, or a subagent's."""


def describe(log: Log, head: Head) -> SessionInfo:
    meta = log.meta
    created, updated = clock.to_datetime(meta.created), clock.to_datetime(head.updated)
    return SessionInfo(
        meta.id, meta.user, head.seq, created, updated, meta.parent, meta.app, meta.private
    )
