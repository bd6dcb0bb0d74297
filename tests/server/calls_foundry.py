"""How to call /foundry on mina's scope."""

from tests.server.kit import ok
from tests.waiting import until

STORES = "/foundry/memory_stores"
DEFINITION = {"kind": "default", "chat_model": "chat", "embedding_model": "embed"}
MINAS = {"scope": "mina"}


def seed(world):
    store = {"name": "notes", "definition": DEFINITION, "description": world.secret}
    ok(world.service.post(STORES, json=store))
    item = MINAS | {"kind": "user_profile", "content": f"Keeps a {world.secret}."}
    memory_id = ok(world.owner.post(f"{STORES}/notes/items", json=item))["memory_id"]
    update = MINAS | {"items": world.secret, "update_delay": 0}
    update_id = ok(world.owner.post(f"{STORES}/notes:update_memories", json=update))["update_id"]
    until(lambda: not any(job.kind == "foundry-update" for job in world.site.store.jobs()))
    world.ids.update(name="notes", memory_id=memory_id, update_id=update_id)


def _for_mina(**body):
    return [{"json": {"scope": scope, **body}} for scope in ("mina", "{{$userId}}")]


CALLS = {
    f"POST {STORES}": lambda world: {"json": {"name": "more", "definition": DEFINITION}},
    f"POST {STORES}/{{name}}": lambda world: {"json": {"metadata": {"a": "b"}}},
    f"POST {STORES}/{{name}}:search_memories": lambda world: _for_mina(items=world.secret),
    f"POST {STORES}/{{name}}:update_memories": lambda world: _for_mina(items="Hello there."),
    f"POST {STORES}/{{name}}:delete_scope": lambda world: _for_mina(),
    f"POST {STORES}/{{name}}/items": lambda world: _for_mina(
        kind="procedural", content="Be brief."
    ),
    f"POST {STORES}/{{name}}/items:list": lambda world: _for_mina(),
    f"POST {STORES}/{{name}}/items/{{memory_id}}": lambda world: {"json": {"content": "A cat."}},
}
