"""What is asked of a search, and what comes back. Times are microseconds since the epoch."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Final, Literal

from threadkeep._errors import InputError
from threadkeep._plain import require_count

MESSAGE: Final = "message"
"""The kind of every hit that is not a document."""

Role = Literal["user", "assistant", "tool"]
Mask = Callable[[str], str]
Reranker = Callable[[str, list[str]], Iterable[float]]
"""Scores each text against the query. Higher is better."""


class Reach(IntEnum):
    """How much of other sessions a search may find. Each level includes those before it."""

    NOTHING = 0
    USER = 1  # what the user said
    SPEECH = 2  # what they attached, and what they were told
    TOOLS = 3  # calls, results, and what a framework wrote in the user's role
    PRIVATE = 4  # private and subagents' sessions; for forgetting, never for showing


@dataclass(frozen=True, slots=True)
class Match:
    """One message or one document. `text` is masked; of a long one, it is the best passage."""

    text: str
    kind: str
    at: int
    offset: int
    """The writer's UTC offset, in seconds."""
    score: float
    """Orders the hits of one search, and means nothing outside it."""
    relevance: float
    """From 0 to 1, comparable between searches. From 0.5 up, it appears to bear on the query."""
    owner: bytes
    """Which of the searched owners it belongs to."""
    passage: int = 0
    document: str | None = None
    """A document's id. The fields below are a message's."""
    session: str | None = None
    log: bytes | None = None
    seq: int | None = None
    version: int | None = None
    """The entry that holds the text: `seq`, or the one that replaced it."""
    role: Role | None = None
    """The text of an attached file counts as a tool's, never as the user's."""
    speaker: str | None = None


@dataclass(frozen=True, slots=True)
class PassageText:
    """A passage of a message, read again."""

    text: str
    speaker: str | None
    at: int
    offset: int
    reach: Reach
    """The least that lets another session see it."""


class Matches(list[Match]):
    """A search's results, the best first. `damaged` names each source that was unreadable."""

    forked = False
    """Whether any searched session is a fork, so that a hit may have a later branch."""

    def __init__(self, hits: Iterable[Match] = (), damaged: Iterable[str] = ()) -> None:
        super().__init__(hits)
        self.damaged = tuple(damaged)


@dataclass(frozen=True, slots=True)
class EntryRange:
    """Entries `first` to `last` of a session, inherited ones included. None is its end."""

    session: str
    first: int = 1
    last: int | None = None


def _quarter_of_length(hit: Match) -> int:
    return len(hit.text) // 4 + 1


@dataclass(frozen=True, slots=True)
class Query:
    """What to search for, with the filters and limits that apply."""

    text: str
    limit: int | None = 10
    budget: int | None = None
    """The most that the hits may `cost` together. One that does not fit is passed over."""
    cost: Callable[[Match], int] = _quarter_of_length
    kinds: Collection[str] | None = None
    """`MESSAGE` and kinds of document. None is all."""
    sessions: Collection[str] | None = None
    """Only messages that these sessions show, and so no documents."""
    since: int | None = None
    until: int | None = None
    """`since <= at < until`."""
    as_of: int | None = None
    """Messages written by then, and documents valid then. By default, documents valid now."""
    exclude: Sequence[EntryRange] = ()
    """The index may stay a little behind, if all that it lacks lies in one that has no end."""
    branch: str | None = None
    """A session. Of the forks in its family, only the messages that it shows itself."""
    reach: Reach = Reach.SPEECH
    """Which messages may be found, beside all that `branch` shows."""
    accept: Callable[[Match], bool] | None = None
    """A last filter, asked in rank order. A refused hit counts towards no limit."""
    relevant_only: bool = False
    """For a turn: nothing unless something appears to bear on the query, and no text twice."""

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"The query must be a string, not {type(self.text).__name__}.")
        for name in ("limit", "budget"):
            if getattr(self, name) is not None:
                require_count(getattr(self, name), name)
        named = () if self.sessions is None else self.sessions
        is_list = isinstance(named, Collection) and not isinstance(named, str)
        if not is_list or not all(isinstance(name, str) for name in named):
            raise InputError(
                f"sessions takes a list of ids, such as ['trip-42'], not {named!r:.60}."
            )


@dataclass(frozen=True, slots=True)
class IndexStatus:
    """How large an owner's index is, and how much of it waits for vectors."""

    passages: int
    pending: int
    """Passages that wait for a vector from this embedder. They are found by keyword meanwhile."""
    failed: int
    """Those of the pending that the embedder has refused at least once."""
    pending_documents: frozenset[str]
    damaged: tuple[str, ...]
