"""Time, memory and disk, measured the same way for every contender."""

import gc
import json
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from harness.results import Measure

Name = TypeVar("Name")

DISK = Measure("Disk ÷ JSON")
TURN = Measure("Turn, ms", charted=True)
REOPEN = Measure("Reopening, ms", charted=True)
PEAK = Measure("Peak memory, MB", charted=True)

# Source text, since an import would be part of what a new process is measured for. On Linux,
# ru_maxrss starts at the parent's peak.
_PROLOGUE = """
import sys, time
def peak():
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6
    import resource
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
marks = []
def mark():
    marks.append((time.perf_counter() * 1000, peak()))
mark()
"""


def median_ms(
    rounds: int,
    works: Mapping[Name, Callable[[], object]],
    block: int | Mapping[Name, int] = 1,
    prepare: Callable[[Name], object] = lambda name: None,
) -> dict[Name, float]:
    """Time the works in alternating blocks, so that the machine's drift falls on all alike.

    The figure is the median of the blocks' means. `prepare` runs before each block, untimed.
    """
    means: dict[Name, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            calls = block if isinstance(block, int) else block[name]
            prepare(name)
            started = time.perf_counter()
            for _ in range(calls):
                work()
            means[name].append((time.perf_counter() - started) * 1000 / calls)
    return {name: statistics.median(times) for name, times in means.items()}


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most that Python held at once of what the work allocated."""
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def in_new_process(*steps: str, folder: Path) -> Any:
    """Milliseconds since the start and the peak resident MB, at the start and after each step."""
    lines = [_PROLOGUE, *(f"{step}\nmark()" for step in steps), "print([*map(list, marks)])"]
    command = [sys.executable, "-c", "\n".join(lines)]
    caching = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as an installed package has it
    done = subprocess.run(command, cwd=folder, env=caching, stdout=subprocess.PIPE, check=True)
    marks = json.loads(done.stdout.splitlines()[-1])
    return [(moment - marks[0][0], peak) for moment, peak in marks]


def bytes_in(folder: Path) -> int:
    """The sum of the files' lengths. Close a database first, so that its log is folded in."""
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
