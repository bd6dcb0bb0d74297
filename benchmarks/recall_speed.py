"""Recall's time, memory and disk in one large scope, beside LangGraph's SqliteStore.

    python benchmarks/recall_speed.py [FOLDER] [--items N] [--postgres URL] [--peer-python PATH]

The folder holds tau-bench/airline.jsonl, for the disk figure; the default is $THREADKEEP_DATA.
Items are made-up sentences whose words follow Zipf's law. Both stores get the same stand-in
embedder, which looks vectors up, so no figure includes a model's time. The peer needs
langgraph-checkpoint-sqlite, in a Python that can load SQLite extensions. The PostgreSQL URL should
name a scratch database. It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

WIDTH, SESSION, QUERIES = 384, 500, 30
SPEED_TARGET, DISK_TARGET = 10, 1.5
POOL = np.random.default_rng(0).standard_normal((2_048, WIDTH), np.float32)


def embed(texts: list[str]) -> Any:
    codes = np.array([zlib.crc32(text.encode()) for text in texts])
    return POOL[codes % len(POOL)] + POOL[codes // len(POOL) % len(POOL)]


def sentences(count: int, length: int, seed: int) -> list[str]:
    letters = np.random.default_rng(1).choice(list("abcdefghiklmnoprstuvw"), (30_000, 7))
    words = np.array(["".join(word) for word in letters])
    odds = 1 / np.arange(10, len(words) + 10)
    chosen = np.random.default_rng(seed).choice(words, (count, length), p=odds / odds.sum())
    return [" ".join(sentence) for sentence in chosen]


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - started)


def warm(search: Callable[[str], object]) -> float:
    return median(milliseconds(search, query) for query in sentences(QUERIES, 6, seed=3))


def peer(path: str, items: str) -> dict[str, float]:
    from langgraph.store.base import PutOp
    from langgraph.store.sqlite import SqliteStore

    index = {"dims": WIDTH, "embed": lambda texts: embed(texts).tolist(), "fields": ["text"]}
    texts = sentences(int(items), 20, seed=2)
    with SqliteStore.from_conn_string(path, index=index) as store:
        store.setup()
        for start in range(0, len(texts), SESSION):
            some = enumerate(texts[start : start + SESSION], start)
            store.batch([PutOp(("user",), str(key), {"text": text}) for key, text in some])
        assert len(store.search(("user",), query="warm up", limit=10)) == 10
        return {"warm": warm(lambda query: store.search(("user",), query=query, limit=10))}


def fill(url: str, user: str, items: str) -> dict[str, float]:
    import threadkeep as tk

    texts = sentences(int(items), 20, seed=2)
    with tk.open(url, embedder=embed, background=False) as store:
        for start in range(0, len(texts), SESSION):
            some = zip(cycle(("user", "assistant")), texts[start : start + SESSION])
            messages = [{"role": role, "content": text} for role, text in some]
            store.session(f"{user}-{start}", user=user).append(messages)
        return {"index": milliseconds(store.drain)}


def measure(url: str, user: str) -> dict[str, float]:
    import threadkeep as tk

    turns = sentences(QUERIES + 1, 6, seed=4)
    before = resident()
    with tk.open(url, embedder=embed, background=False) as store:
        recall, session = store.memory(user).recall, store.session(f"{user}-0")
        figures = {"cold": milliseconds(recall, turns.pop()), "warm": warm(recall)}
        figures["memory"] = resident() - before
        assert len(recall(turns[0])) == 10
        after_turns = []
        for text in turns:
            session.append({"role": "user", "content": text})
            after_turns.append(milliseconds(recall, text))
        return figures | {"turn": median(after_turns)}


def resident() -> float:
    """This process's peak, in MB."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def apart(step: str, *arguments: object, python: str = sys.executable) -> dict[str, float]:
    """Run a step in a process of its own, so that it starts cold."""
    command = [python, __file__, "--step", step, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"The step {step!r} failed. See --help for what it needs.")
    return json.loads(done.stdout)


def tool_turns(folder: Path) -> Iterator[list[dict[str, Any]]]:
    """1,000 turns of real text: a question, a call, a 2 KB result and an answer."""
    lines = (folder / "tau-bench/airline.jsonl").read_text().splitlines()
    messages = [message for line in lines for message in json.loads(line)["messages"]]
    texts = {
        role: cycle(" ".join(m["content"] or "" for m in messages if m["role"] == role))
        for role in ("user", "tool", "assistant")
    }

    def say(role: str, length: int) -> dict[str, Any]:
        return {"role": role, "content": "".join(next(texts[role]) for _ in range(length))}

    for turn in range(1_000):
        function = {"name": "look_up", "arguments": json.dumps({"id": turn})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        yield [
            say("user", 200),
            {"role": "assistant", "content": None, "tool_calls": [call]},
            say("tool", 2_048) | {"tool_call_id": call["id"]},
            say("assistant", 600),
        ]


def disk(folder: Path, scratch: Path) -> float:
    """Each message is appended alone, and each turn is followed by a recall."""
    import threadkeep as tk

    size = 0
    with tk.open(scratch / "disk.db", durability="process") as store:
        session, memory = store.session("long", user="mina"), store.memory("mina")
        for turn in tool_turns(folder):
            for message in turn:
                session.append(message)
                size += len(json.dumps(message))
            memory.recall("reservation", limit=1)
    return sum(file.stat().st_size for file in scratch.glob("disk.db*")) / size


def report(name: str, url: object, items: int, theirs: float, target: int | None = None) -> bool:
    user = uuid.uuid4().hex
    ours = apart("fill", url, user, items) | apart("measure", url, user)
    goal = f" (target ≥ {target}×)" if target else ""
    print(
        f"| {name} | {ours['warm']:.1f} | {theirs / ours['warm']:.1f}×{goal} | {ours['turn']:.1f} "
        f"| {ours['cold']:.0f} | {ours['memory']:.0f} | {ours['index'] / 1000:.1f} |",
        flush=True,
    )
    return theirs / ours["warm"] >= (target or 0)


def main() -> None:
    if sys.argv[1:2] == ["--step"]:
        steps = {"peer": peer, "fill": fill, "measure": measure}
        print(json.dumps(steps[sys.argv[2]](*sys.argv[3:])))
        return
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, default=os.environ.get("THREADKEEP_DATA"))
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--postgres")
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, items = Path(name), options.items
        theirs = apart("peer", scratch / "peer.db", items, python=options.peer_python)["warm"]
        print(
            f"| {items:,} items | Warm (ms) | Faster by | After a new turn (ms) | Cold (ms) "
            f"| Memory (MB) | Indexing (s) |\n{'|---' * 7}|\n"
            f"| LangGraph SqliteStore, vectors only | {theirs:.1f} | | | | | |"
        )
        met = report("SQLite, hybrid", scratch / "ours.db", items, theirs, SPEED_TARGET)
        if options.postgres:
            report("PostgreSQL, hybrid", options.postgres, items, theirs)
        if options.folder:
            ratio = disk(options.folder, scratch)
            print(f"\nDisk ÷ JSON, with the keyword index: {ratio:.2f} (target ≤ {DISK_TARGET})")
            met = met and ratio <= DISK_TARGET
    sys.exit(not met)


if __name__ == "__main__":
    main()
