"""Continues a task from a packet."""

from collections.abc import Callable, Mapping
from typing import Any

from threadkeep._api.sessions.handover import functions_by_name
from threadkeep._errors import InputError, ResumeError
from threadkeep._handover.build.tally import Reducer
from threadkeep._handover.resume.successor import find_successor, inherited, start_successor
from threadkeep._handover.resume.verification import Verification, verify
from threadkeep._handover.schema.conditions import Checker, Location, unmet
from threadkeep._handover.schema.packet import Origin, Packet, changed, from_value, to_value
from threadkeep._log import catalog
from threadkeep._log.permissions import Permissions, narrowed
from threadkeep._log.writer import Log
from threadkeep._storage.database import Database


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
    known = functions_by_name(checkers, "checkers")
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

    return verify(_checked(packet), find, functions_by_name(reducers, "reducers"))


def _checked(packet: Packet) -> Packet:
    """One that was built or changed in code has not been through the reader's checks."""
    if not isinstance(packet, Packet):
        raise InputError(
            f"This is a {type(packet).__name__}, not a Packet. Read it with Packet.from_json()."
        )
    try:
        return from_value(to_value(packet))
    except TypeError as error:
        raise InputError(f"The packet holds what JSON cannot: {error}.") from None
