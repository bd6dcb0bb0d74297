"""A Graph's or Swarm's progress, kept in the session's state."""

import threading
from typing import Any

from strands.hooks import (
    AfterMultiAgentInvocationEvent,
    AfterNodeCallEvent,
    BeforeMultiAgentInvocationEvent,
)
from strands.multiagent.base import MultiAgentBase

from threadkeep._errors import ConflictError
from threadkeep._plain import Json, plain
from threadkeep.integrations._link import Link

_KEY = "strands-multiagent:"  # + its id


class Orchestration:
    """Each save has a number, by which a worker knows that another has gone on in its place."""

    def __init__(self, link: Link, source: MultiAgentBase) -> None:
        self._link = link
        self._source = source
        self._key = _KEY + source.id
        self._seen = 0
        self._taken = 0  # how many snapshots were taken
        self._written = 0  # which of them was saved last
        self._lock = threading.Lock()
        self._restore()
        source.add_hook(self._begin, BeforeMultiAgentInvocationEvent)
        source.add_hook(self._progressed, AfterNodeCallEvent)
        source.add_hook(self._progressed, AfterMultiAgentInvocationEvent)

    def save(self) -> None:
        self._write(*self._snapshot())

    async def _begin(self, event: BeforeMultiAgentInvocationEvent) -> None:
        await self._link.hop(self._restore)

    async def _progressed(self, event: AfterNodeCallEvent | AfterMultiAgentInvocationEvent) -> None:
        # Taken on the loop, where no parallel node can change it meanwhile.
        number, progress = self._snapshot()
        await self._link.hop(lambda: self._write(number, progress))

    def _restore(self) -> None:
        saved = self._link.session.state.get(self._key)
        if saved and saved["save"] != self._seen:
            self._source.deserialize_state(saved["progress"])
        self._seen = saved["save"] if saved else 0

    def _snapshot(self) -> tuple[int, Json]:
        self._taken += 1
        return self._taken, plain(self._source.serialize_state(), self._source.id)

    def _write(self, number: int, progress: Json) -> None:
        session = self._link.session

        def advance(saved: Any) -> Json:
            if (saved["save"] if saved else 0) != self._seen:
                raise ConflictError(
                    f"{self._source.id!r} was continued by another worker during this run, which "
                    "saves nothing more. Run it again, and hold session.lease() to take turns."
                )
            return {"save": self._seen + 1, "progress": progress}

        with self._lock:
            if number > self._written:  # or a parallel node's later snapshot has overtaken it
                session.state.modify(self._key, advance)
                self._seen, self._written = self._seen + 1, number
