"""What the storage benchmarks share: turns of real text, timing and a table of results."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import count, cycle
from pathlib import Path
from typing import Any

import threadkeep as tk

Turn = list[dict[str, Any]]

SYSTEM = "You are an airline's support agent."
TOOLS = [{"name": "look_up", "description": "Find a record.", "input_schema": {"type": "object"}}]
POLICY = tk.Policy(budget=16_000, recall=0)


def real_turns(data: str) -> Iterator[Turn]:
    """A 200-character question, a call, a 2 KB result and a 600-character answer, without end."""
    path = Path(data, "tau-bench", "airline.jsonl")
    if not path.is_file():
        sys.exit(f"{path} is missing. Give the folder that holds tau-bench/airline.jsonl.")
    messages = [m for line in path.read_text().splitlines() for m in json.loads(line)["messages"]]

    def cuts(role: str, length: int) -> Iterator[str]:
        text = " ".join(m["content"] for m in messages if m["role"] == role and m["content"])
        return cycle(text[start : start + length] for start in range(0, len(text) - length, length))

    texts = cuts("user", 200), cuts("tool", 2000), cuts("assistant", 600)
    for number, question, result, answer in zip(count(), *texts):
        function = {"name": "look_up", "arguments": json.dumps({"record": f"R{number:06}"})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        yield [
            {"role": "user", "content": question},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
            {"role": "assistant", "content": answer},
        ]


def to_json(message: dict[str, Any]) -> str:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"))


def build(session: tk.Session, policy: tk.Policy = POLICY) -> tk.Context:
    return session.context("openai-chat", system=SYSTEM, tools=TOOLS, policy=policy)


def take_turn(session: tk.Session, turns: Iterator[Turn]) -> None:
    """Save one turn in one commit, and build the request that follows it."""
    session.append(next(turns))
    build(session)


def take_recalling_turn(session: tk.Session, turns: Iterator[Turn]) -> None:
    """The request follows the user's message, so it searches all that the user ever said."""
    question, *rest = next(turns)
    session.append(question)
    build(session, tk.Policy(budget=POLICY.budget))
    session.append(rest)


def grow(session: tk.Session, turns: Iterator[Turn], length: int, step: int = 10) -> tk.Session:
    """Add `length` turns, building a request after every `step` of them."""
    for number in range(1, length + 1):
        session.append(next(turns))
        if number % step == 0:
            build(session)
    return session


def mean_ms(rounds: int, works: Mapping[Any, Callable[[], object]], block: int = 10) -> dict:
    """Time the works in alternating blocks, so that the machine's noise falls on all alike.

    The figure is the median of the blocks' means.
    """
    means: dict[Any, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            started = time.perf_counter()
            for _ in range(block):
                work()
            means[name].append((time.perf_counter() - started) * 1000 / block)
    return {name: statistics.median(times) for name, times in means.items()}


class Table:
    """Prints Markdown rows as they are measured."""

    def __init__(self) -> None:
        self.misses = 0
        print("| Measure | Figures | Ratio | Target | |\n|---|---|--:|--:|---|")

    def note(self, measure: str, figures: str) -> None:
        print(f"| {measure} | {figures} | | | |", flush=True)

    def compare(self, measure: str, ours: float, base: float, unit: str, most: float) -> None:
        ratio = ours / base
        self.misses += ratio > most
        verdict = "MISSED" if ratio > most else "met"
        figures = f"{ours:,.2f} against {base:,.2f} {unit}"
        print(f"| {measure} | {figures} | {ratio:.2f}× | ≤ {most}× | {verdict} |", flush=True)
