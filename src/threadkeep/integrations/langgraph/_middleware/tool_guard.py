"""A tool's start and outcome are logged, so that no crash repeats it silently."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.errors import GraphBubbleUp

from threadkeep import InputError
from threadkeep.integrations.adapter import GuardedCall
from threadkeep.integrations.langgraph._checkpointer.message_copies import MessageSlot
from threadkeep.integrations.langgraph._internals import run_of
from threadkeep.integrations.langgraph._middleware.runs import NodeRun, Place, Way


class ToolGuard:
    """Runs one tool call at most once. The log keeps its result until the graph has saved it."""

    def __init__(self, run: NodeRun, messages: Sequence[Any], call: ToolCall) -> None:
        self._run = run
        self._messages = messages
        self._call = call
        self._guarded: GuardedCall
        self._attempt: tuple[object, ...]  # this call, in this run of the graph

    async def around(self, way: Way, tool: Callable[[], Awaitable[Any]]) -> Any:
        if (known := await way.offload(self._start)) is not None:
            return known
        try:
            result = await tool()
        except GraphBubbleUp:  # an interrupt, after which the tool is entered again
            await way.offload(lambda: self._guarded.fail(harmless=True))
            raise
        except Exception:
            self._run.runs.failed_calls.append(self._attempt)
            await way.offload(self._guarded.fail)
            raise
        await way.offload(lambda: self._guarded.finish(self._kept(result)))
        return result

    def _locate(self) -> tuple[Place, int] | None:
        """The session that shows the reply with this call, and the reply's place in it."""
        replies = (m for m in reversed(self._messages) if isinstance(m, AIMessage))
        reply = next(filter(self._has_call, replies), None)
        if reply is None:
            return None

        def within(place: Place) -> tuple[Place, int] | None:
            for index in reversed(range(len(place.slots))):
                message = place.slots[index].items[0].message
                if self._has_call(message) and message.id == reply.id:
                    return place, index
            return None

        found = next(filter(None, map(within, self._run.candidates())), None)
        return found or within(self._run.place(self._messages))

    def _has_call(self, message: Any) -> bool:
        return any(call["id"] == self._call["id"] for call in getattr(message, "tool_calls", ()))

    def _start(self) -> Any:
        """What stands in for the tool, or None if it is to run."""
        if (found := self._locate()) is None:
            raise InputError(
                f"No AIMessage in the state's messages holds the call to {self._call['name']}, so "
                "it cannot be guarded. Keep the reply in the state, or list the tool as idempotent."
            )
        place, index = found
        reply, answer = place.slots[index], self._answer(place.slots[index + 1 :])
        id, name, arguments = self._call["id"] or "", self._call["name"], self._call["args"]
        self._guarded = place.link.guard(
            id, arguments, name=name, entries=reply.seqs, answered=answer is not None
        )
        where = place.stored.identity, reply.origins, run_of(self._run.config)
        self._attempt = *where, id, name, repr(arguments)
        # It may have had its effect before an error. Only its own run's retries are meant.
        is_retry = self._attempt in self._run.runs.failed_calls.copy()
        skip = self._guarded.start(rerun_after=["edited", "failed"] if is_retry else ["edited"])
        if skip is None:
            return None
        if skip.answered:
            return answer
        if skip.result is not None:
            return self._run.threads.values.revive(skip.result)
        return ToolMessage(skip.text, tool_call_id=self._call["id"], name=name, status="error")

    def _answer(self, later: list[MessageSlot]) -> ToolMessage | None:
        for item in (item for slot in later for item in slot.items):
            if isinstance(item.message, AIMessage):
                break
            if getattr(item.message, "tool_call_id", None) == self._call["id"]:
                answer: ToolMessage = item.copy()
                return answer
        return None

    def _kept(self, result: Any) -> Any:
        try:
            return self._run.threads.values.flatten(result)
        except InputError:
            return None  # the graph's own checkpointer may yet be able to hold it
