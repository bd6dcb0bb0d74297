"""Tells that an agent was started by another agent's tool, and so is a subagent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from threadkeep._errors import ConflictError
from threadkeep._log import catalog, delegations
from threadkeep._log.writer import Log


class Caller(NamedTuple):
    """The run whose tool is running."""

    find_log: Callable[[], Log | None]  # it blocks, and gives None once the session is gone
    subgraph: str = ""


CALLER: ContextVar[Caller | None] = ContextVar("threadkeep_caller", default=None)


@contextmanager
def calling(caller: Caller) -> Iterator[None]:
    token = CALLER.set(caller)
    try:
        yield
    finally:
        CALLER.reset(token)


def link_subagent(parent: Log, child: Log) -> None:
    """Make `child` a subagent's session, if it is still empty and has the same store and user."""
    if child.key == parent.key or child.meta.user != parent.meta.user or child.head().seq:
        return
    if catalog.load(child.db, [parent.key]):
        with suppress(ConflictError):  # a parallel branch has done it
            child.append([delegations.draft_parent(parent)], expect=0)
            parent.append([delegations.draft_child(child)])
