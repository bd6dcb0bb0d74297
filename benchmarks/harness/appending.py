"""An append beside the least that a database can do for it."""

from collections.abc import Callable
from itertools import chain

import threadkeep as tk
from harness.script import Run
from harness.timing import median_ms
from harness.turns import real_turns, to_json


def against_insert(run: Run, store: tk.Store, insert: Callable[[tuple[str]], object]) -> float:
    """The ratio of their times. `insert` commits a row that holds a message's JSON."""
    ours, theirs = (chain.from_iterable(real_turns(run.data)) for _ in range(2))
    session = store.session("benchmark", user="mina")
    works = {
        "append": lambda: session.append(next(ours)),
        "insert": lambda: insert((to_json(next(theirs)),)),
    }
    append, raw = median_ms(run.size(200, quick=5), works, block=20).values()
    run.note(f"An append takes {append:.2f} ms, and a raw insert {raw:.2f}.")
    return append / raw
