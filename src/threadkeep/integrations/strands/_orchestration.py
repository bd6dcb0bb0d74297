"""A Graph's or Swarm's progress and its unfinished nodes' calls, kept in the session's state."""

import threading
from collections.abc import Mapping, MutableMapping
from typing import Any

from strands import Agent
from strands.hooks import (
    AfterMultiAgentInvocationEvent,
    AfterNodeCallEvent,
    BeforeMultiAgentInvocationEvent,
    BeforeNodeCallEvent,
)
from strands.multiagent import Status, Swarm
from strands.multiagent.base import MultiAgentBase

from threadkeep import ConflictError
from threadkeep.integrations.adapter import SessionLink
from threadkeep.integrations.adapter.messages import fingerprint, plain
from threadkeep.integrations.strands import _nodes

_KEY = "strands-multiagent:"  # + its id
_CALLS = "strands-node-call:"  # + digests of its id and task, of a node, an agent and a call


class Orchestration:
    """Each save has a number, by which a worker knows that another has gone on in its place."""

    def __init__(self, link: SessionLink, source: MultiAgentBase) -> None:
        self._link = link
        self._source: Any = source
        self._key = _KEY + source.id
        self._seen = 0
        self._taken = 0  # how many snapshots were taken
        self._written = 0  # which of them was saved last
        self._lock = threading.Lock()
        self._watched: dict[str, list[Agent]] = {}  # by their node
        self._turns = 0  # that a Swarm had completed when its node began
        self._spent: list[tuple[int, str]] = []  # a snapshot, and the calls that it makes needless
        self._restore()
        source.add_hook(self._begin, BeforeMultiAgentInvocationEvent)
        source.add_hook(self._node_begins, BeforeNodeCallEvent)
        source.add_hook(self._node_ended, AfterNodeCallEvent)
        source.add_hook(self._ended, AfterMultiAgentInvocationEvent)

    def save(self) -> None:
        self._write(*self._snapshot())

    async def _begin(self, event: BeforeMultiAgentInvocationEvent) -> None:
        await self._link.offload(self._restore)

    def _node_begins(self, event: BeforeNodeCallEvent) -> None:
        self._turns = len(getattr(self._source.state, "node_history", ()))
        watched = self._watched[event.node_id] = []
        for path, agent in _nodes.agents_in(self._source.nodes[event.node_id].executor):
            attempt = _nodes.Attempt(self._link, self._calls(event.node_id, path), self._begin_call)
            if _nodes.watch(event.invocation_context, agent, attempt):
                watched.append(agent)

    async def _node_ended(self, event: AfterNodeCallEvent) -> None:
        for agent in self._watched.pop(event.node_id, ()):
            _nodes.unwatch(event.invocation_context, agent)
        if isinstance(source := self._source, Swarm):
            is_done = len(source.state.node_history) > self._turns
        else:
            is_done = source.nodes[event.node_id].execution_status == Status.COMPLETED
        await self._progressed(self._calls(event.node_id) if is_done else None)

    async def _ended(self, event: AfterMultiAgentInvocationEvent) -> None:
        while self._watched:  # interrupted nodes
            for agent in self._watched.popitem()[1]:
                _nodes.unwatch(event.invocation_context, agent)
        state = self._source.state
        status = state.completion_status if isinstance(self._source, Swarm) else state.status
        await self._progressed(self._calls() if status == Status.COMPLETED else None)

    def _calls(self, *place: object) -> str:
        """The key prefix of this task's calls: all, a node's, or those of one agent in it."""
        parts = [self._source.id, self._source.state.task], *place
        return _CALLS + "".join(f"{fingerprint(part)[:16]}:" for part in parts)

    async def _progressed(self, spent: str | None) -> None:
        # Taken on the loop, where no parallel node can change it meanwhile.
        number, progress = self._snapshot()
        if spent:
            self._spent.append((number, spent))
        await self._link.offload(lambda: self._write(number, progress))

    def _restore(self) -> None:
        saved = self._link.session.state.get(self._key)
        if saved and saved["save"] != self._seen:
            self._source.deserialize_state(saved["progress"])
        self._seen = saved["save"] if saved else 0

    def _snapshot(self) -> tuple[int, dict[str, Any]]:
        self._taken += 1
        return self._taken, plain(self._source.serialize_state(), self._source.id)

    def _write(self, number: int, progress: dict[str, Any]) -> None:
        """A node's calls are forgotten in the very commit that says that it completed."""

        def advance(state: MutableMapping[str, Any]) -> None:
            self._require_alone(state)
            state[self._key] = {"save": self._seen + 1, "progress": progress}
            prefixes = tuple(prefix for _, prefix in spent)
            for key in [key for key in state if key.startswith(prefixes)]:
                del state[key]

        with self._lock:
            if number > self._written:  # or a parallel node's later snapshot has overtaken it
                spent = [one for one in self._spent.copy() if one[0] <= number]
                self._link.change_state(advance)
                self._seen, self._written = self._seen + 1, number
                for one in spent:
                    self._spent.remove(one)

    def _begin_call(self, key: str, record: dict[str, Any]) -> dict[str, Any] | None:
        def begin(state: MutableMapping[str, Any]) -> dict[str, Any] | None:
            self._require_alone(state)  # or its record may have come and gone
            if (found := state.get(key)) is None:
                state[key] = record
            return found

        with self._lock:
            return self._link.change_state(begin)

    def _require_alone(self, state: Mapping[str, Any]) -> None:
        saved = state.get(self._key)
        if (saved["save"] if saved else 0) != self._seen:
            raise ConflictError(
                f"{self._source.id!r} was continued by another worker during this run, which "
                "saves nothing more. Run it again, and hold session.lease() to take turns."
            )
