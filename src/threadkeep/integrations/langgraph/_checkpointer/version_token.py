"""Tells a run that lost a race from one that went back in time on purpose.

Both save a checkpoint whose parent is not the latest. They differ in what was the latest when the
run read the thread, and the only thing that LangGraph carries from that read to the save is the
checkpoint's id. So the id remembers.
"""

from collections.abc import Collection

from threadkeep import ConflictError


class VersionToken(str):
    """A checkpoint's id, with how the thread stood when it was read."""

    latest: str | None
    upto: int
    tasks: set[str]  # those with writes on the checkpoint then, and the reader's own since
    has_child: bool

    @classmethod
    def of(cls, id: str, latest: str | None, upto: int, tasks: Collection[str]) -> "VersionToken":
        seen = cls(id)
        seen.latest, seen.upto, seen.tasks, seen.has_child = latest, upto, set(tasks), False
        return seen


def require_unmoved(
    name: str, parent: str | None, latest: str | None, changed_at: int, tasks: Collection[str]
) -> None:
    """`changed_at` is the last entry by which a writer outside the graph changed the messages.

    `tasks` have writes on the parent. A delta channel replays them all, so the first run to add
    one has won already, and the other must add none.
    """
    if isinstance(parent, VersionToken):
        moved = latest != parent.latest or changed_at > parent.upto
        moved |= not parent.tasks.issuperset(tasks)
    else:
        moved = latest != parent or changed_at > 0
    if moved:
        raise ConflictError(
            f"{name} was changed by another writer after this run read it, so this step was not "
            "saved. Invoke the graph again to go on from the thread's present state."
        )
