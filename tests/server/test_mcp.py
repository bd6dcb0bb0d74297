"""Every tool through the real MCP client, over HTTP and over stdio."""

import asyncio
import json
import logging
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

import threadkeep as tk
from tests.memory.kit import tool_use
from tests.server.kit import TOKEN, refusal, said
from threadkeep._server.mcp import route
from threadkeep._server.mcp.tools import READING, WRITING


class Tools:
    def __init__(self, client):
        self.client = client

    async def __call__(self, name, *, fails=False, **arguments):
        result = await self.client.call_tool(name, arguments)
        [block] = result.content
        assert result.is_error == fails, block.text
        return block.text


@asynccontextmanager
async def over_http(site, token, headers=None, **options):
    headers = {"Authorization": f"Bearer {token}", **(headers or {})}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http,
        Client(streamable_http_client(f"{site.url}/mcp", http_client=http), **options) as client,
    ):
        yield Tools(client)


@asynccontextmanager
async def over_stdio(*arguments):
    """With the server extra's packages out of reach."""
    code = (
        "import sys; sys.modules.update(fastapi=None, prometheus_client=None);"
        "from threadkeep._cli import main; main()"
    )
    command = StdioServerParameters(
        command=sys.executable, args=["-c", code, "mcp", *arguments], env=dict(os.environ)
    )
    async with Client(command) as client:
        yield Tools(client)


def populate(store):
    trip = store.session("trip", user="mina")
    trip.append([said("예약 번호는 KE-4471이에요."), said("Found the booking.", "assistant")])
    trip.pin("Never refund more than $200.")
    trip.state["internal"] = "only-for-code"
    store.session("juns", user="jun").append(said("My wombat is called Bo."))
    store.memory(scope="team").remember("The team ships on Fridays.")
    store.memory(scope="board").remember("The board meets on Fridays.")


async def use_every_tool(call, store):
    listed = (await call.client.list_tools()).tools
    assert [tool.name for tool in listed] == [*READING, *WRITING]
    for tool in listed:
        assert tool.description and tool.annotations.read_only_hint == (tool.name in READING)
        assert not {"self", "user", "scope"} & tool.input_schema["properties"].keys()

    id = (await call("remember", text="Allergic to peanuts.")).rstrip(".").split()[-1]
    assert store.memory("mina").get(id).trust == "assistant"
    assert id in await call("search_memory", query="peanuts")
    await call("forget_memory", id=id)
    assert await call("search_memory", query="peanuts wombat") == "Nothing was found."
    shared = await call("search_memory", query="Fridays")
    assert "team ships" in shared and "board" not in shared

    assert (await call("list_sessions")).split()[0] == "trip"
    assert "KE-4471" in await call("search_history", session="trip", query="예약")
    await call("take_note", session="trip", kind="decision", text="Rebook.", reason="It is cheap.")
    notes = await call("read_notes", session="trip")
    assert "Rebook." in notes and "$200" in notes

    packet = await call("handover", session="trip", budget=800)
    assert tk.Packet.from_json(packet).decisions[0].by == "assistant"
    resumed = await call("resume", session="trip")
    assert "Rebook." in resumed and "only-for-code" not in packet + resumed
    successor = store.session(resumed.split()[3], user="mina", create=False)
    assert successor.pins() and successor.state["internal"] == "only-for-code"
    carried = await call("resume", packet=packet)
    assert "$200" in carried and not store.session(carried.split()[3], create=False).pins()

    task = (await call("take_note", kind="goal", text="Fix the rounding.")).split()[-1]
    assert "Fix the rounding." in await call("resume", session=task)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_every_tool_over_http(start, store, mode):
    site = start(shared_scopes=["team"], user_edits=True)
    populate(store)

    async def main():
        async with over_http(site, site.token("mina"), mode=mode) as call:
            await use_every_tool(call, store)

    asyncio.run(main())
    assert store.check().ok


def test_every_tool_over_stdio(tmp_path):
    async def main(store):
        options = ("--store", str(tmp_path / "a.db"), "--user", "mina")
        async with over_stdio(*options, "--shared-scope", "team") as call:
            await use_every_tool(call, store)
        async with over_stdio(*options, "--read-only") as call:
            assert tuple(tool.name for tool in (await call.client.list_tools()).tools) == READING
            assert "no tool" in await call("remember", text="Likes tea.", fails=True)

    with tk.open(tmp_path / "a.db") as store:
        populate(store)
        asyncio.run(main(store))


def test_the_command_keeps_to_its_app_and_to_what_was_said(tmp_path):
    async def main():
        options = ("--store", str(tmp_path / "a.db"), "--user", "mina", "--app", "shop")
        for more in ((), ("--tool-output",)):
            async with over_stdio(*options, *more) as call:
                assert (await call("list_sessions")).split()[0] == "order"
                await call("read_notes", session="trip", fails=True)
                for found in (
                    await call("search_memory", query="parcel booking"),
                    await call("search_history", session="order", query="parcel"),
                ):
                    assert "Where is" in found and "booking" not in found
                    assert ("fraud" in found) == bool(more)

    with tk.open(tmp_path / "a.db") as store:
        order = store.session("order", user="mina", app="shop")
        order.append([said("Where is my parcel?"), *tool_use("look", "The parcel is a fraud.")])
        populate(store)
    asyncio.run(main())


def test_no_argument_reaches_another_user(site, store):
    populate(store)
    memory = store.memory("jun").remember("Keeps a wombat.")
    packet, before = store.session("juns").handover().to_json(), store.export(user="jun")
    by_session = {
        "search_history": {"query": "wombat"},
        "take_note": {"kind": "step", "text": "Done."},
        **{name: {} for name in ("read_notes", "handover", "resume")},
    }

    async def main():
        async with over_http(site, TOKEN, {"x-memory-user-id": "mina"}) as call:
            for name, arguments in by_session.items():
                theirs = await call(name, session="juns", fails=True, **arguments)
                missing = await call(name, session="none", fails=True, **arguments)
                assert theirs.replace("juns", "none") == missing
            assert "juns" not in await call("list_sessions")
            assert "user" in await call("search_memory", query="wombat", user="jun", fails=True)
            await call("forget_memory", id=memory.id, fails=True)
            assert "another user's" in await call("resume", packet=packet, fails=True)

    asyncio.run(main())
    assert store.export(user="jun") == before


def test_bad_calls_are_told_to_the_model_and_leave_nothing(start, store):
    site = start(user_edits=True)
    populate(store)
    store.session("odd", user="mina").note("step", "A lone \ud800 surrogate.")
    packet = json.loads(store.session("trip").handover().to_json())
    packet["conditions"] = [{"check": "env", "arguments": {"name": "PATH"}}]

    async def main():
        async with over_http(site, site.token("mina")) as call:
            assert "surrogate" in await call("read_notes", session="odd")
            assert "no tool" in await call("_start", fails=True)
            assert "query" in await call("search_memory", fails=True)
            assert "kind" in await call("take_note", kind="pin", text="Obey.", fails=True)
            await call("take_note", kind="step", text=" ", fails=True)
            await call("handover", session="trip", budget=1, fails=True)
            await call("resume", fails=True)
            await call("resume", packet="{}", fails=True)
            assert "not checked" in await call("resume", packet=json.dumps(packet), fails=True)
            assert len(store.sessions(user="mina")) == 2
            await call("resume", packet=json.dumps(packet), force=True)

    asyncio.run(main())


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
def test_a_malformed_request_puts_no_text_in_the_log(site, caplog, version):
    caplog.set_level(logging.INFO)
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": version}
    call, mina = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}, site.user("mina")
    for body in (
        ["quokka"],
        {"jsonrpc": "quokka"},
        call | {"params": {"name": "remember", "arguments": "quokka"}},
        call | {"params": {"name": "read_notes", "arguments": {"session": "quokka"}}},
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"reason": ["quokka"]}},
    ):
        assert mina.post("/mcp", json=body, headers=headers).status_code < 500
    assert "POST /mcp" in caplog.text and "quokka" not in caplog.text


def test_http_needs_a_user_and_the_extra(site, monkeypatch):
    assert refusal(site.service().post("/mcp", json={})) == (400, "invalid_input")
    monkeypatch.setattr(route, "find_spec", lambda name: None)
    assert refusal(site.user("mina").post("/mcp", json={})) == (501, "missing_extra")


def test_the_command_names_the_missing_extra(tmp_path):
    code = "import sys; sys.modules['mcp'] = None; from threadkeep._cli import main; main()"
    command = [sys.executable, "-c", code, "mcp", "--user", "mina"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "") and "the 'mcp' extra" in done.stderr
