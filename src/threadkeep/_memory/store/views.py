"""Memories as callers see them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

from threadkeep._memory.store.records import Action, MemoryKind, MemoryRecord, State, Trust
from threadkeep._memory.store.repository import Scope
from threadkeep._providers.parts import Usage
from threadkeep._storage.clock import to_datetime


@dataclass(frozen=True, slots=True)
class MemorySource:
    """Where a memory comes from: who said it, when, in which entries and in which words."""

    by: Trust
    at: datetime
    session: str | None
    """None for what was given to `remember`."""
    entries: tuple[int, ...]
    quote: str


@dataclass(frozen=True, slots=True)
class MemoryVersion:
    """One step in a memory's history, with its text after that step."""

    action: Action
    text: str
    at: datetime
    by: Trust = "caller"
    """Whose word the text was after this step."""


@dataclass(frozen=True, slots=True)
class MemoryItem:
    """One memory. It held from `valid_from` up to, but not including, `valid_until`."""

    id: str
    kind: MemoryKind
    text: str
    state: State
    scope: str
    """The user, or the shared scope's name."""
    shared: bool
    about: str
    topic: str | None
    trust: Trust
    confidence: float
    valid_from: datetime
    valid_until: datetime | None
    replaced_by: str | None
    happened: date | None
    """The day of the event that it tells of, where its source gives one."""
    expires: datetime | None
    updated: datetime
    sources: tuple[MemorySource, ...]
    history: tuple[MemoryVersion, ...]
    steps: tuple[str, ...]
    """An episode's tool calls."""
    succeeded: bool | None
    pending: bool = False
    """Whether it still waits for its vector. It is found by keyword meanwhile."""
    from_tools: bool = False
    """Whether it was drawn from tool calls or output. Show such a one to no user unchecked."""


@dataclass(frozen=True, slots=True)
class Hit:
    """One past message or one memory. Of a long message, `text` is the passage that matched."""

    text: str
    kind: MemoryKind | Literal["message"]
    at: datetime
    session: str | None
    seq: int | None
    """With `session`, the message, or the entry that the memory was first learned from."""
    id: str | None
    """A memory's id."""
    trust: Trust
    speaker: str | None
    score: float = field(compare=False)
    """Orders the hits of one search, and means nothing outside it."""
    scope: str
    shared: bool
    outdated: bool = False
    """Whether a message was overtaken. Its `text` then ends in a note on what holds now."""


class Forgotten(int):
    """The number of memories that were forgotten, with a report of all that went."""

    memories: tuple[MemoryItem, ...]
    """Each memory that was removed, as it last stood."""
    messages: tuple[tuple[str, int], ...]
    """The session and number of each message that is no longer recalled."""
    trimmed: tuple[str, ...]
    """The ids of the memories that stay, but lost words from a quote."""

    @classmethod
    def of(
        cls,
        memories: Iterable[MemoryItem] = (),
        messages: Iterable[tuple[str, int]] = (),
        trimmed: Iterable[str] = (),
    ) -> "Forgotten":
        """Make a report from its parts."""
        gone = tuple(memories)
        report = cls(len(gone))
        report.memories, report.trimmed = gone, tuple(dict.fromkeys(trimmed))
        report.messages = tuple(sorted(set(messages)))
        return report


@dataclass(frozen=True, slots=True)
class MemoryChange:
    """What learning did to one memory."""

    action: Literal["added", "merged", "retired"]
    item: MemoryItem


@dataclass(frozen=True, slots=True)
class Learned:
    """What one call of `Memory.learn` changed, refused and spent."""

    changes: tuple[MemoryChange, ...]
    refused: tuple[str, ...]
    """Each proposal that failed a check, with the reason."""
    calls: int
    usage: Usage
    forgotten: tuple[MemoryItem, ...] = ()
    """The memories that went because the user asked for that in the conversation."""
    hidden: tuple[tuple[str, int], ...] = ()
    """The session and number of each message that is no longer recalled for that reason."""


@dataclass(frozen=True, slots=True)
class Instructions:
    """The procedures in force at one version. `diff` is against the version before."""

    version: int
    text: str
    diff: str
    at: datetime | None


@dataclass(frozen=True, slots=True)
class Proposal:
    """A procedure that awaits approval. `diff` is what it would do to the instructions."""

    item: MemoryItem
    diff: str


def describe(scope: Scope | None, record: MemoryRecord, pending: bool = False) -> MemoryItem:
    offset = record.evidence[0].offset
    return MemoryItem(
        id=record.id,
        kind=record.kind,
        text=record.text,
        state=record.state,
        scope=scope.name if scope else "",
        shared=bool(scope and scope.shared),
        about=record.about,
        topic=record.topic or None,
        trust=record.trust,
        confidence=record.confidence,
        valid_from=to_datetime(record.valid_from, offset),
        valid_until=None if record.valid_until is None else to_datetime(record.valid_until, offset),
        replaced_by=record.replaced_by,
        happened=date.fromisoformat(record.happened) if record.happened else None,
        expires=None if record.expires is None else to_datetime(record.expires),
        updated=to_datetime(record.history[-1].at),
        sources=tuple(
            MemorySource(e.by, to_datetime(e.at, e.offset), e.session, e.entries, e.quote)
            for e in record.evidence
        ),
        history=tuple(
            MemoryVersion(v.action, v.text, to_datetime(v.at), v.trust) for v in record.history
        ),
        steps=record.steps,
        succeeded=record.succeeded,
        pending=pending,
        from_tools=record.from_tools,
    )
