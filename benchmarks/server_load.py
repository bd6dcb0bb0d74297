"""Append plus context from 64 clients against two servers on PostgreSQL, one killed midway.

    python benchmarks/server_load.py DATA_FOLDER [--seconds 30] [--clients 64]

Everything runs on loopback, so the clients and the database share the servers' cores. Each client
has its own user token and session. Exits with 1 if an acknowledged write was lost or doubled.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection, HTTPException
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
from turns import POLICY, SYSTEM, TOOLS, Turn, real_turns

import threadkeep as tk

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.server.kit import Process
from tests.services.postgres import Postgres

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
    title: str, clients: Sequence[Client], name: str, span: tuple[float, float], memory: float
) -> None:
    timings = (timing for client in clients for timing in client.timings.get(name, ()))
    seconds = [taken for ended, taken in timings if span[0] <= ended < span[1]]
    if len(seconds) < 2:
        print(f"| {title} | too few requests | | | |")
        return
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    rate = len(seconds) / (span[1] - span[0])
    print(
        f"| {title} | {rate:,.0f} | {cuts[49] * 1e3:,.0f} | {cuts[98] * 1e3:,.0f} | {memory:.0f} |"
    )


def measure_empty(count: int, seconds: float) -> None:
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
    row("An empty FastAPI route, two servers", clients, "empty", (began, began + seconds), memory)


def measure_turns(turns: Sequence[Turn], count: int, seconds: float) -> bool:
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).new_store()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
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
            row(f"{name.title()}, two servers", clients, name, (began, killed), before)
            row(f"{name.title()}, after the kill", clients, name, (killed, ended), after)
        with tk.open(url) as store:
            wrong = sum(store.session(id).messages() != sent for id, sent in results)
            sound = store.check().ok
    print(
        f"\n{sum(len(client.timings.get('append', ())) for client in clients):,} appends were "
        f"acknowledged, and {sum(client.retries for client in clients)} requests were sent again. "
        f"Sessions with a write lost or doubled: {wrong} (target 0). "
        f"The store's check {'passed' if sound else 'FAILED'}."
    )
    return sound and not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--clients", type=int, default=64)
    options = parser.parse_args()
    turns = list(islice(real_turns(options.data), 5_000))
    print(f"| {options.clients} clients | Requests a second | p50, ms | p99, ms | MB a server |")
    print("|---|--:|--:|--:|--:|")
    measure_empty(options.clients, options.seconds / 4)
    sys.exit(0 if measure_turns(turns, options.clients, options.seconds) else 1)


if __name__ == "__main__":
    main()
