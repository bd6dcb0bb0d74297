"""Recall's time and memory in one large scope, beside LangGraph's SqliteStore."""

import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib import import_module
from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np
from harness.places import postgres_server, scratch
from harness.results import OURS, Measure, NotRunError
from harness.script import Run, main
from harness.timing import in_new_process, median_ms

import threadkeep as tk

WIDTH, SESSION, LIMIT = 384, 500, 10
POOL = np.random.default_rng(0).standard_normal((2_048, WIDTH), np.float32)
PEER = "SqliteStore, vectors only"
WARM = Measure("Warm, ms", charted=True)
FRESH = Measure("After a new item, ms")
COLD = Measure("Cold, ms", charted=True)
MEMORY = Measure("Memory, MB", charted=True)
LOADING = Measure("Loading, s")


def embed(texts: list[str]) -> Any:
    codes = np.array([zlib.crc32(text.encode()) for text in texts])
    return POOL[codes % len(POOL)] + POOL[codes // len(POOL) % len(POOL)]


def sentences(many: int, length: int, seed: int) -> list[str]:
    letters = np.random.default_rng(1).choice(list("abcdefghiklmnoprstuvw"), (30_000, 7))
    words = np.array(["".join(word) for word in letters])
    odds = 1 / np.arange(10, len(words) + 10)
    chosen = np.random.default_rng(seed).choice(words, (many, length), p=odds / odds.sum())
    return [" ".join(sentence) for sentence in chosen]


class Ours:
    def __init__(self, url: str) -> None:
        self._store = tk.open(url, embedder=embed, background=False)
        self.search = partial(self._store.memory("mina").recall, limit=LIMIT)
        self.settle, self.close = self._store.drain, self._store.close

    def add(self, start: int, texts: list[str]) -> None:
        said = zip(cycle(("user", "assistant")), texts)
        messages = [{"role": role, "content": text} for role, text in said]
        self._store.session(str(start // SESSION), user="mina").append(messages)


def extensible_sqlite() -> Any:
    """SqliteStore loads an extension, which many builds of Python's own sqlite3 cannot."""
    if hasattr(sqlite3.Connection, "enable_load_extension"):
        return sqlite3
    try:
        return import_module("pysqlite3")
    except ImportError as error:
        raise NotRunError(
            "SqliteStore needs a Python that can load SQLite extensions, or `pysqlite3`."
        ) from error


class Peer:
    def __init__(self, file: str) -> None:
        from langgraph.store.sqlite import SqliteStore

        connection = extensible_sqlite().connect(
            file, check_same_thread=False, isolation_level=None
        )
        index: Any = {"dims": WIDTH, "embed": lambda some: embed(some).tolist(), "fields": ["text"]}
        self._store, self.close = SqliteStore(connection, index=index), connection.close
        self._store.setup()

    def add(self, start: int, texts: list[str]) -> None:
        from langgraph.store.base import PutOp

        items = enumerate(texts, start)
        self._store.batch([PutOp(("mina",), str(key), {"text": text}) for key, text in items])

    def search(self, query: str) -> list[Any]:
        return self._store.search(("mina",), query=query, limit=LIMIT)

    def settle(self) -> None:
        """It indexes as it writes."""


def search(one: Ours | Peer, queries: Iterator[str]) -> None:
    if len(one.search(next(queries))) != LIMIT:
        raise RuntimeError("A search came back short, so its time says nothing.")


def load(one: Ours | Peer, texts: list[str]) -> float:
    started = time.perf_counter()
    for start in range(0, len(texts), SESSION):
        one.add(start, texts[start : start + SESSION])
    one.settle()
    return time.perf_counter() - started


def cold(kind: type, url: str, query: str) -> tuple[float, float]:
    """The time to open and search in a new process, and the growth of its peak memory."""
    opened = f"recall_speed.{kind.__name__}"
    # A search of an empty store loads the code, so that imports are not counted.
    ready = f"import recall_speed; {opened}(':memory:').search('none')"
    ready += "; import threadkeep._storage.postgres.backend" * url.startswith("postgresql:")
    first = f"{opened}({url!r}).search({query!r})"
    _, before, after = in_new_process(ready, first, folder=Path(__file__).parent)
    return after[0] - before[0], after[1] - before[1]


@contextmanager
def stores(run: Run) -> Iterator[dict[str, tuple[type, Callable[[], str]]]]:
    """Each contender that can run here, and what gives it an empty store."""
    with scratch() as folder, ExitStack() as stack:
        files = (str(folder / f"{number}.db") for number in range(4))
        found: dict[str, Any] = {f"{OURS} on SQLite, hybrid": (Ours, partial(next, files))}
        try:
            server = stack.enter_context(postgres_server())
            found[f"{OURS} on PostgreSQL, hybrid"] = Ours, server.new_store
        except NotRunError as error:
            run.note(f"Not run: {error}")
        try:
            extensible_sqlite()
            found[PEER] = Peer, partial(next, files)
        except NotRunError as error:
            run.note(f"Not run: {error}")
        yield found


def measure(
    run: Run, found: dict[str, tuple[type, str]], items: int
) -> Iterator[tuple[Measure, dict[str, float]]]:
    texts, queries, rounds = (
        sentences(items, 20, seed=2),
        sentences(40, 6, seed=3),
        run.size(11, quick=2),
    )
    with ExitStack() as stack:
        opened = {
            row: stack.enter_context(closing(kind(url))) for row, (kind, url) in found.items()
        }
        loading = {row: load(one, texts) for row, one in opened.items()}
        works = {row: partial(search, one, cycle(queries)) for row, one in opened.items()}
        median_ms(2, works)
        yield WARM, median_ms(rounds, works)
        keys, new = count(items), cycle(sentences(rounds, 20, seed=4))

        def add_one(row: str) -> None:
            opened[row].add(next(keys), [next(new)])

        yield FRESH, median_ms(rounds // 2, works, prepare=add_one)
    colds = {row: cold(kind, url, queries[0]) for row, (kind, url) in found.items()}
    yield COLD, {row: figures[0] for row, figures in colds.items()}
    yield MEMORY, {row: figures[1] for row, figures in colds.items()}
    yield LOADING, loading


def latency(run: Run) -> None:
    table, most = run.table("Searching one user's items"), run.size(100_000, quick=2_000)
    with stores(run) as found:
        for items in (most // 10, most):
            empty = {row: (kind, new()) for row, (kind, new) in found.items()}
            for column, figures in measure(run, empty, items):
                for row, figure in figures.items():
                    table.put(row, column, figure, items)
    if PEER in (warm := table.figures(WARM, most)):
        run.figure("recall_speedup", warm[PEER] / warm[table.rows()[0]])


if __name__ == "__main__":
    main(__doc__, [latency])
