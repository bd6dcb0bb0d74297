"""Pairs results with the calls that wait for them."""

from collections import deque
from typing import Generic, TypeVar

from threadkeep._providers.parts import Call, Result

T = TypeVar("T")


class WaitingCalls(Generic[T]):
    """The calls with no result yet, by their ids in the log, each with a value of the caller's.

    Calls of one reply may share an id, and are answered in order. A later reply that uses the id
    takes it over. A reply is named by its first entry.
    """

    def __init__(self) -> None:
        self._queues: dict[str, deque[tuple[int, T]]] = {}
        self._last_reply = 0  # that made a call
        self._last_calls: list[Call] = []

    def copy(self) -> "WaitingCalls[T]":
        copy: WaitingCalls[T] = WaitingCalls()
        copy._queues = {id: queue.copy() for id, queue in self._queues.items() if queue}
        copy._last_reply, copy._last_calls = self._last_reply, [*self._last_calls]
        return copy

    def add_call(self, call: Call, reply: int, value: T) -> None:
        if reply != self._last_reply:
            self._last_reply, self._last_calls = reply, []
        self._last_calls.append(call)
        self.add(call.id, reply, value)

    def add(self, id: str, reply: int, value: T) -> None:
        """Wait for an answer that only an id can name, such as one to a provider's own block."""
        queue = self._queues.get(id)
        if not queue or queue[0][0] != reply:
            queue = self._queues[id] = deque()
        queue.append((reply, value))

    def id_for(self, result: Result) -> str:
        """The id that a result answers. A name reaches only the last reply that made calls."""
        if not result.name:
            return result.id
        return result.id_among(call for call in self._last_calls if self._queues.get(call.id))

    def take(self, id: str) -> T | None:
        """The value of the next call with this id, which then waits no more."""
        return queue.popleft()[1] if (queue := self._queues.get(id)) else None
