"""The facts about a session as a whole: whose it is, how long, and where it came from."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from threadkeep._log import descriptions
from threadkeep._log.catalog import Listed
from threadkeep._log.descriptions import Description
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
    title: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    archived: bool = False
    subagent: bool = False
    """Whether another session handed it its task."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionDetails(SessionInfo):
    """What `Session.info` gives: the facts of a listing, and a few that cost more to read."""

    forked_at: int
    """The last entry that it shares with `parent`, or 0."""
    pruned_before: int
    """Pruning has removed the entries before this one, but for those still needed."""
    isolated: bool
    """Whether it shares nothing with other sessions: it is private, or a subagent's."""


def describe_listed(listed: Listed) -> SessionInfo:
    return describe(listed.log, listed.head, Description.decode(listed.description))


def describe(log: Log, head: Head, described: Description | None = None) -> SessionInfo:
    meta, described = log.meta, described or descriptions.read(log)
    created, updated = clock.to_datetime(meta.created), clock.to_datetime(head.updated)
    return SessionInfo(
        id=meta.id,
        user=meta.user,
        head=head.seq,
        created=created,
        updated=updated,
        parent=meta.parent,
        app=meta.app,
        private=meta.private,
        title=described.title,
        metadata=described.metadata,
        archived=head.archived,
        subagent=head.is_subagent,
    )
