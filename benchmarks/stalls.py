"""A user's turn just after a huge write, and the time to erase one user as the store grows."""

import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from harness.places import postgres_server, scratch
from harness.results import Measure
from harness.script import Run, main

import threadkeep as tk

USUAL = Measure("A usual turn, ms", better=None)
NEXT = Measure("The next turn, ms", better=None)
RATIO = Measure("Next ÷ usual", better=None)
INDEXED = Measure("Indexed after, s", better=None)
ERASE = Measure("Erasing, ms", better=None)
GROWTH = Measure("Growth, ×", better=None)

USER = "mina"
OLD, NEW = "My locker code is walrus.", "My bicycle is called Marmalade."
Places = Callable[[], str]
Message = dict[str, str]

_chance = random.Random(0)
_WORDS = [
    "".join(_chance.choices("etaoinshrdlucmfw", k=_chance.randint(2, 9))) for _ in range(9999)
]


def prose(chars: int) -> str:
    sentences = (" ".join(_chance.choices(_WORDS, k=12)) + "." for _ in range(chars // 79 + 1))
    return " ".join(sentences)


def said(text: str, role: str = "user") -> Message:
    return {"role": role, "content": text}


def chat(messages: int) -> list[Message]:
    return [said(prose(150), ("user", "assistant")[n % 2]) for n in range(messages)]


@contextmanager
def sqlite_places() -> Iterator[Places]:
    with scratch() as folder:
        numbers = count()
        yield lambda: str(folder / f"{next(numbers)}.db")


def turn(store: tk.Store, session_id: str, text: str) -> tuple[float, str]:
    """As a web handler takes it. Gives its milliseconds, and the request's text."""
    started = time.perf_counter()
    session = store.session(session_id, user=USER)
    session.append(said(text))
    request = session.context("openai-chat").request
    session.append(said(prose(150), "assistant"))
    return (time.perf_counter() - started) * 1000, repr(request)


def paste(store: tk.Store, size: int) -> None:
    half = prose(size // 2)
    store.session("huge", user=USER).append(said(f"{half}\n{OLD}\n{half[::-1]}\n{NEW}"))


def append(store: tk.Store, size: int) -> None:
    session, messages = store.session("huge", user=USER), [said(OLD), *chat(size - 1)]
    for start in range(0, size, 1_000):
        session.append(messages[start : start + 1_000])
    session.append(said(NEW))


def bring_in(store: tk.Store, size: int) -> None:
    with scratch() as folder:
        messages = [said(OLD), *chat(size - 1), said(NEW)]
        (file := folder / "huge.jsonl").write_text(json.dumps({"id": "huge", "messages": messages}))
        store.import_transcripts(tk.read_transcripts(file, user=USER))


def after(place: str, write: Callable[[tk.Store], None], session: str) -> dict[Measure, float]:
    with tk.open(place) as store:
        store.session("earlier", user=USER).append(chat(200))
        store.session("chat", user=USER).append(chat(200))
        usual = statistics.median(turn(store, "chat", prose(70))[0] for _ in range(21))
        write(store)
        written = time.perf_counter()
        following, request = turn(store, session, "What is my bicycle called?")
        if "Marmalade" not in request:
            raise RuntimeError("The request lacks what was just said.")
        figures = {USUAL: usual, NEXT: following, RATIO: following / usual}
        if session == "chat":
            while store.jobs():
                time.sleep(0.25)
            figures[INDEXED] = time.perf_counter() - written
            if "walrus" not in turn(store, "chat", "What is my locker code?")[1]:
                raise RuntimeError("The backlog was not indexed.")
    return figures


def next_turns(run: Run, backend: str, place: Places) -> None:
    pasting = partial(paste, size=run.size(10_000_000, quick=2_000_000))
    messages = run.size(50_000, quick=5_000)
    appending, importing = partial(append, size=messages), partial(bring_in, size=messages)
    cases = {
        "A 10 MB message, in another session": (pasting, "chat", "next"),
        "A 10 MB message, in its own session": (pasting, "huge", "pasted"),
        "Appending 50,000, in another session": (appending, "chat", "next"),
        "Importing 50,000, in another session": (importing, "chat", "next"),
        "50,000 in one session, in that session": (appending, "huge", "continued"),
    }
    table, worst = run.table(f"{backend}: the turn after"), dict[str, float]()
    for row, (write, session, target) in cases.items():
        figures = after(place(), write, session)
        for measure, figure in figures.items():
            table.put(row, measure, figure)
        worst[target] = max(worst.get(target, 0), figures[RATIO])
    for target, ratio in worst.items():
        run.figure(f"stalls_{backend.lower()}_{target}", ratio)


def erasures(run: Run, backend: str, place: Places) -> None:
    usual, table = run.size(2_000, quick=200), run.table(f"{backend}, others' messages")
    row, messages = "One user of 20 messages", [said(prose(1_500)) for _ in range(100)]
    times: dict[int, list[float]] = {usual: [], 10 * usual: []}
    with tk.open(place()) as small, tk.open(place()) as large:
        stores = dict(zip(times, (small, large), strict=True))
        for size, store in stores.items():
            for number in range(size // 10):
                first = number % 90
                store.session(f"s{number}", user=f"u{number}").append(messages[first : first + 10])
        for _ in range(run.size(15, quick=3)):
            for size, store in stores.items():
                store.session("small", user=USER).append(chat(20))
                store.memory(USER).recall("anything")
                started = time.perf_counter()
                store.erase(user=USER)
                times[size].append((time.perf_counter() - started) * 1000)
    medians = {size: statistics.median(taken) for size, taken in times.items()}
    for size, median in medians.items():
        table.put(row, ERASE, median, size)
    table.put(row, GROWTH, growth := medians[10 * usual] / medians[usual])
    run.figure(f"stalls_{backend.lower()}_erasure", growth)


def sqlite(run: Run) -> None:
    with sqlite_places() as place:
        next_turns(run, "SQLite", place)
        erasures(run, "SQLite", place)


def postgres(run: Run) -> None:
    with postgres_server() as server:
        next_turns(run, "Postgres", server.new_store)
        erasures(run, "Postgres", server.new_store)


if __name__ == "__main__":
    main(__doc__, [sqlite, postgres])
