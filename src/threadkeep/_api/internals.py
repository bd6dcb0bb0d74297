"""The one way for the layers above the API to reach what stands behind a store or a session.

Import-linter lists the modules that may use it. All others use the public API.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadkeep._api.resources import Resources
    from threadkeep._api.sessions.session import Session
    from threadkeep._api.store import Store
    from threadkeep._log.writer import Log


def log_of(session: Session) -> Log:
    return session._log


def resources_of(holder: Store | Session) -> Resources:
    return holder._resources
