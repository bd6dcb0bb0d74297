"""Append plus context from 64 clients against two servers on PostgreSQL, one killed midway."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection, HTTPException
from itertools import islice
from typing import Any

import psutil
from harness.places import postgres_server, scratch
from harness.results import Measure, Table
from harness.script import Run, main
from harness.turns import POLICY, SYSTEM, TOOLS, Turn, real_turns

import threadkeep as tk
from tests.server.kit import Process

ORDER = {
    "format": "openai-chat",
    "system": SYSTEM,
    "tools": TOOLS,
    "policy": {"budget": POLICY.budget, "recall": POLICY.recall},
}
EMPTY_SERVER = """
import fastapi, uvicorn
from threadkeep._server.running import listen, url_of
app = fastapi.FastAPI()
@app.post("/")
async def empty(): return {}
listener = listen("127.0.0.1", 0)
print(url_of(listener), flush=True)
uvicorn.Server(uvicorn.Config(app, http="h11", log_level="error")).run([listener])
"""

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


def converse(client: Client, turns: Sequence[Turn], end: float) -> tuple[str, list[Any]]:
    """The session, and the messages that were acknowledged."""
    id, acknowledged = json.loads(client.post("/v1/sessions", {"key": "load"}))["id"], []
    for number, turn in enumerate(turns):
        if time.perf_counter() > end:
            break
        client.post(f"/v1/sessions/{id}/messages", {"message": turn, "key": str(number)}, "append")
        acknowledged += turn
        client.post(f"/v1/sessions/{id}/context", ORDER, "context")
    return id, acknowledged


def knock(client: Client, end: float) -> None:
    while time.perf_counter() < end:
        client.post("/", {}, "empty")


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


def measure_empty(table: Table, count: int, seconds: float) -> None:
    with ExitStack() as stack:
        start: Callable[[], Any] = partial(
            subprocess.Popen,
            [sys.executable, "-c", EMPTY_SERVER],
            stdout=subprocess.PIPE,
            text=True,
        )
        servers = [stack.enter_context(start()) for _ in range(2)]
        for server in servers:
            stack.callback(server.kill)
        urls = [server.stdout.readline().strip() for server in servers]
        clients, began = [Client(urls, number) for number in range(count)], time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(partial(knock, end=began + seconds), clients))
        memory = megabytes(servers[0].pid)
    span = began, began + seconds
    row(table, "An empty FastAPI route", timings_of(clients, "empty"), span, memory)


def load(run: Run) -> None:
    turns = list(islice(real_turns(run.data), 5_000))
    count = run.options.clients or run.size(64, quick=4)
    seconds = run.options.seconds or run.size(20, quick=2)
    table = run.table(f"{count} clients")
    measure_empty(table, count, seconds / 4)
    with ExitStack() as stack:
        url = stack.enter_context(postgres_server()).new_store()
        folder = stack.enter_context(scratch())
        servers = [stack.enter_context(Process(folder, url, "--rate", "0")) for _ in range(2)]
        urls = [server.url for server in servers]
        for number in range(2):
            warming = Client(urls, number, servers[number].token(f"warming {number}"))
            converse(warming, turns[:3], float("inf"))
        clients = [Client(urls, n, servers[n % 2].token(f"user {n}")) for n in range(count)]
        began = time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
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
    main(__doc__, [load], add_options)
