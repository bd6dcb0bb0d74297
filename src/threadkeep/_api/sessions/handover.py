"""Hands a session's task over in a packet, resumes from one, and verifies one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from threadkeep._api.async_wrappers import awaited, natively
from threadkeep._api.resources import Resources
from threadkeep._api.sessions.approvals import read_pending
from threadkeep._claims.evidence import Passage, passages
from threadkeep._context.tokens.counter import count_with
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._errors import InputError, ResumeError
from threadkeep._handover.build.contents import (
    gather,
    masked_arguments,
    received_packet,
    with_arguments,
)
from threadkeep._handover.build.proposals import with_proposals
from threadkeep._handover.build.selection import within_budget
from threadkeep._handover.build.tally import Reducer
from threadkeep._handover.resume.successor import find_successor, inherited, start_successor
from threadkeep._handover.resume.verification import Verification, verify
from threadkeep._handover.schema.conditions import Checker, Location, unmet
from threadkeep._handover.schema.packet import Packet, from_value, to_value
from threadkeep._handover.schema.parts import Condition, OpenCall, Origin, changed
from threadkeep._log import catalog, pins
from threadkeep._log.edits import find_standing
from threadkeep._log.entries import Kind
from threadkeep._log.permissions import (
    Permissions,
    narrowed,
    read_permissions,
    restrict,
    to_permissions,
)
from threadkeep._log.pins import Citation
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._messages.record import Record
from threadkeep._models.model import Model, to_model
from threadkeep._models.runtime import Runtime, SyncRuntime, run_sync
from threadkeep._plain import require_count, require_text
from threadkeep._storage.database import Database


class Handovers:
    _log: Log
    _resources: Resources

    def handover(
        self,
        *,
        budget: int = 2_000,
        goal: str | None = None,
        permissions: Permissions | Mapping[str, Any] | None = None,
        count_tokens: Callable[[str], int] | None = None,
        next_task: str | None = None,
        artifacts: Sequence[Location] = (),
        conditions: Sequence[Condition] = (),
        root: Location = ".",
        reducers: Mapping[str, Reducer] | None = None,
        model: str | Model | None = None,
    ) -> Packet:
        """The task's state, showing a model at most `budget` tokens. The session is unchanged.

        Raises BudgetError if the exact part does not fit, and PermissionsError if `permissions`
        are wider than the session's. `next_task` steers what else is kept. `artifacts` are files
        under `root`, to be hashed. `model` proposes more items; without it none is called.

        `reducers` maps a tool's name to a function of a call's arguments and its result, which
        returns a Reading, several or None. Those are counted in place of the built-in outcomes.
        """
        return run_sync(
            self._handover(
                SyncRuntime(),
                budget=budget,
                goal=goal,
                permissions=permissions,
                count_tokens=count_tokens,
                next_task=next_task,
                artifacts=artifacts,
                conditions=conditions,
                root=root,
                reducers=reducers,
                model=model,
            )
        )

    def received(self) -> Packet | None:
        """The packet that this session was resumed from. Its `lineage` names the predecessors."""
        return self._log.read(received_packet)

    def mark(self, seq: int, *, quote: str | None = None) -> int:
        """Keep a message or tool result, or `quote` from it, word for word in view and in packets.

        Returns the entry of the note that holds it.
        """

        def read(reader: Reader) -> list[Passage]:
            found = find_standing(reader, seq)
            if found.original.kind is not Kind.MESSAGE:
                raise InputError(f"Entry {seq} is a pin or a note, which a packet holds anyway.")
            return list(passages(found.original.seq, Record.from_body(found.body(reader)).message))

        wanted = "" if quote is None else require_text(quote, "The quote")
        said = [passage for passage in self._log.read(read) if wanted in passage.text]
        if not said:
            raise InputError(f"Entry {seq} has no such text. Copy the quote exactly.")
        by = said[0].source
        text = wanted or "\n".join(passage.text for passage in said if passage.source == by)
        return pins.post(self._log, "verbatim", text, by=by, sources=[said[0].seq])

    def permissions(self) -> Permissions | None:
        """What this session's agent may do, or None if it was never restricted."""
        return self._log.read(read_permissions)

    def restrict(self, permissions: Permissions | Mapping[str, Any]) -> Permissions:
        """Narrow this session's permissions for good. Raises PermissionsError for wider ones."""
        return restrict(self._log, to_permissions(permissions))

    async def _handover(
        self,
        runtime: Runtime,
        *,
        budget: int = 2_000,
        goal: str | None = None,
        permissions: Permissions | Mapping[str, Any] | None = None,
        count_tokens: Callable[[str], int] | None = None,
        next_task: str | None = None,
        artifacts: Sequence[Location] = (),
        conditions: Sequence[Condition] = (),
        root: Location = ".",
        reducers: Mapping[str, Reducer] | None = None,
        model: str | Model | None = None,
    ) -> Packet:
        require_count(budget, "budget", least=1)
        count, by_tool = _counter(count_tokens), _functions_by_name(reducers, "reducers")
        task = goal if next_task is None else require_text(next_task, "next_task")
        proposer = None if model is None else to_model(model)
        logged, transcript, record = await runtime.storage(
            lambda: self._log.read(lambda reader: gather(reader, by_tool))
        )
        everything = await runtime.storage(
            lambda: with_arguments(
                _with_subagents(logged, self._log), goal, permissions, artifacts, conditions, root
            )
        )
        # Before any model is paid for, since it raises if the exact part does not fit.
        packet = await runtime.storage(
            lambda: within_budget(everything, record, budget, count, task)
        )
        if proposer is None:
            return packet
        more = await with_proposals(runtime, proposer, self._log, everything, transcript, budget)
        return await runtime.storage(lambda: within_budget(more, record, budget, count, task))


class AsyncHandovers:
    """The same methods, awaited."""

    handover = natively(Handovers._handover, Handovers.handover)
    received = awaited(Handovers.received)
    mark = awaited(Handovers.mark)
    permissions = awaited(Handovers.permissions)
    restrict = awaited(Handovers.restrict)


def _with_subagents(packet: Packet, log: Log) -> Packet:
    """Adds the calls that wait in the sessions of its subagents."""
    theirs = (
        OpenCall(
            status=call.status,
            name=call.name,
            arguments=masked_arguments(dict(call.arguments)),
            id=call.id,
            source=Citation(session=call.subagent, hop=len(packet.lineage) - 1),
        )
        for call in read_pending(log)
        if call.subagent
    )
    return changed(packet, pending=(*packet.pending, *theirs))


def _functions_by_name(given: Mapping[str, Any] | None, place: str) -> Mapping[str, Any]:
    if given is not None and not (
        isinstance(given, Mapping) and all(map(callable, given.values()))
    ):
        raise InputError(f"{place} must be a dict of functions by name.")
    return given or {}


def _counter(count_tokens: Callable[[str], int] | None) -> Callable[[str], int]:
    if count_tokens is None:
        return text_tokens
    if not callable(count_tokens):
        raise InputError("count_tokens must be a function from a string to a number.")
    return partial(count_with, count_tokens)


def resume(
    db: Database,
    packet: Packet,
    id: str,
    whose: catalog.Whose,
    permissions: Permissions | Mapping[str, Any] | None,
    root: Location,
    checkers: Mapping[str, Checker] | None,
    force: bool,
) -> Log:
    packet = _checked(packet)
    packet = changed(packet, permissions=narrowed(packet.permissions, permissions))
    user, app = inherited(packet.user, whose.user, "user"), inherited(packet.app, whose.app, "app")
    known = _functions_by_name(checkers, "checkers")
    # An earlier try may have begun the work, and so changed the artifacts.
    if (log := find_successor(db, packet, id, user, app)) is None:
        problems = list(unmet(packet, root, known))
        if problems and not force:
            raise ResumeError(
                f"The work cannot go on as it was left. {' '.join(problems[:10])} "
                "Nothing was created. Put that right, or resume with force.",
                problems=problems,
            )
        log = start_successor(db, packet, id, user, app, problems)
    return log


def verify_packet(
    db: Database,
    packet: Packet,
    reducers: Mapping[str, Reducer] | None,
    readable: Callable[[str], bool] | None,
) -> Verification:
    def find(origin: Origin) -> Log | None:
        log = catalog.find(db, origin.session)
        if log is None or log.meta.created != origin.started:
            return None
        return log if readable is None or readable(origin.session) else None

    return verify(_checked(packet), find, _functions_by_name(reducers, "reducers"))


def _checked(packet: Packet) -> Packet:
    """The packet after the reader's checks, which one built or changed in code has not passed."""
    if not isinstance(packet, Packet):
        raise InputError(
            f"This is a {type(packet).__name__}, not a Packet. Read it with Packet.from_json()."
        )
    try:
        return from_value(to_value(packet))
    except TypeError as error:
        raise InputError(f"The packet holds what JSON cannot: {error}.") from None
