"""How the CPU time of each main call grows, from one session to one ten times as long."""

import gc
import json
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

from harness.places import scratch
from harness.results import Measure
from harness.script import Run, main
from harness.timing import bytes_in
from harness.turns import Turn, build, real_turns

import threadkeep as tk

CPU = Measure("CPU, ms", better=None)
GROWTH = Measure("Growth, ×", better=None)
KILOBYTES = Measure("Disk, KB", better=None)
USER = "mina"

# In this order, on one store.
CALLS: dict[str, Callable[[tk.Store, tk.Session, list[Turn]], object]] = {
    "`append`, every turn": lambda _, session, turns: [session.append(turn) for turn in turns],
    "`messages()`": lambda _, session, turns: session.messages(),
    "`messages()`, converted": lambda _, session, turns: session.messages("anthropic"),
    "`context`, the first": lambda _, session, turns: build(session),
    "`context`, a later one": lambda _, session, turns: build(session),
    "`fork`, and its `context`": lambda _, session, turns: build(session.fork("branch")),
    "`handover`": lambda _, session, turns: session.handover(),
    "`recall`, which first indexes": lambda store, *_: store.memory(USER).recall("seat upgrade"),
    "`recall`, a later one": lambda store, *_: store.memory(USER).recall("checked baggage"),
    "`export` of the user": lambda store, *_: store.export(user=USER),
    "`check`": lambda store, *_: store.check(),
    "`erase`": lambda store, *_: store.erase(user=USER),
}


def cpu_ms(work: Callable[..., object], *arguments: object) -> float:
    gc.collect()
    started = time.process_time()
    work(*arguments)
    return (time.process_time() - started) * 1000


def command(folder: Path, *words: str) -> None:
    """In this process, since the time to start one would hide the growth."""
    line = ["threadkeep", *words, "--store", str(folder / "imported.db")]
    with (folder / "out").open("w", encoding="utf-8") as out, redirect_stdout(out):
        try:
            with patch.object(sys, "argv", line):
                runpy.run_module("threadkeep", run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise RuntimeError(f"threadkeep {words[0]} failed.") from end


def measure(turns: list[Turn]) -> Iterator[tuple[str, float]]:
    with scratch() as folder:
        for row, call in CALLS.items():
            # Opened for each call, so that none gains from what another has cached.
            with tk.open(folder / "store.db", durability="process", background=False) as store:
                yield row, cpu_ms(call, store, store.session("long", user=USER), turns)
        messages = [message for turn in turns for message in turn]
        (file := folder / "long.jsonl").write_text(json.dumps({"id": "long", "messages": messages}))
        yield "`threadkeep import`", cpu_ms(command, folder, "import", str(file))
        yield "`threadkeep export`", cpu_ms(command, folder, "export")


def calls(run: Run) -> None:
    usual = run.size(300, quick=10)
    sessions = {n: list(islice(real_turns(run.data), n)) for n in (usual, 10 * usual)}
    dict(measure(sessions[usual][:30]))  # loads the code
    rounds = [
        {length: dict(measure(turns)) for length, turns in sessions.items()}
        for _ in range(run.size(3, quick=1))
    ]
    table = run.table("Call")
    for row in rounds[0][usual]:
        times = {
            length: statistics.median(one[length][row] for one in rounds) for length in sessions
        }
        for length, taken in times.items():
            table.put(row, CPU, taken, length)
        table.put(row, GROWTH, times[10 * usual] / times[usual])
    run.figure("growth", max(table.figures(GROWTH).values()))


def measure_chain(turns: list[Turn]) -> dict[tuple[str, Measure], float]:
    """Each turn is followed by a message that the user then edits, which forks the session."""
    with scratch() as folder:
        opened = partial(tk.open, folder / "store.db", durability="process", background=False)
        with opened() as store:
            session = store.session("0", user=USER)
            for number, (question, *_, answer) in enumerate(turns, 1):
                at = session.append([question, answer])
                session.append(question)
                session = session.fork(str(number), at=at)
        found = {("The file", KILOBYTES): bytes_in(folder) / 1000}
        with opened() as store:
            last = store.session(session.id)
            last.append(turns[0][0])
            found["The first turn", CPU] = cpu_ms(build, last, tk.Policy(budget=100_000))
            found["`check`", CPU] = cpu_ms(store.check)
    return found


def forks(run: Run) -> None:
    usual = run.size(40, quick=4)
    chains = {n: list(islice(real_turns(run.data), n)) for n in (usual, 10 * usual)}
    measure_chain(chains[usual])  # loads the code
    rounds = [{n: measure_chain(turns) for n, turns in chains.items()} for _ in range(3)]
    table = run.table("A chain of forks")
    for key, target in zip(rounds[0][usual], ("bytes", "turn", "check"), strict=True):
        figures = {n: statistics.median(one[n][key] for one in rounds) for n in chains}
        for length, figure in figures.items():
            table.put(*key, figure, length)
        run.figure(f"forks_{target}", figures[10 * usual] / figures[usual])


def taught(said: Sequence[tk.Utterance]) -> Iterator[tk.Candidate]:
    for one in said:
        kind = "procedure" if one.text.startswith("Always") else "fact"
        yield tk.Candidate(one.text, one.text, [one.seq], kind=kind)


def measure_memories(count: int) -> dict[str, float]:
    with (
        scratch() as folder,
        tk.open(folder / "store.db", durability="process", background=False) as store,
    ):
        memory, session = store.memory(USER), store.session("chat", user=USER)
        told = [f"Locker {n} is mine" for n in range(20)] + ["Always answer briefly"]
        seqs = [session.append({"role": "user", "content": text}) for text in told]
        memory.learn(session.id, learning=tk.Learning(extractor=taught))
        updates = cpu_ms(lambda: [memory.remember(f"Mood {n}", topic="mood") for n in range(count)])
        for number in range(count):
            memory.remember(f"Has read book {number}")
        memory.recall("book")  # so that no indexing is left for the calls below
        withdrawals = [cpu_ms(session.withdraw, seq) for seq in seqs[:-1]]
        if len(memory.list()) != count + 1 or len(memory.proposals()) != 1:
            raise RuntimeError("The calls did not do what they were timed for.")
        return {
            "All updates to one `topic`": updates,
            "One `withdraw()`": statistics.median(withdrawals),
            "One `proposals()`": statistics.median(cpu_ms(memory.proposals) for _ in seqs),
        }


def memories(run: Run) -> None:
    usual = run.size(100, quick=10)
    measure_memories(10)  # loads the code
    rounds = [{n: measure_memories(n) for n in (usual, 10 * usual)} for _ in range(3)]
    table = run.table("A user's memories")
    for row, target in zip(rounds[0][usual], ("topic", "withdraw", "proposals"), strict=True):
        figures = {n: statistics.median(one[n][row] for one in rounds) for n in rounds[0]}
        for count, figure in figures.items():
            table.put(row, CPU, figure, count)
        run.figure(f"memories_{target}", figures[10 * usual] / figures[usual])


if __name__ == "__main__":
    main(__doc__, [calls, forks, memories])
