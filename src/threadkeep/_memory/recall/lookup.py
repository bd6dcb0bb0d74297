"""Searches scopes for past messages and memories."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from threadkeep._memory.recall import outdated
from threadkeep._memory.recall.branches import Branches
from threadkeep._memory.recall.viewer import Viewer
from threadkeep._memory.store.records import MemoryRecord
from threadkeep._memory.store.repository import SEARCHED, Repository, Scope, memory_id
from threadkeep._memory.store.views import Hit
from threadkeep._models.tracing import store_span
from threadkeep._search import query as search
from threadkeep._storage.clock import to_datetime

RECALLED = (search.MESSAGE, *SEARCHED)


@dataclass(frozen=True, slots=True)
class Found:
    """A search result: a past message, or with `record` a memory."""

    scope: Scope
    hit: search.Match
    record: MemoryRecord | None
    note: str = ""
    """For an outdated message, the reference of the note that its text ends in."""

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
            outdated=bool(self.note),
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
    with store_span("recall", viewer.log.meta.id if viewer.log else None) as span:
        found = _find(scopes, query, viewer, cost, accept, write)
        if span:
            span.set({"threadkeep.scopes": len(scopes), "threadkeep.hits": len(found)})
        return found


def _find(
    scopes: Sequence[Scope],
    query: search.Query,
    viewer: Viewer,
    cost: Callable[[Found], int] | None,
    accept: Callable[[Found], bool] | None,
    write: bool,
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
    found = [one for hit in hits if (one := resolve(hit))]
    current = up_to_date(scopes[0], repos[scopes[0].owner], found, query, viewer, hits.forked)
    if current == found:
        return found
    # A note takes room, and the caller has not seen what came with one.
    kept, room = [], query.budget
    for one in current:
        if one in found or accept is None or accept(one):
            size = 0 if room is None else cost(one) if cost else query.cost(one.hit)
            if room is None or size <= room:
                kept.append(one)
                room = room and room - size
    return kept[: query.limit]


def up_to_date(
    scope: Scope,
    repo: Repository,
    found: Sequence[Found],
    query: search.Query,
    viewer: Viewer,
    forked: bool,
) -> list[Found]:
    """Leave out, or mark and give with its successor, whatever has been overtaken since."""
    own = [one for one in found if one.scope == scope and not scope.shared]
    messages = [one.hit for one in own if one.record is None]
    summaries = [one.record for one in own if one.record and one.record.kind == "summary"]
    if not messages and not summaries:
        return list(found)
    places = {(hit.log or b"", hit.seq or 0) for hit in messages}
    places.update(*(summary.places for summary in summaries))
    changes = outdated.Changes(scope, repo, viewer, places, query.as_of)
    branches = Branches(scope.services, viewer, messages if forked and query.as_of is None else [])
    may_add = (query.sessions, query.since, query.until) == (None, None, None)

    def marked(hit: search.Match, *more: str) -> Iterator[Found]:
        if (note := changes.note_on(hit)) is not None:
            note = " ".join(filter(None, [note, *more]))
            if (text := outdated.noted(scope, viewer, hit.text, note)) is not None:
                yield Found(scope, replace(hit, text=text) if note else hit, None, note)

    def revised(one: Found) -> Iterator[Found]:
        if one.record:
            if one.record not in summaries or not changes.overtake(one.record):
                yield one
        elif one.scope != scope:
            yield one
        elif (later := branches.rewritten(one.hit)) is None:
            yield from marked(one.hit)
        else:
            yield from marked(later) if may_add else ()
            yield from marked(one.hit, outdated.REWRITTEN)

    unique: dict[object, Found] = {}
    for one in (new for old in found for new in revised(old)):
        hit = one.hit
        unique.setdefault((hit.owner, hit.document, hit.log, hit.seq, hit.version), one)
    return list(unique.values())
