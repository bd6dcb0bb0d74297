"""Disk and time of a long LangGraph thread under ThreadkeepSaver and LangGraph's own savers.

    python benchmarks/langgraph_turns.py [DATA_FOLDER] [--postgres URL]

A turn is a 200-character question, a tool call, a 2 KB result and a 600-character answer, cut from
tau-bench/airline.jsonl in the folder (default $THREADKEEP_DATA) or else from the bundled sample.

ThreadkeepSaver runs every turn. LangGraph's savers would write gigabytes, so they run the first 100
and are then given the rest of the history in one update: their turn costs the same either way, or
less. Their disk at the end is therefore not measured. The last turns are timed in rotation, so
that every saver meets the same load. Without --postgres, the tests' PostgreSQL is started if it is
installed; with it, two scratch databases are made there and dropped. Exits with 1 on a miss.
"""

import argparse
import json
import os
import secrets
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import apsw
import psycopg
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_openai_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph

import threadkeep as tk
from threadkeep.integrations.langgraph import ThreadkeepSaver

CONFIG: Any = {"configurable": {"thread_id": "long", "user_id": "mina"}}
EARLY, TIMED = 100, 11
MOST_DISK, LEAST_SPEEDUP = 1.5, 3.0


class Workload:
    def __init__(self, file: Path) -> None:
        runs = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
        messages = [m for run in runs for m in run.get("messages") or run["traj"]]
        self._text = {
            role: " ".join(
                str(m["content"]) for m in messages if m["role"] == role and m["content"]
            )
            for role in ("user", "assistant", "tool")
        }

    def turn(self, number: int) -> list[Any]:
        call = {"name": "lookup", "args": {"record": number}, "id": f"call_{number:024}"}
        return [
            HumanMessage(self._cut("user", number, 200)),
            AIMessage("", tool_calls=[call]),
            ToolMessage(self._cut("tool", number, 2048), tool_call_id=call["id"], name="lookup"),
            AIMessage(self._cut("assistant", number, 600)),
        ]

    def json_bytes(self, turns: int) -> int:
        messages = [message for number in range(turns) for message in self.turn(number)]
        return len(json.dumps(convert_to_openai_messages(messages), ensure_ascii=False).encode())

    def graph(self, saver: Any) -> Any:
        def next_message(state: MessagesState) -> dict[str, Any]:
            number, index = divmod(len(state["messages"]), 4)
            return {"messages": [self.turn(number)[index]]}

        builder = StateGraph(MessagesState)
        builder.add_node("model", next_message).add_node("tools", next_message)
        builder.add_edge(START, "model").add_edge("tools", "model")
        builder.add_conditional_edges("model", lambda s: "tools" if len(s["messages"]) % 4 else END)
        return builder.compile(checkpointer=saver)

    def _cut(self, role: str, number: int, length: int) -> str:
        start = number * length % (len(self._text[role]) - length)
        return self._text[role][start : start + length]


@dataclass
class Contender:
    name: str
    graph: Any
    disk: Callable[[], int] | None
    rival: str | None = None  # set for threadkeep
    ratios: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)


def sqlite_size(path: Path, pragma: Callable[[str], Any]) -> int:
    """The file once its write-ahead log is folded in, as closing it would do."""
    pragma("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    return path.stat().st_size


def postgres_size(url: str) -> int:
    """Tables and indexes, after the plain VACUUM that the server would run by itself."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM")
        sizes = "SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables"
        return sum(size for (size,) in connection.execute(sizes))


def scratch_database(stack: ExitStack, server: str) -> str:
    name = f"threadkeep_bench_{secrets.token_hex(4)}"
    admin = stack.enter_context(psycopg.connect(server, autocommit=True))
    admin.execute(f"CREATE DATABASE {name}")
    stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
    return urlsplit(server)._replace(path=f"/{name}").geturl()


def test_server(stack: ExitStack) -> str | None:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.services import postgres, programs

    try:
        programs.postgres_bin()
    except programs.MissingServiceError:
        print("PostgreSQL is not installed, so it is left out.")
        return None
    return str(stack.enter_context(postgres.Postgres()).url())


def contenders(stack: ExitStack, work: Workload, server: str | None) -> list[Contender]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    ours, theirs = folder / "ours.db", folder / "theirs.db"
    saver: Any = ThreadkeepSaver(stack.enter_context(tk.open(ours)))
    peer: Any = stack.enter_context(SqliteSaver.from_conn_string(str(theirs)))
    our_size = partial(
        sqlite_size, ours, stack.enter_context(closing(apsw.Connection(str(ours)))).execute
    )
    found = [
        Contender("InMemorySaver", work.graph(InMemorySaver()), None),
        Contender("SqliteSaver", work.graph(peer), partial(sqlite_size, theirs, peer.conn.execute)),
        Contender("threadkeep, SQLite", work.graph(saver), our_size, "SqliteSaver"),
    ]
    if server:
        our_url, their_url = scratch_database(stack, server), scratch_database(stack, server)
        saver = ThreadkeepSaver(stack.enter_context(tk.open(our_url)))
        peer = stack.enter_context(PostgresSaver.from_conn_string(their_url))
        peer.setup()
        name = "PostgresSaver"
        found += [
            Contender(name, work.graph(peer), lambda: postgres_size(their_url)),
            Contender(
                "threadkeep, PostgreSQL", work.graph(saver), lambda: postgres_size(our_url), name
            ),
        ]
    return found


def measure(found: list[Contender], work: Workload, turns: int) -> None:
    def run(one: Contender, numbers: range) -> None:
        for number in numbers:
            one.graph.invoke({"messages": work.turn(number)[:1]}, CONFIG)

    for one in found:
        run(one, range(EARLY))
        if one.disk:
            one.ratios.append(one.disk() / work.json_bytes(EARLY))
        middle = range(EARLY, turns - TIMED)
        if one.rival:
            run(one, middle)
        else:
            history = [message for number in middle for message in work.turn(number)]
            one.graph.update_state(CONFIG, {"messages": history}, as_node="model")
    for number in range(turns - TIMED, turns):
        for one in found:
            started = time.perf_counter()
            run(one, range(number, number + 1))
            one.seconds.append(time.perf_counter() - started)
    for one in found:
        if len(one.graph.get_state(CONFIG).values["messages"]) != 4 * turns:
            sys.exit(f"{one.name} lost messages.")
        if one.rival and one.disk:
            one.ratios.append(one.disk() / work.json_bytes(turns))


def report(found: list[Contender], turns: int) -> bool:
    medians = {one.name: statistics.median(one.seconds) for one in found}
    print(
        f"| Saver | Disk ÷ JSON, {EARLY} / {turns:,} turns | Last turns (ms) | Speed-up | Targets |"
    )
    print("|---|--:|--:|--:|---|")
    all_met = True
    for one in found:
        speed = verdict = ""
        if one.rival:
            speedup = medians[one.rival] / medians[one.name]
            small, fast = max(one.ratios) <= MOST_DISK, speedup >= LEAST_SPEEDUP
            all_met &= small and fast
            speed = f"{speedup:.1f}×"
            verdict = f"disk ≤ {MOST_DISK} {'met' if small else 'MISSED'}, "
            verdict += f"≥ {LEAST_SPEEDUP:.0f}× {'met' if fast else 'MISSED'}"
        disk = " / ".join(f"{ratio:,.2f}" for ratio in one.ratios)
        print(f"| {one.name} | {disk} | {medians[one.name] * 1000:.0f} | {speed} | {verdict} |")
    return all_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", default=os.environ.get("THREADKEEP_DATA"))
    parser.add_argument("--turns", type=int, default=1_000)
    parser.add_argument("--postgres", metavar="URL", help="a server, or 'none'")
    arguments = parser.parse_args()
    if arguments.turns <= EARLY + TIMED:
        parser.error(f"--turns must be above {EARLY + TIMED}")
    if shutil.disk_usage(tempfile.gettempdir()).free < 2 * 2**30:
        sys.exit("LangGraph's savers need about 1 GB of temporary space. Free 2 GB first.")
    sample = Path(str(resources.files("threadkeep._cli") / "sample.jsonl"))
    work = Workload(
        Path(arguments.folder, "tau-bench", "airline.jsonl") if arguments.folder else sample
    )
    with ExitStack() as stack:
        server = arguments.postgres or test_server(stack)
        found = contenders(stack, work, None if server == "none" else server)
        measure(found, work, arguments.turns)
        met = report(found, arguments.turns)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
