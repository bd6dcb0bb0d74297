"""The workload of the storage benchmarks: turns of real text, and the request after each."""

import json
from collections.abc import Iterator
from functools import cache
from itertools import count, cycle, islice
from pathlib import Path

import threadkeep as tk
from harness.data import Message, airline_runs

Turn = list[Message]

SYSTEM = "You are an airline's support agent."
TOOLS = [{"name": "look_up", "description": "Find a record.", "input_schema": {"type": "object"}}]
POLICY = tk.Policy(budget=16_000, recall=0)


@cache
def _cuts(data: Path | None, role: str, length: int) -> list[str]:
    messages = (message for run in airline_runs(data) for message in run)
    text = " ".join(m["content"] for m in messages if m["role"] == role and m["content"])
    return [text[start : start + length] for start in range(0, len(text) - length, length)]


def _turn(number: int, question: str, result: str, answer: str) -> Turn:
    function = {"name": "look_up", "arguments": json.dumps({"record": f"R{number:06}"})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
        {"role": "assistant", "content": answer},
    ]


def real_turns(data: Path | None, start: int = 0) -> Iterator[Turn]:
    """A 200-character question, a call, a 2 KB result and a 600-character answer, without end."""
    texts = _cuts(data, "user", 200), _cuts(data, "tool", 2000), _cuts(data, "assistant", 600)
    return map(
        _turn, count(start), *(islice(cycle(cuts), start % len(cuts), None) for cuts in texts)
    )


def to_json(message: Message) -> str:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"))


def json_bytes(data: Path | None, length: int) -> int:
    """The size of the first `length` turns, to which every disk figure is related."""
    turns = islice(real_turns(data), length)
    return sum(len(to_json(message).encode()) for turn in turns for message in turn)


def build(session: tk.Session, policy: tk.Policy = POLICY) -> tk.Context:
    return session.context("openai-chat", system=SYSTEM, tools=TOOLS, policy=policy)


def take_turn(session: tk.Session, turns: Iterator[Turn]) -> None:
    """Save one turn in one commit, and build the request that follows it."""
    session.append(next(turns))
    build(session)


def grow(session: tk.Session, turns: Iterator[Turn], length: int, step: int = 10) -> tk.Session:
    """Add `length` turns, building a request after every `step` of them."""
    for number in range(1, length + 1):
        session.append(next(turns))
        if number % step == 0:
            build(session)
    return session
