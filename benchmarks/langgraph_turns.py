"""Disk, time and memory of a long LangGraph thread, under our saver and LangGraph's own."""

import asyncio
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypedDict

import apsw
import psycopg
from harness.places import postgres_server, scratch
from harness.results import OURS, NotRunError, Table
from harness.script import Run, main
from harness.timing import DISK, PEAK, REOPEN, TURN, median_ms, peak_megabytes
from harness.turns import json_bytes, real_turns
from langchain_core.messages import convert_to_messages
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer

import threadkeep as tk
from tests.services.aws import Moto
from threadkeep.integrations.langgraph import ThreadkeepSaver

GIGABYTES = "LangGraph's savers would write gigabytes over 1,000 turns without DeltaChannel."


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


@dataclass
class Contender:
    """One that is `linear` runs every turn. One with no `disk` is a reference, in memory."""

    name: str
    open: Callable[[], AbstractContextManager[Any]]
    disk: Callable[[], int] | None = None
    linear: bool = False
    state: Any = MessagesState


class Thread:
    def __init__(self, one: Contender, saver: Any, data: Path | None, id: str) -> None:
        self.one, self.length = one, 0
        self._config: Any = {"configurable": {"thread_id": id, "user_id": "mina"}}
        self._turns, self._replies = real_turns(data), iter(())
        self._builder = builder = StateGraph(one.state)
        for node in ("model", "tools"):
            builder.add_node(node, lambda state: {"messages": [next(self._replies)]})
        builder.add_edge(START, "model").add_edge("tools", "model")
        builder.add_conditional_edges("model", lambda s: "tools" if len(s["messages"]) % 4 else END)
        self._graph = builder.compile(checkpointer=saver)

    def take_turn(self) -> None:
        self._replies = iter(convert_to_messages(next(self._turns)))
        self._graph.invoke({"messages": [next(self._replies)]}, self._config)
        self.length += 1

    def run_to(self, length: int) -> None:
        while self.length < length:
            self.take_turn()

    def jump_to(self, length: int) -> None:
        history = (m for turn in islice(self._turns, length - self.length) for m in turn)
        update = {"messages": convert_to_messages(history)}
        self._graph.update_state(self._config, update, as_node="model")
        self.length = length

    def reopen(self) -> None:
        with self.one.open() as saver:
            state = self._builder.compile(checkpointer=saver).get_state(self._config)
        if len(state.values["messages"]) != 4 * self.length:
            raise RuntimeError(f"{self.one.name} lost messages.")


def race(table: Table, threads: list[Thread], rounds: int) -> None:
    """Times the threads' next turns, and then reading them anew."""
    durable = [thread for thread in threads if thread.one.disk]
    times = median_ms(rounds, {thread: thread.take_turn for thread in threads})
    reopenings = median_ms(min(rounds, 3), {thread: thread.reopen for thread in durable})
    peaks = {thread: peak_megabytes(thread.reopen) for thread in durable}
    for measure, figures in ((TURN, times), (REOPEN, reopenings), (PEAK, peaks)):
        for thread, figure in figures.items():
            table.put(thread.one.name, measure, figure, thread.length)


def compare(run: Run, table: Table, backend: str, found: list[Contender]) -> None:
    """The first contender is ours, and the second its rival."""
    early, usual, rounds = run.size(100, quick=4), run.size(1_000, quick=20), run.size(11, quick=3)
    with ExitStack() as stack:
        savers = [(one, stack.enter_context(one.open())) for one in found]
        threads = [Thread(one, saver, run.data, "usual") for one, saver in savers]
        for thread in threads:
            if thread.one.disk:
                thread.run_to(early)
                ratio = thread.one.disk() / json_bytes(run.data, early)
                table.put(thread.one.name, DISK, ratio, early)
            (thread.run_to if thread.one.linear else thread.jump_to)(usual - rounds)
        race(table, threads, rounds)
        for one in found:
            if one.disk:
                ratio = one.disk() / json_bytes(run.data, usual) if one.linear else GIGABYTES
                table.put(one.name, DISK, ratio, usual)
        run.figure(f"{backend}_disk_early", table.figures(DISK, early)[OURS])
        run.figure(f"{backend}_disk", table.figures(DISK, usual)[OURS])
        times = table.figures(TURN, usual)
        run.figure(f"{backend}_speedup", times[found[1].name] / times[OURS])
        if 10 in run.scales:
            threads = [Thread(one, saver, run.data, "long") for one, saver in savers if one.disk]
            for thread in threads:
                thread.jump_to(10 * usual - 3)
            race(table, threads, 3)


@contextmanager
def our_saver(url: str | Path) -> Iterator[ThreadkeepSaver]:
    with tk.open(url) as store:
        yield ThreadkeepSaver(store)


@contextmanager
def roomy_scratch() -> Iterator[Path]:
    with scratch() as folder:
        if shutil.disk_usage(folder).free < 3e9:
            raise NotRunError("LangGraph's savers need 3 GB of free temporary space.")
        yield folder


def sqlite_size(connect: Callable[[str], Any], file: str) -> int:
    """Its pages, those in the write-ahead log too: the file's length once it is closed."""
    with closing(connect(file)) as connection:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(connection.execute(query).fetchall()[0][0])


def sqlite(run: Run) -> None:
    def on_file(name: str, open: Callable[[str], Any], **options: Any) -> Contender:
        file = str(folder / f"{name}.db")
        # Two copies of SQLite in one process do not see each other's locks.
        size = partial(sqlite_size, apsw.Connection if name == OURS else sqlite3.connect, file)
        return Contender(name, partial(open, file), size, **options)

    with roomy_scratch() as folder:
        peer = SqliteSaver.from_conn_string
        found = [
            on_file(OURS, our_saver, linear=True),
            on_file("SqliteSaver", peer),
            on_file("SqliteSaver with DeltaChannel", peer, linear=True, state=DeltaState),
            Contender("InMemorySaver", partial(nullcontext, InMemorySaver())),
        ]
        compare(run, run.table("LangGraph on SQLite"), "sqlite", found)


def postgres_size(url: str) -> int:
    """Tables and indexes, after the plain VACUUM that the server would run by itself."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM")
        sizes = "SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables"
        return sum(size for (size,) in connection.execute(sizes))


def postgres(run: Run) -> None:
    with roomy_scratch(), postgres_server() as server:
        ours, theirs = (server.url(server.new_database()) for _ in range(2))
        peer = partial(PostgresSaver.from_conn_string, theirs)
        with peer() as saver:
            saver.setup()
        found = [
            Contender(OURS, partial(our_saver, ours), partial(postgres_size, ours), linear=True),
            Contender("PostgresSaver", peer, partial(postgres_size, theirs)),
        ]
        compare(run, run.table("LangGraph on PostgreSQL"), "postgres", found)


def passed(url: str | Path) -> int:
    @checkpointer_test(name=OURS)
    async def saver() -> AsyncIterator[ThreadkeepSaver]:
        with our_saver(url) as one:
            yield one

    return sum(result.tests_passed for result in asyncio.run(validate(saver)).results.values())


def conformance(run: Run) -> None:
    with scratch() as folder, postgres_server() as server, Moto() as aws:
        urls = [folder / "store.db", server.new_store(), aws.new_store()]
        run.figure("conformance", min(map(passed, urls[: run.size(3, quick=1)])))


if __name__ == "__main__":
    main(__doc__, [sqlite, postgres, conformance])
