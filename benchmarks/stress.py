"""Kills a writer with SIGKILL at random moments, and restarts PostgreSQL under load.

    python benchmarks/stress.py [--kills 200] [--restarts 10] [--seed 0] [--only sqlite|postgres]

It starts a PostgreSQL server of its own, as the tests do. The writers also fork, prune and
delete, so some kills land in upkeep. It exits with 1 if an acknowledged append is lost, any is
doubled or partial, or `check` finds damage. The seed fixes the work and the delays, not the timing.
"""

import argparse
import logging
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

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
        sys.exit("A writer failed, or stopped making progress.")

    def kill(self) -> list[str]:
        self._process.kill()
        self._process.join()
        if self._process.exitcode != -9:
            sys.exit("A writer failed before it was killed.")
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


def report(title: str, url: str, acknowledged: list[str]) -> bool:
    faults = audit(url, acknowledged)
    figures = ", ".join(f"{kind} {number}" for kind, number in faults.items())
    print(f"{title}: {len(acknowledged):,} batches acknowledged; {figures} (target 0)", flush=True)
    return bool(acknowledged) and not any(faults.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--restarts", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["sqlite", "postgres"])
    options = parser.parse_args()
    kills, restarts, seed = options.kills, options.restarts, options.seed
    drivers = [] if options.only == "sqlite" else ["threadkeep._backends.postgres"]
    processes.set_forkserver_preload(["threadkeep", *drivers])
    passed = True
    if options.only != "postgres":
        with tempfile.TemporaryDirectory() as folder:
            url = str(Path(folder, "stress.db"))
            passed &= report(f"SQLite, {kills} kills", url, kill_writers(url, kills, seed))
    if options.only != "sqlite":
        sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
        from tests.services.postgres import Postgres

        with Postgres() as server:
            url = server.new_store()
            passed &= report(f"PostgreSQL, {kills} kills", url, kill_writers(url, kills, seed))
            url = server.new_store()
            acknowledged = restart_under_load(server, url, restarts, seed)
            passed &= report(f"PostgreSQL, {restarts} restarts under load", url, acknowledged)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
