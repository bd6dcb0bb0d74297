"""The routes that `client.beta.memory_stores` calls."""

import secrets
from typing import Annotated

from fastapi import Depends, Request

from threadkeep import InputError, NotFoundError
from threadkeep._api.internals import resources_of
from threadkeep._plain import Json
from threadkeep._server.foundry import items, stores, updates, wire
from threadkeep._server.foundry.items import ItemKind
from threadkeep._server.foundry.processing import Processor
from threadkeep._server.foundry.scopes import Scopes, missing, resolve
from threadkeep._server.foundry.wire import Paging
from threadkeep._server.http.routing import Router
from threadkeep._server.service import Call, Calling
from threadkeep._storage import clock
from threadkeep._storage.database import Database

_DEFAULT_DELAY = 300
_DEFAULT_MEMORIES = 10
_QUERY_CHARS = 4_000
_MANAGE = "manage memory stores"


async def _processor(request: Request) -> Processor:
    processor: Processor = request.app.state.foundry
    return processor


Processing = Annotated[Processor, Depends(_processor)]
router = Router("/foundry/memory_stores", "foundry")


# These three come first, since "/{name}" matches their paths too.
@router.post("/{name}:search_memories")
def search_memories(call: Calling, name: str, body: wire.MemorySearch) -> Json:
    """The memories that bear on `items`, or without any, the profile and the procedures."""
    scope_name, scopes = resolve(call.caller, body.scope), _scopes(call, name)
    query = "\n".join(text for _, text in wire.spoken(body.items))[-_QUERY_CHARS:]
    most = (body.options and body.options.max_memories) or _DEFAULT_MEMORIES
    found, shown = [], []
    if scope := scopes.find(scope_name):
        if query:
            found = items.relevant(scope, scopes.memory(scope), query, most)
        elif not body.previous_search_id:
            found = items.standing(scope, most)
        found += items.found_before(scope, body.previous_search_id or "")
        found = list({record.id: record for record in found}.values())[:most]
        shown = [{"memory_item": items.show(scope, record)} for record in found]
    search_id = items.search_id(secrets.token_hex(8), found)
    return {"search_id": search_id, "memories": shown, "usage": wire.show_usage()}


@router.post("/{name}:update_memories", status_code=202)
def update_memories(call: Calling, processor: Processing, name: str, body: wire.NewUpdate) -> Json:
    """Learn from `items` after a delay. An update that still waits is superseded by this one."""
    scope_name, scopes = resolve(call.caller, body.scope), _scopes(call, name)
    clean, now = scopes.resources.memory.clean, clock.now()
    spoken = wire.spoken(body.items)
    said = [updates.Said(role, clean(text), now, call.may_edit) for role, text in spoken]
    if any(one.role != "user" for one in said):
        call.require_editor("add a message that is not the user's own")
    scope = scopes.open(scope_name)
    previous = scope.own_id(updates.PREFIX, body.previous_update_id or "")
    if body.previous_update_id and previous is None:
        raise InputError("previous_update_id is not an update of this scope. Leave it out.")
    delay = _DEFAULT_DELAY if body.update_delay is None else body.update_delay
    update = updates.submit(scope, said, delay * clock.SECOND, previous)
    processor.wake()
    return wire.show_update(scope, update)


@router.post("/{name}:delete_scope")
def delete_scope(call: Calling, name: str, body: wire.InScope) -> Json:
    """Remove a scope's memories, index and updates. It cannot be undone."""
    scope_name, scopes = resolve(call.caller, body.scope), _scopes(call, name)
    subnamespace = scopes.subnamespace(scope_name)
    stores.erase(
        subnamespace.db, scopes.resources.search, [subnamespace] if subnamespace.is_listed() else []
    )
    deleted = {"object": "memory_store.scope.deleted", "deleted": True}
    return deleted | {"name": name, "scope": scope_name}


@router.post("")
def create_store(call: Calling, processor: Processing, body: wire.NewStore) -> Json:
    """Create a memory store. Its definition cannot be changed afterwards."""
    call.caller.require_service(_MANAGE)
    definition = body.definition
    processor.model_for(definition.chat_model)
    created = stores.create(
        _db(call),
        options=stores.Options(**(definition.options or wire.StoreOptions()).given()),
        **definition.given("kind", "options"),
        **body.given("definition"),
    )
    return wire.show_store(created)


@router.get("")
def list_stores(call: Calling, window: Paging) -> Json:
    """A page of the memory stores."""
    call.caller.require_service(_MANAGE)
    listed = stores.listed(_db(call))
    return window.page(map(wire.show_store, listed[::-1] if window.reverse else listed), "id")


@router.get("/{name}")
def get_store(call: Calling, name: str) -> Json:
    """One memory store."""
    call.caller.require_service(_MANAGE)
    return wire.show_store(stores.get(_db(call), name))


@router.post("/{name}")
def update_store(call: Calling, name: str, body: wire.StoreChange) -> Json:
    """Replace a store's description, its metadata, or both."""
    call.caller.require_service(_MANAGE)
    return wire.show_store(stores.change(_db(call), name, **body.given()))


@router.delete("/{name}")
def delete_store(call: Calling, name: str) -> Json:
    """Remove a store with all its scopes. It cannot be undone."""
    call.caller.require_service(_MANAGE)
    stores.delete(_db(call), resources_of(call.store).search, name)
    return {"object": "memory_store.deleted", "name": name, "deleted": True}


@router.get("/{name}/updates/{update_id}")
def get_update(call: Calling, name: str, update_id: str) -> Json:
    """An update's status, and its result once it has completed."""
    scope, id = _scopes(call, name).locate(call.caller, updates.PREFIX, update_id)
    if (update := updates.find(scope.read(), id)) is None:
        raise missing()
    return wire.show_update(scope, update)


@router.post("/{name}/items")
def create_item(call: Calling, name: str, body: wire.NewItem) -> Json:
    """Store one memory, with no model. The same content again adds no second one."""
    scope_name, scopes = resolve(call.caller, body.scope), _scopes(call, name)
    kind = items.STORED_AS[body.kind]
    call.require_may_state(kind)
    scope = scopes.open(scope_name)
    made = scopes.memory(scope).remember(
        body.content, kind=kind, ttl=scopes.store.ttl, by=call.author
    )
    return items.show(scope, items.current(scope, made.id))


@router.post("/{name}/items:list")
def list_items(
    call: Calling, name: str, body: wire.InScope, window: Paging, kind: ItemKind | None = None
) -> Json:
    """A page of a scope's memories."""
    scope_name = resolve(call.caller, body.scope)
    if (scope := _scopes(call, name).find(scope_name)) is None:
        return window.page((), "memory_id")
    records = items.scan(scope, kind, window.after, reverse=window.reverse)
    return window.page((items.show(scope, record) for record in records), "memory_id")


@router.get("/{name}/items/{memory_id}")
def get_item(call: Calling, name: str, memory_id: str) -> Json:
    """One memory."""
    scope, id = _scopes(call, name).locate(call.caller, items.PREFIX, memory_id)
    return items.show(scope, items.current(scope, id))


@router.post("/{name}/items/{memory_id}")
def update_item(call: Calling, name: str, memory_id: str, body: wire.ItemChange) -> Json:
    """Reword a memory."""
    scopes = _scopes(call, name)
    scope, id = scopes.locate(call.caller, items.PREFIX, memory_id)
    call.require_may_state(items.current(scope, id).kind)
    scopes.memory(scope).correct(id, body.content, by=call.author)
    return items.show(scope, items.current(scope, id))


@router.delete("/{name}/items/{memory_id}")
def delete_item(call: Calling, name: str, memory_id: str) -> Json:
    """Remove a memory, and any summary of the messages that it came from."""
    scopes = _scopes(call, name)
    scope, id = scopes.locate(call.caller, items.PREFIX, memory_id)
    try:
        scopes.memory(scope).forget(id)
    except NotFoundError:
        raise missing() from None
    return {"object": "memory_store.item.deleted", "memory_id": memory_id, "deleted": True}


def _db(call: Call) -> Database:
    return resources_of(call.store).db


def _scopes(call: Call, name: str) -> Scopes:
    return Scopes(resources_of(call.store), stores.get(_db(call), name))
