"""Requests that aim at mina's data, for the /v1 routes that need more than a path."""

from tests.server.kit import said

SESSION = "/v1/sessions/{session}"
TEAM = {"params": {"scope": "team"}}


def _body(**fields):
    return lambda world: {"json": fields}


def _memory(**request):
    return lambda world: {"path": {"id": world.memory}, **request}


def _call(**request):
    return lambda world: {"path": {"id": world.call}, **request}


def _shared_too(**request):
    return lambda world: [request, {**request, **TEAM}]


def _packet(world):
    """With what jun could not know left out, since an answer may repeat his own request."""
    return {name: world.packet[name] for name in ("version", "lineage", "user")}


CALLS = {
    "POST /v1/sessions": lambda world: {"json": {"id": world.ids["session"]}},
    f"POST {SESSION}/messages": _body(message=said("Hello.")),
    f"PATCH {SESSION}/state": _body(step=2),
    f"PUT {SESSION}/entries/{{seq}}": _body(new=said("Changed.")),
    f"PATCH {SESSION}": _body(title="Mine."),
    f"POST {SESSION}/rewind": _body(seq=1),
    f"POST {SESSION}/pins": _body(text="A pin."),
    f"POST {SESSION}/notes": _body(kind="step", text="A note."),
    f"POST {SESSION}/restrict": _body(permissions={"tools": []}),
    f"GET {SESSION}/originals/{{handle}}": lambda world: {"path": {"handle": "1"}},
    f"POST {SESSION}/pending/{{id}}/approve": _call(),
    f"POST {SESSION}/pending/{{id}}/deny": _call(),
    f"POST {SESSION}/pending/{{id}}/settle": _call(json={"result": "Done."}),
    "GET /v1/search": lambda world: {"params": {"query": "quokka"}},
    "GET /v1/usage": lambda world: {"params": {"by": "user,session"}},
    "POST /v1/resume": lambda world: {"json": {"packet": _packet(world)}},
    "POST /v1/verify": lambda world: {"json": {"packet": _packet(world)}},
    "POST /v1/memory/items": _shared_too(json={"text": "Likes tea."}),
    "GET /v1/memory/items": _shared_too(),
    "GET /v1/memory/export": _shared_too(),
    "POST /v1/memory/forget_all": _shared_too(),
    "POST /v1/memory/recall": lambda world: [
        {"json": {"query": "quokka"}},
        {"json": {"query": "quokka"}, **TEAM},
        {"json": {"query": "quokka", "scopes": ["team"]}},
        {"json": {"query": "quokka", "scopes": ["mina"]}},
        {"json": {"query": "quokka", "sessions": [world.ids["session"]]}},
    ],
    "GET /v1/memory/items/{id}": _memory(),
    "PATCH /v1/memory/items/{id}": _memory(json={"text": "Likes tea."}),
    "DELETE /v1/memory/items/{id}": _memory(),
    **{
        f"POST /v1/memory/items/{{id}}/{verb}": _memory()
        for verb in ("retire", "restore", "approve", "deny")
    },
    "POST /v1/memory/forget_session": lambda world: {"json": {"session": world.ids["session"]}},
    "POST /v1/memory/forget": lambda world: {"json": {"session": world.ids["session"], "seq": 1}},
    "POST /v1/memory/learn": lambda world: {"json": {"session": world.ids["session"]}},
    "POST /v1/memory/rollback": _shared_too(json={"version": 0}),
    "DELETE /v1/tokens/{id}": lambda world: {"path": {"id": world.token}},
}
