"""Writes a packet from a log. It changes nothing there, and needs no model."""

from collections.abc import Mapping, Sequence
from typing import Any

from threadkeep._errors import BudgetError, InputError
from threadkeep._handover.build.contents import superseded
from threadkeep._handover.build.selection import PacketSelection
from threadkeep._handover.schema.conditions import Location, artifact_at
from threadkeep._handover.schema.notes import CountTokens, postings, shown_text, size_of
from threadkeep._handover.schema.packet import (
    Condition,
    Item,
    Packet,
    changed,
    from_value,
    to_value,
)
from threadkeep._handover.schema.state import masked
from threadkeep._log.permissions import Permissions, narrowed
from threadkeep._log.pins import Citation
from threadkeep._plain import plain, require_text
from threadkeep._privacy.filter import mask_credentials


def with_orders(
    packet: Packet,
    goal: str | None,
    permissions: Permissions | Mapping[str, Any] | None,
    artifacts: Sequence[Location],
    conditions: Sequence[Condition],
    root: Location,
) -> Packet:
    """Adds what the caller says at the handover itself."""
    if not isinstance(artifacts, list | tuple):
        raise InputError("artifacts must be a list of paths. Write artifacts=[…].")
    if not isinstance(conditions, list | tuple) or not all(
        isinstance(condition, Condition) for condition in conditions
    ):
        raise InputError("conditions must be a list of threadkeep.Condition.")
    text = None if goal is None else mask_credentials(require_text(goal, "The goal"))
    if text is not None and (packet.goal is None or packet.goal.text != text):
        here = Citation(session=packet.source.session, hop=len(packet.lineage) - 1)
        old = (superseded("goal", packet.goal),) if packet.goal else ()
        new = Item(text=text, by="caller", sources=(here,))
        packet = changed(packet, goal=new, observations=(*old, *packet.observations))
    return changed(
        packet,
        permissions=narrowed(packet.permissions, permissions),
        artifacts=tuple(dict.fromkeys(artifact_at(path, root) for path in artifacts)),
        conditions=tuple(
            Condition(one.check, masked(plain(one.arguments, "A condition's arguments")))
            for one in conditions
        ),
    )


def within_budget(everything: Packet, budget: int, count: CountTokens, task: str | None) -> Packet:
    """Raises BudgetError if the exact part does not fit."""
    selection = PacketSelection(
        everything, count, lambda packet: size_of(postings(packet), count), shown_text
    )
    exact = list(postings(selection.exact()))
    if (needed := size_of(exact, count)) > budget:
        parts: dict[str, int] = {}
        for posted in exact:
            parts[posted.note.kind] = parts.get(posted.note.kind, 0) + size_of([posted], count)
        sizes = ", ".join(
            f"{kind} {parts[kind]:,}" for kind in sorted(parts, key=lambda k: -parts[k])
        )
        raise BudgetError(
            f"The packet's exact part needs {needed:,} tokens, and the budget is {budget:,}: "
            f"{sizes}. Raise the budget, give a shorter goal=, or withdraw what no longer holds.",
            budget=budget,
            parts=parts,
        )
    # Through the reader's checks, so that no packet is written that could not be resumed.
    return from_value(to_value(selection.within(budget, task)))
