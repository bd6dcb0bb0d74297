"""What the frameworks' adapters and the server store, and how they read it back."""

import asyncio
import itertools
from datetime import date
from decimal import Decimal
from typing import Annotated, TypedDict
from uuid import UUID

import httpx
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Send, interrupt

from tests.compatibility.setting import DAY
from tests.gateway.kit import CHAT, KEY, gateway
from tests.integrations.frameworks.drivers import MAIN, Chat
from tests.integrations.langgraph import graphs
from tests.server.kit import Threaded, events, ok
from threadkeep._admin import tokens
from threadkeep.integrations.langgraph import ThreadkeepCache, ThreadkeepSaver, ThreadkeepStore
from threadkeep.testing import LoopbackServer

CHANNELS = ("delta", "transcript")
SHELF = ("memories", "mina")
CACHED = (("fares",), "Busan")
FOUNDRY = "/foundry/memory_stores"


def _thread(id):
    return {"configurable": {"thread_id": id, "user_id": "mina"}}


THREAD = _thread("graph")


class Trip(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    plan: dict
    seat: str


def _plan(state):
    call = {"name": "times", "args": {"to": "Busan"}, "id": "call_1"}
    messages = [AIMessage("", tool_calls=[call]), ToolMessage("09:30", tool_call_id="call_1")]
    stops = [f"Stop {n} on the way to Busan" for n in range(40)]
    typed = [{3}, {4: b"\xff"}, Decimal("59.80"), UUID(int=7), date(2026, 3, 2)]
    return {"messages": messages, "plan": {"stops": stops, "typed": typed}}


def _confirm(state):
    return {"seat": interrupt("Which seat?"), "messages": [AIMessage("Booked.")]}


def graph(store):
    builder = StateGraph(Trip).add_sequence([("plan", _plan), ("confirm", _confirm)])
    return builder.add_edge(START, "plan").compile(checkpointer=ThreadkeepSaver(store))


def _fan(store):
    """More tasks in one step than a checkpoint's row holds, and a list that is stored in parts."""

    def stop(number):
        return {"messages": [AIMessage(f"Stop {number}.{part}") for part in range(3)]}

    builder = StateGraph(Trip).add_node("stop", stop)
    builder.add_conditional_edges(START, lambda state: [Send("stop", n) for n in range(12)])
    return builder.compile(checkpointer=ThreadkeepSaver(store))


def _items(store):
    return ThreadkeepStore(store, user_namespaces=[("memories", "{user}")])


def fill_graph(store):
    graph(store).invoke({"messages": [{"role": "user", "content": "Book a train."}]}, THREAD)
    for channel in CHANNELS:
        for turn in range(2):
            said = {"messages": [{"role": "user", "content": f"Turn {turn}."}]}
            graphs.chat(ThreadkeepSaver(store), channel=channel).invoke(said, _thread(channel))
    _fan(store).invoke({"seat": "any"}, _thread("fan"))
    _items(store).put(SHELF, "diet", {"text": "Eats no shellfish."})
    _items(store).put(("notices",), "strike", {"text": "No strike is planned."}, ttl=30 * 24 * 60)
    ThreadkeepCache(store, user_key=None).set({CACHED: ({"won": 59_800}, 30 * DAY)})


def read_graph(store):
    def plain(state):
        said = [(one.type, one.text, one.id) for one in state.values.get("messages", ())]
        asked = [one.value for task in state.tasks for one in task.interrupts]
        return state.config["configurable"]["checkpoint_id"], state.values.get("plan"), said, asked

    items = _items(store)
    others = {name: graphs.chat(ThreadkeepSaver(store), channel=name) for name in CHANNELS}
    others["fan"] = _fan(store)
    return {
        "threads": {name: plain(one.get_state(_thread(name))) for name, one in others.items()},
        "history": [plain(state) for state in graph(store).get_state_history(THREAD)],
        "items": [(one.namespace, one.key, one.value, one.created_at) for one in items.search(())],
        "found": [one.key for one in items.search(SHELF, query="shellfish")],
        "cached": ThreadkeepCache(store, user_key=None).get([CACHED])[CACHED],
    }


def chat(store, text):
    """One turn under each of the other frameworks. The SDKs must point at a LoopbackServer."""
    for framework, format in MAIN:
        asyncio.run(Chat(framework, format, store.session(framework, user="mina")).say(text))


def through_gateway(store, *texts):
    """Send a history that the user began, and give the session that it was matched to."""
    roles = zip(itertools.cycle(("user", "assistant")), texts, strict=False)
    body = {"model": "gpt-4o", "messages": [{"role": r, "content": text} for r, text in roles]}
    with LoopbackServer(["At nine."]) as provider, gateway(store, provider.url) as url:
        headers = {"authorization": f"Bearer {KEY}"}
        answer = httpx.post(url + CHAT, json=body, headers=headers, trust_env=False)
    return answer.raise_for_status().headers["x-threadkeep-session"]


def fill_server(store, agent):
    """Returns what a client would have kept."""
    service = tokens.make_service_token(store._db)
    with Threaded(store, agent, token=None) as site:
        admin = site.client(service, {"x-memory-user-id": "mina"})
        token = ok(admin.post("/v1/tokens", json={"label": "phone"}))["token"]
        mina = site.client(token)
        runs = f"/v1/sessions/{ok(mina.post('/v1/sessions'))['id']}/runs"
        run = f"{runs}/{ok(mina.post(runs, json={'message': 'Is my train on time?'}))['id']}"
        list(events(mina, run))
        definition = {"kind": "default", "chat_model": "chat", "embedding_model": "embed"}
        ok(admin.post(FOUNDRY, json={"name": "notes", "definition": definition}))
        item = {"scope": "mina", "kind": "user_profile", "content": "Travels light."}
        ok(mina.post(f"{FOUNDRY}/notes/items", json=item))
        later = {"scope": "mina", "items": "I take the early train.", "update_delay": 3600}
        update = ok(mina.post(f"{FOUNDRY}/notes:update_memories", json=later))["update_id"]
    return {"service": service, "token": token, "run": run, "update": update}


def read_server(store, agent, kept):
    with Threaded(store, agent, token=None) as site:
        mina = site.client(kept["token"])
        admin = site.client(kept["service"], {"x-memory-user-id": "mina"})
        return {
            "run": ok(mina.get(kept["run"])),
            "events": list(events(mina, kept["run"])),
            "tokens": ok(admin.get("/v1/tokens")),
            "store": ok(admin.get(f"{FOUNDRY}/notes")),
            "items": ok(mina.post(f"{FOUNDRY}/notes/items:list", json={"scope": "mina"})),
            "update": ok(mina.get(f"{FOUNDRY}/notes/updates/{kept['update']}")),
        }
