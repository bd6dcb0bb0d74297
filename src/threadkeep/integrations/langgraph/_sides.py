"""A session beside a thread, for a subagent's messages or others that are not the thread's own."""

from collections.abc import Sequence
from contextlib import suppress

from threadkeep._api.session import Session
from threadkeep._backends.port import MAX_OPERATIONS
from threadkeep._errors import ConflictError, NotFoundError
from threadkeep._log import delegations
from threadkeep._log.log import Log
from threadkeep._log.spaces import open_space
from threadkeep._search import documents

_REMEMBERED = 1_024


class Hider:
    """Keeps such messages out of search. They are copies, or a model's words in the user's role."""

    def __init__(self) -> None:
        self._upto: dict[bytes, int] = {}

    def hide(self, log: Log, seqs: Sequence[int]) -> None:
        done, size = self._upto.get(log.key, 0), MAX_OPERATIONS - 2
        if log.meta.user is None or not (new := [seq for seq in seqs if seq > done]):
            return
        space = open_space(log.db, log.meta.owner)
        for start in range(0, len(new), size):
            space.commit(documents.suppress(space, log.key, log.meta, *new[start : start + size]))
        if len(self._upto) >= _REMEMBERED:
            self._upto.clear()  # hiding them again is harmless
        self._upto[log.key] = max(new)


def adopt(parent: Session, child: Session) -> None:
    """Link the two, as a subagent's session is, and give the child the parent's pins."""
    if not child.head:
        with suppress(ConflictError):  # a parallel branch has done it
            child._log.append([delegations.draft_parent(parent._log)], expect=0)
            parent._log.append([delegations.draft_child(child._log)])
    wanted = [pin.text for pin in parent.pins()]
    held = {pin.text: pin.seq for pin in child.pins()}
    for text in held.keys() - set(wanted):
        with suppress(NotFoundError):
            child.withdraw(held[text])
    for text in wanted:
        if text not in held:
            child.pin(text)
