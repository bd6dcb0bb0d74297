"""A user's memory as a store for Strands' MemoryManager."""

from collections.abc import Iterable
from typing import Any

from strands.memory.types import MemoryEntry, MemoryStore, SearchOptions

from threadkeep._api.aio import AsyncSession
from threadkeep._api.memory.memory import Memory
from threadkeep._api.sessions.session import Session
from threadkeep._errors import InputError
from threadkeep._log import delegations
from threadkeep._memory.store.repository import Scope, shared_names
from threadkeep._memory.tools import Toolbox
from threadkeep.integrations.adapter._link import Link
from threadkeep.integrations.strands._messages import NAME


class ThreadkeepMemoryStore(MemoryStore):
    """The memory of the session's user in its app. `scopes` names shared scopes to search as well.

    For a private session it finds nothing, and keeps nothing.
    """

    def __init__(
        self,
        session: Session | AsyncSession,
        *,
        name: str = "threadkeep",
        description: str | None = "What is remembered of the user, and earlier conversations.",
        max_search_results: int | None = 8,
        writable: bool = True,
        scopes: Iterable[str] = (),
    ) -> None:
        self._link = Link(session, NAME)
        if session.user is None:
            raise InputError("The session has no user, and so no memory. Start it with user=.")
        self.name = name
        self.description = description
        self.max_search_results = max_search_results
        self.writable = writable
        self.extraction = None  # the store learns from the log itself, with sources
        self._scopes = shared_names(scopes)
        resources = self._link.session._resources
        scope = Scope.of(resources.memory, self._link.session._log.meta)
        self._memory = Memory(scope, resources)
        self._toolbox = Toolbox(resources.memory, scope, [], self._link.session._log)

    async def search(self, query: str, options: SearchOptions | None = None) -> list[MemoryEntry]:
        if await self._is_private():
            return []
        limit = (options or {}).get("max_search_results", self.max_search_results)
        hits = await self._link.hop(
            lambda: self._memory.recall(query, limit=limit, scopes=self._scopes)
        )
        return [
            MemoryEntry(
                hit.text,
                self.name,
                {
                    "kind": hit.kind,
                    "trust": hit.trust,
                    "at": hit.at.isoformat(),
                    "id": hit.id,
                    "session": hit.session,
                },
            )
            for hit in hits
        ]

    async def add(self, content: str, metadata: dict[str, Any] | None = None) -> None:
        """It is the model that calls this, so the text is kept as unverified."""
        if not self.writable:
            raise InputError(f"The memory store {self.name!r} was made with writable=False.")
        if await self._is_private():
            raise InputError("Nothing is remembered from a private or a subagent's session.")
        await self._link.hop(lambda: self._toolbox.remember(content))

    async def _is_private(self) -> bool:
        return await self._link.hop(lambda: self._link.session._log.read(delegations.is_private))
