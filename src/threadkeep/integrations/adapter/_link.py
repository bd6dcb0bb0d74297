"""What every adapter needs of a session: its history, a turn's writes, requests and tools."""

import marshal
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Generic, TypeVar

from threadkeep._agent.memory_tools import memory_tools
from threadkeep._agent.readback import read_back_tool
from threadkeep._agent.tools import Tool, ToolContext
from threadkeep._api.aio import AsyncSession
from threadkeep._api.sessions.session import Session
from threadkeep._context.decision import RequestSpec
from threadkeep._context.explain import Context
from threadkeep._context.inputs import gather
from threadkeep._context.policy import Policy
from threadkeep._errors import ConflictError, InputError, NotFoundError
from threadkeep._log import edits
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.marks import Mark
from threadkeep._log.reader import Reader
from threadkeep._log.state import Changes, draft_changes
from threadkeep._messages.record import Record
from threadkeep._models.profile import ModelProfile, rules_for, to_profile
from threadkeep._providers import parts
from threadkeep._providers.base import Format
from threadkeep._storage.codec import pack_plain
from threadkeep._threads import Executor
from threadkeep.integrations.adapter._guard import ResumedCalls
from threadkeep.integrations.adapter._history import RECENT, Stored

T = TypeVar("T")

_EXECUTOR = Executor()  # for sessions of a sync store, which has none
_SHARE_AFTER_OVERFLOW = 0.7
MADE_FOR = "threadkeep_session"
"""Marks a framework's tool with the session that it acts on."""


def copied(value: T) -> T:
    """A deep copy of plain JSON, many times faster than copy.deepcopy."""
    duplicate: T = marshal.loads(marshal.dumps(value))  # type: ignore[arg-type]
    return duplicate


class Link:
    """An adapter's hold on a session, whose user, app and privacy bound all that it does.

    Every method but `hop` blocks: from an event loop, call them through it.
    """

    def __init__(
        self,
        session: Session | AsyncSession,
        framework: str,
        policy: Policy | None = None,
        model: str | ModelProfile | None = None,
    ) -> None:
        if not isinstance(session, Session | AsyncSession):
            raise InputError(
                f"{session!r:.60} is not a session. Pass what store.session(id, user=…, app=…) "
                "gives, awaited if the store is async."
            )
        if policy is not None and not isinstance(policy, Policy):
            raise InputError(f"policy must be a threadkeep.Policy, not {type(policy).__name__}.")
        if policy and policy.provider:
            raise InputError(
                f"Policy's provider cannot be passed on through {framework}. Leave it out."
            )
        self.awaited = AsyncSession(session, _EXECUTOR) if isinstance(session, Session) else session
        self.session = self.awaited._sync
        self.hop = self.awaited._executor.run
        self.framework = framework
        self.policy = policy or Policy()
        self.last_context: Context | None = None
        self._profile = to_profile(model)
        self._history = RECENT.history_of(self.session)
        self.resumed = ResumedCalls(self.session, self._history)

    def history(self) -> tuple[list[Stored], int]:
        """The messages with edits applied, and the head. Only new entries are read."""
        return self._history.read(self.session)

    def context(
        self,
        format: Format,
        system: Any,
        tools: Sequence[parts.Tool],
        model: str | None,
        *,
        overflowed: bool = False,
    ) -> Context:
        profile = self._profile or to_profile(model or None)
        if profile and rules_for(format.name, profile).binds_thinking:
            # Each framework words a request its own way, so a signature holds under one only.
            # Logged as another model, a change of framework drops the earlier thinking.
            profile = replace(profile, name=f"{self.framework}:{profile.name}")
        written = [format.write_tool(tool) for tool in tools]
        inputs = gather(format, system or None, written, profile, self.policy)
        order = RequestSpec(
            inputs, self.policy, profile, _SHARE_AFTER_OVERFLOW if overflowed else None
        )
        self.last_context = self.session._builder.build(self.session._log, order)
        return self.last_context

    def tools(self, write: bool) -> list["SessionTool"]:
        """The memory tools, and the one that reads back what a request shortened."""
        scopes, tool_output = tuple(self.policy.scopes), self.policy.recall_tool_output
        found = [*_memory_tools(scopes, write, tool_output), read_back_tool(self.policy)]
        return [SessionTool(self, tool) for tool in found]

    def require_own_tools(self, made_for: Iterable[str | None]) -> None:
        """An agent that many users share must not carry the tools of one of them."""
        if other := next((id for id in made_for if id not in (None, self.session.id)), None):
            raise InputError(
                f"The agent has the tools of session {other!r}, which read that session and its "
                f"user's memory, but runs on {self.session.id!r}. Give each run its own tools()."
            )


@lru_cache(32)
def _memory_tools(scopes: tuple[str, ...], write: bool, tool_output: bool) -> list[Tool]:
    """Their schemas take longer to make than a turn takes to store."""
    return [*map(Tool, memory_tools(scopes=scopes, write=write, tool_output=tool_output))]


class Adapter(ABC, Generic[T]):
    """What the adapters offer alike. `T` is the framework's type of tool."""

    _link: Link

    @property
    def last_context(self) -> Context | None:
        """The last request that was built, for `explain()`."""
        return self._link.last_context

    def tools(self, *, write: bool = True) -> list[T]:
        """The memory tools and read_result, for this session. With `write=False` they only read."""
        return [self._native_tool(tool) for tool in self._link.tools(write)]

    @staticmethod
    @abstractmethod
    def _native_tool(tool: "SessionTool") -> T: ...


class SessionTool:
    def __init__(self, link: Link, tool: Tool) -> None:
        # A copy, since frameworks tidy schemas in place.
        self.definition = replace(tool.definition, schema=copied(tool.definition.schema))
        self.session_id = link.session.id
        self._link = link
        self._tool = tool

    async def run(self, arguments: dict[str, Any]) -> str:
        """The model's own mistakes are told to it. A failure of the store is raised."""
        context = ToolContext(self._link.session, self._link.awaited, "", "")
        try:
            bound = self._tool.bind(arguments, context)
            return await self._link.hop(lambda: str(self._tool.function(**bound)))
        except (InputError, NotFoundError, ValueError) as error:
            return f"Error: {error}"


class Turn:
    """One run's writes. They fail once another writer has changed the messages that it saw.

    Pins, notes and state may be written meanwhile, as the run's own tools do.
    """

    def __init__(self, link: Link, head: int) -> None:
        self._session = link.session
        self._resumed = link.resumed
        self._head = head
        self._mark = link._history.mark

    def save(
        self,
        records: Sequence[Record] = (),
        changed: Sequence[tuple[Stored, Record | None]] = (),
        state: Changes | None = None,
    ) -> None:
        """In one commit: replace or withdraw messages, add others, and change the state."""
        session, log = self._session, self._session._log
        drafts = [
            edits.draft_edit(old.entry, pack_plain(_edited(old, new).body()) if new else None)
            for old, new in changed
        ]
        drafts += [Draft(Kind.MESSAGE, pack_plain(record.body())) for record in records]
        self._resumed.keep_unknown([one for record in records for one in record.message.results])
        while drafts or state:
            self.require_alone()  # `expect` is only a number, which a failover can give to others
            changes = draft_changes(log.read(session.state._index), state) if state else []
            try:
                self._head = session._resources.append(log, drafts + changes, expect=self._head)
                self._mark = Mark.of(log._last_seen)
                return
            except ConflictError:
                before = self._head
                self.require_alone()
                if self._head == before:  # a lost lease, which no retry will mend
                    raise

    def retract(self, messages: Iterable[Stored]) -> None:
        """Call it once messages were changed for being wrong: what they taught is taken back."""
        for old in messages:
            self._session._resources.edited(self._session._log, old.entry.seq)

    def is_alone(self) -> bool:
        def read(reader: Reader) -> bool:
            if self._has_lost(reader):
                return False
            if reader.head.caller_seq > self._head and any(
                entry.kind is Kind.MESSAGE or entry.index is EntryIndex.EDITS
                for entry in reader.entries(self._head + 1)
            ):
                return False
            self._head, self._mark = reader.upto, reader.mark
            return True

        return self._session._log.read(read)

    def _has_lost(self, reader: Reader) -> bool:
        """Whether a failover took entries that the run saw. Pruning them is no reason to stop."""
        mark = self._mark
        can_tell = mark and mark.nonce and mark.watermark == reader.head.watermark
        return reader.upto < self._head or bool(can_tell and not reader.holds(mark))

    def require_alone(self) -> None:
        if not self.is_alone():
            raise ConflictError(
                f"{self._session._log.name} was continued by another writer during this run, which "
                "saves nothing more. Run it again, and hold session.lease() to take turns.",
                head=self._session.head,
            )


def _edited(old: Stored, new: Record) -> Record:
    """An edit does not make what a framework wrote the user's word."""
    return replace(new, by_framework=True) if old.record.by_framework else new


def by_class(instance: object, table: Mapping[str, T], default: T) -> T:
    """Looks a class up by name, since importing it would import its provider's SDK."""
    names = (kind.__name__ for kind in type(instance).__mro__)
    return next((table[name] for name in names if name in table), default)
