"""A server that holds one of everything for the user mina, and how to call /v1 on it."""

from dataclasses import dataclass, field

import threadkeep as tk
from tests.server.kit import events, ok, said
from threadkeep.testing import Reply, ScriptedModel, ToolCall

SECRET = "quokka-7431"


@dataclass
class World:
    site: object
    owner: object
    service: object
    secret: str = SECRET
    ids: dict = field(default_factory=dict)
    packet: dict = field(default_factory=dict)
    memory: str = ""
    call: str = ""
    token: str = ""


def agent():
    refund = tk.tool(lambda: "refunded", name="refund", approval=True)
    model = ScriptedModel(lambda request: Reply(SECRET, calls=[ToolCall("refund", {})]))
    return tk.Agent(model, tools=[refund])


def populate(site):
    world = World(site, site.user("mina"), site.service("mina"))
    mina = world.service
    session = ok(mina.post("/v1/sessions"))["id"]
    at = f"/v1/sessions/{session}"
    ok(mina.post(f"{at}/messages", json={"message": [said(SECRET), said(SECRET, "assistant")]}))
    ok(mina.patch(f"{at}/state", json={"step": SECRET}))
    ok(mina.post(f"{at}/pins", json={"text": SECRET}))
    ok(mina.post(f"{at}/notes", json={"kind": "decision", "text": SECRET}))
    run = ok(mina.post(f"{at}/runs", json={"message": SECRET}))["id"]
    world.call = list(events(mina, f"{at}/runs/{run}"))[-1].data["pending"][0]["id"]
    world.packet = ok(mina.post(f"{at}/handover"))
    world.memory = ok(mina.post("/v1/memory/items", json={"text": f"Likes {SECRET}."}))["id"]
    ok(world.service.post("/v1/memory/items?scope=team", json={"text": f"Team {SECRET}."}))
    world.token = ok(world.service.post("/v1/tokens", json={"label": SECRET}))["id"]
    world.ids.update(session=session, run=run, seq=1, key="step")
    return world
