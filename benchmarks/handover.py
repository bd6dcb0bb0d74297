"""How much of what the next tool call needs survives a handover, as a Markdown table.

    python benchmarks/handover.py FOLDER

FOLDER holds tau-bench/airline.jsonl. Each run is cut before each tool call and handed over with no
model. A value is a string of five or more characters, with a digit and no space, that the call
uses and the run held before. All is measured on the successor's request, where a message
counts 4 + characters/4.
"""

import argparse
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import threadkeep as tk

TARGET_BUDGET, TARGET_SHARE = 500, 0.95


def strings(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from strings(member, key)
    elif isinstance(value, list):
        for member in value:
            yield from strings(member, field)


def calls_of(message: dict[str, Any]) -> list[dict[str, str]]:
    return [call["function"] for call in message.get("tool_calls") or []]


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "\n\n".join(part["text"] for part in content)
    return text + "".join(call["name"] + call["arguments"] for call in calls_of(message))


def fields_in(message: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for text in (message.get("content") or "", *(call["arguments"] for call in calls_of(message))):
        try:
            yield from (pair for pair in strings(json.loads(text)) if pair[0])
        except ValueError:
            continue  # prose has no fields


def values_used(message: dict[str, Any], earlier: str) -> list[str]:
    used = (v for call in calls_of(message) for _, v in strings(json.loads(call["arguments"])))
    return [
        v for v in used if len(v) >= 5 and " " not in v and re.search(r"\d", v) and v in earlier
    ]


def is_under(shown: str, value: str, fields: set[str]) -> bool:
    """Whether the value follows one of its field names, alone or in a list of that field's."""
    names = "|".join(map(re.escape, fields))
    pattern = rf'\b(?:{names})"?: \[?(?:[^\s,;]+, )*"?{re.escape(value)}(?![\w-])'
    return bool(re.search(pattern, shown))


def measure(history: list[dict[str, Any]], budgets: list[int], totals: dict[int, Counter]) -> None:
    first = next(message["content"] for message in history if message["role"] == "user")
    earlier, fields = "", {}
    with tk.open(":memory:") as store, tk.open(":memory:") as elsewhere:
        session = store.session("run")
        for index, message in enumerate(history):
            values = values_used(message, earlier)
            for budget in budgets if calls_of(message) else ():
                total = totals[budget]
                total.update(cuts=1, values=len(values), with_values=bool(values))
                total["tail"] += sum(value in earlier[-budget * 4 :] for value in values)
                try:
                    packet = session.handover(budget, count_tokens=lambda text: len(text) // 4)
                except tk.BudgetError:
                    total["refused"] += 1
                    continue
                packet = tk.Packet.from_json(packet.to_json())
                request = (
                    elsewhere.resume(packet, f"{index}-{budget}").context("openai-chat").request
                )
                shown = "\n\n".join(map(text_of, request["messages"]))
                size = sum(4 + len(text_of(sent)) // 4 for sent in request["messages"])
                total.update(goal=first in shown, tokens=size)
                total["largest"] = max(total["largest"], size)
                for value in values:
                    named = fields.get(value)
                    total["kept"] += is_under(shown, value, named) if named else value in shown
            session.append(message)
            if message["role"] != "system":
                earlier += text_of(message)
                for field, value in fields_in(message):
                    fields.setdefault(value, set()).add(field)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budgets", type=int, nargs="+", default=[200, 300, 500, 1_000, 2_000])
    parser.add_argument("--runs", type=int, help="Only the first so many.")
    arguments = parser.parse_args()
    file = arguments.folder / "tau-bench" / "airline.jsonl"
    if not file.is_file():
        sys.exit(f"{file} is missing.")
    totals: dict[int, Counter] = {budget: Counter() for budget in arguments.budgets}
    for line in file.read_text(encoding="utf-8").splitlines()[: arguments.runs]:
        measure(json.loads(line)["messages"], arguments.budgets, totals)

    print("| Budget | Values kept | In the tail | First message | Mean size | Largest | Refused |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for budget, t in totals.items():
        shares = (t["kept"] / t["values"], t["tail"] / t["values"], t["goal"] / t["cuts"])
        sizes = (t["tokens"] // max(t["cuts"] - t["refused"], 1), t["largest"], t["refused"])
        cells = [f"{budget:,}", *(f"{s:.1%}" for s in shares), *(f"{n:,}" for n in sizes)]
        print(f"| {' | '.join(cells)} |")
    print(
        f"\n{t['cuts']:,} cuts, of which {t['with_values']:,} use {t['values']:,} earlier values."
    )
    if t := totals.get(TARGET_BUDGET):
        fits = t["goal"] == t["cuts"] and t["largest"] <= TARGET_BUDGET
        met = fits and t["kept"] >= TARGET_SHARE * t["values"]
        target = f"{TARGET_SHARE:.0%} of the values and every first message"
        print(f"Target at {TARGET_BUDGET}: {target}. {'Met' if met else 'MISSED'}.")
        sys.exit(not met)


if __name__ == "__main__":
    main()
