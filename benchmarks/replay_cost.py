"""What a long session costs under threadkeep and under the usual policies, as a Markdown table.

    python benchmarks/replay_cost.py [FILE or FOLDER]

A folder holds tau-bench/airline.jsonl, for which there are targets. The default is
$THREADKEEP_DATA, or else the bundled sample. The file's conversations are joined into one
session, and tokens are counted as characters/4. It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
from importlib import resources
from pathlib import Path
from typing import Any

AIRLINE = Path("tau-bench", "airline.jsonl")
# By budget: the most cost, and the least share of values.
TARGETS = {4_000: (650, 0.99), 16_000: (1_500, 1.0)}


def replay(file: str, budget: int, format: str) -> dict[str, Any]:
    options = ["--join", "--counter", "chars", "--budget", str(budget), "--format", format]
    command = [sys.executable, "-m", "threadkeep", "replay", file, *options, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"The replay failed at a budget of {budget:,}. `threadkeep replay` shows why.")
    return json.loads(done.stdout)


def row(budget: str, policy: str, figures: dict[str, Any]) -> str:
    kept = "-" if figures["values_kept"] is None else f"{figures['values_kept']:.1%}"
    numbers = (f"{figures[name]:,.0f}" for name in ("cost", "mean_tokens", "prefix_changes"))
    return f"| {' | '.join([budget, policy, *numbers, kept])} |"


def meets_target(budget: int, figures: dict[str, Any]) -> bool:
    cost, kept = TARGETS[budget]
    met = figures["cost"] <= cost and figures["values_kept"] >= kept
    met &= figures["mean_tokens"] >= budget / 2
    cells = [f"≤ {cost:,}", f"≥ {budget // 2:,}", "", f"≥ {kept:.0%}"]
    print(f"| {budget:,} | Target, {'met' if met else 'MISSED'} | {' | '.join(cells)} |")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", default=os.environ.get("THREADKEEP_DATA"))
    parser.add_argument("--budgets", type=int, nargs="+", default=[4_000, 16_000])
    parser.add_argument("--format", default="openai-chat")
    arguments = parser.parse_args()
    file = Path(arguments.file or str(resources.files("threadkeep._cli") / "sample.jsonl"))
    file = file / AIRLINE if file.is_dir() else file
    met = True

    print("| Budget | Policy | Cost | Mean tokens | Prefix changes | Values kept |")
    print("|--:|---|--:|--:|--:|--:|")
    for budget in arguments.budgets:
        report = replay(str(file), budget, arguments.format)
        for outcome in report["formats"]:
            print(row(f"{budget:,}", f"threadkeep, {outcome['format']}", outcome["figures"]))
            if file.name == AIRLINE.name and budget in TARGETS:
                met &= meets_target(budget, outcome["figures"])
        print(row(f"{budget:,}", "Trim each turn", report["trim_each_turn"]))
    print(row("none", "Send everything, cached", report["everything_cached"]))
    print(row("none", "Send everything, uncached", report["everything_uncached"]))
    print(f"\n{report['requests']:,} requests over {report['messages']:,} messages of {file.name}.")
    sys.exit(not met)


if __name__ == "__main__":
    main()
