"""Searches scopes for past messages and memories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from threadkeep._memory.recall.viewer import Viewer
from threadkeep._memory.store.records import MemoryRecord
from threadkeep._memory.store.repository import SEARCHED, Scope, memory_id
from threadkeep._memory.store.views import Hit
from threadkeep._search import query as search
from threadkeep._storage.clock import to_datetime

RECALLED = (search.MESSAGE, *SEARCHED)


@dataclass(frozen=True, slots=True)
class Found:
    """A search result: a past message, or with `record` a memory."""

    scope: Scope
    hit: search.Match
    record: MemoryRecord | None

    @property
    def text(self) -> str:
        return self.record.text if self.record else self.hit.text

    def public(self) -> Hit:
        hit, record = self.hit, self.record
        source = record.evidence[0] if record else None
        return Hit(
            text=self.text,
            kind=record.kind if record else "message",
            at=to_datetime(hit.at, hit.offset),
            session=source.session if source else hit.session,
            seq=next(iter(source.entries), None) if source else hit.seq,
            id=record.id if record else None,
            trust=record.trust if record else hit.role or "tool",
            speaker=hit.speaker,
            score=hit.score,
            scope=self.scope.name,
            shared=self.scope.shared,
        )


def find(
    scopes: Sequence[Scope],
    query: search.Query,
    viewer: Viewer,
    *,
    cost: Callable[[Found], int] | None = None,
    accept: Callable[[Found], bool] | None = None,
    write: bool = True,
) -> list[Found]:
    by_owner = {scope.owner: scope for scope in scopes}
    repos = {owner: scope.read() for owner, scope in by_owner.items()}

    def resolve(hit: search.Match) -> Found | None:
        record = repos[hit.owner].find(memory_id(hit.document)) if hit.document else None
        if hit.document and record is None:
            return None
        return Found(by_owner[hit.owner], hit, record and scopes[0].services.masked(record))

    def is_wanted(hit: search.Match) -> bool:
        one = resolve(hit)
        if one is None or (one.record and not viewer.sees_memory(one.scope, one.record)):
            return False
        return accept is None or accept(one)

    if query.kinds is None:
        query = replace(query, kinds=RECALLED)  # the index holds others' documents too
    if cost:
        query = replace(query, cost=lambda hit: cost(one) if (one := resolve(hit)) else 0)
    query = replace(viewer.asking(query), accept=is_wanted)
    hits = scopes[0].services.search.find(list(by_owner), query, write=write)
    for owner, repo in repos.items():
        repo.load(memory_id(hit.document) for hit in hits if hit.document and hit.owner == owner)
    return [found for hit in hits if (found := resolve(hit))]
