"""Leads from a session to its subagents' sessions, and back."""

from threadkeep._api.async_wrappers import awaited
from threadkeep._log import delegations
from threadkeep._log.writer import Log


class Delegations:
    _log: Log

    def subagents(self) -> list[str]:
        """The ids of the sessions that this one handed a task to, oldest first."""
        return [child.meta.id for child in delegations.children(self._log)]

    def delegated_by(self) -> str | None:
        """The id of the session that handed this one its task, for as long as that exists."""
        parent = self._log.read(lambda reader: delegations.parent_of(self._log.db, reader))
        return parent.meta.id if parent else None


class AsyncDelegations:
    """The same methods, awaited."""

    subagents = awaited(Delegations.subagents)
    delegated_by = awaited(Delegations.delegated_by)
