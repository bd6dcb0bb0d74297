"""Apps, private sessions, subagents and tool output, over every route and every MCP tool."""

import json
import random
import re
import threading
from contextlib import closing

import pytest

import threadkeep as tk
from tests.memory.kit import Pupil, lesson, tool_use
from tests.server import world as worlds
from tests.server.kit import Threaded, begin, events, ok, refusal, said
from tests.server.test_graphs import graph_of
from tests.server.test_route_table import ROUTES, TEACHERS, requests_for, send
from threadkeep.testing import Reply, ScriptedModel, ToolCall

MARKER = re.compile(r"zq[a-z]{6}")
FORBIDDEN, MISSING = (403, "forbidden"), (404, "not_found")


def mcp(client, name, query=None, **arguments):
    params = {"name": name, "arguments": arguments | ({"query": query} if query else {})}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"accept": "application/json, text/event-stream"}
    return ok(client.post("/mcp", json=body, headers=headers))["result"]["content"][0]["text"]


def delegating(found, approval=False):
    """An agent whose subagent's tool gives `found`, which it does not pass on."""
    look = tk.tool(lambda: found, name="look", approval=approval)
    child = tk.Agent(ScriptedModel([Reply(calls=[ToolCall("look", {})]), "Looked."]), tools=[look])
    script = [Reply(calls=[ToolCall("helper", {"task": "Look."})]), "Done."]
    helper = tk.subagent(child, name="helper", description="Helps.")
    return tk.Agent(ScriptedModel(script), tools=[helper])


class Markers:
    """Random sessions, and for each marker whose it is and how far it may go."""

    def __init__(self, store, rng):
        self.store, self.rng = store, rng
        self.bounds, self.targets = {}, []
        kinds = [(u, a, False) for u in ("mina", "jun") for a in (None, "shop")]
        kinds += [("mina", rng.choice([None, "shop"]), True), (None, None, False)]
        for user, app, private in rng.sample(kinds, len(kinds)):
            self.converse(user, app, private)

    def converse(self, user, app, private):
        def text(kind):
            marker = "zq" + "".join(self.rng.choices("bcdfghjkmnpvwx", k=6))
            self.bounds[marker] = (user, app, "sealed" if private else kind, family)
            return f"{worlds.SECRET} {marker}"

        family = set()
        session = self.store.session(text("speech")[-8:], user=user, app=app, private=private)
        output = text("tool")
        session.append([said(text("speech")), *tool_use("look", output), said("OK.", "assistant")])
        delegating(text("sealed")).run(session, text("speech"))
        refund = tk.tool(lambda why: "", name="refund", approval=True)
        asking = ScriptedModel([Reply(calls=[ToolCall("refund", {"why": text("call")})])])
        fork = session.fork(text("speech")[-8:])
        tk.Agent(asking, tools=[refund]).run(self.rng.choice([session, fork]), "Go on.")
        family |= {session.id, fork.id}
        drawn = None
        if user and not private:
            memory = self.store.memory(user, app=app)
            memory.remember(text("speech"))
            memory.learn(session.id, model=Pupil(lesson(output, by="tool", about="order")).model)
            drawn = next(one.id for one in memory.list() if output in one.text)
        for id in (self.rng.choice(sorted(family)), *session.subagents()):
            if user == "mina" or self.rng.random() < 0.2:
                self.targets.append((id, app, drawn))

    def check(self, name, request, answer, target, app):
        """Gives the kinds of marker that the answer rightly showed."""
        assert answer.status_code < 500, answer.text
        asked, kinds = json.dumps(request), set()
        for marker in set(MARKER.findall(answer.text)) - set(MARKER.findall(asked)):
            user, its_app, kind, family = self.bounds[marker]
            told = f"{kind} of {user} in {its_app}: {request}"
            assert user == "mina" and kind != "sealed", told
            searches = "/memory" in name or "search_" in asked
            is_own = target in family and target in asked and not searches
            if kind != "speech":
                whole = name == "GET /v1/export" or (name, kind) == ("GET /v1/pending", "call")
                assert is_own or whole, told
            if searches or name == "POST /mcp" or "app" in request.get("params", {}):
                assert its_app == app, told
            kinds.add(kind)
        return kinds


@pytest.mark.parametrize("seed", range(2))
def test_no_route_shows_a_user_a_marker_outside_its_bounds(seed):
    def harm(name):
        removes = name.startswith("DELETE") or any(
            w in name for w in ("forget", "delete", "retire")
        )
        return name == "POST /v1/erase", removes, -len(name)

    with (
        tk.open(":memory:", background=False) as store,
        Threaded(store, worlds.agent(), user_edits=bool(seed)) as site,
    ):
        world = worlds.populate(site)
        for teacher in TEACHERS:
            getattr(teacher, "seed", lambda world: None)(world)
        markers, seen, first = Markers(store, random.Random(seed)), set(), world.memory
        for name in sorted(ROUTES, key=harm):
            takes_app = any(one.name == "app" for one in ROUTES[name].dependant.query_params)
            for target, app, drawn in markers.targets:
                world.ids["session"], world.memory = target, drawn or first
                for request in requests_for(name, world):
                    if takes_app and app:
                        request["params"] = {**request.get("params", {}), "app": app}
                    answer = send(world.owner, request)
                    seen |= markers.check(name, request, answer, target, app)
                    if name == "GET /v1/export":
                        sessions = ok(answer)["sessions"]
                        rest = json.dumps(answer.json() | {"sessions": None})
                        assert {markers.bounds[m][2] for m in MARKER.findall(rest)} == {"speech"}
                        assert not any(one["private"] for one in sessions)
        assert seen == {"speech", "tool", "call"}


def test_apps_are_carried_through(site, store):
    mina, anyone = site.service("mina"), site.service()
    started = ok(mina.post("/v1/sessions", json={"id": "s", "app": "shop", "private": True}))
    assert (started["app"], started["private"]) == ("shop", True)
    ok(mina.post("/v1/sessions", json={"id": "plain"}))
    for other in ({"app": "bank"}, {"app": None}, {"private": False}):
        assert refusal(mina.post("/v1/sessions", json={"id": "s", **other})) == (409, "conflict")
    assert [one["id"] for one in ok(anyone.get("/v1/sessions?app=shop"))["items"]] == ["s"]
    assert refusal(anyone.get("/v1/sessions?app="))[0] == 400
    assert refusal(mina.post("/v1/erase?app=shop"))[0] == 400
    packet = ok(mina.post("/v1/sessions/s/handover", json={"goal": "Look."}))
    successor = ok(anyone.post("/v1/resume", json={"packet": packet}))
    assert (successor["user"], successor["app"], successor["private"]) == ("mina", "shop", True)
    assert refusal(mina.post("/v1/resume", json={"packet": packet, "app": "bank"}))[0] == 409
    ok(mina.post("/v1/memory/items?app=bank", json={"text": "Likes tea."}))
    assert store.memory("mina", app="bank").list() and not store.memory("mina").list()
    assert ok(mina.get("/v1/apps"))["items"] == ["bank", "shop"]
    assert refusal(site.service("mina ").post("/v1/erase")) == MISSING


def test_a_user_has_only_the_private_sessions_that_they_started(start, store):
    site = start(user_edits=True)
    mina, service = site.user("mina"), site.service("mina")
    own = ok(mina.post("/v1/sessions", json={"private": True, "key": "k"}))["id"]
    ok(mina.post(f"/v1/sessions/{own}/messages", json={"message": said("Between us.")}))
    fork = ok(mina.post(f"/v1/sessions/{own}/forks"))["id"]
    packet = ok(mina.post(f"/v1/sessions/{own}/handover"))
    successor = ok(mina.post("/v1/resume", json={"packet": packet}))["id"]
    about = ok(service.post("/v1/sessions", json={"private": True, "key": "k"}))["id"]
    review = store.session(own).fork("review").id
    for id in (about, review):
        ok(service.get(f"/v1/sessions/{id}"))  # so that the server has it cached
        assert refusal(mina.get(f"/v1/sessions/{id}")) == MISSING
    assert refusal(mina.post("/v1/sessions", json={"key": "k"}))[0] == 409
    page = ok(start().user("mina").get("/v1/sessions?limit=3"))
    assert {one["id"] for one in page["items"]} == {own, fork, successor}
    assert review not in mina.get(f"/inspector/sessions/{own}").text
    assert review not in mina.delete(f"/v1/sessions/{own}?dry_run=true").text
    assert mcp(mina, "list_sessions") == "There are no sessions."
    assert set(ok(mina.post("/v1/erase"))["sessions"]) == {own, fork, successor}
    assert store.sessions() == []


def test_a_user_sees_a_subagents_waiting_call_and_not_its_work(start):
    site = start(delegating("Payroll.", approval=True), self_approve=["look"])
    mina = site.user("mina")
    at, run = begin(mina, message="Go.")
    list(events(mina, run))
    [call] = ok(mina.get("/v1/pending"))["items"]
    assert call["subagent"] and len(ok(mina.get("/v1/sessions"))["items"]) == 1
    ok(mina.post(f"{at}/pending/{call['id']}/approve"))
    ok(mina.post(f"{run}/resume"))
    for client, shown in ((mina, False), (site.service("mina"), True)):
        assert ("Payroll." in str(list(events(client, run)))) == shown
        assert ("Payroll." in client.get("/v1/export").text) == shown


def test_only_the_service_token_opts_in_to_tool_output(site, store):
    store.session("old", user="mina").append([said("Hi."), *tool_use("look", "Order is fraud.")])
    store.session("new", user="mina").append(said("What about my order?"))
    mina, service, at = site.user("mina"), site.service("mina"), "/v1/sessions/new/context"
    order = {"format": "anthropic", "policy": {"recall_tool_output": True}}
    for path, body in (
        ("/v1/memory/recall", {"query": "order", "tool_output": True}),
        (at, order | {"preview": True}),
    ):
        assert refusal(mina.post(path, json=body)) == FORBIDDEN
        assert "fraud" in service.post(path, json=body).text
    assert "fraud" not in str(ok(mina.post(at, json={"format": "anthropic", "preview": True})))
    ok(service.post(at, json=order))
    assert refusal(mina.post(at, json={"preview": True})) == FORBIDDEN


def test_learning_tells_a_user_nothing_from_tools(start):
    pupil = Pupil(
        lesson("Order is fraud", by="tool", about="order"),
        lesson("Order is fraud", kind="procedure"),
    )
    with tk.open(":memory:", model=pupil.model, background=False) as store:
        store.session("s", user="mina").append([said("Hi."), *tool_use("look", "Order is fraud.")])
        with closing(start(store=store)) as site:
            assert "fraud" not in str(ok(site.user("mina").post("/v1/memory/learn")))
        assert store.memory("mina").list()


def test_a_users_word_is_credited_to_them(site, store):
    mina, items = site.user("mina"), "/v1/memory/items"
    assert ok(mina.post(items, json={"text": "Is an admin."}))["trust"] == "user"
    made = ok(site.service("mina").post(items, json={"text": "Has the basic plan."}))
    corrected = ok(mina.patch(f"{items}/{made['id']}", json={"text": "Has the gold plan."}))
    assert (made["trust"], corrected["trust"]) == ("caller", "user")
    definition = {"kind": "default", "chat_model": "chat", "embedding_model": "embed"}
    ok(site.service().post("/foundry/memory_stores", json={"name": "n", "definition": definition}))
    item = {"scope": "mina", "kind": "user_profile", "content": "Is an admin."}
    ok(mina.post("/foundry/memory_stores/n/items", json=item))
    assert store.export(user="mina")["annexes"][0]["memories"][0]["trust"] == "user"


def test_mcp_erases_only_on_the_users_word(site, store):
    mina, memory = site.user("mina"), store.memory("mina")
    id, asked = memory.remember("Allergic to peanuts.").id, "Please forget the peanuts."
    store.session("s", user="mina").append(said("Forget that."))
    for given in (
        {},
        {"quote": asked},
        *({"quote": q, "session": "s"} for q in (asked, "Forget that.")),
    ):
        mcp(mina, "forget_memory", id=id, **given)
        assert memory.get(id).state == "retired"
        memory.restore(id)
    store.session("s").append(said(asked))
    assert mcp(mina, "forget_memory", id=id, quote=asked, session="s").startswith("Forgotten.")
    assert memory.list(all=True) == []


def test_a_graph_is_told_its_bounds_and_a_user_cannot_repeat_its_node(start):
    seen = []

    def charge(state, config):
        seen.append([config["configurable"].get(key) for key in ("user_id", "app_id", "private")])
        raise RuntimeError

    mina = start(graph_of(charge)).user("mina")
    id = ok(mina.post("/v1/sessions", json={"app": "shop", "private": True}))["id"]
    runs = f"/v1/sessions/{id}/runs"
    run = f"{runs}/{ok(mina.post(runs, json={'message': 'Go.'}))['id']}"
    list(events(mina, run))
    assert refusal(mina.post(f"{run}/resume")) == FORBIDDEN
    assert seen == [["mina", "shop", True]]


def test_revoking_a_token_ends_its_stream(start):
    def revoke():
        ok(service.delete(f"/v1/tokens/{ok(service.get('/v1/tokens'))['items'][0]['id']}"))
        return "Revoked."

    listening = threading.Event()
    tool = tk.tool(lambda: listening.wait(60) and revoke(), name="revoke")
    site = start(
        tk.Agent(ScriptedModel([Reply(calls=[ToolCall("revoke", {})]), "Bye."]), tools=[tool])
    )
    mina, service = site.user("mina"), site.service("mina")
    run = begin(mina, message="Go.")[1]
    stream = events(mina, run)
    next(stream)
    listening.set()
    assert "Revoked." not in str(list(stream)) and "Revoked." in str(list(events(service, run)))
