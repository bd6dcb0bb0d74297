"""Disk, time and memory of a SQLite store at default durability, beside their targets.

    python benchmarks/storage.py DATA_FOLDER [--folder WHERE_TO_WRITE]

Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import gc
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, islice
from pathlib import Path

import apsw
from turns import (
    Table,
    Turn,
    build,
    grow,
    mean_ms,
    real_turns,
    take_recalling_turn,
    take_turn,
    to_json,
)

import threadkeep as tk

SHORT, LONG = 1_000, 10_000


def open_session(store: tk.Store) -> tk.Session:
    return store.session("benchmark", user="mina")


def measure_disk(table: Table, path: Path, turns: Iterator[Turn]) -> None:
    """As an agent writes: one commit a message, and a request before each reply."""
    size = 0
    with tk.open(path) as store:
        session = open_session(store)
        for message in chain.from_iterable(islice(turns, SHORT)):
            if message["role"] == "assistant":
                build(session)
            session.append(message)
            size += len(to_json(message).encode())
    disk = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
    table.compare(f"Disk against JSON, {SHORT:,} turns", disk / 1e6, size / 1e6, "MB", 1.0)


def measure_append(table: Table, folder: Path, data: str) -> None:
    ours, theirs = (chain.from_iterable(real_turns(data)) for _ in range(2))
    with (
        tk.open(folder / "append.db") as store,
        closing(apsw.Connection(str(folder / "raw.db"))) as raw,
    ):
        for name, value in (("journal_mode", "wal"), ("synchronous", "full"), ("fullfsync", True)):
            raw.pragma(name, value)
        raw.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, session TEXT, body TEXT)")
        raw.execute("CREATE INDEX by_session ON messages (session, id)")
        insert = "INSERT INTO messages (session, body) VALUES ('benchmark', ?)"
        session = open_session(store)
        works = {
            "append": lambda: session.append(next(ours)),
            "insert": lambda: raw.execute(insert, (to_json(next(theirs)),)),
        }
        times = mean_ms(200, works, block=20)
    table.compare("Append against a raw insert", times["append"], times["insert"], "ms", 1.5)


def reopen(path: Path) -> None:
    with tk.open(path) as store:
        build(open_session(store))


def peak_megabytes(path: Path, turns: Iterator[Turn]) -> float:
    gc.collect()
    tracemalloc.start()
    with tk.open(path) as store:
        grow(open_session(store), turns, 100, step=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure_flatness(table: Table, paths: dict[int, Path], data: str) -> None:
    def compare(measure: str, figures: dict[int, float], unit: str, most: float) -> None:
        title = f"{measure}, {LONG:,} turns against {SHORT:,}"
        table.compare(title, figures[LONG], figures[SHORT], unit, most)

    with ExitStack() as stack:
        sessions = {n: open_session(stack.enter_context(tk.open(p))) for n, p in paths.items()}
        works = {n: partial(take_turn, s, real_turns(data)) for n, s in sessions.items()}
        compare("Append and context", mean_ms(15, works, block=20), "ms", 1.3)
    times = mean_ms(15, {n: partial(reopen, path) for n, path in paths.items()}, block=3)
    compare("Reopen and context", times, "ms", 2.0)
    peaks = {
        n: peak_megabytes(path, iter(list(islice(real_turns(data), 100))))
        for n, path in paths.items()
    }
    compare("Peak Python memory to reopen and take 100 turns", peaks, "MB", 1.3)
    with ExitStack() as stack:
        sessions = {n: open_session(stack.enter_context(tk.open(p))) for n, p in paths.items()}
        works = {n: partial(take_recalling_turn, s, real_turns(data)) for n, s in sessions.items()}
        for work in works.values():
            work()  # the first recall indexes the whole history
        compare("Append and context with recall", mean_ms(9, works, block=10), "ms", 1.3)


def measure_peer(table: Table, folder: Path, data: str) -> None:
    """The peer saves a turn and loads the history. It builds no request, and fits no budget."""
    title = f"Turn at {SHORT:,} against OpenAI Agents' SQLiteSession"
    try:
        from agents import SQLiteSession
    except ImportError:
        table.note(title, "not measured: pip install openai-agents")
        return
    ours, theirs = real_turns(data), real_turns(data)

    async def save_and_load() -> None:
        await peer.add_items(next(theirs))
        await peer.get_items()

    with (
        closing(SQLiteSession("benchmark", folder / "peer.db")) as peer,
        asyncio.Runner() as loop,
        tk.open(folder / "ours.db") as store,
    ):
        for turn in islice(theirs, SHORT):
            loop.run(peer.add_items(turn))
        session = grow(open_session(store), ours, SHORT)
        works = {
            "ours": partial(take_turn, session, ours),
            "peer": lambda: loop.run(save_and_load()),
        }
        times = mean_ms(5, works, block=20)
    table.compare(title, times["ours"], times["peer"], "ms", 0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--folder", help="On the disk to measure. By default the temporary one.")
    arguments = parser.parse_args()
    table = Table()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder, data = Path(name), arguments.data
        measure_disk(table, folder / "disk.db", real_turns(data))
        measure_append(table, folder, data)
        measure_peer(table, folder, data)
        paths = {length: folder / f"{length}.db" for length in (SHORT, LONG)}
        for length, path in paths.items():
            with tk.open(path) as store:
                grow(open_session(store), real_turns(data), length)
        measure_flatness(table, paths, data)
    sys.exit(bool(table.misses))


if __name__ == "__main__":
    main()
