"""How to call the inspector's routes. See test_route_table.py."""

from tests.server.kit import ok


def _last_turn(world):
    path = f"/inspector/sessions/{world.ids['session']}/turns"
    turns = ok(world.site.service().get(path))["items"]
    return {"path": {"seq": turns[-1]["seq"]}}


CALLS = {
    "GET /static/{file}": lambda world: {"path": {"file": "index.html"}},
    "GET /inspector/reference/of-{id}": lambda world: {"path": {"id": "any/id"}},
    "GET /inspector/sessions": lambda world: [{}, {"params": {"q": "mina"}}],
    "GET /inspector/messages": lambda world: {"params": {"q": world.secret}},
    "GET /inspector/preview": lambda world: {"params": {"q": world.secret}},
    "GET /inspector/spend": lambda world: [{}, {"params": {"only": '{"user": "mina"}'}}],
    "GET /inspector/sessions/{session}/requests/{seq}": _last_turn,
}
