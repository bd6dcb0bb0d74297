"""The store's share of a turn under Strands, OpenAI Agents and Pydantic AI, beside their own.

    python benchmarks/framework_turns.py [--turns 1000]

A turn is a 200-character question, a tool call, a 2 KB result and a 600-character answer. Only the
store is timed: the calls that the framework makes to it, with no model and no request built.
"Kept" reuses one store object; "reopened" makes a new one for each turn, as a web worker does.
threadkeep's store stays open, so neither is the first read of a session in a new process.
Pydantic AI has no store, so it is its documented way: the history as JSON, here in a file.
threadkeep and SQLiteSession sync each write to disk; the file stores never do.
The stores are timed in rotation. Exits with 1 if threadkeep is the slower in any comparison.
"""

import argparse
import asyncio
import copy
import json
import random
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import strands
from agents import SQLiteSession
from pydantic_ai import messages as ai
from strands.hooks import AfterInvocationEvent, BeforeInvocationEvent
from strands.models.anthropic import AnthropicModel
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

import threadkeep as tk
from threadkeep.integrations.openai_agents import ThreadkeepSession
from threadkeep.integrations.pydantic_ai import ThreadkeepCapability
from threadkeep.integrations.strands import ThreadkeepSessionManager

TIMED = 7
WORDS = json.__doc__.split()


def texts(n: int) -> list[str]:
    words = random.Random(n).choices
    return [" ".join(words(WORDS, k=size // 3))[:size] for size in (200, 2048, 600)]


def agents_items(n: int) -> list[Any]:
    question, result, answer = texts(n)
    return [
        {"role": "user", "content": question},
        {"type": "function_call", "call_id": f"c{n}", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": f"c{n}", "output": result},
        {"role": "assistant", "content": answer},
    ]


async def agents_turn(session: Any, turns: range) -> None:
    await session.get_items()
    items = [item for n in turns for item in agents_items(n)]
    for batch in (items[:1], items[1:-1], items[-1:]):
        await session.add_items(batch)


def strands_messages(n: int) -> list[Any]:
    question, result, answer = texts(n)
    output = {"toolUseId": f"c{n}", "status": "success", "content": [{"text": result}]}
    return [
        {"role": "user", "content": [{"text": question}]},
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": f"c{n}", "name": "look", "input": {}}}],
        },
        {"role": "user", "content": [{"toolResult": output}]},
        {"role": "assistant", "content": [{"text": answer}]},
    ]


async def strands_turn(agent: Any, turns: range) -> None:
    await agent.hooks.invoke_callbacks_async(BeforeInvocationEvent(agent=agent))
    await agent._append_messages(*strands_messages(turns[-1]))
    await agent.hooks.invoke_callbacks_async(AfterInvocationEvent(agent=agent))


def pydantic_messages(n: int, run_id: str) -> list[Any]:
    question, result, answer = texts(n)
    return [
        ai.ModelRequest([ai.UserPromptPart(question)], run_id=run_id),
        ai.ModelResponse([ai.ToolCallPart("look", {}, f"c{n}")], run_id=run_id),
        ai.ModelRequest([ai.ToolReturnPart("look", result, f"c{n}")], run_id=run_id),
        ai.ModelResponse([ai.TextPart(answer)], run_id=run_id),
    ]


async def pydantic_turn(store: Any, turns: range) -> None:
    new = [message for n in turns for message in pydantic_messages(n, str(turns))]
    if isinstance(store, Path):
        adapter = ai.ModelMessagesTypeAdapter
        history = adapter.validate_json(store.read_bytes()) if store.exists() else []
        store.write_bytes(adapter.dump_json(history + new))
        return
    context: Any = SimpleNamespace(run_id=str(turns), model=None, messages=[])
    own = await store.for_run(context)
    history = await own._link.hop(lambda: own._run.begin(context, False))
    for batch in (new[:1], new[1:-2], new[-2:-1], new[-1:]):
        history += batch
        await own._save(history)


def stores(
    folder: Path, store: tk.Store, length: int
) -> dict[Callable[..., Any], dict[str, Callable[[], Any]]]:
    model = AnthropicModel(
        client_args={"api_key": "unused"}, model_id="claude-opus-5", max_tokens=9
    )
    session = partial(store.session, user="mina")

    earlier = [message for n in range(length) for message in strands_messages(n)]
    started = set()

    def agent(manager: Any) -> Any:
        messages = None if type(manager) in started else copy.deepcopy(earlier)
        started.add(type(manager))
        return strands.Agent(model, messages, session_manager=manager, context_manager=False)

    files = LocalFileStorage(str(folder / "snapshots"))
    return {
        agents_turn: {
            "threadkeep": lambda: ThreadkeepSession(session("agents")),
            "SQLiteSession": lambda: SQLiteSession("chat", folder / "agents.db"),
        },
        strands_turn: {
            "threadkeep": lambda: agent(ThreadkeepSessionManager(session("strands"))),
            "SnapshotSessionManager": lambda: agent(SnapshotSessionManager("chat", storage=files)),
            "FileSessionManager": lambda: agent(FileSessionManager("chat", str(folder))),
        },
        pydantic_turn: {
            "threadkeep": lambda: ThreadkeepCapability(session("pydantic")),
            "JSON file": lambda: folder / "history.json",
        },
    }


async def compare(
    turn: Callable[..., Any], openers: dict[str, Callable[[], Any]], length: int
) -> bool:
    kept = {name: open_store() for name, open_store in openers.items()}
    for one in kept.values():
        await turn(one, range(length - 1))
        await turn(one, range(length - 1, length))
    met = True
    for mode in ("kept", "reopened"):
        times: dict[str, list[float]] = {name: [] for name in openers}
        for _ in range(TIMED):
            length += 1
            for name, open_store in openers.items():
                start = time.perf_counter()
                await turn(
                    kept[name] if mode == "kept" else open_store(), range(length - 1, length)
                )
                times[name].append(time.perf_counter() - start)
        medians = {name: statistics.median(taken) * 1000 for name, taken in times.items()}
        ours = medians.pop("threadkeep")
        for name, theirs in medians.items():
            met &= ours < theirs
            print(
                f"{turn.__name__.removesuffix('_turn'):<9}{mode:<9}threadkeep {ours:7.1f} ms, "
                f"target under {name}'s {theirs:.1f} ms: {'met' if ours < theirs else 'MISSED'}",
                flush=True,
            )
    return met


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=1000)
    length = parser.parse_args().turns
    warnings.simplefilter("ignore", DeprecationWarning)  # FileSessionManager's
    with tempfile.TemporaryDirectory() as name, tk.open(Path(name) / "agent.db") as store:
        results = [await compare(*one, length) for one in stores(Path(name), store, length).items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
