"""Guarded tool runs: a call's start is logged first, so that nothing runs its tool twice.

The rule itself is `Ledger.claim`. This finds the call in the history, and words the refusals.
"""

from collections.abc import Callable, Collection, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple

from threadkeep._api.internals import log_of, update_runs
from threadkeep._api.sessions.session import Session
from threadkeep._context.wording import RESULT_LOST, UNKNOWN_OUTCOME
from threadkeep._errors import InputError
from threadkeep._log import edits
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.tools import ledger as tool_runs
from threadkeep._log.tools.index import ToolRun
from threadkeep._log.tools.ledger import AttemptEnd, Earlier, Ledger
from threadkeep._messages.record import Record
from threadkeep._plain import Json
from threadkeep._providers.parts import Call, Opaque, Result, to_json
from threadkeep.integrations.adapter._history import History, StoredMessage
from threadkeep.integrations.adapter._state import StateChanges

_ANSWERED: Final = "[Not run again: this call already has its result.]"


class Skip(NamedTuple):
    """Why a tool must not run, and what the model gets in its place."""

    text: str
    """For the model: the kept result, as JSON unless it is a string, or else why there is none."""
    result: Any = None
    """What an earlier attempt gave to `finish()`, or None."""
    answered: bool = False
    """The history holds the call's result already, so do not save another."""


class CallStatus(NamedTuple):
    """Where a call stands in a session."""

    reply: int
    """The entry of the reply that made it."""
    position: int
    call: Call | None
    """None for a provider's own kind of call, such as a shell's, which cannot be guarded."""
    answered: bool
    is_open: bool
    """The log holds a run of it that has not ended."""


Precondition = Callable[
    [MutableMapping[str, Any], Callable[["GuardedCall"], CallStatus | None]], bool
]


@dataclass
class GuardedCall:
    """One tool call, whose tool runs at most once. Get it from `SessionLink.guard`.

    Call `start()` before the tool, and `finish()`, `pause()` or `fail()` after it. With none of
    those, as after a crash, `Session.pending` lists the call as one whose outcome is unknown.
    """

    _session: Session
    _history: History
    id: str
    _arguments: str | Json | None = None
    _name: str = ""
    _entries: Sequence[int] = ()
    _answered: bool = False
    _run: ToolRun | None = None

    def start(self, *, rerun_after: Collection[AttemptEnd] = ()) -> Skip | None:
        """Log the call's start and return None, or else say why its tool must not run.

        `rerun_after` allows a run after an attempt that "finished" or "failed", as for a retry,
        or after one that finished before the call was "edited". After `pause()` or a harmless
        `fail()`, the tool may always be entered again.
        """
        return start_calls(self._session, self._history, [self], rerun_after)

    def finish(self, result: Any = None) -> None:
        """Log that the tool has run. A `result`, which is plain JSON, is kept for a repeat.

        One that cannot be stored raises InputError, once the call is logged as finished without it.
        """
        try:
            self._close({"result": result})
        except InputError as error:
            self._close({"result": None})
            raise InputError(
                f"The call {self.id!r} is logged as finished, but its result was not kept. "
                f"Give finish() text or plain JSON. {error}"
            ) from None

    def pause(self) -> None:
        """Log that the tool stopped to ask for an approval, and so may be entered again."""
        self._close({"paused": True})

    def fail(self, *, harmless: bool = False) -> None:
        """Log that the tool raised. Unless that was `harmless`, it may have had its effect."""
        self._close({"raised": True} if harmless else {"raised": True, "failed": True})

    def _close(self, outcome: Json) -> None:
        def close(ledger: Ledger) -> None:
            if self._entries and self._run:
                ledger.close(self._run, outcome)
                return
            # Not always by the worker that started it: a subagent may have paused in between.
            namesakes = (run for _, run in sorted(ledger.runs.items()) if run.call_id == self.id)
            for run in [run for run in namesakes if run.status == "started"][-1:]:
                ledger.close(run, outcome)

        update_runs(self._session, close)

    def _is_like(self, call: Call) -> bool:
        """Some models give several calls one id."""
        same = self._arguments in (None, call.arguments) or self._arguments == call.input
        return same and self._name in ("", call.name)

    def _status(self, ledger: Ledger, history: Sequence[StoredMessage]) -> CallStatus | None:
        found = self._in_entries(ledger.reader) if self._entries else self._in_history(history)
        return found and CallStatus(*found, is_open=found[:2] in ledger.runs)

    def _in_entries(self, reader: Reader) -> tuple[int, int, Call, bool]:
        namesakes = []
        entries = list(reader.pick(self._entries))
        origins = [one.seq if one.kind is Kind.MESSAGE else edits.target(one) for one in entries]
        for origin, entry in zip(origins, entries, strict=True):
            calls = Record.from_body(edits.content(reader, entry)).message.calls
            namesakes += [(origin, at, call) for at, call in enumerate(calls) if call.id == self.id]
        alike = [one for one in namesakes if self._is_like(one[2])]
        given = origins[0], 0, Call(self.id, self._name, self._arguments)
        return *next(iter(alike or namesakes), given), self._answered

    def _in_history(
        self, history: Sequence[StoredMessage]
    ) -> tuple[int, int, Call | None, bool] | None:
        answered = False
        for stored in reversed(history):
            message = stored.record.message
            others = [part for part in message.parts if isinstance(part, Opaque)]
            answered |= any(result.id == self.id for result in message.results)
            answered |= any(part.closes == self.id for part in others)
            if any(part.opens == self.id for part in others):
                return stored.seq, 0, None, answered
            namesakes = [(at, call) for at, call in enumerate(message.calls) if call.id == self.id]
            for position, call in namesakes:
                if self._is_like(call):
                    return stored.seq, position, call, answered
            answered &= not namesakes
        return None


def start_calls(
    session: Session,
    history: History,
    calls: Sequence[GuardedCall],
    rerun_after: Collection[AttemptEnd] = (),
    provided: Precondition | None = None,
) -> Skip | None:
    """Log the starts of all the calls in one commit, or of none."""
    if not isinstance(calls, Sequence) or not all(isinstance(one, GuardedCall) for one in calls):
        raise InputError(
            f"start_all takes a list of what link.guard(call.id) gives, not {calls!r:.80}."
        )
    answered = any(call._answered for call in calls)
    allowed: Collection[AttemptEnd] = rerun_after if answered else [*rerun_after, "decided"]

    def start(ledger: Ledger) -> Skip | None:
        # Read after the ledger's head, so that a result which this misses fails the commit.
        needs_history = provided or not all(call._entries for call in calls)
        messages = history.read(session)[0] if needs_history else []
        runs: list[tuple[GuardedCall, ToolRun]] = []
        for call in calls:
            found = call._status(ledger, messages)
            if found and found.answered and not call._entries:
                return Skip(_ANSWERED, answered=True)
            if found and found.call:  # else the log lacks it, as it does a subagent's
                place = found.reply, found.position
                runs.append(
                    (call, tool_runs.new_run(ledger.reader, *place, found.call, "approved"))
                )
        if provided:
            state = StateChanges(session, ledger.reader)
            if not provided(state, lambda call: call._status(ledger, messages)):
                return Skip(_ANSWERED, answered=True)
            ledger.drafts += state.drafts()
        earlier = ledger.claim([run for _, run in runs], log_of(session).lease, allowed)
        if earlier is None:
            for call, run in runs:
                call._run = ledger.runs[run.place]
            return None
        ledger.drafts.clear()
        skip = _skip(earlier, answered)
        if skip == Skip(UNKNOWN_OUTCOME) and calls[0]._entries:
            _keep_pending(ledger, runs[0][1], earlier)
        return skip

    return update_runs(session, start)


def _skip(earlier: Earlier, answered: bool) -> Skip:
    if earlier.ending == "finished" and earlier.result is not None:
        return Skip(_as_text(earlier.result), earlier.result)
    if earlier.ending in ("finished", "edited"):
        return Skip(RESULT_LOST)
    return Skip(_ANSWERED, answered=True) if answered else Skip(UNKNOWN_OUTCOME)


def _as_text(result: Any) -> str:
    try:
        return result if isinstance(result, str) else to_json(result)
    except (TypeError, ValueError):  # the log also keeps what JSON lacks, such as dates
        return str(result)


def _keep_pending(ledger: Ledger, run: ToolRun, earlier: Earlier) -> None:
    """For an adapter that logs results without a TurnWriter, and so without `keep_unknown`."""
    standing = ledger.start(run, None) if earlier.ending == "failed" else ledger.runs.get(run.place)
    if standing and not standing.deferred:
        ledger.record(replace(standing, deferred=True))


def keep_unknown(session: Session, results: Sequence[Result]) -> None:
    """Keep cut-off calls pending though these results answer them, so no denial can hide one."""
    said = {result.id: result.text for result in results}
    if not (said and log_of(session).head().last_in(EntryIndex.TOOLS)):
        return

    def defer(ledger: Ledger) -> list[ToolRun]:
        started = (run for run in list(ledger.runs.values()) if run.status == "started")
        answered = (run for run in started if run.call_id in said and not run.deferred)
        return [ledger.record(replace(run, deferred=True)) for run in answered]

    for run in update_runs(session, defer):
        if UNKNOWN_OUTCOME not in said[run.call_id]:
            began = f"Whatever its result says, the call {run.name} had already begun."
            session.note("warning", f"{began} {UNKNOWN_OUTCOME}")
