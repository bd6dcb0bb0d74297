"""A tool's start and outcome are logged, so that no crash repeats it silently."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.errors import GraphBubbleUp

from threadkeep._api.sessions.session import Session
from threadkeep._context.wording import RESULT_LOST, UNKNOWN_OUTCOME
from threadkeep._errors import InputError
from threadkeep._log import edits, tool_runs
from threadkeep._log.reader import Reader
from threadkeep._log.tool_index import ToolRun
from threadkeep._log.tool_runs import Ledger
from threadkeep._messages.record import Record
from threadkeep._plain import Json
from threadkeep._providers.parts import Call
from threadkeep.integrations.langgraph._checkpointer.message_copies import Slot
from threadkeep.integrations.langgraph._internals import run_of
from threadkeep.integrations.langgraph._middleware.runs import Place, Run, Way


class Guard:
    """The graph logs the result as a message in its own time. Until then, the ledger holds it."""

    def __init__(self, run: Run, messages: Sequence[Any], call: ToolCall) -> None:
        self._run = run
        self._messages = messages
        self._call = call
        self._started: tuple[Session, ToolRun] | None = None

    async def around(self, way: Way, tool: Callable[[], Awaitable[Any]]) -> Any:
        if (known := await way.hop(self._start)) is not None:
            return known
        try:
            result = await tool()
        except GraphBubbleUp:  # an interrupt, after which the tool is entered again
            await way.hop(lambda: self._close({"raised": True}))
            raise
        except Exception:
            assert self._started
            self._run.runs.failed_calls.append(self._attempt(*self._started))
            await way.hop(lambda: self._close({"raised": True, "failed": True}))
            raise
        await way.hop(lambda: self._close(self._kept(result)))
        return result

    def _attempt(self, session: Session, run: ToolRun) -> tuple[object, ...]:
        return session._log.key, run.place, run_of(self._run.config)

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
        session, answer = place.link.session, self._answer(place.slots[index + 1 :])

        def start(ledger: Ledger) -> Any:
            run, self._started = self._new_run(ledger.reader, place.slots[index]), None
            last = tool_runs.last_record(ledger.reader, run)
            status = last.get("status")
            if status == "started" and answer is None:
                if (standing := ledger.runs.get(run.place)) and not standing.deferred:
                    ledger.record(replace(standing, deferred=True))  # so that it stays pending
                return self._said(UNKNOWN_OUTCOME)
            if status == "settled" and "result" in last and last["digest"] == run.digest:
                kept = last["result"]
                return self._said(RESULT_LOST) if kept is None else self._values.revive(kept)
            if answer is not None and (status == "started" or "decision" in last):
                return answer
            # It may have had its effect before the error. Only its own run's retries are meant.
            is_retry = self._attempt(session, run) in self._run.runs.failed_calls.copy()
            if last.get("failed") and not is_retry:
                if answer is not None:
                    return answer
                ledger.record(replace(ledger.start(run, None), deferred=True))
                return self._said(UNKNOWN_OUTCOME)
            self._started = session, ledger.start(run, None)
            return None

        return session._update_runs(start)

    def _new_run(self, reader: Reader, slot: Slot) -> ToolRun:
        given = Call(self._call["id"] or "", self._call["name"], self._call["args"])
        found = [
            (origin, position, call)
            for origin, entry in zip(slot.origins, reader.pick(slot.seqs), strict=True)
            for position, call in enumerate(
                Record.from_body(edits.content(reader, entry)).message.calls
            )
            if call.id == given.id
        ]
        # Some models give several calls one id.
        alike = [one for one in found if (one[2].name, one[2].input) == (given.name, given.input)]
        origin, position, call = next(iter(alike or found), (slot.origins[0], 0, given))
        return tool_runs.new_run(reader, origin, position, call, "approved")

    def _answer(self, later: list[Slot]) -> ToolMessage | None:
        for item in (item for slot in later for item in slot.items):
            if isinstance(item.message, AIMessage):
                break
            if getattr(item.message, "tool_call_id", None) == self._call["id"]:
                answer: ToolMessage = item.copy()
                return answer
        return None

    def _kept(self, result: Any) -> Json:
        try:
            return {"result": self._values.flatten(result)}
        except InputError:
            return {"result": None}  # the graph's own checkpointer may yet be able to hold it

    def _close(self, outcome: Json) -> None:
        assert self._started
        session, run = self._started
        session._update_runs(lambda ledger: ledger.close(run, outcome))

    def _said(self, text: str) -> ToolMessage:
        call = self._call
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")

    @property
    def _values(self) -> Any:
        return self._run.threads.values
