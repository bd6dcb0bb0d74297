"""How to call each tool of /mcp on mina's data."""

import json


def _calls(world):
    session = {"session": world.ids["session"]}
    tools = [
        ("search_memory", {"query": world.secret}),
        ("search_history", session | {"query": world.secret}),
        ("list_sessions", {}),
        ("read_notes", session),
        ("handover", session),
        ("resume", session),
        ("resume", {"packet": json.dumps(world.packet)}),
        ("take_note", session | {"kind": "step", "text": "Done."}),
        ("remember", {"text": "Likes tea."}),
        ("forget_memory", {"id": world.memory}),
    ]
    for name, arguments in tools:
        params = {"name": name, "arguments": arguments}
        yield {
            "json": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
            "headers": {"accept": "application/json, text/event-stream"},
        }


CALLS = {"POST /mcp": lambda world: list(_calls(world))}
