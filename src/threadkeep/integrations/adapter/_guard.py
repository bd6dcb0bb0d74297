"""Keeps an approval that is delivered again, after a crash or not, from running its tool again.

These frameworks run a call that is already in the history only when they resume after an approval,
an interrupt or a checkpoint. So only such calls have their start logged.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from threadkeep._api.sessions.session import Session
from threadkeep._context.wording import RESULT_LOST, UNKNOWN_OUTCOME
from threadkeep._log import tool_runs
from threadkeep._log.entries import EntryIndex
from threadkeep._log.tool_index import ToolRun
from threadkeep._log.tool_runs import Ledger
from threadkeep._plain import Json
from threadkeep._providers.parts import Call, Opaque, Result
from threadkeep.integrations.adapter._history import History, Stored

_ANSWERED: Final = "[Not run again: this call already has its result.]"


class Wanted(NamedTuple):
    id: str
    arguments: str | None = None  # as the model wrote them, since some models reuse ids


class Located(NamedTuple):
    """Where a call stands in the history."""

    reply: int
    position: int
    call: Call | None  # None for a provider's own kind of call, such as a shell's
    is_answered: bool


class ResumedCalls:
    def __init__(self, session: Session, history: History) -> None:
        self._session = session
        self._history = history

    def start(
        self,
        *calls: Wanted,
        retry: bool = False,
        provided: Callable[[Ledger, Sequence[Stored]], bool] | None = None,
    ) -> str | None:
        """Log the starts of all, or of none: then it gives what is said of one that must not run.

        `retry` is for a call that this very run has finished, and wants once more.
        `provided` is a last condition, which may add to the commit if it holds.
        """

        def start(ledger: Ledger) -> str | None:
            # Read after the ledger's head, so that a result which this misses fails the commit.
            history, runs = self._history.read(self._session)[0], []
            for wanted in calls:
                found = _startable(ledger, history, wanted, retry)
                if isinstance(found, str):
                    return found
                runs += [found] if found else []
            if provided and not provided(ledger, history):
                return _ANSWERED
            for run in runs:
                ledger.start(run, self._session._log.lease)
            return None

        return self._session._update_runs(start)

    def finish(self, call_id: str) -> None:
        """It has run. The framework logs its result in its own time."""
        self._close(call_id, {"result": None})

    def pause(self, call_id: str) -> None:
        """It asks for another approval, and so may be entered again."""
        self._close(call_id, {"paused": True})

    def keep_unknown(self, results: Sequence[Result]) -> None:
        """Call it before results are logged, so that a denial cannot hide a cut-off call."""
        session, said = self._session, {result.id: result.text for result in results}
        if not (said and session._log.head().last_in(EntryIndex.TOOLS)):
            return

        def defer(ledger: Ledger) -> list[ToolRun]:
            started = (run for run in list(ledger.runs.values()) if run.status == "started")
            answered = (run for run in started if run.call_id in said and not run.deferred)
            return [ledger.record(replace(run, deferred=True)) for run in answered]

        for run in session._update_runs(defer):
            if UNKNOWN_OUTCOME not in said[run.call_id]:
                began = f"Whatever its result says, the call {run.name} had already begun."
                session.note("warning", f"{began} {UNKNOWN_OUTCOME}")

    def _close(self, call_id: str, outcome: Json) -> None:
        """Not always by the worker that started it: a subagent may have paused in between."""

        def close(ledger: Ledger) -> None:
            namesakes = (run for _, run in sorted(ledger.runs.items()) if run.call_id == call_id)
            for run in [run for run in namesakes if run.status == "started"][-1:]:
                ledger.close(run, outcome)

        self._session._update_runs(close)


def _startable(
    ledger: Ledger, history: Sequence[Stored], wanted: Wanted, retry: bool
) -> ToolRun | str | None:
    """The run to start, or why not. None for a call that the log lacks, such as a subagent's."""
    found = locate(history, wanted)
    if found and found.is_answered:
        return _ANSWERED
    if not (found and found.call):
        return None
    if run := ledger.runs.get((found.reply, found.position)):
        return UNKNOWN_OUTCOME if run.status == "started" else run
    run = tool_runs.new_run(ledger.reader, found.reply, found.position, found.call, "approved")
    has_run = not retry and "result" in tool_runs.last_record(ledger.reader, run)
    return RESULT_LOST if has_run else run


def locate(history: Sequence[Stored], wanted: Wanted) -> Located | None:
    """Find the newest such call in the history."""
    is_answered = False
    for stored in reversed(history):
        message = stored.record.message
        others = [part for part in message.parts if isinstance(part, Opaque)]
        is_answered |= any(result.id == wanted.id for result in message.results)
        is_answered |= any(part.closes == wanted.id for part in others)
        if any(part.opens == wanted.id for part in others):
            return Located(stored.entry.seq, 0, None, is_answered)
        namesakes = [(at, call) for at, call in enumerate(message.calls) if call.id == wanted.id]
        for position, call in namesakes:
            if wanted.arguments in (None, call.arguments):
                return Located(stored.entry.seq, position, call, is_answered)
        is_answered &= not namesakes
    return None
