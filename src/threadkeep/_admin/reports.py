"""What the operations report. A dry run reports what the real one would."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True, slots=True)
class Retention:
    """What `prune` removes. A rule that is None removes nothing."""

    idle: timedelta | None = None
    older_than: timedelta | None = None
    keep: int | None = None
    force: bool = False
    """`older_than` and `keep` also take what the next request would read."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One piece of damage, with its session and entry where it has them."""

    text: str
    session: str | None = None
    seq: int | None = None


@dataclass(frozen=True, slots=True)
class PruneReport:
    """The sessions that `prune` deleted and shortened, by id."""

    expired: tuple[str, ...]
    shortened: tuple[str, ...]
    entries: int
    """How many entries the shortened sessions lost."""
    held: tuple[str, ...]
    """Sessions that the rules would take more of, but for a request, lease or tool call."""
    skipped: tuple[Problem, ...]
    """Sessions that were passed over as damaged, or as too busy."""
    memories: int = 0
    """How many memories were learned from what went. They stay, without their quotes."""


@dataclass(frozen=True, slots=True)
class DeleteReport:
    """The sessions that `delete` removed, subagents' included, by id."""

    deleted: tuple[str, ...]
    forks: tuple[str, ...]
    """The forks that remain, and still hold the history that they share."""
    memories: int = 0
    """How many memories were learned from what went. They stay, without their quotes."""


@dataclass(frozen=True, slots=True)
class EraseReport:
    """The sessions that `erase` removed, by id, and how many queued jobs."""

    sessions: tuple[str, ...]
    jobs: int


@dataclass(frozen=True, slots=True)
class CopyReport:
    """What the destination was verified to hold."""

    sessions: int
    rows: int
    bytes: int


@dataclass(frozen=True, slots=True)
class TablesReport:
    """How many rows `export_tables` added and removed, by table. A changed row counts in both."""

    added: dict[str, int]
    removed: dict[str, int]
    skipped: tuple[Problem, ...]
    """What is damaged in the store, and so is missing from the tables."""


@dataclass(frozen=True, slots=True)
class CheckReport:
    """How many sessions `check` read, and the damage that it found."""

    sessions: int
    problems: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged."""
        return not self.problems


@dataclass(frozen=True, slots=True)
class Stats:
    """Sizes are of keys and compressed values, without the database's own overhead."""

    sessions: int = 0
    users: int = 0
    entries: int = 0
    """As stored: an entry that forks share counts once."""
    bytes: int = 0
    blobs: int = 0
    blob_bytes: int = 0
    jobs_waiting: int = 0
    jobs_running: int = 0
    jobs_failed: int = 0
    unfinished: int = 0
    """Steps of a prune, delete or erase that are under way or were interrupted."""
