"""An adapter's hold on a session: its history, writes, requests and tools."""

import marshal
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self, TypeVar

from threadkeep._agent.tools.builtin import memory_tools, read_back_tool
from threadkeep._agent.tools.functions import PreparedTool, ToolContext
from threadkeep._api.aio import AsyncSession
from threadkeep._api.internals import builder_of, executor_of, log_of, resources_of, sync_of
from threadkeep._api.memory.memory import Memory
from threadkeep._api.sessions import lost_calls
from threadkeep._api.sessions.session import Session
from threadkeep._context.explain import Context
from threadkeep._context.inputs import RequestSpec, gather
from threadkeep._context.policy import Policy
from threadkeep._errors import InputError, NotFoundError
from threadkeep._log import delegations
from threadkeep._log.entries import Draft
from threadkeep._log.reader import Reader
from threadkeep._memory.store.repository import Scope
from threadkeep._models.profile import ModelProfile, rules_for, to_profile
from threadkeep._plain import Json
from threadkeep._providers import parts
from threadkeep._providers.registry import FormatName, format_named
from threadkeep._threads import Executor
from threadkeep.integrations.adapter._guard import GuardedCall, Precondition, Skip, start_calls
from threadkeep.integrations.adapter._history import StoredMessage, history_of
from threadkeep.integrations.adapter._state import StateChanges
from threadkeep.integrations.adapter._translation import BuiltRequest
from threadkeep.integrations.adapter._writer import TurnWriter

T = TypeVar("T")

_EXECUTOR = Executor()  # for sessions of a sync store, which has none
_SHARE_AFTER_OVERFLOW = 0.7


class SessionLink:
    """An adapter's hold on a session, whose user, app and privacy bound all that it does.

    `framework` is the adapter's own name. `model` overrides the model that each request names.
    The methods here, and those of what they return, block: on an event loop, use `offload`.
    """

    session: Session
    """The session itself, never the async one."""
    policy: Policy
    last_context: Context | None
    """The last request that was built, for `explain()`."""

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
        self._awaited = (
            AsyncSession(session, _EXECUTOR) if isinstance(session, Session) else session
        )
        self.session = sync_of(self._awaited)
        self.policy = policy or Policy()
        self.last_context = None
        self._framework = framework
        self._profile = to_profile(model)
        self._history = history_of(self.session)

    async def offload(self, work: Callable[[], T]) -> T:
        """Run blocking work on the store's threads. If cancelled, what has begun still finishes."""
        return await executor_of(self._awaited).run(work)

    def history(self) -> tuple[list[StoredMessage], int]:
        """Return the messages with edits applied, and the head. Only new entries are read."""
        return self._history.read(self.session)

    def writer(self, head: int) -> TurnWriter:
        """Begin the writes of a run that has seen the history up to `head`."""
        return TurnWriter(self.session, head, self._history.mark)

    def change_state(self, change: Callable[[MutableMapping[str, Any]], T]) -> T:
        """Read and write any keys of the session's state atomically. `change` may be called again.

        Its reads do not show its own writes. If it raises, nothing is written.
        """

        def decide(reader: Reader) -> tuple[list[Draft], T]:
            result = change(state := StateChanges(self.session, reader))
            return state.drafts(), result

        return log_of(self.session).decide(decide)

    def request(
        self,
        format: FormatName,
        system: Any,
        tools: Sequence[parts.Tool],
        model: str | None,
        *,
        overflowed: bool = False,
        relayed: bool = False,
    ) -> BuiltRequest:
        """Build the next request, as `Session.context` does.

        `overflowed` asks for a smaller one, after the provider refused the last as too long.
        `relayed` says that the framework turns the request into another API's, so items whose ids
        the format's own provider would refuse are kept, and so is a running turn's reasoning.
        """
        target = format_named(format)
        profile = self._profile or to_profile(model or None)
        if profile and rules_for(format, profile).binds_thinking:
            # Each framework words a request its own way, so a signature holds under one only.
            # Logged as another model, a change of framework drops the earlier thinking.
            profile = replace(profile, name=f"{self._framework}:{profile.name}")
        written = [target.write_tool(tool) for tool in tools]
        inputs = gather(target, system or None, written, profile, self.policy)
        if relayed:
            rules = replace(inputs.rules, any_item_ids=True, keeps_thinking=True)
            inputs = replace(inputs, rules=rules)
        order = RequestSpec(
            inputs, self.policy, profile, _SHARE_AFTER_OVERFLOW if overflowed else None
        )
        self.last_context = builder_of(self.session).build(log_of(self.session), order)
        return BuiltRequest(self.last_context)

    def guard(
        self,
        id: str,
        arguments: str | Json | None = None,
        *,
        name: str = "",
        entries: Sequence[int] = (),
        answered: bool = False,
    ) -> GuardedCall:
        """Name the newest call with this id in the history, so that its tool runs at most once.

        `arguments` and `name` tell apart calls that share an id. A call that the history lacks is
        not guarded, so save the reply first. An adapter that follows the log by itself gives the
        `entries` that now hold the reply, and says whether the call is `answered` already.
        """
        return GuardedCall(self.session, self._history, id, arguments, name, entries, answered)

    def start_all(
        self, calls: Sequence[GuardedCall], provided: Precondition | None = None
    ) -> Skip | None:
        """Start several calls in one commit, or none of them.

        `provided(state, status_of)` is a last condition. It gets the session's state, which it may
        change in that commit, and a function from any guarded call to its `CallStatus` or None.
        """
        return start_calls(self.session, self._history, calls, provided=provided)

    def note_lost_calls(self) -> None:
        """Tell the model of calls that began, and whose reply has since left the history."""
        lost_calls.note_lost_calls(self.session, quote_arguments=True)

    def tools(self, *, write: bool = True) -> list["SessionTool"]:
        """Return the memory tools and read_result. With `write=False` they only read."""
        scopes, tool_output = tuple(self.policy.scopes), self.policy.recall_tool_output
        found = _memory_tools(scopes, write, tool_output)
        return [*found, SessionTool.read_result(self.policy)]

    def require_own_tools(self, made_for: Iterable[str | None]) -> None:
        """Raise InputError if an agent carries tools that were made for another session's id."""
        if other := next((id for id in made_for if id not in (None, self.session.id)), None):
            raise InputError(
                f"The agent has the tools of session {other!r}, which read that session and its "
                f"user's memory, but runs on {self.session.id!r}. Give each run its own tools()."
            )

    def memory(self) -> Memory | None:
        """Return the user's memory in this app. A private or a subagent's session has none."""
        log, resources = log_of(self.session), resources_of(self.session)
        if self.session.user is None or log.read(delegations.is_private):
            return None
        return Memory(Scope.of(resources.memory, log.meta), resources)


class SessionTool:
    """One of threadkeep's own tools, such as one of `memory_tools()`, for a framework to wrap."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._tool = PreparedTool(function)

    @classmethod
    def read_result(cls, policy: Policy) -> Self:
        """Make the tool that reads back what a request shortened."""
        return cls(read_back_tool(policy))

    @property
    def definition(self) -> parts.Tool:
        """Its name, description and schema. A copy, since frameworks tidy schemas in place."""
        definition = self._tool.definition
        return replace(definition, schema=marshal.loads(marshal.dumps(definition.schema)))

    def call(self, link: SessionLink, arguments: Json) -> str:
        """Run it on the link's session. The model's mistakes raise ValueError or NotFoundError."""
        context = ToolContext(link.session, link._awaited, "", "")
        return str(self._tool.function(**self._tool.bind(arguments, context)))

    async def answer(self, link: SessionLink, arguments: Json) -> str:
        """Like `call`, but off the event loop, and the model's mistakes become its answer."""
        try:
            return await link.offload(lambda: self.call(link, arguments))
        except (InputError, NotFoundError, ValueError) as error:
            return f"Error: {error}"


@lru_cache(32)
def _memory_tools(scopes: tuple[str, ...], write: bool, tool_output: bool) -> list[SessionTool]:
    """Their schemas take longer to make than a turn takes to store."""
    return [*map(SessionTool, memory_tools(scopes=scopes, write=write, tool_output=tool_output))]
