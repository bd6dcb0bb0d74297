"""A web handler's turn: the session opened anew, a budget of 100,000 tokens, and recall on."""

import asyncio
import atexit
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from itertools import chain, count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agents import SQLiteSession
from harness.places import postgres_server, scratch
from harness.results import OURS, Measure, Table
from harness.script import Run, main
from harness.timing import TURN, in_new_process, median_ms
from harness.turns import SYSTEM, TOOLS, Turn, build, real_turns
from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

import threadkeep as tk

# The budget is the default for a model with a large window.
DEFAULT, NO_RECALL = tk.Policy(budget=100_000), tk.Policy(budget=100_000, recall=0)
ANEW, KEPT = f"{OURS}, opened anew", f"{OURS}, kept open"
ANEW_OFF, KEPT_OFF = f"{ANEW}, recall off", f"{KEPT}, recall off"
CONTEXT = Measure("Its `context()`, ms", better=None)
FIRST = Measure("First turn of a process, ms", better=None)
LOADED = Measure("The same, less loading code", better=None)
_RECENT_TURNS = 200  # more than the budget holds, so that every length has the same ones in view
_BLOCK = 20
_CACHE_BYTES = 16 << 20
_FOLDER = TemporaryDirectory(prefix="threadkeep-bench-")

_WARM_UP = """
import threadkeep as tk
def turn(store, id):
    session = store.session(id, user="mina")
    session.append({question!r})
    policy = tk.Policy(budget={budget})
    session.context("openai-chat", system={system!r}, tools={tools!r}, policy=policy)
    session.append({rest!r})
with tk.open(":memory:") as store:
    turn(store, "one"), turn(store, "two")
"""
_ROTATE = """
import threadkeep as tk
store = tk.open("store.db", durability="process", cache_bytes={cache_bytes})
def turns(*sessions):
    for n in range(*sessions):
        session = store.session(str(n), user=str(n))
        session.append({question!r})
        session.context("openai-chat")
        session.append({rest!r})
"""
_SET_STATE = """
import itertools, sys, time, threadkeep as tk
state = tk.open(sys.argv[1]).session("chat").state
for n in itertools.count():
    state["progress"] = n
    n or print(flush=True)
    time.sleep(0.01)
"""


def history(data: Path | None, messages: int) -> Iterator[Turn]:
    """Questions and answers of 200 characters each, and then whole turns."""
    recent = min(_RECENT_TURNS, messages // 4)
    talk = (
        [question, {**answer, "content": answer["content"][:200]}]
        for question, *_, answer in real_turns(data)
    )
    return chain(islice(talk, messages // 2 - 2 * recent), islice(real_turns(data), recent))


@cache
def prepared(data: Path | None, messages: int) -> Path:
    """A store with that history, reduced and indexed. Each contender gets a copy."""
    file, turns = Path(_FOLDER.name) / f"{messages}.db", history(data, messages)
    with tk.open(file, durability="process", background=False) as store:
        session = store.session("chat", user="mina")
        while batch := [message for turn in islice(turns, 10) for message in turn]:
            session.append(batch)
        build(session, NO_RECALL)
        store.memory("mina").recall("reservation")
        store.drain()
    return file


class Handler:
    """Answers one request after another, and times `context()` and `json.dumps` of what it gave."""

    def __init__(self, store: tk.Store, data: Path | None, row: str) -> None:
        self._open = partial(store.session, "chat", user="mina")
        self._kept = self._open() if row in (KEPT, KEPT_OFF) else None
        self._policy = NO_RECALL if row in (ANEW_OFF, KEPT_OFF) else DEFAULT
        self._turns = real_turns(data, _RECENT_TURNS)
        self.request: object = None
        self.context_ms: list[float] = []

    def turn(self) -> None:
        session, (question, *rest) = self._kept or self._open(), next(self._turns)
        session.append(question)
        started = time.perf_counter()
        self.request = build(session, self._policy).request
        self.context_ms.append((time.perf_counter() - started) * 1000)
        session.append(rest)


def timed(works: dict[Any, Callable[[], object]], turns: int) -> dict[Any, float]:
    """The mean of all turns, so that those which reduce or index count too. The works alternate."""
    blocks = [median_ms(1, works) for _ in range(turns)]
    return {key: statistics.mean(block[key] for block in blocks) for key in works}


def first_turns(run: Run, urls: dict[int, str]) -> dict[int, tuple[float, float]]:
    taken: dict[int, list[tuple[float, float]]] = {length: [] for length in urls}
    for question, *rest in islice(real_turns(run.data, 2 * _RECENT_TURNS), run.size(3, quick=1)):
        given = {"system": SYSTEM, "tools": TOOLS, "budget": DEFAULT.budget}
        warm_up = _WARM_UP.format(question=question, rest=rest, **given)
        for length, url in urls.items():
            drivers = "import psycopg" if "://" in url else "pass"
            steps = warm_up + drivers, f"turn(tk.open({url!r}, background=False), 'chat')"
            _, (loaded, _), (done, _) = in_new_process(*steps, folder=Path(_FOLDER.name))
            taken[length].append((done, done - loaded))
    median = statistics.median
    return {n: (median(t[0] for t in all), median(t[1] for t in all)) for n, all in taken.items()}


@contextmanager
def setting_state(url: str) -> Iterator[None]:
    with subprocess.Popen(
        [sys.executable, "-c", _SET_STATE, url], stdout=subprocess.PIPE
    ) as writer:
        try:
            assert writer.stdout
            writer.stdout.readline()
            yield
            if writer.poll() is not None:
                raise RuntimeError("The process that sets the state has stopped.")
        finally:
            writer.kill()


def measure_ours(run: Run, table: Table, name: str, new_url: Callable[[], str]) -> None:
    usual, turns = run.size(10_000, quick=400), run.size(120, quick=4)
    long = 10 * usual
    cases = [(row, usual) for row in (ANEW, KEPT, ANEW_OFF, KEPT_OFF)] + [(ANEW, long)]
    urls, handlers = {case: new_url() for case in cases}, {}
    with ExitStack() as stack:
        for (row, length), url in urls.items():
            with tk.open(prepared(run.data, length), background=False) as source:
                source.copy(url)
            handlers[row, length] = Handler(stack.enter_context(tk.open(url)), run.data, row)
            handlers[row, length].turn()
        works: dict[Any, Callable[[], object]] = {key: one.turn for key, one in handlers.items()}
        for row in (KEPT, KEPT_OFF):
            works[row] = partial(lambda one: json.dumps(one.request), handlers[row, usual])
        times = timed(works, turns)
        # These two have taken the same turns, and go on doing so.
        quiet, busy = handlers[KEPT, usual], handlers[ANEW, usual]
        with setting_state(urls[ANEW, usual]):
            for _ in range(turns // 4):
                quiet.turn()
                busy.turn()
    for row, length in cases:
        table.put(row, TURN, times[row, length], length)
        built = handlers[row, length].context_ms[1 : turns + 1]
        table.put(row, CONTEXT, statistics.mean(built), length)
    firsts = first_turns(run, {length: urls[ANEW, length] for length in (usual, long)})
    for length, (whole, loaded) in firsts.items():
        table.put(ANEW, FIRST, whole, length)
        table.put(ANEW, LOADED, loaded, length)
    run.note(f"`json.dumps` of a request takes {times[KEPT]:.2f} ms.")
    for key, figure in {
        "anew": times[ANEW, usual] / times[KEPT, usual],
        "dumps": times[KEPT, usual] / times[KEPT],
        "dumps_off": times[KEPT_OFF, usual] / times[KEPT_OFF],
        "recall": times[ANEW, usual] / times[ANEW_OFF, usual],
        "flat": times[ANEW, long] / times[ANEW, usual],
        "first": firsts[long][0] / firsts[usual][0],
        "state": sum(busy.context_ms[turns + 1 :]) / sum(quiet.context_ms[turns + 1 :]),
    }.items():
        run.figure(f"web_{name}_{key}", figure)


def measure_saver(run: Run, table: Table, saver: Any) -> None:
    """A graph of one node, which loads the thread and saves the turn."""
    usual, turns = run.size(10_000, quick=400), real_turns(run.data, _RECENT_TURNS)
    config: Any = {"configurable": {"thread_id": "chat"}}
    rest: list[Any] = []
    builder = StateGraph(MessagesState).add_node("model", lambda state: {"messages": rest})
    graph = builder.add_edge(START, "model").compile(checkpointer=saver)
    earlier = convert_to_messages(chain.from_iterable(history(run.data, usual)))
    graph.update_state(config, {"messages": earlier}, as_node="model")

    def turn() -> None:
        question, *rest[:] = convert_to_messages(next(turns))
        graph.invoke({"messages": [question]}, config)

    row = f"LangGraph's {type(saver).__name__}"
    table.put(row, TURN, median_ms(3, {row: turn})[row], usual)


def measure_sqlite_session(run: Run, table: Table, folder: Path) -> None:
    usual, turns = run.size(10_000, quick=400), real_turns(run.data, _RECENT_TURNS)

    async def turn(file: Path, limit: int | None) -> None:
        with closing(SQLiteSession("chat", file)) as session:
            question, *rest = next(turns)
            await session.add_items([question])
            await session.get_items(limit)
            await session.add_items(rest)

    with asyncio.Runner() as loop:
        for length in (usual, 10 * usual):
            with closing(SQLiteSession("chat", file := folder / f"peer-{length}.db")) as session:
                loop.run(session.add_items([*chain.from_iterable(history(run.data, length))]))
            for row, limit in (("SQLiteSession", None), ("SQLiteSession, last 240 items", 240)):
                work = partial(lambda *given: loop.run(turn(*given)), file, limit)
                table.put(row, TURN, median_ms(_BLOCK if limit else 3, {row: work})[row], length)


def sqlite(run: Run) -> None:
    table, numbers = run.table("A handler's turn on SQLite"), count()
    with scratch() as folder:
        measure_ours(run, table, "sqlite", lambda: str(folder / f"{next(numbers)}.db"))
        measure_sqlite_session(run, table, folder)
        with SqliteSaver.from_conn_string(str(folder / "saver.db")) as saver:
            measure_saver(run, table, saver)


def postgres(run: Run) -> None:
    table = run.table("A handler's turn on PostgreSQL")
    with postgres_server() as server:
        measure_ours(run, table, "postgres", server.new_store)
        with PostgresSaver.from_conn_string(server.url()) as saver:
            saver.setup()
            measure_saver(run, table, saver)


def memory(run: Run) -> None:
    few, (question, *rest) = run.size(2_000, quick=20), next(real_turns(run.data))
    start = _ROTATE.format(cache_bytes=_CACHE_BYTES, question=question, rest=rest)
    with scratch() as folder:
        steps = start, f"turns({few})", f"turns({few}, {5 * few})"
        *_, (_, early), (_, late) = in_new_process(*steps, folder=folder)
    run.note(f"Its peak is {early:.0f} MB after {few:,} sessions, and {late:.0f} MB after all.")
    run.figure("flat_memory", late / early)


if __name__ == "__main__":
    atexit.register(_FOLDER.cleanup)
    main(__doc__, [sqlite, postgres, memory])
