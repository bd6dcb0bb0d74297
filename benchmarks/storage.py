"""Disk, appends, reopening and memory of a SQLite store, beside OpenAI Agents' SQLiteSession."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice, product
from pathlib import Path

import apsw
from agents import SQLiteSession
from harness.appending import against_insert
from harness.places import scratch
from harness.results import OURS
from harness.script import Run, main
from harness.timing import DISK, PEAK, REOPEN, bytes_in, median_ms, peak_megabytes
from harness.turns import (
    Turn,
    build,
    grow,
    json_bytes,
    real_turns,
    take_turn,
)

import threadkeep as tk

RECALL_OFF = f"{OURS}, recall off"
PEER, PEER_LIMITED = "SQLiteSession", "SQLiteSession, last 80 items"


class Ours:
    block = 20  # turns enough for a reduction or two

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def _session(self) -> Iterator[tk.Session]:
        with tk.open(self.folder / "store.db") as store:
            yield store.session("benchmark", user="mina")

    def fill(self, turns: Iterator[Turn], length: int) -> None:
        with self._session() as session:
            grow(session, turns, length)

    def reopen(self) -> None:
        with self._session() as session:
            build(session)

    @contextmanager
    def turns(self, turns: Iterator[Turn]) -> Iterator[Callable[[], object]]:
        with self._session() as session:
            yield partial(take_turn, session, turns)


class Peer:
    def __init__(self, folder: Path, loop: asyncio.Runner, limit: int | None) -> None:
        self.folder, self._loop, self._limit = folder, loop, limit
        self.block = 20 if limit else 1

    def _session(self) -> closing[SQLiteSession]:
        return closing(SQLiteSession("benchmark", self.folder / "store.db"))

    def fill(self, turns: Iterator[Turn], length: int) -> None:
        with self._session() as session:
            self._loop.run(session.add_items([m for turn in islice(turns, length) for m in turn]))

    def reopen(self) -> None:
        async def load() -> None:
            await session.get_items(self._limit)

        with self._session() as session:
            self._loop.run(load())

    @contextmanager
    def turns(self, turns: Iterator[Turn]) -> Iterator[Callable[[], object]]:
        async def save_and_load() -> None:
            await session.add_items(next(turns))
            await session.get_items(self._limit)

        with self._session() as session:
            yield lambda: self._loop.run(save_and_load())


def filled(run: Run, folder: Path, loop: asyncio.Runner, length: int) -> dict[str, Ours | Peer]:
    found: dict[str, Ours | Peer] = {
        RECALL_OFF: Ours(folder / "recall-off"),
        PEER: Peer(folder / "peer", loop, None),
        PEER_LIMITED: Peer(folder / "limited", loop, 80),
    }
    for one in found.values():
        one.folder.mkdir(parents=True)
        one.fill(real_turns(run.data), length)
    return found


def converse(one: Ours | Peer, turns: Iterator[Turn], count: int) -> None:
    with one.turns(turns) as take:
        for _ in range(count):
            take()


def peers(run: Run) -> None:
    usual, rounds = run.size(1_000, quick=30), run.size(11, quick=2)
    table = run.table("A long session on SQLite")
    with scratch() as folder, asyncio.Runner() as loop:
        found, turns = {}, {}
        for length in (usual, 10 * usual):
            size = json_bytes(run.data, length)
            for row, one in filled(run, folder / str(length), loop, length).items():
                found[row, length], turns[row, length] = one, real_turns(run.data, start=length)
                table.put(row, DISK, bytes_in(one.folder) / size, length)
        reopenings = median_ms(rounds, {key: one.reopen for key, one in found.items()})
        peaks = {
            key: peak_megabytes(partial(converse, one, turns[key], one.block))
            for key, one in found.items()
        }
    for (measure, figures), key in product(((REOPEN, reopenings), (PEAK, peaks)), found):
        table.put(key[0], measure, figures[key], key[1])
    for target, figures in (("flat_reopen", reopenings), ("flat_memory", peaks)):
        run.figure(target, figures[RECALL_OFF, 10 * usual] / figures[RECALL_OFF, usual])


def disk(run: Run) -> None:
    """As an agent writes: one commit a message, and a request before each reply."""
    length = run.size(1_000, quick=30)
    for target in ("disk", "disk_indexed"):
        with scratch() as folder:
            with tk.open(folder / "store.db", durability="process") as store:
                session = store.session("benchmark", user="mina")
                for turn in islice(real_turns(run.data), length):
                    for message in turn:
                        if message["role"] == "assistant":
                            build(session)
                        session.append(message)
                    if target == "disk_indexed":
                        store.memory("mina").recall("reservation", limit=1)
            run.figure(target, bytes_in(folder) / json_bytes(run.data, length))


def append(run: Run) -> None:
    with (
        scratch() as folder,
        tk.open(folder / "store.db") as store,
        closing(apsw.Connection(str(folder / "raw.db"))) as raw,
    ):
        for name, value in (("journal_mode", "wal"), ("synchronous", "full"), ("fullfsync", True)):
            raw.pragma(name, value)
        raw.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, session TEXT, body TEXT)")
        raw.execute("CREATE INDEX by_session ON messages (session, id)")
        insert = "INSERT INTO messages (session, body) VALUES ('benchmark', ?)"
        run.figure("append", against_insert(run, store, partial(raw.execute, insert)))


if __name__ == "__main__":
    main(__doc__, [append, disk, peers])
