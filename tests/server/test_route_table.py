"""Every route of the application, tried with no token, a wrong one and another user's.

A route that needs a body or a new path parameter is taught in a `calls_*.py` beside this file.
"""

import re
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest
from fastapi.routing import iter_route_contexts

import threadkeep as tk
from tests.server import world as worlds
from tests.server.kit import TOKEN, Threaded, escaped, ok, refusal
from threadkeep._server.app import PUBLIC, create_app
from threadkeep._server.gate import is_public
from threadkeep._server.settings import Settings

TEACHERS = [
    import_module(f"tests.server.{file.stem}")
    for file in sorted(Path(__file__).parent.glob("calls_*.py"))
]
CALLS = {route: call for teacher in TEACHERS for route, call in teacher.CALLS.items()}
# What the framework answers to a request that never reached the route's own code.
UNREACHED = re.compile(r"is refused: |/docs lists the routes|The body is not JSON")


def route_table():
    with tk.open(":memory:") as store:
        app = create_app(store, Settings(token=TOKEN), worlds.agent())
    return {
        f"{method} {route.path}": route
        for route in iter_route_contexts(app.routes)
        for method in sorted(route.methods or ("GET", "POST", "DELETE"))
        if method != "HEAD"
    }


ROUTES = route_table()


@contextmanager
def new_world():
    with tk.open(":memory:") as store, Threaded(store, worlds.agent()) as site:
        made = worlds.populate(site)
        for teacher in TEACHERS:
            if hasattr(teacher, "seed"):
                teacher.seed(made)
        yield made


@pytest.fixture(scope="module")
def world():
    """Shared, since each test shows that it left mina's data as it was."""
    with new_world() as made:
        yield made


def requests_for(name, world):
    method, pattern = name.split(" ")
    body = getattr(ROUTES[name], "body_field", None)
    # A route that is not a Router's may read a body without declaring one.
    undeclared = method.startswith("P") and not hasattr(ROUTES[name].endpoint, "answers")
    opaque = ROUTES[name].methods is None or undeclared or (body and body.field_info.is_required())
    unknown = f"Add {name!r} to CALLS in a tests/server/calls_*.py."
    assert name in CALLS or not opaque, unknown
    taught = CALLS[name](world) if name in CALLS else {}
    for request in taught if isinstance(taught, list) else [taught]:
        request = dict(request)
        ids, url = world.ids | request.pop("path", {}), pattern
        for whole, parameter in re.findall(r"(\{(\w+)[^}]*\})", pattern):
            assert parameter in ids, unknown
            url = url.replace(whole, escaped(str(ids[parameter])))
        yield {"method": method, "url": url, **request}


def send(client, request, **headers):
    return client.request(**{**request, "headers": {**request.get("headers", {}), **headers}})


def rows_of(store):
    backend = store._db.backend
    return {
        (partition, key): value
        for partition in list(backend.partitions())
        for key, value in backend.scan(partition, b"\0", b"\xff" * 256, limit=100_000)
    }


def minas(world):
    return ok(world.service.get("/v1/export")), ok(
        world.service.get("/v1/memory/export?scope=team")
    )


@pytest.mark.parametrize("name", ROUTES)
def test_no_route_leaks(name, world):
    site, requests = world.site, list(requests_for(name, world))
    nobody, jun = site.client(), site.user("jun")
    revoked = ok(world.service.post("/v1/tokens"))
    ok(world.service.delete(f"/v1/tokens/{revoked['id']}"))
    real = world.owner.headers["authorization"]
    wrong = ["Bearer wrong", f"Bearer {revoked['token']}", real[:-4] + "0000", f"Basic {TOKEN}"]
    site.store.drain()
    rows, before = rows_of(site.store), minas(world)

    for request in requests:
        for headers in ({}, *({"authorization": one} for one in wrong)):
            answer = send(nobody, request, **headers, **{"x-memory-user-id": "mina"})
            assert world.secret not in answer.text
            if not is_public(request["url"], PUBLIC):
                assert refusal(answer) == (401, "unauthorized")
    assert rows_of(site.store) == rows

    for request in requests:
        for header in ("x-memory-user-id", "x-memory-user-id-encoded", "x-forwarded-user"):
            answer = send(jun, request, **{header: "mina"})
            assert answer.status_code < 500 and world.secret not in answer.text
            if header.startswith("x-memory") and not is_public(request["url"], PUBLIC):
                assert answer.status_code == 403
        session = world.ids["session"]
        if session in request["url"]:
            missing = send(jun, {**request, "url": request["url"].replace(session, "0" * 32)})
            assert (answer.status_code, answer.text) == (missing.status_code, missing.text)
            assert answer.status_code in (403, 404)
    assert minas(world) == before


def test_the_same_requests_reach_their_routes_for_mina():
    """Or the refusals above would mean nothing."""

    def harm(name):
        return name == "POST /v1/erase", name.startswith("DELETE"), "delete" in name, -len(name)

    with new_world() as world:
        missing = world.service.get("/v1/sessions/missing").text
        for name in sorted(ROUTES, key=harm):
            for request in requests_for(name, world):
                answer = send(world.service, request)
                told = f"{name}: {answer.status_code} {answer.text}"
                assert answer.status_code < 500 and answer.status_code != 401, told
                assert answer.is_success or not UNREACHED.search(answer.text), told
                assert answer.text != missing, told


def test_every_lesson_is_for_a_route():
    assert not CALLS.keys() - ROUTES.keys()


def test_an_untaught_route_fails(world, monkeypatch):
    monkeypatch.setitem(ROUTES, "GET /v1/things/{thing}", ROUTES["GET /v1/me"])
    monkeypatch.delitem(CALLS, "POST /v1/memory/recall")
    for name in ("GET /v1/things/{thing}", "POST /v1/memory/recall"):
        with pytest.raises(AssertionError, match="to CALLS"):
            list(requests_for(name, world))
