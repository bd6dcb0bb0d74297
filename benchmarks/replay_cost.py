"""What a long session costs under threadkeep and under the usual policies, as a Markdown table.

    python benchmarks/replay_cost.py FILE

The file's conversations are joined into one session, and tokens are counted as characters/4.
"""

import argparse
import json
import subprocess
import sys
from typing import Any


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--budgets", type=int, nargs="+", default=[4_000, 16_000])
    parser.add_argument("--format", default="openai-chat")
    arguments = parser.parse_args()

    print("| Budget | Policy | Cost | Mean tokens | Prefix changes | Values kept |")
    print("|--:|---|--:|--:|--:|--:|")
    for budget in arguments.budgets:
        report = replay(arguments.file, budget, arguments.format)
        for outcome in report["formats"]:
            print(row(f"{budget:,}", f"threadkeep, {outcome['format']}", outcome["figures"]))
        print(row(f"{budget:,}", "Trim each turn", report["trim_each_turn"]))
    print(row("none", "Send everything, cached", report["everything_cached"]))
    print(row("none", "Send everything, uncached", report["everything_uncached"]))
    print(f"\n{report['requests']:,} requests over {report['messages']:,} messages.")


if __name__ == "__main__":
    main()
