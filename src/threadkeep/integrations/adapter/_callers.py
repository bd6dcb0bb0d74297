"""Tells that an agent was started by another agent's tool, and so is a subagent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from threadkeep._api.internals import log_of
from threadkeep._api.sessions.session import Session
from threadkeep._errors import ConflictError
from threadkeep._log import catalog, delegations


class Caller(NamedTuple):
    """The run whose tool is running, and that any agent started meanwhile is a subagent of."""

    find_session: Callable[[], Session | None]
    """It blocks, and gives None once the session is gone."""
    subgraph: str = ""
    """Where in that run the tool is, for a framework whose runs nest."""


_CALLER: ContextVar[Caller | None] = ContextVar("threadkeep_caller", default=None)


def current_caller() -> Caller | None:
    """Return the run whose tool is running in this thread or task, under any adapter."""
    return _CALLER.get()


@contextmanager
def calling(caller: Caller) -> Iterator[None]:
    """Run a tool inside this, so that `current_caller()` gives `caller` there."""
    token = _CALLER.set(caller)
    try:
        yield
    finally:
        _CALLER.reset(token)


def link_subagent(parent: Session, child: Session) -> None:
    """Make `child` a subagent's session, if it is still empty and has the same store and user."""
    above, below = log_of(parent), log_of(child)
    if below.key == above.key or child.user != parent.user or child.head:
        return
    if catalog.load(below.db, [above.key]):
        with suppress(ConflictError):  # a parallel branch has done it
            below.append([delegations.draft_parent(above)], expect=0)
            above.append([delegations.draft_child(below)])
