"""The bodies of Foundry's requests and answers. Times are Unix seconds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Depends, Query
from pydantic import ConfigDict, Field

from threadkeep import InputError, Usage
from threadkeep._plain import Json
from threadkeep._server.foundry import items, updates
from threadkeep._server.foundry.items import ItemKind
from threadkeep._server.foundry.scopes import StoreScope
from threadkeep._server.foundry.stores import MemoryStore
from threadkeep._server.foundry.updates import Update
from threadkeep._server.http.routing import Arguments
from threadkeep._storage import clock

Items = str | list[dict[str, Any]] | None
Seconds = Annotated[int, Field(ge=0, lt=2**32)]


class Body(Arguments):
    """A later client may send fields that this server does not know."""

    model_config = ConfigDict(extra="ignore")


class StoreOptions(Body):
    user_profile_enabled: bool | None = None
    user_profile_details: str | None = None
    chat_summary_enabled: bool | None = None
    procedural_memory_enabled: bool | None = None
    default_ttl_seconds: Seconds | None = None


class Definition(Body):
    kind: Literal["default"] = "default"
    chat_model: str
    embedding_model: str
    options: StoreOptions | None = None


class StoreChange(Body):
    description: str | None = None
    metadata: dict[str, str] | None = None


class NewStore(StoreChange):
    name: str
    definition: Definition


class InScope(Body):
    scope: str


class SearchOptions(Body):
    max_memories: Annotated[int, Field(ge=1, le=1_000)] | None = None


class MemorySearch(InScope):
    items: Items = None
    previous_search_id: str | None = None
    options: SearchOptions | None = None


class NewUpdate(InScope):
    items: Items = None
    previous_update_id: str | None = None
    update_delay: Seconds | None = None


class ItemChange(Body):
    content: str


class NewItem(InScope, ItemChange):
    kind: ItemKind


@dataclass(frozen=True, slots=True)
class PageQuery:
    """Which page to list. Ids sort by the time of creation, so a cursor outlives what it names."""

    limit: Annotated[int, Query(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None
    before: str | None = None

    @property
    def reverse(self) -> bool:
        return self.order == "desc"

    def page(self, ordered: Iterable[Json], id: str) -> Json:
        inside = takewhile(lambda one: self._precedes(one[id], self.before), ordered)
        later = (one for one in inside if self._precedes(self.after, one[id]))
        found = list(islice(later, self.limit + 1))
        data = found[: self.limit]
        first, last = (data[0][id], data[-1][id]) if data else (None, None)
        more = len(found) > self.limit
        return {
            "object": "list",
            "data": data,
            "first_id": first,
            "last_id": last,
            "has_more": more,
        }

    def _precedes(self, one: str | None, other: str | None) -> bool:
        return not one or not other or (one > other if self.reverse else one < other)


Paging = Annotated[PageQuery, Depends()]


def spoken(given: Items) -> Iterator[tuple[Literal["user", "assistant"], str]]:
    """The text of each message from the user or the assistant."""
    listed = [{"role": "user", "content": given}] if isinstance(given, str) else given or []
    for place, item in enumerate(listed):
        if item.get("type") not in (None, "message"):
            continue
        role, content = item.get("role"), item.get("content")
        if role not in ("user", "assistant", "system", "developer"):
            raise InputError(f"items[{place}] needs a role: user, assistant, system or developer.")
        if isinstance(content, list) and all(isinstance(part, dict) for part in content):
            texts = (part.get("text") for part in content)
            content = "\n".join(text for text in texts if isinstance(text, str))
        if not isinstance(content, str):
            raise InputError(f"items[{place}] needs content: a string, or a list of parts.")
        if role in ("user", "assistant") and content.strip():
            yield role, content


def show_store(store: MemoryStore) -> Json:
    return {
        "object": "memory_store",
        "id": store.id,
        "name": store.name,
        "created_at": store.created // clock.SECOND,
        "updated_at": store.updated // clock.SECOND,
        "description": store.description,
        "metadata": store.metadata or {},
        "definition": {
            "kind": "default",
            "chat_model": store.chat_model,
            "embedding_model": store.embedding_model,
            "options": msgspec.structs.asdict(store.options),
        },
    }


def show_update(scope: StoreScope, update: Update) -> Json:
    shown: Json = {"update_id": scope.public_id(updates.PREFIX, update.id), "status": update.status}
    if update.superseded_by:
        shown["superseded_by"] = scope.public_id(updates.PREFIX, update.superseded_by)
    if update.error:
        shown["error"] = dict(zip(("code", "message"), update.error, strict=True))
    if update.status == "completed":
        repo = scope.read()
        repo.load(id for _, id in update.operations)
        operations = [
            {"kind": kind, "memory_item": items.show(scope, record)}
            for kind, id in update.operations
            if (record := repo.find(id))
        ]
        shown["result"] = {"memory_operations": operations, "usage": show_usage(update.usage)}
    return shown


def show_usage(usage: Usage | None = None) -> Json:
    usage = usage or Usage(0, 0)
    return {
        "embedding_tokens": 0,
        "input_tokens": usage.input,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
        },
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input + usage.output,
    }
