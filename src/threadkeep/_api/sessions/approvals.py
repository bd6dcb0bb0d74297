"""What waits for a person: calls that need approval, and calls whose outcome is unknown."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, TypeVar

from threadkeep._api.resources import Resources
from threadkeep._api.sessions.resumable import indexed_logs, keep_indexed
from threadkeep._errors import ConflictError, InputError, NotFoundError, PermissionsError
from threadkeep._log import delegations
from threadkeep._log.catalog import Whose
from threadkeep._log.entries import EntryIndex
from threadkeep._log.reader import Reader
from threadkeep._log.tools import ledger as tool_runs
from threadkeep._log.tools.index import Status, ToolRun
from threadkeep._log.tools.ledger import Ledger
from threadkeep._log.writer import Log
from threadkeep._plain import Json, fingerprint, require_text
from threadkeep._storage import clock
from threadkeep._storage.database import Database

T = TypeVar("T")

_ID = re.compile(r"(\d{1,18})-([0-9a-f]{8})")
_PAST = {"approve": "approved", "deny": "denied", "settle": "settled", "rerun": "sent to run again"}


@dataclass(frozen=True, slots=True)
class Pending:
    """A tool call that waits for a person."""

    id: str
    """Give this to approve(), deny() or settle(). It names this call and no other."""
    status: Literal["awaiting_approval", "outcome_unknown"]
    name: str
    arguments: dict[str, Any]
    session: str
    since: datetime
    idempotency_key: str
    """What the tool was or will be given, to look the call up in the service behind it."""
    subagent: str | None = None
    """The session of the subagent that made the call. Still decide and resume on `session`."""
    user: str | None = None
    app: str | None = None


class Approvals:
    """Decisions need neither the agent nor the session's lease. `Agent.resume` acts on them."""

    _log: Log
    _resources: Resources

    def pending(self) -> list[Pending]:
        """The calls that wait for a person, subagents' included. A running call is not one."""
        return read_pending(self._log)

    def approve(
        self,
        id: str | Pending,
        *,
        arguments: Mapping[str, Any] | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        """Let a call run once: as the model made it, or with these arguments in place of its.

        It runs at the next `Agent.resume`. Repeating a decision changes nothing. A different one
        for the same id raises ConflictError, and an id that never waited NotFoundError. `only`
        names the tools that the approver may let run: another raises PermissionsError.
        """
        if isinstance(only, str):
            raise InputError(f"only takes a list of tools' names, such as [{only!r:.40}].")
        given = None if arguments is None else _json_object(arguments)

        def approve(ledger: Ledger, run: ToolRun, decision: Json) -> None:
            if only is not None and run.name not in only:
                raise PermissionsError(f"This approver may not let {run.name!r:.80} run.")
            if given is not None and fingerprint(given) != fingerprint(run.arguments):
                run = replace(run, arguments=given, edited=True)
            ledger.record(replace(run, status="approved"), decision=decision)

        self._decide(id, "awaiting_approval", "approve", given, approve)

    def deny(self, id: str | Pending, reason: str | None = None) -> None:
        """Refuse a call. The model is told so, with the reason. Repeats are as in approve()."""
        if reason is not None:
            require_text(reason, "The reason")

        def deny(ledger: Ledger, run: ToolRun, decision: Json) -> None:
            ledger.record(replace(run, status="denied", reason=reason), decision=decision)

        self._decide(id, "awaiting_approval", "deny", None, deny)

    def settle(
        self, id: str | Pending, result: object = None, *, error: bool = False, rerun: bool = False
    ) -> None:
        """Say what became of a call whose outcome is unknown, or have it run once more.

        `result` is text or JSON, for the model to read. `error` says that the call failed.
        Repeats are as in approve(). Raises ConflictError while the call may still be running.
        """
        if bool(rerun) == (result is not None) or (rerun and error):
            raise InputError("settle() takes either the call's result or rerun=True.")
        text = result if isinstance(result, str) else _json_text(result, "The result")

        def settle(ledger: Ledger, run: ToolRun, decision: Json) -> None:
            if _is_running(ledger.reader, run, self._log.lease):
                raise ConflictError(f"{run.name} is still running. Wait for its worker to end.")
            if child := delegations.own_child(self._log, run.child):
                raise ConflictError(
                    f"The subagent {run.name} can go on where it stood. Decide what pending() "
                    f"lists and resume, or first delete its session, {child.meta.id!r}."
                )
            if rerun:
                again = replace(run, status="approved", rerun=True, child=None)
                ledger.record(again, decision=decision)
            else:
                ledger.settle(run, text, is_error=bool(error), decision=decision)

        self._decide(id, "started", "rerun" if rerun else "settle", [text, bool(error)], settle)
        if not rerun:
            keep_indexed(self._log)

    def _decide(
        self,
        id: str | Pending,
        wanted: Status,
        verb: str,
        detail: object,
        apply: Callable[[Ledger, ToolRun, Json], None],
    ) -> None:
        name = id.id if isinstance(id, Pending) else id
        if not isinstance(name, str) or not _ID.fullmatch(name):
            raise InputError(f"{name!r:.60} is not a pending call's id. pending() lists them.")

        def decide(ledger: Ledger) -> None:
            run = next((run for run in ledger.runs.values() if run.id == name), None)
            if run is None or run.status in ("approved", "denied"):
                _require_repeat(ledger, name, verb, detail)
            elif run.status == wanted:
                apply(ledger, run, {"id": name, "verb": verb, "detail": fingerprint(detail)})
            elif run.status == "started":
                raise ConflictError(f"Call {name} has started already. Use settle() for it.")
            else:
                raise ConflictError(f"Call {name} has not run. Use approve() or deny() for it.")

        try:
            self._update_runs(decide)
        except NotFoundError:
            for log in delegations.descendants(self._log):
                with suppress(NotFoundError):
                    return _update_runs(log, self._resources, decide)
            raise

    def _update_runs(self, work: Callable[[Ledger], T]) -> T:
        return _update_runs(self._log, self._resources, work)


def _update_runs(log: Log, resources: Resources, work: Callable[[Ledger], T]) -> T:
    """One commit to the ledger, with the jobs that its results call for."""
    effects = resources.effects(log)
    result = tool_runs.update(log, work, effects)
    if effects:
        resources.jobs_were_queued()
    return result


def read_pending(log: Log) -> list[Pending]:
    def read(reader: Reader) -> Iterator[Pending]:
        for run in tool_runs.open_runs(reader):
            if child := delegations.own_child(log, run.child):
                for one in read_pending(child):
                    yield replace(one, session=log.meta.id, subagent=one.subagent or one.session)
            elif run.status == "awaiting_approval" or (
                run.status == "started" and not _is_running(reader, run, log.lease)
            ):
                yield _describe(reader, run)

    return log.read(lambda reader: list(read(reader)))


def pending_in_store(db: Database, whose: Whose) -> Iterator[Pending]:
    """What waits in these sessions. It reads only those with open calls."""
    for log in indexed_logs(db, whose):
        with suppress(NotFoundError):  # deleted since the index was read
            yield from read_pending(log)


def idempotency_key(run: ToolRun) -> str:
    return fingerprint([run.digest, run.arguments])


def _describe(reader: Reader, run: ToolRun) -> Pending:
    return Pending(
        run.id,
        "outcome_unknown" if run.status == "started" else "awaiting_approval",
        run.name,
        run.arguments,
        reader.meta.id,
        clock.to_datetime(reader.entry(run.question).at),
        idempotency_key(run),
        user=reader.meta.user,
        app=reader.meta.app,
    )


def _is_running(reader: Reader, run: ToolRun, ours: bytes | None) -> bool:
    """Whether another worker started it and still holds the lease that it had then."""
    head = reader.head
    return run.lease == head.lease != ours and head.lease_until > clock.now()


def _require_repeat(ledger: Ledger, id: str, verb: str, detail: object) -> None:
    """For an id that no longer waits: passes only if it was given this same decision."""
    reader, question = ledger.reader, int(id.partition("-")[0])
    for entry in reader.indexed(EntryIndex.TOOLS, question + 1, reverse=True):
        body = reader.body(entry)
        decision = body.get("decision")
        if decision is None or decision["id"] != id:
            continue
        if decision["verb"] != verb:
            how = _PAST[decision["verb"]]
        elif verb == "approve" and detail is not None:
            how = _differs(fingerprint(body["arguments"]), detail, "approved with other arguments")
        elif verb == "approve":
            how = "approved with edited arguments" if body.get("edited") else ""
        else:
            how = _differs(decision["detail"], detail, "settled with another result")
        if not how:
            return
        raise ConflictError(
            f"Call {id} was already {how}, at entry {entry.seq}. Nothing was written."
            + _new_id(ledger, id),
            head=reader.upto,
        )
    if renamed := _new_id(ledger, id):
        raise ConflictError(
            f"Call {id} no longer waits. Nothing was written.{renamed}", head=reader.upto
        )
    raise NotFoundError(
        f"{reader.name} has no waiting call {id}. It may have finished, or its message was "
        "replaced or withdrawn. pending() lists what waits."
    )


def _new_id(ledger: Ledger, id: str) -> str:
    """Each start gives a call a new id, so that an answer about one run never settles the next."""
    question, _, digest = id.partition("-")
    for run in ledger.runs.values():
        if (
            run.status == "started"
            and run.digest.startswith(digest)
            and run.question > int(question)
        ):
            return (
                f" It has started since, under the new id {run.id}. If its worker died, pending() "
                "lists that id once the worker's lease has lapsed: settle it by that id."
            )
    return ""


def _differs(earlier: str, detail: object, how: str) -> str:
    return "" if earlier == fingerprint(detail) else how


def _json_text(value: object, place: str) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{place} must be plain JSON: {error}.") from None


def _json_object(arguments: Mapping[str, Any]) -> Json:
    if not isinstance(arguments, Mapping):
        raise InputError("arguments must be a dict of all the call's arguments, by name.")
    copy: Json = json.loads(_json_text(dict(arguments), "arguments"))
    return copy
