"""A long chat under `create_agent` is killed inside a tool, and goes on in another process."""

import json
import re
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import threadkeep as tk
from tests.integrations.langgraph.agents import BUDGET, FORMATS, MINA, agent, converse, question
from tests.services.selection import slow_after
from threadkeep.testing import Reply, ToolCall


def conversation(body):
    """Block by block and without cache markers, which move freely."""
    text = json.dumps(body.get("messages") or body["input"])
    return re.sub(r', ("cache_control": \{[^}]*|\{"cachePoint": [^}]*\})\}', "", text).removesuffix(
        "]"
    )


def script(request):
    last = json.dumps((request.body.get("messages") or request.body["input"])[-1])
    turn = re.findall(r"Turn (\d+)\.", re.sub(r"<threadkeep:(\w+).*?</threadkeep:\1>", "", last))
    if turn and int(turn[-1]) % 5 == 0:
        return Reply(calls=[ToolCall("book", {"turn": int(turn[-1])})], thinking="Book it.")
    return Reply("It is written down, and nothing else is needed for now. " * 7, thinking="Easy.")


def prompt_tokens(usage):
    if "totalTokens" in usage:
        return usage["totalTokens"] - usage["outputTokens"]
    cached = usage.get("cache_read_input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
    return usage.get("prompt_tokens") or usage["input_tokens"] + cached


@pytest.mark.parametrize("format", slow_after(1, FORMATS))
def test_a_hundred_turns_survive_a_kill(tmp_path, serve, format):
    server = serve(script)
    with tk.open(tmp_path / "agent.db") as store:
        said = {"role": "user", "content": "I am allergic to macadamia nuts."}
        store.session("earlier", user="mina").append(said)

    command = [sys.executable, "-m", "tests.integrations.langgraph.agents", tmp_path, format]
    killed = subprocess.run(command, cwd=Path(__file__).parents[3], check=False)
    assert killed.returncode == -signal.SIGKILL
    before = len(server.requests)
    converse(tmp_path, format, 51)

    bodies = [conversation(request.body) for request in server.requests]
    assert (tmp_path / "booked").read_text().split() == [str(n) for n in range(0, 100, 5)]
    assert "Outcome unknown" in bodies[before]
    assert not any(request.violations for request in server.requests)
    assert not any(request.response.get("input_transformations") for request in server.requests)
    sizes = [prompt_tokens(request.response["usage"]) for request in server.requests]
    assert BUDGET / 2 < max(sizes) <= BUDGET
    moves = sum(not later.startswith(earlier) for earlier, later in pairwise(bodies))
    assert 0 < moves <= 10
    assert "macadamia" in next(body for body in bodies if "Which nuts" in body)

    with tk.open(tmp_path / "agent.db") as store:
        messages = agent(store, format=format).get_state(MINA).values["messages"]
        assert [m.text for m in messages if m.type == "human"] == [*map(question, range(100))]
        assert len(messages) == 240
        session = store.session("t")
        assert [entry.usage.input for entry in session.entries() if entry.usage] == sizes
        assert [(one.name, one.status) for one in session.pending()] == [
            ("book", "outcome_unknown")
        ]
        assert sum(e.usage.cache_read for e in session.entries() if e.usage) > sum(sizes) * 0.7
        assert store.check().ok
    print(f"{format}: {moves} moves, largest request {max(sizes)}")
