"""Finds the session behind a running node, and has it show the node's messages."""

import asyncio
import re
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from threadkeep._api.aio import AsyncStore
from threadkeep._api.session import Session
from threadkeep._api.store import Store
from threadkeep._context.policy import Policy
from threadkeep._context.profile import ModelProfile, to_profile
from threadkeep._errors import ConflictError, InputError, NotFoundError
from threadkeep._log import catalog, delegations, keys
from threadkeep._log.log import Log
from threadkeep._log.reader import session_name
from threadkeep._plain import require_text
from threadkeep.integrations._link import Link
from threadkeep.integrations.langgraph._items import Item, Slot
from threadkeep.integrations.langgraph._messages import FRAMEWORK
from threadkeep.integrations.langgraph._mirror import History
from threadkeep.integrations.langgraph._saver import ThreadkeepSaver, connection
from threadkeep.integrations.langgraph._thread import Thread
from threadkeep.integrations.langgraph._threads import Threads
from threadkeep.integrations.langgraph._values import Values

T = TypeVar("T")

_REMEMBERED = 64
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

    link: Link
    slots: list[Slot]
    upto: int


class Runs:
    """What the calls of one middleware share."""

    def __init__(
        self,
        store: Store | AsyncStore,
        policy: Policy | None = None,
        profile: str | ModelProfile | None = None,
        allow: Iterable[type] = (),
        user_key: str = "user_id",
    ) -> None:
        if policy is not None and (not isinstance(policy, Policy) or policy.provider):
            raise InputError("policy must be a threadkeep.Policy with no `provider`.")
        self.store, executor = connection(store)
        self.awaiting = Way(executor.hop, asyncio.sleep)
        self.policy = policy or Policy()
        self.user_key = require_text(user_key, "user_key")
        self.threads = Threads(self.store, Values(allow), "messages")
        self._profile = to_profile(profile)
        self._links: OrderedDict[bytes, Link] = OrderedDict()
        self._lock = threading.Lock()

    def link(self, log: Log) -> Link:
        """Remembered, so that a request costs what is new."""
        with self._lock:
            if log.key not in self._links:
                store = self.store()
                if not (found := catalog.load(store._db, [log.key])):
                    raise InputError(
                        "The graph's ThreadkeepSaver has another store. Give both the same one."
                    )
                session = Session(found[0][0], store._resources)
                self._links[log.key] = Link(session, FRAMEWORK, self.policy, self._profile)
                if len(self._links) > _REMEMBERED:
                    self._links.popitem(last=False)
            self._links.move_to_end(log.key)
            return self._links[log.key]

    def run(self, config: RunnableConfig, messages: Sequence[BaseMessage]) -> "Run":
        given = config.get("configurable") or {}
        saver, user = given.get("__pregel_checkpointer"), given.get(self.user_key)
        user = None if user is None else str(user)
        first = messages[0].id or repr(messages[0].content) if messages else ""
        opening = keys.digest(repr([user, first])).hex()[:16]
        named = given.get("thread_id") is not None
        is_ours = isinstance(saver, ThreadkeepSaver)
        is_saving = is_ours and given.get("__pregel_durability") != "exit"
        return Run(
            self,
            saver._threads if is_ours else self.threads,
            str(given["thread_id"]) if named else f"{FRAMEWORK}-{opening}",
            user,
            _TASK_ID.sub("", given.get("checkpoint_ns") or "").rpartition("|")[0],
            opening,
            is_ours,
            is_whole=saver is not None or not named,
            checkpoints=dict(given.get("checkpoint_map") or {}) if is_saving else {},
        )


@dataclass
class Run:
    """Every method but `settled` blocks."""

    runs: Runs
    threads: Threads
    id: str
    user: str | None
    subgraph: str  # its path, which is the same at every call; empty in the root graph
    opening: str  # tells one conversation of a subgraph from another
    is_saved_here: bool  # by a ThreadkeepSaver, so that the session is the graph's own state
    is_whole: bool  # else the state holds this run's messages, and the session the earlier ones
    checkpoints: dict[str, str]  # those that the node started from, by namespace

    async def settled(self, way: Way) -> None:
        """LangGraph saves a checkpoint while the next node runs. This waits for that write."""
        pause, deadline = 0.0005, time.monotonic() + _LONGEST_WAIT
        while self.checkpoints and not await way.hop(self._is_stored):
            if time.monotonic() > deadline:
                raise ConflictError(
                    f"A checkpoint of {session_name(self.id)} was not saved within "
                    f"{_LONGEST_WAIT} s, so the run stops. Invoke the graph again."
                )
            await way.sleep(pause := min(pause * 2, 0.05))

    def _is_stored(self) -> bool:
        return self._use(self.id, lambda thread: thread.has_stored(self.checkpoints))

    def own(self) -> Link:
        """Of the thread's session."""
        return self.runs.link(self._use(self.id, lambda thread: thread.log))

    def candidates(self) -> list[Place]:
        """The sessions that may show the node's messages, as they stand."""
        own = self._use(self.id, lambda thread: self._follow(thread, [], None))
        aside = self.threads.use(
            self._side_id(own.link), None, lambda thread: self._follow(thread, [], None)
        )
        return [place for place in (aside, own) if place]

    def place(self, messages: Sequence[BaseMessage]) -> Place:
        """The thread's session, if that leaves the graph's state alone. Else one beside it."""
        if self.is_saved_here or not self.subgraph:
            choose = self._extending if self.is_saved_here else self._merging
            if place := self._use(self.id, lambda thread: self._follow(thread, messages, choose)):
                return place
        own = self.own()
        side = self._side_id(own)

        def follow(thread: Thread) -> Place:
            _adopt(own.session, self.runs.link(thread.log).session)
            place = self._follow(thread, messages, _keeping_foreign)
            assert place
            return place

        return self._use(side, follow, own.session.user)

    def _extending(self, history: History, items: list[Item]) -> list[Item] | None:
        """A subgraph's new messages go ahead of the checkpoint that will hold or withdraw them."""
        known = history.items
        if known == items:
            return items
        may_lead = not history.changed_at and bool(known or not self.subgraph)
        return items if may_lead and items[: len(known)] == known else None

    def _merging(self, history: History, items: list[Item]) -> list[Item]:
        if self.is_whole:
            return _keeping_foreign(history, items)
        known, first = history.items, items[0].message.id if items else None
        for start, item in enumerate(known):
            tail = item is items[0] and known[start:] == items[: len(known) - start]
            if tail or (first and getattr(item.message, "id", None) == first):
                return _keeping_foreign(history, [*known[:start], *items])
        is_resent = any(isinstance(item.message, AIMessage) for item in items)
        return items if is_resent else [*known, *items]

    def _follow(self, thread: Thread, messages: Sequence[BaseMessage], choose: Any) -> Any:
        link = self.runs.link(thread.log)
        found = thread.follow(list(messages), choose or (lambda history, _: history.items))
        return found and Place(link, *found)

    def _side_id(self, own: Link) -> str:
        unique = keys.digest(repr([own.session._log.key, self.subgraph, self.opening]))
        return f"{self.id[:200]}/{self.subgraph[:100] or 'request'}-{unique.hex()[:12]}"

    def _use(self, id: str, work: Callable[[Thread], T], user: str | None = None) -> T:
        # A run never brings back a thread that its saver has seen deleted.
        create = id != self.id or not self.is_saved_here
        found = self.threads.use(id, user or self.user, lambda t: [work(t)], create=create)
        if found is None:
            raise NotFoundError(
                f"{session_name(id)} was deleted during this run. Invoke the graph to start it anew."
            )
        return found[0]


def _keeping_foreign(history: History, items: list[Item]) -> list[Item]:
    """Messages that other code wrote stay, each after the message that it followed."""
    wanted = set(items)
    after: defaultdict[Item | None, list[Item]] = defaultdict(list)
    previous = None
    for slot in history.slots:
        if slot.items[-1] in wanted:
            previous = slot.items[-1]
        elif slot.is_foreign:
            after[previous] += slot.items
    merged = after.pop(None, [])
    for item in items:
        merged += [item, *after.pop(item, ())]
    return merged


def _adopt(parent: Session, child: Session) -> None:
    """Link the two, as a subagent's session is, and give the child the parent's pins."""
    if not child.head:
        with suppress(ConflictError):  # a parallel branch has done it
            child._log.append([delegations.draft_parent(parent._log)], expect=0)
            parent._log.append([delegations.draft_child(child._log)])
    wanted = [pin.text for pin in parent.pins()]
    held = {pin.text: pin.seq for pin in child.pins()}
    for text in held.keys() - set(wanted):
        with suppress(NotFoundError):
            child.withdraw(held[text])
    for text in wanted:
        if text not in held:
            child.pin(text)
