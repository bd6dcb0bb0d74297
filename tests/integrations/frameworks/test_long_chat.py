import asyncio
import json
import re
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import threadkeep as tk
from tests.integrations.frameworks import victim
from tests.integrations.frameworks.drivers import MAIN, said
from tests.services.selection import slow_after
from threadkeep.testing import Reply, ToolCall


def answer(turn):
    return f"Answer {turn}. " + f"Leg {turn} leaves on time from the usual gate. " * 8


def script(request):
    body = json.dumps(request.body)
    turn = max(map(int, re.findall(r'"Turn (\d+)\. ', body)))
    if turn % 5 == 0 and f"Seat {turn} is booked" not in body:
        return Reply(thinking="A seat is needed.", calls=[ToolCall("book", {"turn": turn})])
    return Reply(answer(turn), thinking="Easy.")


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(member) for key, member in value.items() if key != "cache_control"}
    if isinstance(value, list):
        return [unmarked(member) for member in value if "cachePoint" not in str(member)[:14]]
    return value


def extends(before, after):
    before, after = unmarked(before.body), unmarked(after.body)
    key = "input" if "input" in before else "messages"
    old, new = before.pop(key), after.pop(key)
    return before == after and new[: len(old)] == old


@pytest.mark.parametrize(("framework", "format"), slow_after(1, MAIN))
def test_a_long_chat_survives_a_kill_inside_a_tool(serve, tmp_path, framework, format):
    server, url = serve(script, window=victim.BUDGET), str(tmp_path / "agent.db")
    with tk.open(url) as store:
        earlier = store.session("earlier", user="mina")
        earlier.append({"role": "user", "content": "I have a severe peanut allergy."})

    command = [sys.executable, "-m", victim.__name__, url, framework, format]
    killed = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert killed.stdout.split()[-1] == str(victim.FATAL - 1)
    before_restart = len(server.requests)
    asyncio.run(victim.chat(url, framework, format, victim.FATAL + 1, lambda turn: None))

    with tk.open(url) as store:
        session, expected = store.session("long"), []
        for turn in range(victim.TURNS):
            expected.append(("user", victim.question(turn)))
            if turn % 5 == 0:
                expected.append(("assistant", ""))
            if turn != victim.FATAL:
                expected += [("tool", f"Seat {turn} is booked.")] * (turn % 5 == 0)
                expected.append(("assistant", answer(turn)))
        assert said(session) == expected
        usage = [entry.usage for entry in session.entries() if entry.role == "assistant"]
        assert store.check().ok

    requests = server.requests
    assert len(requests) == len(usage)  # none was refused and sent again
    assert not [violation for request in requests for violation in request.violations]
    assert "Outcome unknown" in json.dumps(requests[before_restart].body)
    assert "peanut" in json.dumps(requests[-1].body)
    moves = sum(not extends(*pair) for pair in pairwise(requests))
    cached = sum(used.cache_read for used in usage) / sum(used.input for used in usage)
    largest = max(used.input for used in usage)
    print(f"{framework}: {moves} moves, {cached:.0%} cached, largest request {largest}")
    assert 1 <= moves <= 10
    assert largest <= victim.BUDGET
    assert cached > 0.8
