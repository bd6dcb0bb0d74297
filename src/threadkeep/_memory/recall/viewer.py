"""Who a recall is for, and so what it may show of other sessions."""

from contextlib import suppress
from dataclasses import dataclass, replace

from threadkeep._errors import NotFoundError
from threadkeep._log import catalog, delegations, edits
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._memory.store.records import MemoryRecord
from threadkeep._memory.store.repository import Scope
from threadkeep._messages.record import Record
from threadkeep._providers.parts import Call, Result, Text, Thinking
from threadkeep._search.index.documents import origin
from threadkeep._search.query import PassageText, Query, Reach

# What these return is memory already, and must not come back as new evidence.
MEMORY_TOOLS = ("search_memory", "search_history", "remember", "forget_memory", "memory")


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

    def sees_memory(self, scope: Scope, record: MemoryRecord) -> bool:
        """A shared scope is read only where the caller has named it, which grants all of it."""
        if scope.shared or _reach_of(scope, record) <= self.reach:
            return True
        return self.reach > Reach.NOTHING and any(self._holds(*place) for place in record.places)

    def sees_message(self, log: Log, seq: int, said: PassageText) -> bool:
        return said.reach <= self.reach or self._holds(origin(log.key, log.meta, seq), seq)

    def _holds(self, holder: bytes, seq: int) -> bool:
        return self.log is not None and origin(self.log.key, self.log.meta, seq) == holder


def has_read_more(reader: Reader) -> bool:
    """Whether the session's model may have read anything but what was said and remembered."""
    if reader.head.watermark > 1 or reader.head.last_in(EntryIndex.HANDOVER):
        return True
    own_calls: set[str] = set()
    for entry in reader.entries():
        if entry.kind is Kind.MESSAGE or (entry.kind, entry.index) == (
            Kind.REPLACE,
            EntryIndex.EDITS,
        ):
            message = Record.from_body(edits.content(reader, entry)).message
            own_calls.update(call.id for call in message.calls if call.name in MEMORY_TOOLS)
            is_speech = (
                part.id in own_calls
                if isinstance(part, Call | Result)
                else isinstance(part, Text | Thinking)
                for part in message.parts
            )
            if message.author == "tool" or not all(is_speech):
                return True
    return False


def _reach_of(scope: Scope, record: MemoryRecord) -> Reach:
    # A rule is given only once approved, and a person who corrects a memory vouches for it.
    if record.kind == "procedure" or (record.trusted and not record.steps):
        return Reach.USER
    if record.holds_tool_text:
        return Reach.TOOLS
    return _reach_of_source(scope, record) if record.unvetted else Reach.SPEECH


def _reach_of_source(scope: Scope, record: MemoryRecord) -> Reach:
    """A wording that was never checked may owe something to anything in its session."""

    def read(reader: Reader) -> Reach:
        if delegations.is_private(reader):
            return Reach.PRIVATE
        return Reach.TOOLS if has_read_more(reader) else Reach.SPEECH

    for log, _ in catalog.load(scope.services.db, [record.evidence[0].log or b""]):
        with suppress(NotFoundError):
            return log.read(read)
    return Reach.TOOLS
