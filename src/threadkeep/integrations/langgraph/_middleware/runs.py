"""Finds the session behind a running node, and has it show the node's messages."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig

from threadkeep import (
    AsyncStore,
    ConflictError,
    InputError,
    ModelProfile,
    NotFoundError,
    Policy,
    Session,
    Store,
)
from threadkeep.integrations._langgraph_rows import ADAPTER
from threadkeep.integrations._langgraph_rows.borrowed import session_name, text_digest
from threadkeep.integrations.adapter import (
    Caller,
    RecentSessions,
    SessionLink,
    SessionRows,
    StoreLink,
    current_caller,
    link_subagent,
)
from threadkeep.integrations.langgraph._bounds import ANY, Bounds, ConfigKeys
from threadkeep.integrations.langgraph._checkpointer.authors import RunInput
from threadkeep.integrations.langgraph._checkpointer.catalog import Threads, find_session
from threadkeep.integrations.langgraph._checkpointer.message_copies import MessageSlot
from threadkeep.integrations.langgraph._checkpointer.saver import ThreadkeepSaver
from threadkeep.integrations.langgraph._checkpointer.thread import Thread
from threadkeep.integrations.langgraph._internals import (
    channel_value,
    checkpointer_of,
    checkpoints_under_way,
    configurable,
    loop_of,
)
from threadkeep.integrations.langgraph._messages import FRAMEWORK
from threadkeep.integrations.langgraph._middleware.conversation import (
    MessageChoice,
    continuing,
    extending,
    keeping_foreign,
    steady,
    under_prompt,
    without_prompt,
)
from threadkeep.integrations.langgraph._values import Values

T = TypeVar("T")

_FAILURES_REMEMBERED = 1_024
_LONGEST_WAIT = 60  # seconds for a checkpoint that is being saved
_TASK_ID = re.compile(r":[^|]*|\|\d+(?=\||$)")


class Way(NamedTuple):
    """How logic that is written once blocks: on the caller's thread, or off its event loop."""

    offload: Callable[[Callable[[], Any]], Awaitable[Any]]
    sleep: Callable[[float], Awaitable[None]]


async def at_once(work: Callable[[], T]) -> T:
    return work()


BLOCKING = Way(at_once, lambda seconds: at_once(lambda: time.sleep(seconds)))


class Place(NamedTuple):
    """A session that showed a node's messages as of entry `upto`."""

    link: SessionLink
    stored: SessionRows
    slots: list[MessageSlot]
    upto: int


class NodeRuns:
    """What the calls of one middleware share."""

    def __init__(
        self,
        store: Store | AsyncStore,
        config_keys: ConfigKeys,
        policy: Policy | None = None,
        profile: str | ModelProfile | None = None,
        allow: Iterable[type] = (),
    ) -> None:
        if policy is not None and (not isinstance(policy, Policy) or policy.provider):
            raise InputError("policy must be a threadkeep.Policy with no `provider`.")
        if not isinstance(profile, str | ModelProfile | None):
            raise InputError(f"model must be a name or a ModelProfile, not {profile!r:.60}.")
        link = StoreLink(store)
        self.store = link.store
        self.awaiting = Way(link.offload, asyncio.sleep)
        self.policy = policy or Policy()
        self._keys = config_keys
        self.threads = Threads(self.store, Values(allow), "messages")
        # The tool calls that raised an error, each with its run, which may try it again.
        self.failed_calls: deque[tuple[object, ...]] = deque(maxlen=_FAILURES_REMEMBERED)
        self._profile = profile
        self._links = RecentSessions[tuple[bytes, SessionLink]]()

    def link(self, thread: Thread) -> SessionLink:
        """The link to the thread's session, remembered so that a request costs what is new."""
        id, identity = thread.session.id, thread.stored.identity
        if (held := self._links.get(id)) and held[0] == identity:
            return held[1]
        # The saver may have opened the same database apart, with other settings.
        session = find_session(self.store(), id)
        if session is None or SessionRows(session, ADAPTER).identity != identity:
            _ = thread.session.head  # raises NotFoundError if it was only deleted meanwhile
            raise InputError(
                "The graph's ThreadkeepSaver has another store. Give both the same one."
            )
        link = SessionLink(session, FRAMEWORK, self.policy, self._profile)
        return self._links.setdefault(session, (identity, link))[1]

    def run(self, config: RunnableConfig, messages: Sequence[Any]) -> "NodeRun":
        given, saver = configurable(config), checkpointer_of(config)
        bounds = self._keys.read(config)
        said = without_prompt(messages)
        first = _identity(said[0]) if said else ""
        named = given.get("thread_id") is not None
        # A thread's later runs may leave its user out, and must find the same sessions.
        user, app, private = (None if named or one is ... else one for one in bounds)
        apart = [app, bool(private)] if app or private else []
        opening = text_digest(repr([user, first, *apart])).hex()[:16]
        ours = saver if isinstance(saver, ThreadkeepSaver) else None
        return NodeRun(
            self,
            ours._threads if ours else self.threads,
            str(given["thread_id"]) if named else f"{FRAMEWORK}-{opening}",
            bounds,
            _TASK_ID.sub("", given.get("checkpoint_ns") or "").rpartition("|")[0],
            opening,
            config,
            ours,
            is_whole=saver is not None or not named,
            checkpoints=checkpoints_under_way(config) if ours else {},
            caller=current_caller(),
        )


@dataclass
class NodeRun:
    """The run that one node is in, and its sessions. Every method that is not async blocks."""

    runs: NodeRuns
    threads: Threads
    id: str
    bounds: Bounds
    subgraph: str  # its path, which is the same at every call; empty in the root graph
    opening: str  # tells one conversation of a subgraph from another
    config: RunnableConfig
    saver: ThreadkeepSaver | None  # with one, the session is the graph's own state
    is_whole: bool  # else the state holds this run's messages, and the session the earlier ones
    checkpoints: dict[str, str]  # those that the node started from, by namespace
    caller: Caller | None

    @property
    def is_in_tool(self) -> bool:
        """Whether a tool invoked this subgraph. Without our middleware, only its name tells."""
        is_deeper = self.caller and len(self.subgraph) > len(self.caller.subgraph)
        return bool(is_deeper) or "tools" in self.subgraph.split("|")

    def as_caller(self) -> Caller:
        return Caller(lambda: self.threads.live_session(self.id), self.subgraph)

    async def wait_for_checkpoint(self, way: Way) -> None:
        """LangGraph saves a checkpoint while the next node runs. This waits for that write."""
        pause, deadline = 0.0005, time.monotonic() + _LONGEST_WAIT
        while self.checkpoints and not await way.offload(self._is_stored):
            assert self.saver
            self.saver._require_unfailed(self.config)
            if time.monotonic() > deadline:
                raise ConflictError(
                    f"A checkpoint of {session_name(self.id)} was not saved within "
                    f"{_LONGEST_WAIT} s, so the run stops. Invoke the graph again."
                )
            await way.sleep(pause := min(pause * 2, 0.05))

    def _is_stored(self) -> bool:
        return self._use(self.id, lambda thread: thread.has_stored(self.checkpoints))

    def own(self) -> SessionLink:
        """The link to the thread's own session."""
        return self._use(self.id, self.runs.link)

    def candidates(self) -> list[Place]:
        """The sessions that may show the node's messages, as they stand."""
        own = self._use(self.id, self._standing)
        aside = self.threads.use(self._side_id(own.link), ANY, self._standing)
        return [place for place in (aside, own) if place]

    def place(self, messages: Sequence[Any]) -> Place:
        """Have a session show these messages, and return it.

        That is the thread's own if this leaves the graph's state alone, and else one beside it.
        """
        choose: MessageChoice | None = None
        if self.saver and not self.is_in_tool:
            choose = partial(extending, may_begin=not self.subgraph)
        elif not (self.subgraph or self._is_aside(messages)):
            choose = keeping_foreign if self.is_whole else continuing
        if choose:
            follow = partial(
                self._follow,
                messages=messages,
                choose=choose,
                input=self._input(),
                learns=not self.saver,
            )
            found: Place | None = self._use(self.id, follow)
            if found:
                return found
        own = self.own()

        def follow_beside(thread: Thread) -> Place:
            _adopt(own.session, self.runs.link(thread).session)
            place: Place = self._follow(thread, messages, keeping_foreign)
            return place

        return self._use(self._side_id(own), follow_beside, ANY.completed_by(own.session))

    def _input(self) -> RunInput | None:
        if self.saver:
            return self.saver._input_of(self.config)
        loop = loop_of(self.config)
        return RunInput(loop.input, "messages", sees_every_run=False) if loop else None

    def _follow(
        self,
        thread: Thread,
        messages: Sequence[Any],
        choose: MessageChoice,
        *,
        input: RunInput | None = None,
        learns: bool = False,
    ) -> Any:
        link = self.runs.link(thread)
        found = thread.follow(
            without_prompt(messages), under_prompt(choose), learns=learns, input=input
        )
        return found and Place(link, thread.stored, *found)

    def _standing(self, thread: Thread) -> Place:
        found = thread.follow([], lambda history, _: history.items, learns=False)
        assert found
        return Place(self.runs.link(thread), thread.stored, *found)

    def _is_aside(self, messages: Sequence[Any]) -> bool:
        """Whether a node asks something of its own, which is no part of the conversation."""
        held = {_identity(message) for message in state_messages(self.config)}
        return bool(held) and held.isdisjoint(map(_identity, messages))

    def _side_id(self, own: SessionLink) -> str:
        unique = text_digest(
            repr([SessionRows(own.session, ADAPTER).identity, self.subgraph, self.opening])
        )
        return f"{self.id[:200]}/{self.subgraph[:100] or 'request'}-{unique.hex()[:12]}"

    def _use(self, id: str, work: Callable[[Thread], T], bounds: Bounds | None = None) -> T:
        # A run never brings back a thread that its saver has seen deleted.
        create = id != self.id or not self.saver
        caller = self.caller if id == self.id else None
        found = self.threads.use(
            id, bounds or self.bounds, lambda t: [work(t)], create=create, caller=caller
        )
        if found is None:
            raise NotFoundError(
                f"{session_name(id)} was deleted during this run. Invoke the graph again."
            )
        return found[0]


def _adopt(parent: Session, child: Session) -> None:
    """Link the two, as a subagent's session is, and give the child the parent's pins."""
    link_subagent(parent, child)
    wanted = [pin.text for pin in parent.pins()]
    held = {pin.text: pin.seq for pin in child.pins()}
    for text in held.keys() - set(wanted):
        with suppress(NotFoundError):
            child.withdraw(held[text])
    for text in wanted:
        if text not in held:
            child.pin(text)


def _identity(message: Any) -> str:
    return getattr(message, "id", None) or repr(message)


def state_messages(config: RunnableConfig) -> list[Any]:
    """The running graph's messages, which are none outside a graph."""
    with suppress(KeyError, ValueError, NotImplementedError):
        found = channel_value(config, "messages")
        return steady(found) if isinstance(found, Sequence) else []
    return []
