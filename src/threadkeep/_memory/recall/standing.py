"""The memories that a request holds whatever the turn is about."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from threadkeep._memory.store.records import MemoryRecord
from threadkeep._memory.store.repository import Repository, Scope
from threadkeep._storage import clock

_MOST_FACTS: Final = 80
_LONGEST_CHAIN: Final = 8


@dataclass(frozen=True, slots=True)
class Standing:
    """A scope's rules, profile and facts, as of one revision. It reads each memory once."""

    revision: object
    repo: Repository
    rules: list[MemoryRecord]
    profile: list[MemoryRecord]
    _facts: list[MemoryRecord]

    @classmethod
    def of(cls, scope: Scope, revision: object) -> "Standing":
        """`revision` has to be read first, so that it is no newer than what it vouches for."""
        repo = scope.read()
        facts = [] if scope.shared else repo.few_facts(_MOST_FACTS)
        return cls(revision, repo, repo.standing("procedure"), repo.standing("profile"), facts)

    def facts(self) -> list[MemoryRecord]:
        """The user's facts, if they are few. What no one vouches for comes only when relevant."""
        now = clock.now()
        return [one for one in self._facts if one.trusted and one.holds_at(now) and not one.expired]

    def successors(self, record: MemoryRecord) -> Iterable[MemoryRecord]:
        """The current memory that has taken a retired one's place, if there is one."""
        for _ in range(_LONGEST_CHAIN):
            if (following := self.repo.find(record.replaced_by or "")) is None:
                break
            if (record := following).state == "current":
                return [record]
        return []
