"""`Agent`, which is the blocking and the async way into the loop, and `subagent`."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any, overload

from threadkeep._agent.drivers import AsyncDriver, Driver, SyncDriver
from threadkeep._agent.events import Event, Reply
from threadkeep._agent.loop import run_agent
from threadkeep._agent.settings import Settings, System
from threadkeep._agent.subagents.delegation import Subagent
from threadkeep._agent.subagents.results import ResultFormat
from threadkeep._agent.tools.builtin import READ_BACK, read_back_tool
from threadkeep._agent.tools.functions import Approval, PreparedTool, delegating, tool
from threadkeep._agent.turn import is_speech
from threadkeep._api.aio import AsyncSession
from threadkeep._api.sessions.session import Session
from threadkeep._context.policy import Policy
from threadkeep._errors import InputError
from threadkeep._handover.schema.packet import Packet
from threadkeep._log import catalog
from threadkeep._log.permissions import Permissions, to_permissions
from threadkeep._messages.convert import convert_tools
from threadkeep._messages.record import Record, to_record
from threadkeep._models.model import Model, to_model
from threadkeep._models.profile import Prices
from threadkeep._models.runtime import iterate_sync, run_sync
from threadkeep._plain import Json, plain, require_count, require_text
from threadkeep._providers.registry import FORMATS, format_named
from threadkeep._storage import clock

UserMessage = str | Mapping[str, Any]
Later = Coroutine[Any, Any, Reply]


class Agent:
    """A model and its tools. It holds no conversation, so one agent serves any number of sessions.

    `tools` are typed functions, plain or marked with `tool`. A dict among them defines a tool that
    the provider runs itself. `max_steps` (model calls) and `max_cost` (US dollars) are checked
    before each model call, and count from the start of each run() or resume(). `prices` overrides
    the model's listed ones. With `max_parallel=1`, calls run one by one in the model's order.
    Against `max_cost`, a call that reports no usage counts as if it had written `max_output`.

    The policy's budget is lowered until it and the model's `max_output` fit the window together.
    Near the budget, the provider is asked for an exact count of tokens, if it gives one.

    A run holds the session's lease, which lapses `lease_ttl` seconds after its process dies.
    Another run waits up to `lease_wait` seconds for it, then raises LeaseError and stores nothing.

    Given an AsyncSession, run() and resume() are awaited, and stream() is read with `async for`.
    Cancelling them stops async tools, whose outcome is then unknown, and waits for the others.
    """

    model: Model

    def __init__(
        self,
        model: str | Model,
        *,
        system: System = None,
        tools: Iterable[Callable[..., Any] | Mapping[str, Any]] = (),
        policy: Policy | None = None,
        name: str = "agent",
        max_steps: int = 50,
        max_cost: float | None = None,
        prices: Prices | None = None,
        max_parallel: int = 8,
        lease_ttl: clock.Duration = 10,
        lease_wait: clock.Duration = 120,
    ) -> None:
        self.model = to_model(model)
        if not isinstance(policy, Policy | None) or not isinstance(prices, Prices | None):
            raise InputError("policy must be a threadkeep.Policy, and prices a threadkeep.Prices.")
        if max_cost is not None and not (type(max_cost) in (int, float) and max_cost > 0):
            raise InputError(f"max_cost is {max_cost!r:.40}. Give US dollars, above zero.")
        if not clock.read_duration(lease_ttl, "lease_ttl"):
            raise InputError("lease_ttl must be above zero.")
        clock.read_duration(lease_wait, "lease_wait")

        policy = policy or Policy()
        profile = replace(self.model.profile, prices=prices or self.model.profile.prices)
        own, providers = _sort_tools(tools, self.model)
        if own:
            # Offered from the first request on: adding it later would move the cached prefix.
            own[READ_BACK] = PreparedTool(read_back_tool(policy))
        format = format_named(self.model.format)
        self._settings = Settings(
            name=require_text(name, "An agent's name", limit=200),
            model=self.model,
            profile=profile,
            system=system,
            tools=own,
            definitions={name: format.write_tool(t.definition) for name, t in own.items()},
            provider_tools=providers,
            policy=policy,
            max_steps=require_count(max_steps, "max_steps", least=1),
            max_cost=max_cost,
            max_parallel=require_count(max_parallel, "max_parallel", least=1),
            lease_ttl=lease_ttl,
            lease_wait=lease_wait,
        )

    def __repr__(self) -> str:
        return f"Agent({self.model.name!r}, name={self._settings.name!r})"

    @overload
    def run(self, session: Session, message: UserMessage, *, key: str | None = None) -> Reply: ...
    @overload
    def run(
        self, session: AsyncSession, message: UserMessage, *, key: str | None = None
    ) -> Later: ...
    def run(
        self, session: Session | AsyncSession, message: UserMessage, *, key: str | None = None
    ) -> Reply | Later:
        """Log the user's message, and work until the model answers or a person is needed.

        If this raises ModelError, the message is stored and resume() goes on. A repeat with the
        same `key` adds no message: it finishes that turn, or gives its answer again.
        """
        if message is None:
            raise InputError("run() needs the user's message. To go on without one, use resume().")
        return _reply(session, self._events(session, message, key, streaming=False))

    @overload
    def resume(self, session: Session) -> Reply: ...
    @overload
    def resume(self, session: AsyncSession) -> Later: ...
    def resume(self, session: Session | AsyncSession) -> Reply | Later:
        """Go on after a crash, an error, a limit or a decision. It is always safe to call.

        With nothing left to do, it gives the last answer again and calls no model.
        """
        return _reply(session, self._events(session, None, None, streaming=False))

    @overload
    def stream(
        self, session: Session, message: UserMessage | None = None, *, key: str | None = None
    ) -> Generator[Event, None, None]: ...
    @overload
    def stream(
        self, session: AsyncSession, message: UserMessage | None = None, *, key: str | None = None
    ) -> AsyncGenerator[Event, None]: ...
    def stream(
        self,
        session: Session | AsyncSession,
        message: UserMessage | None = None,
        *,
        key: str | None = None,
    ) -> Generator[Event, None, None] | AsyncGenerator[Event, None]:
        """run() as events, or resume() without a message. Nothing happens until it is read.

        It holds the lease until it ends, so use `contextlib.closing` or `aclosing` if you may
        leave early.
        """
        events = self._events(session, message, key, streaming=True)
        return events if isinstance(session, AsyncSession) else iterate_sync(events)

    def _events(
        self, session: object, message: UserMessage | None, key: str | None, *, streaming: bool
    ) -> AsyncGenerator[Event, None]:
        record = None if message is None else _user_record(message)
        key = None if key is None else catalog.require_id(key, "key")
        return run_agent(self._settings, _driver(session), record, key, streaming)


def subagent(
    agent: Agent,
    *,
    description: str,
    name: str | None = None,
    result: object = str,
    permissions: Permissions | Mapping[str, Any] | None = None,
    approval: Approval = False,
    packet: Packet | Callable[[Session], Packet] | bool = False,
) -> Callable[..., Any]:
    """A tool that hands a `task` to `agent`, which works on it in a child session.

    `result` is the type of its answer: anything that pydantic validates. `permissions` narrow the
    calling session's, which the child otherwise inherits. The name is by default the agent's.
    `packet` is background for the child: True for the calling session's `handover()`, a function
    that makes a packet from that session, or a packet.

    The child may correct an invalid result twice. Its ModelError is raised to the parent's caller.
    A later restrict() on the parent binds it at once. If it was deleted while at work, or the
    parent was forked meanwhile, the call's outcome is unknown, and a rerun starts a new child.
    """
    from pydantic import StringConstraints

    if not isinstance(agent, Agent):
        raise InputError(f"A subagent must be a threadkeep.Agent, not {type(agent).__name__}.")

    def delegate(
        task: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)],
    ) -> None:
        """
        Args:
            task: All that it needs to know. It does not see this conversation.
        """
        raise InputError("Only an Agent can call a subagent. Put it in Agent(tools=[…]).")

    require_text(description, "A subagent's description")
    if not (isinstance(packet, bool | Packet) or callable(packet)):
        raise InputError("packet must be True, a Packet, or a function from a session to a Packet.")
    settings = agent._settings
    wanted = None if permissions is None else to_permissions(permissions)
    marked = tool(delegate, name=name or settings.name, description=description, approval=approval)
    return delegating(marked, Subagent(settings, ResultFormat(result), wanted, packet))


def _reply(session: object, events: AsyncGenerator[Event, None]) -> Reply | Later:
    async def run() -> Reply:
        async with aclosing(events):
            [reply] = [event.reply async for event in events if event.reply]
        return reply

    return run() if isinstance(session, AsyncSession) else run_sync(run())


def _driver(session: object) -> Driver:
    if isinstance(session, Session):
        return SyncDriver(session)
    if isinstance(session, AsyncSession):
        return AsyncDriver(session)
    raise InputError(
        f"An agent works on a session, not on a {type(session).__name__}. Pass what "
        "store.session() gives, awaited if the store is async."
    )


def _user_record(message: UserMessage) -> Record:
    if isinstance(message, str):
        if not message.strip():
            raise InputError("The message is empty. To go on without one, use resume().")
        message = {"role": "user", "content": message}
    record = to_record(message, "message")
    if not is_speech(record.message):
        raise InputError("The message must be the user's. Add others with session.append().")
    return record


def _sort_tools(given: object, model: Model) -> tuple[dict[str, PreparedTool], list[Json]]:
    """The functions by name, and the definitions of the provider's own tools."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InputError("tools must be a list of functions.")
    own: dict[str, PreparedTool] = {}
    providers: list[Json] = []
    for one in given:
        if isinstance(one, Mapping):
            providers += convert_tools([plain(one, "tools")], format_named(model.format))
            if any(format.read_tool(providers[-1]) for format in FORMATS):
                raise InputError("A schema alone cannot run. Give the tool's function instead.")
            continue
        tool = PreparedTool(one)
        if tool.name in own or tool.name == READ_BACK:
            raise InputError(f"The name {tool.name} is taken. Use tool(function, name=…).")
        own[tool.name] = tool
    return own, providers
