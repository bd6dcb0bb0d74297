"""The disk that a SQLite store takes, and its append beside a raw insert."""

from contextlib import closing
from functools import partial
from itertools import islice

import apsw
from harness.appending import against_insert
from harness.places import scratch
from harness.script import Run, main
from harness.timing import bytes_in
from harness.turns import build, json_bytes, real_turns

import threadkeep as tk


def disk(run: Run) -> None:
    """As an agent writes: one commit a message, and a request before each reply."""
    length = run.size(1_000, quick=30)
    for target in ("disk", "disk_indexed"):
        with scratch() as folder:
            with tk.open(folder / "store.db", durability="process") as store:
                session = store.session("benchmark", user="mina")
                for turn in islice(real_turns(run.data), length):
                    for message in turn:
                        if message["role"] == "assistant":
                            build(session)
                        session.append(message)
                    if target == "disk_indexed":
                        store.memory("mina").recall("reservation", limit=1)
            run.figure(target, bytes_in(folder) / json_bytes(run.data, length))


def append(run: Run) -> None:
    with (
        scratch() as folder,
        tk.open(folder / "store.db") as store,
        closing(apsw.Connection(str(folder / "raw.db"))) as raw,
    ):
        for name, value in (("journal_mode", "wal"), ("synchronous", "full"), ("fullfsync", True)):
            raw.pragma(name, value)
        raw.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, session TEXT, body TEXT)")
        raw.execute("CREATE INDEX by_session ON messages (session, id)")
        insert = "INSERT INTO messages (session, body) VALUES ('benchmark', ?)"
        run.figure("append", against_insert(run, store, partial(raw.execute, insert)))


if __name__ == "__main__":
    main(__doc__, [append, disk])
