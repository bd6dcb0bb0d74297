"""Who a recall is for, and so what it may show of other sessions."""

from dataclasses import dataclass, replace

from threadkeep._log import delegations
from threadkeep._log.entries import EntryIndex
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._memory.store.records import Record
from threadkeep._memory.store.repository import Scope
from threadkeep._search.index.documents import origin
from threadkeep._search.query import Query, Reach, Said


@dataclass(frozen=True, slots=True)
class Viewer:
    """A session, which may see all of itself, or with no `log` a caller outside any session."""

    reach: Reach
    log: Log | None = None

    @classmethod
    def outside(cls, tool_output: bool) -> "Viewer":
        return cls(Reach.TOOLS if tool_output else Reach.SPEECH)

    @classmethod
    def of(cls, log: Log, reader: Reader, tool_output: bool) -> "Viewer":
        if delegations.is_private(reader):
            return cls(Reach.NOTHING, log)
        if reader.head.last_in(EntryIndex.PERMISSIONS):
            # An assistant elsewhere may have repeated what this session is not allowed to read.
            return cls(Reach.USER, log)
        return cls(cls.outside(tool_output).reach, log)

    def asking(self, query: Query) -> Query:
        return replace(query, reach=self.reach, branch=self.log.meta.id if self.log else None)

    def sees_memory(self, scope: Scope, record: Record) -> bool:
        """A shared scope is read only where the caller has named it, which grants all of it."""
        if scope.shared or _reach_of(record) <= self.reach:
            return True
        return self.reach > Reach.NOTHING and any(self._holds(*place) for place in record.places)

    def sees_message(self, log: Log, seq: int, said: Said) -> bool:
        return said.reach <= self.reach or self._holds(origin(log.key, log.meta, seq), seq)

    def _holds(self, holder: bytes, seq: int) -> bool:
        return self.log is not None and origin(self.log.key, self.log.meta, seq) == holder


def _reach_of(record: Record) -> Reach:
    # A rule is given only once approved, and a person who corrects a memory vouches for it.
    if record.kind == "procedure" or (record.trusted and not record.steps):
        return Reach.USER
    return Reach.TOOLS if record.from_tools else Reach.SPEECH
