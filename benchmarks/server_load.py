"""Appends and requests through the server: beside the last release, and with a server killed."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection, HTTPException
from itertools import count, islice, product
from typing import Any, Self
from unittest.mock import patch

import psutil
from harness.places import postgres_server, scratch
from harness.release import MISSING, PEER, check_out
from harness.results import OURS, Measure, NotRunError, Table
from harness.script import Run, main
from harness.timing import median_ms
from harness.turns import POLICY, SYSTEM, TOOLS, Turn, real_turns

import threadkeep as tk
from tests.server.kit import Process

ORDER = {
    "format": "openai-chat",
    "system": SYSTEM,
    "tools": TOOLS,
    "policy": {"budget": POLICY.budget, "recall": POLICY.recall},
}
DEFAULTS = {name: value for name, value in ORDER.items() if name != "policy"}
BACKENDS = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
PAIRS = Measure("Pairs a second", "higher")
PROCESSOR = Measure("Server's CPU for a pair, ms")
PAIR = Measure("A pair, ms")

Timing = tuple[float, float]
"""When a request ended, and its seconds."""


class Client:
    """Keeps to one server, and sends the same request to the next if that one is gone."""

    def __init__(self, urls: Sequence[str], number: int, token: str = "") -> None:
        ordered = [*urls[number % 2 :], *urls[: number % 2]]
        self._servers = [
            HTTPConnection(url.removeprefix("http://"), timeout=120) for url in ordered
        ]
        self._headers = {"Authorization": f"Bearer {token}"}
        self.timings: dict[str, list[Timing]] = {}
        self.retries = 0

    def post(self, path: str, body: object, name: str = "") -> bytes:
        data, began = json.dumps(body).encode(), time.perf_counter()
        while True:
            try:
                self._servers[0].request("POST", path, data, self._headers)
                response = self._servers[0].getresponse()
                answer = response.read()
                break
            except (ConnectionError, HTTPException):
                self._servers.pop(0).close()
                self.retries += 1
        if response.status != 200:
            raise RuntimeError(f"{path} answered {response.status}: {answer[:300]!r}")
        now = time.perf_counter()
        self.timings.setdefault(name, []).append((now, now - began))
        return answer

    def hang_up(self) -> None:
        """Call it before a long pause, or a connection that timed out would pass for a death."""
        self._servers[0].close()


def converse(
    client: Client, turns: Sequence[Turn], end: float = float("inf"), order: object = ORDER
) -> tuple[str, list[Any]]:
    """The session, and the messages that were acknowledged."""
    id, acknowledged = json.loads(client.post("/v1/sessions", {"key": "load"}))["id"], []
    for number, turn in enumerate(turns):
        if time.perf_counter() > end:
            break
        client.post(f"/v1/sessions/{id}/messages", {"message": turn, "key": str(number)}, "append")
        acknowledged += turn
        client.post(f"/v1/sessions/{id}/context", order, "context")
    return id, acknowledged


def megabytes(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def row(
    table: Table, title: str, timings: Sequence[Timing], span: tuple[float, float], memory: float
) -> None:
    seconds = [taken for ended, taken in timings if span[0] <= ended < span[1]]
    table.put(title, Measure("Requests a second", None), len(seconds) / (span[1] - span[0]))
    cuts = statistics.quantiles(seconds, n=100, method="inclusive") if len(seconds) > 1 else None
    for centile in (50, 99):
        figure = cuts[centile - 1] * 1000 if cuts else "Too few requests ended."
        table.put(title, Measure(f"p{centile}, ms", None), figure)
    table.put(title, Measure("MB a server", None), memory)


def timings_of(clients: Sequence[Client], name: str) -> list[Timing]:
    return [timing for client in clients for timing in client.timings.get(name, ())]


class Releases(ExitStack):
    """Starts servers of this source and, where the history has it, of the last release."""

    def __init__(self, backend: str) -> None:
        super().__init__()
        self._backend = backend
        self.names = [OURS]

    def __enter__(self) -> Self:
        self._folder, self._stores = self.enter_context(scratch()), count()
        if self._backend == "postgres":
            self._postgres = self.enter_context(postgres_server())
        self._source = check_out(self._folder)
        if self._source:
            self.names.append(PEER)
        return self

    def serve(self, name: str) -> Process:
        """A server on a new store. The last release lets users edit without being told to."""
        is_file = self._backend == "sqlite"
        url = f"{next(self._stores)}.db" if is_file else self._postgres.new_store()
        if name == OURS:
            return Process(self._folder, url, "--rate", "0", "--user-edits")
        with patch.dict(os.environ, PYTHONPATH=str(self._source)):
            return Process(self._folder, url, "--rate", "0")

    def require_peer(self) -> None:
        if PEER not in self.names:
            raise NotRunError(MISSING)


def processor_ms(server: Process) -> float:
    return sum(psutil.Process(server.process.pid).cpu_times()[:2]) * 1000


def throughput(backend: str, run: Run) -> None:
    """Both releases do the same work, since a request's cost depends on its session's length."""
    table = run.table(f"One server on {BACKENDS[backend]}")
    turns = list(islice(real_turns(run.data), run.size(40, quick=3)))
    with Releases(backend) as releases:
        releases.require_peer()
        for name in releases.names:
            with releases.serve(name) as server:
                for case, order, users in (("16,000", ORDER, 8), ("defaults", DEFAULTS, 4)):
                    warming, *clients = (
                        Client([server.url], 0, server.token(f"{case} {number}"))
                        for number in range(users + 1)
                    )
                    converse(warming, turns[:3], order=order)
                    began, used = time.perf_counter(), processor_ms(server)
                    with ThreadPoolExecutor(users) as pool:
                        list(pool.map(partial(converse, turns=turns, order=order), clients))
                    pairs = users * len(turns)
                    table.put(name, PAIRS, pairs / (time.perf_counter() - began), case)
                    table.put(name, PROCESSOR, (processor_ms(server) - used) / pairs, case)
    rates = table.figures(PAIRS, "16,000")
    run.figure(f"server_{backend}", rates[OURS] / rates[PEER])


def in_rotation(server: Process, sessions: int, turns: Sequence[Turn]) -> Callable[[], None]:
    """Starts the sessions, and gives what takes a turn in the next of them."""
    client = Client([server.url], 0, server.token("mina"))
    paths = [
        f"/v1/sessions/{json.loads(client.post('/v1/sessions', {}))['id']}" for _ in range(sessions)
    ]
    batches = [[message for turn in turns[:-3] for message in turn], *turns[-3:]]
    steps = product(batches, paths)

    def take_turn() -> None:
        batch, path = next(steps)
        client.post(f"{path}/messages", {"message": batch})
        client.post(f"{path}/context", ORDER)

    for _ in paths:
        take_turn()
    used = -1.0
    while used < (used := processor_ms(server) // 20):  # it indexes the histories meanwhile
        time.sleep(0.5)
    client.hang_up()
    return take_turn


def rotation(backend: str, run: Run) -> None:
    table = run.table(f"Sessions that take turns, on {BACKENDS[backend]}")
    few, many = run.size(250, quick=5), run.size(270, quick=6)
    turns = list(islice(real_turns(run.data), 13))
    with Releases(backend) as releases:
        for name in releases.names:
            with releases.serve(name) as one, releases.serve(name) as other:
                works = {few: in_rotation(one, few, turns), many: in_rotation(other, many, turns)}
                for sessions, taken in median_ms(5, works, block=few // 5).items():
                    table.put(name, PAIR, taken, sessions)
    ratio = table.figures(PAIR, many)[OURS] / table.figures(PAIR, few)[OURS]
    run.figure(f"rotation_{backend}", ratio)


def sqlite(run: Run) -> None:
    throughput("sqlite", run)


def postgres(run: Run) -> None:
    throughput("postgres", run)


def sqlite_rotation(run: Run) -> None:
    rotation("sqlite", run)


def postgres_rotation(run: Run) -> None:
    rotation("postgres", run)


def load(run: Run) -> None:
    turns = list(islice(real_turns(run.data), 5_000))
    users = run.options.clients or run.size(64, quick=4)
    seconds = run.options.seconds or run.size(12, quick=2)
    table = run.table(f"{users} clients")
    with ExitStack() as stack:
        url = stack.enter_context(postgres_server()).new_store()
        folder = stack.enter_context(scratch())
        start = partial(Process, folder, url, "--rate", "0", "--user-edits")
        servers = [stack.enter_context(start()) for _ in range(2)]
        urls = [server.url for server in servers]
        for number in range(2):
            warming = Client(urls, number, servers[number].token(f"warming {number}"))
            converse(warming, turns[:3])
        clients = [Client(urls, n, servers[n % 2].token(f"user {n}")) for n in range(users)]
        began = time.perf_counter()
        with ThreadPoolExecutor(users) as pool:
            running = [pool.submit(converse, client, turns, began + seconds) for client in clients]
            time.sleep(seconds / 2)
            before, killed = megabytes(servers[0].process.pid), time.perf_counter()
            servers[0].process.kill()
            results = [one.result() for one in running]
        after, ended = megabytes(servers[1].process.pid), time.perf_counter()
        for name in ("append", "context"):
            timings = timings_of(clients, name)
            row(table, name.title(), timings, (began, killed), before)
            row(table, f"{name.title()}, after the kill", timings, (killed, ended), after)
        with tk.open(url) as store:
            wrong = sum(store.session(id).messages() != sent for id, sent in results)
            damage = len(store.check().problems)
    run.note(
        f"{len(timings_of(clients, 'append')):,} appends were acknowledged, and "
        f"{sum(client.retries for client in clients)} requests were sent again. "
        f"The store's check found {damage} problems."
    )
    run.figure("server_faults", wrong + damage)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--clients", type=int)


if __name__ == "__main__":
    main(__doc__, [sqlite, postgres, sqlite_rotation, postgres_rotation, load], add_options)
