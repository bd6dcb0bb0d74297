"""The one way for the layers above the API to reach what stands behind a store or a session.

Import-linter lists the modules that may use it. All others use the public API.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from collections.abc import Callable

    from threadkeep._api.aio import AsyncSession, AsyncStore
    from threadkeep._api.resources import Resources
    from threadkeep._api.sessions.session import Session
    from threadkeep._api.store import Store
    from threadkeep._context.builder import RequestBuilder
    from threadkeep._log.reader import Reader
    from threadkeep._log.state import StateIndex
    from threadkeep._log.tools.ledger import Ledger
    from threadkeep._log.writer import Log
    from threadkeep._threads import Executor

T = TypeVar("T")


def log_of(session: Session) -> Log:
    return session._log


def resources_of(holder: Store | Session) -> Resources:
    return holder._resources


def update_runs(session: Session, work: Callable[[Ledger], T]) -> T:
    return session._update_runs(work)


def sync_of(session: AsyncSession) -> Session:
    return session._sync


def opened_of(store: AsyncStore) -> Store:
    return store._target()


def executor_of(holder: AsyncStore | AsyncSession) -> Executor:
    return holder._executor


def builder_of(session: Session) -> RequestBuilder:
    return session._builder


def state_index(session: Session, reader: Reader) -> StateIndex:
    return session.state._index(reader)
