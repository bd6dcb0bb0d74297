"""A page of the session list, a month's spend, and the upgrade, in a store of many sessions."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from harness import crowd, release
from harness.places import postgres_server, scratch
from harness.results import OURS, Measure, Table
from harness.script import Run, main

import threadkeep as tk
from threadkeep._storage.keys import LEDGER_PREFIX
from threadkeep.backends import SQLiteBackend

OWN = Measure("A user's page, ms")
ALL = Measure("Everyone's page, ms")
REPORT = Measure("A month's report, CPU s")
UPGRADE = Measure("Upgrading its store, CPU s", better=None)


class Watching(SQLiteBackend):
    """Counts the reads of anything but the ledger."""

    others = 0

    def get(self, rows: Any) -> Any:
        self.others += sum(not partition.startswith(LEDGER_PREFIX) for partition, _ in rows)
        return super().get(rows)

    def scan(self, partition: bytes, *bounds: Any, **options: Any) -> Any:
        self.others += not partition.startswith(LEDGER_PREFIX)
        return super().scan(partition, *bounds, **options)


def month(store: tk.Store) -> list[tk.UsageRow]:
    return store.usage(since=datetime.now(UTC) - timedelta(days=31), by=["day", "user", "model"])


def miscounted(store: tk.Store, sessions: int) -> int:
    return abs(sum(row.usage.input for row in month(store)) - sessions * crowd.TOKENS_IN_CALL)


def put(table: Table, row: str, measure: Measure, of: Sequence[float], sizes: Any) -> None:
    for figure, size in zip(of, sizes.values(), strict=True):
        table.put(row, measure, figure, size)


def pages(table: Table, sizes: dict[str, int]) -> float:
    """Fill the stores, and give the steeper growth of the two lists."""
    for url, sessions in sizes.items():
        crowd.fill(url, sessions)
    times = {OWN: crowd.page_ms([*sizes], user=crowd.USER), ALL: crowd.page_ms([*sizes])}
    for measure, figures in times.items():
        put(table, OURS, measure, figures, sizes)
    return max(large / small for small, large in times.values())


def sqlite(run: Run) -> None:
    table, most = run.table("Sessions on SQLite"), run.size(20_000, quick=300)
    with scratch() as folder:
        sizes = {str(folder / f"{n}.db"): n for n in (most // 10, most)}
        run.figure("page_sqlite", pages(table, sizes))
        for url, sessions in sizes.items():
            with tk.open(backend := Watching(url), background=False) as store:
                backend.others = 0
                wrong = miscounted(store, sessions)  # it also loads the prices
                table.put(OURS, REPORT, crowd.seconds(partial(month, store)), sessions)
                run.figure("report_reads", backend.others)
        run.figure("report_tokens", wrong + last_release(table, folder, [*sizes.values()]))


def last_release(table: Table, folder: Path, counts: Sequence[int]) -> int:
    """Measure it, and upgrade its stores. Gives the tokens that their ledgers are off by."""
    sizes = {str(folder / f"old-{n}.db"): n for n in counts}
    if not (source := release.check_out(folder)):
        table.put(release.PEER, OWN, release.MISSING, counts[0])
        return 0
    paths = {"PYTHONPATH": os.pathsep.join([str(source), str(Path(__file__).parent)])}
    command = [sys.executable, "-m", crowd.__name__, json.dumps(sizes)]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | paths)
    for measure, figures in zip((OWN, ALL, REPORT), json.loads(printed), strict=True):
        put(table, release.PEER, measure, figures, sizes)
    wrong = 0
    for url, sessions in sizes.items():
        opening = partial(tk.open, url, durability="process", background=False)
        table.put(release.PEER, UPGRADE, crowd.seconds(lambda o=opening: o().close()), sessions)
        with opening() as store:
            wrong += miscounted(store, sessions)
    return wrong


def postgres(run: Run) -> None:
    table, most = run.table("Sessions on PostgreSQL"), run.size(5_000, quick=100)
    with postgres_server() as server:
        run.figure(
            "page_postgres", pages(table, {server.new_store(): n for n in (most // 10, most)})
        )


if __name__ == "__main__":
    main(__doc__, [sqlite, postgres])
