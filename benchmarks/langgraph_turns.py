"""Disk, time and memory of a long LangGraph thread, under our saver and LangGraph's own."""

import asyncio
import gc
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
from threadkeep.integrations.langgraph import ThreadkeepSaver

GIGABYTES = "Without DeltaChannel, LangGraph's savers would write gigabytes."
WITH_DICTS = f"{OURS}, with nodes that return dicts"
_TO_A_SNAPSHOT = 26  # DeltaChannel writes one every 100 updates, and a turn makes four


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


@dataclass
class Contender:
    """The disk of one that is `linear` grows as its history. One with no `disk` is in memory."""

    name: str
    open: Callable[[], AbstractContextManager[Any]]
    disk: Callable[[], int] | None = None
    linear: bool = False
    state: Any = MessagesState
    returns_dicts: bool = False  # whether its nodes do, in the place of message objects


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
        turn = next(self._turns)
        self._replies = iter(turn if self.one.returns_dicts else convert_to_messages(turn))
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


def measure_disk(run: Run, table: Table, backend: str, found: list[Contender]) -> None:
    early, usual = run.size(100, quick=4), run.size(1_000, quick=40)
    for one in found:
        if one.disk is None:
            continue
        with one.open() as saver:
            thread = Thread(one, saver, run.data, "long")
            for length in (early, usual):
                if length == early or one.linear:
                    thread.run_to(length)
                    table.put(one.name, DISK, one.disk() / json_bytes(run.data, length), length)
                else:
                    table.put(one.name, DISK, GIGABYTES, length)
        thread.reopen()
    for target, length in ((f"{backend}_disk_early", early), (f"{backend}_disk", usual)):
        run.figure(target, max(table.figures(DISK, length)[row] for row in (OURS, WITH_DICTS)))


def measure_time(run: Run, table: Table, backend: str, found: list[Contender]) -> None:
    """The first contender is ours, and the second its rival."""
    usual = run.size(1_000, quick=40)
    with ExitStack() as stack:
        savers = [(one, stack.enter_context(one.open())) for one in found if not one.returns_dicts]
        for scale in run.scales:
            length, rounds = usual * scale, 3 if scale > 1 else run.size(11, quick=3)
            threads = [
                Thread(one, saver, run.data, str(length))
                for one, saver in savers
                if scale == 1 or one.disk
            ]
            for thread in threads:
                lead_in = _TO_A_SNAPSHOT if thread.one.linear and scale == 1 else 0
                thread.jump_to(length - rounds - lead_in)
                thread.run_to(length - rounds)
            reopens = {thread.one.name: thread.reopen for thread in threads if thread.one.disk}
            figures = {
                TURN: median_ms(rounds, {thread.one.name: thread.take_turn for thread in threads}),
                REOPEN: median_ms(1 if scale > 1 else 7, reopens, prepare=lambda _: gc.collect()),
                PEAK: {row: peak_megabytes(work) for row, work in reopens.items() if scale == 1},
            }
            for measure, column in figures.items():
                for row, figure in column.items():
                    table.put(row, measure, figure, length)
    times = table.figures(TURN, usual)
    run.figure(f"{backend}_speedup", times[found[1].name] / times[OURS])
    times = table.figures(REOPEN, usual)
    run.figure(f"{backend}_first_read", times[OURS] / times[found[1].name])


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


@contextmanager
def on_sqlite() -> Iterator[list[Contender]]:
    def on_file(name: str, open: Callable[[str], Any], **options: Any) -> Contender:
        file = str(folder / f"{name}.db")
        # Two copies of SQLite in one process do not see each other's locks.
        connect = apsw.Connection if name.startswith(OURS) else sqlite3.connect
        size = partial(sqlite_size, connect, file)
        return Contender(name, partial(open, file), size, **options)

    with roomy_scratch() as folder:
        peer = SqliteSaver.from_conn_string
        yield [
            on_file(OURS, our_saver, linear=True),
            on_file("SqliteSaver", peer),
            on_file("SqliteSaver with DeltaChannel", peer, linear=True, state=DeltaState),
            on_file(WITH_DICTS, our_saver, linear=True, returns_dicts=True),
            Contender("InMemorySaver", partial(nullcontext, InMemorySaver())),
        ]


def postgres_size(url: str) -> int:
    """Tables and indexes, after the plain VACUUM that the server would run by itself."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM")
        sizes = "SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables"
        return sum(size for (size,) in connection.execute(sizes))


@contextmanager
def on_postgres() -> Iterator[list[Contender]]:
    def in_database(name: str, url: str, **options: Any) -> Contender:
        size = partial(postgres_size, url)
        return Contender(name, partial(our_saver, url), size, linear=True, **options)

    with roomy_scratch(), postgres_server() as server:
        ours, theirs, dicts = (server.url(server.new_database()) for _ in range(3))
        peer = partial(PostgresSaver.from_conn_string, theirs)
        with peer() as saver:
            saver.setup()
        yield [
            in_database(OURS, ours),
            Contender("PostgresSaver", peer, partial(postgres_size, theirs)),
            in_database(WITH_DICTS, dicts, returns_dicts=True),
        ]


def sqlite_disk(run: Run) -> None:
    with on_sqlite() as found:
        measure_disk(run, run.table("LangGraph's disk on SQLite"), "sqlite", found)


def postgres_disk(run: Run) -> None:
    with on_postgres() as found:
        measure_disk(run, run.table("LangGraph's disk on PostgreSQL"), "postgres", found)


def sqlite_time(run: Run) -> None:
    with on_sqlite() as found:
        measure_time(run, run.table("LangGraph on SQLite"), "sqlite", found)


def postgres_time(run: Run) -> None:
    with on_postgres() as found:
        measure_time(run, run.table("LangGraph on PostgreSQL"), "postgres", found)


def passed(url: str | Path) -> int:
    @checkpointer_test(name=OURS)
    async def saver() -> AsyncIterator[ThreadkeepSaver]:
        with our_saver(url) as one:
            yield one

    return sum(result.tests_passed for result in asyncio.run(validate(saver)).results.values())


def conformance(run: Run) -> None:
    from tests.services.aws import Moto

    with scratch() as folder, postgres_server() as server, Moto() as aws:
        urls = [folder / "store.db", server.new_store(), aws.new_store()]
        run.figure("conformance", min(map(passed, urls[: run.size(3, quick=1)])))


if __name__ == "__main__":
    main(__doc__, [sqlite_disk, postgres_disk, sqlite_time, postgres_time, conformance])
