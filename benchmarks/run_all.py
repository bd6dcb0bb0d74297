"""Runs the benchmarks one after another, and writes their methods and tables to one page.

    python benchmarks/run_all.py DATA_FOLDER [--only NAME ...] [--page bench.md]

docs/benchmarks.md says where to get the data. Exits with 1 if any benchmark missed a target.
"""

import argparse
import ast
import subprocess
import sys
from pathlib import Path

ON_DATA = (
    *("replay_cost", "recall_quality", "recall_in_request", "handover", "storage"),
    *("production_storage", "recall_speed", "langgraph_turns", "server_load"),
)
WITHOUT_DATA = ("framework_turns", "stress")


def section(name: str, data: Path) -> tuple[str, bool]:
    script = Path(__file__).with_name(f"{name}.py")
    method = ast.get_docstring(ast.parse(script.read_text(encoding="utf-8")))
    command = [sys.executable, script, *[data] * (name in ON_DATA)]
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
    verdict = "**A target was missed, or the run failed.**\n" if done.returncode else ""
    return f"## {name}\n\n{method}\n\n{done.stdout}\n{verdict}", not done.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    names = ON_DATA + WITHOUT_DATA
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--page", type=Path, default=Path("bench.md"))
    options = parser.parse_args()
    all_met = True
    with options.page.open("w", encoding="utf-8") as page:
        for name in options.only:
            text, met = section(name, options.data)
            all_met &= met
            for out in (page, sys.stdout):
                print(text, file=out, flush=True)
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
