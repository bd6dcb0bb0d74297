"""The store's share of a turn under OpenAI Agents, Strands and Pydantic AI, beside their own."""

import asyncio
import gc
import json
import warnings
from collections.abc import Callable, Coroutine, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import islice, product
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

from agents import SQLiteSession
from harness.places import postgres_server, scratch
from harness.results import OURS, Measure
from harness.script import Run, main
from harness.timing import DISK, PEAK, bytes_in, median_ms, peak_megabytes
from harness.turns import Turn, json_bytes, real_turns
from pydantic_ai import UserPromptNode
from pydantic_ai import messages as ai
from strands import Agent
from strands.hooks import AfterInvocationEvent, BeforeInvocationEvent
from strands.models.anthropic import AnthropicModel
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

import threadkeep as tk
from threadkeep.integrations.openai_agents import ThreadkeepSession
from threadkeep.integrations.pydantic_ai import ThreadkeepCapability
from threadkeep.integrations.strands import ThreadkeepSessionManager

KEPT = Measure("Kept, ms", charted=True)
ANEW = Measure("Made anew, ms")
COLD = Measure("First read, ms", charted=True)
ON_POSTGRES = f"{OURS} on PostgreSQL"
FILES = "FileSessionManager"
GROWTH = ("strands", "pydantic_ai")  # these have a target for the growth of a first read
TOO_SLOW = f"{FILES} reads a file for each message, which would take minutes in all."

Opener = Callable[["Place"], Any]
Save = Callable[[Any, list[Turn]], Coroutine[Any, Any, None]]
"""Makes the calls with which a framework loads the history and adds the turns."""


class Place(ExitStack):
    """One contender's temporary folder, what it has open there, and its turns to come."""

    def __init__(
        self, loop: asyncio.Runner, save: Save, data: Path | None, open: Opener, url: str = ""
    ) -> None:
        super().__init__()
        self._url = url
        self._loop, self._save, self._turns, self._open = loop, save, real_turns(data), open
        self._store: tk.Store | None = None
        self._kept: Any = None
        self.folder = self.enter_context(scratch())
        self.callback(self.shut)

    def session(self) -> tk.Session:
        self._store = self._store or tk.open(self._url or self.folder / "store.db")
        return self._store.session("chat", user="mina")

    def shut(self) -> None:
        for one in (self._store, self._kept):
            if isinstance(one, tk.Store | SQLiteSession):
                one.close()
        self._store = self._kept = None

    def take(self, turns: int = 1, anew: bool = False) -> None:
        if anew or self._kept is None:
            self._kept = self._open(self)
        self._loop.run(self._save(self._kept, list(islice(self._turns, turns))))


def parts_of(turn: Turn) -> tuple[str, str, str, str, str, str]:
    """The question; the call's id, name and arguments; the result; the answer."""
    question, calling, result, answer = turn
    [call] = calling["tool_calls"]
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    return question["content"], call["id"], name, arguments, result["content"], answer["content"]


async def save_items(session: Any, turns: list[Turn]) -> None:
    await session.get_items()
    items = []
    for question, id, name, arguments, result, answer in map(parts_of, turns):
        items += [
            {"role": "user", "content": question},
            {"type": "function_call", "call_id": id, "name": name, "arguments": arguments},
            {"type": "function_call_output", "call_id": id, "output": result},
            {"role": "assistant", "content": answer},
        ]
    for batch in (items[:1], items[1:-1], items[-1:]):
        await session.add_items(batch)


class StrandsChat:
    """Its agent is made at the first save, so that a long history can be its first messages."""

    def __init__(self, model: AnthropicModel, manager: Any) -> None:
        self._make = partial(Agent, model, session_manager=manager, context_manager=False)
        self._agent: Agent | None = None

    async def save(self, turns: list[Turn]) -> None:
        messages: list[Any] = []
        for question, id, name, arguments, result, answer in map(parts_of, turns):
            use = {"toolUseId": id, "name": name, "input": json.loads(arguments)}
            output = {"toolUseId": id, "status": "success", "content": [{"text": result}]}
            messages += [
                {"role": "user", "content": [{"text": question}]},
                {"role": "assistant", "content": [{"toolUse": use}]},
                {"role": "user", "content": [{"toolResult": output}]},
                {"role": "assistant", "content": [{"text": answer}]},
            ]
        agent = self._agent = self._agent or self._make(messages[:-4] or None)
        await agent.hooks.invoke_callbacks_async(BeforeInvocationEvent(agent=agent))
        await agent._append_messages(*messages[-4:])
        await agent.hooks.invoke_callbacks_async(AfterInvocationEvent(agent=agent))


async def save_run(store: Path | ThreadkeepCapability, turns: list[Turn]) -> None:
    run_id, new = uuid4().hex, []
    for question, id, name, arguments, result, answer in map(parts_of, turns):
        new += [
            ai.ModelRequest([ai.UserPromptPart(question)], run_id=run_id),
            ai.ModelResponse([ai.ToolCallPart(name, arguments, id)], run_id=run_id),
            ai.ModelRequest([ai.ToolReturnPart(name, result, id)], run_id=run_id),
            ai.ModelResponse([ai.TextPart(answer)], run_id=run_id),
        ]
    if isinstance(store, Path):
        adapter = ai.ModelMessagesTypeAdapter
        history = adapter.validate_json(store.read_bytes()) if store.exists() else []
        store.write_bytes(adapter.dump_json(history + new))
        return
    context: Any = SimpleNamespace(run_id=run_id, model=None, messages=[], prompt="")
    own = await store.for_run(context)
    await own.before_node_run(context, node=UserPromptNode(None))
    for batch in (new[:1], new[1:-2], new[-2:-1], new[-1:]):
        context.messages += batch
        await own.before_node_run(context, node=None)


def race(
    places: Mapping[str, Place], rounds: int, in_full: bool
) -> dict[Measure, dict[str, float]]:
    takes = {row: place.take for row, place in places.items()}

    def start_afresh(row: str) -> None:
        places[row].shut()
        gc.collect()  # or one contender would pay for the garbage of another

    cold = median_ms(rounds, takes, prepare=start_afresh)
    figures = {KEPT: median_ms(rounds, takes), COLD: cold}
    if in_full:
        anew = {row: partial(place.take, anew=True) for row, place in places.items()}
        figures[ANEW] = median_ms(rounds, anew)
        for place in places.values():
            place.shut()
        figures[PEAK] = {row: peak_megabytes(take) for row, take in takes.items()}
    return figures


def compare(run: Run, title: str, target: str, save: Save, openers: Mapping[str, Opener]) -> None:
    table, usual = run.table(title), run.size(1_000, quick=20)
    with asyncio.Runner() as loop, postgres_server() as server:
        new_place = partial(Place, loop, save, run.data)
        for scale in (1, 10) if target in GROWTH else run.scales:
            with ExitStack() as stack:
                places = {
                    row: stack.enter_context(new_place(open))
                    for row, open in openers.items()
                    if scale == 1 or row != FILES
                }
                remote = new_place(openers[OURS], server.new_store())
                places[ON_POSTGRES] = stack.enter_context(remote)
                for place in places.values():
                    place.take(usual * scale)
                figures = race(places, 3 if scale > 1 else run.size(5, quick=1), scale == 1)
            for measure, row in product(figures, dict.fromkeys([OURS, ON_POSTGRES, *openers])):
                table.put(row, measure, figures[measure].get(row, TOO_SLOW), usual * scale)
        # A turn at a time, since one large write would compress better than a real chat does.
        for row, open in openers.items():
            with new_place(open) as place:
                for _ in range(usual // 10):
                    place.take()
                place.shut()
                size = bytes_in(place.folder) / json_bytes(run.data, usual // 10)
            table.put(row, DISK, size, usual // 10)
    times = (table.figures(mode, usual) for mode in (KEPT, ANEW))
    peers = openers.keys() - {OURS}
    run.figure(target, max(one[OURS] / min(one[peer] for peer in peers) for one in times))
    if target in GROWTH:
        short, long = table.figures(COLD, usual), table.figures(COLD, usual * 10)
        run.figure(f"{target}_growth", max(long[row] / short[row] for row in (OURS, ON_POSTGRES)))


def openai_agents(run: Run) -> None:
    openers: dict[str, Opener] = {
        OURS: lambda place: ThreadkeepSession(place.session()),
        "SQLiteSession": lambda place: SQLiteSession("chat", place.folder / "store.db"),
    }
    compare(run, "Under OpenAI Agents", "openai_agents", save_items, openers)


def strands(run: Run) -> None:
    warnings.simplefilter("ignore", DeprecationWarning)  # FileSessionManager's
    model = AnthropicModel(client_args={"api_key": "unused"}, model_id="unused", max_tokens=9)
    chat = partial(StrandsChat, model)
    openers: dict[str, Opener] = {
        OURS: lambda place: chat(ThreadkeepSessionManager(place.session())),
        "SnapshotSessionManager": lambda place: chat(
            SnapshotSessionManager("chat", storage=LocalFileStorage(str(place.folder)))
        ),
        FILES: lambda place: chat(FileSessionManager("chat", str(place.folder))),
    }
    compare(run, "Under Strands", "strands", StrandsChat.save, openers)


def pydantic_ai(run: Run) -> None:
    openers: dict[str, Opener] = {
        OURS: lambda place: ThreadkeepCapability(place.session()),
        "The history as a JSON file": lambda place: place.folder / "history.json",
    }
    compare(run, "Under Pydantic AI", "pydantic_ai", save_run, openers)


if __name__ == "__main__":
    main(__doc__, [openai_agents, strands, pydantic_ai])
