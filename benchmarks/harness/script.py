"""A benchmark's command line. Its parts run one after another, and fail apart."""

import argparse
import os
import platform
import sys
import traceback
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from harness.markdown import TARGET_HEADINGS, blocks, grid, target_row
from harness.results import NotRunError, Part, Results, Table
from harness.targets import BY_KEY

_PEERS = (
    *("langchain-core", "langgraph", "langgraph-checkpoint-sqlite"),
    *("langgraph-checkpoint-postgres", "openai-agents", "strands-agents", "pydantic-ai-slim"),
)


class Run:
    """What one part is given, and where it reports."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.data: Path | None = options.data
        self.scales = (1,) if options.usual else (1, 10)
        self.part = Part()

    def size(self, full: int, quick: int) -> int:
        return quick if self.options.quick else full

    def table(self, title: str) -> Table:
        self.part.tables.append(table := Table(title))
        return table

    def note(self, text: str) -> None:
        self.part.notes.append(text)

    def figure(self, target: str, value: float) -> None:
        if target not in BY_KEY:
            raise KeyError(f"harness/targets.py has no target {target!r}.")
        self.part.figures[target] = value


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        default=os.environ.get("THREADKEEP_DATA") or None,
        help="the folder of public data; by default $THREADKEEP_DATA",
    )
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the code")
    parser.add_argument("--usual", action="store_true", help="ten times only where a target asks")


def _setting(quick: bool) -> str:
    versions = {one.name: one.version for one in metadata.distributions()}
    peers = ", ".join(f"{name} {versions[name]}" for name in _PEERS if name in versions)
    warning = "**A quick run: sizes are smaller than the text says, and verdicts mean nothing.** "
    return (
        f"{warning * quick}Measured on {datetime.now(UTC):%Y-%m-%d}, on {os.cpu_count()} "
        f"{platform.machine()} cores under {platform.system()}, with Python "
        f"{platform.python_version()}, {peers}."
    )


def _attempt(measure: Callable[[Run], None], options: argparse.Namespace) -> Part:
    run = Run(options)
    try:
        measure(run)
    except NotRunError as error:
        run.part.not_run = str(error)
    except Exception as error:  # noqa: BLE001 - shown here, on the page and in the exit code
        traceback.print_exc()
        # Its message may hold a path or a password, which the page must not.
        run.part.not_run, run.part.failed = f"it raised `{type(error).__name__}`.", True
    run.part.tables = [table for table in run.part.tables if table.cells]
    return run.part


def main(
    description: str | None,
    parts: Sequence[Callable[[Run], None]],
    add_options: Callable[[argparse.ArgumentParser], object] = lambda parser: None,
) -> None:
    """Exits with 1 if a part missed a target, failed or could not run."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(
        description=description, epilog="docs/benchmarks.md gives the method."
    )
    add_shared_options(parser)
    parser.add_argument("--only", nargs="+", choices=named, default=named)
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="keep the results in this JSON"
    )
    add_options(parser)
    options = parser.parse_args()
    results, all_met = Results.load(options.results) if options.results else Results(), True
    results.setting = _setting(options.quick)
    for name in options.only:
        part = results.parts[name] = _attempt(named[name], options)
        if options.results:
            results.save(options.results)
        rows = [target_row(BY_KEY[key], figure) for key, figure in part.figures.items()]
        targets = [grid(TARGET_HEADINGS, rows)] if rows else []
        print(*blocks(part), *targets, "", sep="\n\n", end="", flush=True)
        all_met &= not part.not_run and all(BY_KEY[k].is_met(f) for k, f in part.figures.items())
    sys.exit(not all_met)
