"""A user's memory as a store for Strands' MemoryManager."""

from collections.abc import Iterable, Iterator
from typing import Any

from strands.memory.types import MemoryEntry, MemoryStore, SearchOptions

from threadkeep import AsyncSession, InputError, Session, memory_tools
from threadkeep.integrations.adapter import SessionLink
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
        self._link = SessionLink(session, NAME)
        if session.user is None:
            raise InputError("The session has no user, and so no memory. Start it with user=.")
        self.name = name
        self.description = description
        self.max_search_results = max_search_results
        self.writable = writable
        self.extraction = None  # the store learns from the log itself, with sources
        self._scopes = list(scopes) if isinstance(scopes, Iterator | list) else scopes
        memory_tools(scopes=self._scopes)  # refuses bad names now, and not at the first search

    async def search(self, query: str, options: SearchOptions | None = None) -> list[MemoryEntry]:
        if (memory := await self._link.offload(self._link.memory)) is None:
            return []
        limit = (options or {}).get("max_search_results", self.max_search_results)
        hits = await self._link.offload(
            lambda: memory.recall(query, limit=limit, scopes=self._scopes)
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
        if await self._link.offload(self._link.memory) is None:
            raise InputError("Nothing is remembered from a private or a subagent's session.")
        remember = next(one for one in self._link.tools() if one.definition.name == "remember")
        await self._link.offload(lambda: remember.call(self._link, {"text": content}))
