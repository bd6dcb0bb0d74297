"""Kills a writer with SIGKILL at random moments, and restarts PostgreSQL under load.

The seed fixes the work and the delays, not the timing.
"""

import argparse
import logging
import multiprocessing
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any

from harness.places import postgres_server, scratch
from harness.script import Run, main

import threadkeep as tk

SESSIONS = ("a", "b", "c")
WRITERS_UNDER_RESTART = 4
PATIENCE_SECONDS = 120
processes = multiprocessing.get_context("forkserver")


def batch(name: str, chooser: random.Random) -> list[dict[str, str]]:
    """Each message says which batch it is of, its place, and the batch's size."""
    size = chooser.choice([1, 1, 2, 5, 12])
    filler = chooser.choice([10, 10, 500, 3000])  # the last is stored as a large value
    return [
        {"role": "user", "content": f"{name} {place} {size} {chooser.randbytes(filler).hex()}"}
        for place in range(size)
    ]


def write(url: str, writer: str, seed: int, acknowledgements: Any) -> None:
    """Appends until it is killed, and reports each batch once its append has returned."""
    chooser = random.Random(f"{seed}/{writer}")
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # it warns of each failed reconnection
    store = tk.open(url)
    sessions = [store.session(name, user="mina") for name in SESSIONS]
    for number in count():
        name, session = f"{writer}/{number}", chooser.choice(sessions)
        messages, key = batch(name, chooser), chooser.choice([name, None])
        while True:
            try:
                session.append(messages, key=key)
                acknowledgements.send(name)
                if chooser.random() < 0.05:
                    tidy(store, name, messages)
                break
            except tk.UnavailableError:
                if key is None:
                    break  # with no key, an unknown outcome must not be tried again


def tidy(store: tk.Store, name: str, messages: list[dict[str, str]]) -> None:
    with suppress(tk.UnavailableError):
        scratch = store.session(name, user=name)
        scratch.append(messages * 2)
        scratch.fork(f"{name}/fork", at=1)
        store.prune(keep=1, user=name)
        store.delete(name, forks=True)


class Writer:
    def __init__(self, url: str, name: str, seed: int) -> None:
        self.acknowledged: list[str] = []
        self._pipe, theirs = processes.Pipe(duplex=False)
        self._process = processes.Process(target=write, args=(url, name, seed, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def await_progress(self) -> None:
        """Returns once it has acknowledged an append after this call."""
        with suppress(EOFError):
            while self._pipe.poll():
                self.acknowledged.append(self._pipe.recv())
            if self._pipe.poll(PATIENCE_SECONDS):
                self.acknowledged.append(self._pipe.recv())
                return
        raise RuntimeError("A writer failed, or stopped making progress.")

    def kill(self) -> list[str]:
        self._process.kill()
        self._process.join()
        if self._process.exitcode != -9:
            raise RuntimeError("A writer failed before it was killed.")
        with self._pipe, suppress(EOFError):
            while True:
                self.acknowledged.append(self._pipe.recv())
        return self.acknowledged


def kill_writers(url: str, kills: int, seed: int) -> list[str]:
    chooser, acknowledged = random.Random(seed), []
    for number in range(kills):
        writer = Writer(url, f"killed-{number}", seed)
        if chooser.random() < 0.85:  # the others may die while they open the store
            writer.await_progress()
        time.sleep(chooser.uniform(0, 0.08))
        acknowledged += writer.kill()
    return acknowledged


def restart_under_load(server: Any, url: str, restarts: int, seed: int) -> list[str]:
    chooser = random.Random(seed)
    writers = [Writer(url, f"loaded-{number}", seed) for number in range(WRITERS_UNDER_RESTART)]
    for number in range(restarts + 1):
        for writer in writers:
            writer.await_progress()
        time.sleep(chooser.uniform(0, 0.2))
        if number < restarts:
            server.restart("fast" if number % 2 else "immediate")
    return [name for writer in writers for name in writer.kill()]


def audit(url: str, acknowledged: Iterable[str]) -> dict[str, int]:
    """The faults in a store, by kind."""
    places: dict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
    with tk.open(url) as store:
        damage = len(store.check().problems)
        for session in SESSIONS:
            for at, message in enumerate(store.session(session, user="mina").messages()):
                name, place, size, _ = message["content"].split(" ")
                places[name, int(size)].append((int(place), at - int(place)))
        store.prune(idle=10**9)  # expires nothing, and finishes the upkeep that was killed
        damage += len(store.check().problems) + store.stats().unfinished
    return {
        "lost": len(set(acknowledged) - {name for name, _ in places}),
        "doubled": sum(max(Counter(p for p, _ in found).values()) > 1 for found in places.values()),
        "partial": sum(
            len(found) < size or len({start for _, start in found}) > 1
            for (_, size), found in places.items()
        ),
        "damage": damage,
    }


def report(run: Run, title: str, url: str, acknowledged: list[str]) -> int:
    """The number of faults."""
    if not acknowledged:
        raise RuntimeError("No append was acknowledged, so nothing was tried.")
    faults = audit(url, acknowledged)
    figures = ", ".join(f"{kind} {number}" for kind, number in faults.items())
    run.note(f"{title}: {len(acknowledged):,} batches acknowledged; {figures}.")
    return sum(faults.values())


def kill(run: Run, name: str, url: str) -> int:
    kills = run.options.kills or run.size(200, quick=5)
    return report(run, f"{name}, {kills} kills", url, kill_writers(url, kills, run.options.seed))


def sqlite(run: Run) -> None:
    with scratch() as folder:
        run.figure("sqlite_faults", kill(run, "SQLite", str(folder / "stress.db")))


def postgres(run: Run) -> None:
    restarts = run.options.restarts or run.size(10, quick=1)
    with postgres_server() as server:
        faults = kill(run, "PostgreSQL", server.new_store())
        url = server.new_store()
        acknowledged = restart_under_load(server, url, restarts, run.options.seed)
        faults += report(run, f"PostgreSQL, {restarts} restarts under load", url, acknowledged)
    run.figure("postgres_faults", faults)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kills", type=int)
    parser.add_argument("--restarts", type=int)
    parser.add_argument("--seed", type=int, default=0)


if __name__ == "__main__":
    # Each writer starts with these loaded. One that is not installed is passed over.
    loaded = (
        "_api.store",
        "_api.sessions.session",
        "_storage.sqlite.backend",
        "_storage.postgres.backend",
    )
    processes.set_forkserver_preload(["__main__", *(f"threadkeep.{name}" for name in loaded)])
    main(__doc__, [sqlite, postgres], add_options)
