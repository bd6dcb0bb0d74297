"""A call that began, and whose reply then left the history, is still reported to the model."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from threadkeep._context.wording import UNKNOWN_OUTCOME
from threadkeep._log.entries import EntryIndex
from threadkeep._log.reader import Reader
from threadkeep._log.tools.index import ToolRun, read_run, standing_reply
from threadkeep._log.tools.ledger import Ledger
from threadkeep._log.writer import Log
from threadkeep._providers.parts import to_json


class _Session(Protocol):
    _log: Log

    def note(self, kind: Any, text: str, /) -> object: ...

    def _update_runs(self, work: Callable[[Ledger], Any]) -> Any: ...


def note_lost_calls(session: _Session, *, quote_arguments: bool) -> None:
    """Add a note for each such call. Quote no arguments if the reply may have been redacted."""
    for run in session._log.read(_lost):
        call = f"{run.name} {to_json(run.arguments):.500}" if quote_arguments else run.name
        said = f"The call {call} began, and is no longer in the history."
        session.note("warning", f"{said} {UNKNOWN_OUTCOME}")
        session._update_runs(partial(Ledger.close, run=run, outcome={"lost": True}))


def _lost(reader: Reader) -> list[ToolRun]:
    latest = reader.latest(EntryIndex.TOOLS)
    runs = (
        read_run(reader, entry)
        for entry in reader.pick(reader.body(latest)["open"] if latest else ())
    )
    return [run for run in runs if run.began and _is_withdrawn(reader, run)]


def _is_withdrawn(reader: Reader, run: ToolRun) -> bool:
    """Whether a run's call has left the history. A deferred run has been reported already."""
    if run.deferred or not reader.shows(run.reply):
        return False
    reply = standing_reply(reader, run.reply)
    return reply is None or all(call.id != run.call_id for call in reply.message.calls)
