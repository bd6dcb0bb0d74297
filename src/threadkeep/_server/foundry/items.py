"""A scope's memories as Foundry's items: showing, listing and searching them."""

import re
from collections.abc import Iterator, Sequence
from typing import Final, Literal

from threadkeep import Memory
from threadkeep._memory.store.records import STATEMENTS, MemoryKind, MemoryRecord, decode
from threadkeep._memory.store.repository import RECORD
from threadkeep._memory.words import words
from threadkeep._plain import Json
from threadkeep._server.foundry.scopes import StoreScope, missing
from threadkeep._storage import clock, keys

ItemKind = Literal["user_profile", "chat_summary", "procedural"]

PREFIX: Final = "mem"
# A fact, since a profile's size is capped for the sake of requests that these never enter.
STORED_AS: Final[dict[ItemKind, MemoryKind]] = {
    "user_profile": "fact",
    "chat_summary": "summary",
    "procedural": "procedure",
}
_SHOWN_AS: Final[dict[MemoryKind, ItemKind]] = {
    "profile": "user_profile",
    "fact": "user_profile",
    "summary": "chat_summary",
    "episode": "chat_summary",
    "procedure": "procedural",
}
_ID = re.compile("[0-9a-f]{17}")
_CARRIED = 20


def show(scope: StoreScope, record: MemoryRecord) -> Json:
    return {
        "memory_id": scope.public_id(PREFIX, record.id),
        "updated_at": record.history[-1].at // clock.SECOND,
        "scope": scope.name,
        "content": record.text,
        "kind": _SHOWN_AS[record.kind],
    }


def current(scope: StoreScope, id: str) -> MemoryRecord:
    record = scope.read().find(id)
    if record is None or record.state != "current":
        raise missing()
    return record


def scan(
    scope: StoreScope, kind: ItemKind | None = None, start: str | None = None, *, reverse: bool
) -> Iterator[MemoryRecord]:
    """Yield items by their time of creation, from the public id `start` on, even if it is gone."""
    edge = found[0].encode() if start and (found := _ID.search(start)) else None
    low, high = (b"", edge or keys.LAST) if reverse else (edge or b"", keys.LAST)
    for _, stored in scope.read().rows(RECORD, low, high, reverse=reverse):
        record = decode(stored, MemoryRecord)
        shown = record.state == "current" and not record.expired
        if shown and kind in (None, _SHOWN_AS[record.kind]):
            yield record


def standing(scope: StoreScope, most: int) -> list[MemoryRecord]:
    """Give what holds in any conversation: the profile, and the procedures."""
    repo = scope.read()
    found = {record.id: record for record in repo.standing("profile")}
    for record in scan(scope, reverse=True):
        if len(found) >= most:
            break
        if record.kind in STATEMENTS:
            found.setdefault(record.id, record)
    return _together(list(found.values()), repo.standing("procedure"), most)


def relevant(scope: StoreScope, memory: Memory, query: str, most: int) -> list[MemoryRecord]:
    repo, asked = scope.read(), words(query)
    hits = repo.load(hit.id for hit in memory.recall(query, limit=most) if hit.id)
    # The index leaves procedures out, since a request gets them whole.
    shared = [(len(asked & words(rule.text)), rule) for rule in repo.standing("procedure")]
    rules = [rule for count, rule in sorted(shared, key=lambda pair: -pair[0]) if count]
    return _together(hits, rules, most)


def search_id(nonce: str, found: Sequence[MemoryRecord]) -> str:
    """Make an id that names what was found, so that a later search needs no stored state."""
    return "_".join(["search", nonce, *(record.id for record in found[:_CARRIED])])


def found_before(scope: StoreScope, search: str) -> list[MemoryRecord]:
    records = scope.read().load(_ID.findall(search)[:_CARRIED])
    return [record for record in records if record.state == "current" and not record.expired]


def _together(
    memories: list[MemoryRecord], rules: list[MemoryRecord], most: int
) -> list[MemoryRecord]:
    """Procedures get half of the room, and whatever the memories leave."""
    rules = rules[: max(most // 2, most - len(memories))]
    return [*memories[: most - len(rules)], *rules]
