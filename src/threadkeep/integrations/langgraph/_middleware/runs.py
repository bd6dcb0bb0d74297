"""Finds the session behind a running node, and has it show the node's messages."""

import asyncio
import re
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig

from threadkeep._api.aio import AsyncStore
from threadkeep._api.sessions.session import Session
from threadkeep._api.store import Store
from threadkeep._context.policy import Policy
from threadkeep._errors import ConflictError, InputError, NotFoundError
from threadkeep._log import catalog
from threadkeep._log.reader import session_name
from threadkeep._log.writer import Log
from threadkeep._models.profile import ModelProfile, to_profile
from threadkeep._storage import keys
from threadkeep.integrations.adapter import Caller, SessionLink, current_caller
from threadkeep.integrations.langgraph._bounds import ANY, Bounds, ConfigKeys
from threadkeep.integrations.langgraph._checkpointer.authors import RunInput
from threadkeep.integrations.langgraph._checkpointer.catalog import Threads
from threadkeep.integrations.langgraph._checkpointer.message_copies import Slot
from threadkeep.integrations.langgraph._checkpointer.saver import ThreadkeepSaver, connection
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
    Choice,
    continuing,
    extending,
    keeping_foreign,
    steady,
    under_prompt,
    without_prompt,
)
from threadkeep.integrations.langgraph._sides import adopt
from threadkeep.integrations.langgraph._values import Values

T = TypeVar("T")

_REMEMBERED = 64
_FAILURES_REMEMBERED = 1_024
_LONGEST_WAIT = 60  # seconds for a checkpoint that is being saved
_TASK_ID = re.compile(r":[^|]*|\|\d+(?=\||$)")


class Way(NamedTuple):
    """How logic that is written once blocks: on the caller's thread, or off its event loop."""

    hop: Callable[[Callable[[], Any]], Awaitable[Any]]
    sleep: Callable[[float], Awaitable[None]]


async def at_once(work: Callable[[], T]) -> T:
    return work()


BLOCKING = Way(at_once, lambda seconds: at_once(lambda: time.sleep(seconds)))


class Place(NamedTuple):
    """A session that showed a node's messages as of entry `upto`."""

    link: SessionLink
    slots: list[Slot]
    upto: int


class Runs:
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
        self.store, executor = connection(store)
        self.awaiting = Way(executor.run, asyncio.sleep)
        self.policy = policy or Policy()
        self._keys = config_keys
        self.threads = Threads(self.store, Values(allow), "messages")
        # The tool calls that raised an error, each with its run, which may try it again.
        self.failed_calls: deque[tuple[object, ...]] = deque(maxlen=_FAILURES_REMEMBERED)
        self._profile = to_profile(profile)
        self._links: OrderedDict[bytes, SessionLink] = OrderedDict()
        self._lock = threading.Lock()

    def link(self, log: Log) -> SessionLink:
        """Remembered, so that a request costs what is new."""
        with self._lock:
            if log.key not in self._links:
                store = self.store()
                if not (found := catalog.load(store._db, [log.key])):
                    raise InputError(
                        "The graph's ThreadkeepSaver has another store. Give both the same one."
                    )
                session = Session(found[0][0], store._resources)
                store._resources.add_cache(self)
                self._links[log.key] = SessionLink(session, FRAMEWORK, self.policy, self._profile)
                if len(self._links) > _REMEMBERED:
                    self._links.popitem(last=False)
            self._links.move_to_end(log.key)
            return self._links[log.key]

    def evict(self, owner: bytes) -> None:
        with self._lock:
            for key, link in list(self._links.items()):
                if link.session._log.meta.owner == owner:
                    del self._links[key]

    def run(self, config: RunnableConfig, messages: Sequence[Any]) -> "Run":
        given, saver = configurable(config), checkpointer_of(config)
        bounds = self._keys.read(config)
        said = without_prompt(messages)
        first = _identity(said[0]) if said else ""
        named = given.get("thread_id") is not None
        # A thread's later runs may leave its user out, and must find the same sessions.
        user, app, private = (None if named or one is ... else one for one in bounds)
        apart = [app, bool(private)] if app or private else []
        opening = keys.digest(repr([user, first, *apart])).hex()[:16]
        ours = saver if isinstance(saver, ThreadkeepSaver) else None
        return Run(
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
class Run:
    """Every method but `settled` blocks."""

    runs: Runs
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

    async def settled(self, way: Way) -> None:
        """LangGraph saves a checkpoint while the next node runs. This waits for that write."""
        pause, deadline = 0.0005, time.monotonic() + _LONGEST_WAIT
        while self.checkpoints and not await way.hop(self._is_stored):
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
        """Of the thread's session."""
        return self.runs.link(self._use(self.id, lambda thread: thread.log))

    def candidates(self) -> list[Place]:
        """The sessions that may show the node's messages, as they stand."""
        own = self._use(self.id, self._standing)
        aside = self.threads.use(self._side_id(own.link), ANY, self._standing)
        return [place for place in (aside, own) if place]

    def place(self, messages: Sequence[Any]) -> Place:
        """The thread's session, if that leaves the graph's state alone. Else one beside it."""
        choose: Choice | None = None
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
            adopt(own.session, self.runs.link(thread.log).session)
            place: Place = self._follow(thread, messages, keeping_foreign)
            return place

        return self._use(self._side_id(own), follow_beside, ANY.completed_by(own.session._log.meta))

    def _input(self) -> RunInput | None:
        if self.saver:
            return self.saver._input_of(self.config)
        loop = loop_of(self.config)
        return RunInput(loop.input, "messages", sees_every_run=False) if loop else None

    def _follow(
        self,
        thread: Thread,
        messages: Sequence[Any],
        choose: Choice,
        *,
        input: RunInput | None = None,
        learns: bool = False,
    ) -> Any:
        link = self.runs.link(thread.log)
        found = thread.follow(
            without_prompt(messages), under_prompt(choose), learns=learns, input=input
        )
        return found and Place(link, *found)

    def _standing(self, thread: Thread) -> Place:
        found = thread.follow([], lambda history, _: history.items, learns=False)
        assert found
        return Place(self.runs.link(thread.log), *found)

    def _is_aside(self, messages: Sequence[Any]) -> bool:
        """Whether a node asks something of its own, which is no part of the conversation."""
        held = {_identity(message) for message in state_messages(self.config)}
        return bool(held) and held.isdisjoint(map(_identity, messages))

    def _side_id(self, own: SessionLink) -> str:
        unique = keys.digest(repr([own.session._log.key, self.subgraph, self.opening]))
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


def _identity(message: Any) -> str:
    return getattr(message, "id", None) or repr(message)


def state_messages(config: RunnableConfig) -> list[Any]:
    """Those of the graph that is running. Empty outside one, or if it holds no messages."""
    with suppress(KeyError, ValueError, NotImplementedError):
        found = channel_value(config, "messages")
        return steady(found) if isinstance(found, Sequence) else []
    return []
