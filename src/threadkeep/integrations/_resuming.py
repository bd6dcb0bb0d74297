"""Keeps an approval that is delivered again, after a crash or not, from running its tool again.

These frameworks run a call that is already in the history only when they resume after an approval,
an interrupt or a checkpoint. So only such calls have their start logged.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Final

from threadkeep._api.session import Session
from threadkeep._context.wording import UNKNOWN_OUTCOME
from threadkeep._formats.parts import Call
from threadkeep._log import tool_runs
from threadkeep._log.tool_book import ToolRun
from threadkeep._log.tool_runs import Ledger
from threadkeep.integrations._history import History, Stored

ANSWERED: Final = "[Not run again: this call already has its result.]"


class ResumedCalls:
    def __init__(self, session: Session, history: History) -> None:
        self._session = session
        self._history = history
        self.started: dict[str, ToolRun] = {}
        """By their calls' ids, until they are closed."""

    def start(self, call_id: str) -> str | None:
        """Log the call's start. If it must not run, gives what the model is told instead."""

        def start(ledger: Ledger) -> ToolRun | str | None:
            # Read after the ledger's head, so that a result which this misses fails the commit.
            found = _find(self._history.read(self._session)[0], call_id)
            if not isinstance(found, tuple):
                return found
            reply, position, call = found
            run = ledger.runs.get((reply, position))
            if run and run.status == "started":
                return UNKNOWN_OUTCOME
            run = run or tool_runs.new_run(ledger.reader, reply, position, call, "approved")
            return ledger.start(run, self._session._log.lease)

        outcome = self._session._update_runs(start)
        if isinstance(outcome, ToolRun):
            self.started[call_id] = outcome
            return None
        return outcome

    def close(self, call_ids: Iterable[str]) -> None:
        """For calls whose outcome is on record: a result, an error, or another pause."""
        if runs := [run for id in call_ids if (run := self.started.pop(id, None))]:
            self._session._update_runs(partial(_close, runs))


def _close(runs: list[ToolRun], ledger: Ledger) -> None:
    for run in runs:
        ledger.close(run, {})


def _find(history: Sequence[Stored], call_id: str) -> tuple[int, int, Call] | str | None:
    """The newest call with this id, by its reply and position. None if the log lacks it."""
    for stored in reversed(history):
        message = stored.record.message
        if any(result.id == call_id for result in message.results):
            return ANSWERED
        for position, call in enumerate(message.calls):
            if call.id == call_id:
                return stored.entry.seq, position, call
    return None
