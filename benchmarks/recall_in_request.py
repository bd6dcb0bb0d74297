"""How much of LoCoMo's evidence a request holds, when the question is asked in a new session.

    python benchmarks/recall_in_request.py [FOLDER] [--embedder NAME]

The folder holds locomo/locomo5.json; the default is $THREADKEEP_DATA. An evidence turn counts if
its whole text stands in the request. No language model is involved. It exits with 1 if the target
is missed.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

from recall_quality import load

import threadkeep as tk

BUDGET, RECALL, TARGET = 4_000, 3_000, 85


def flat(text: str) -> str:
    return " ".join(text.split())


def measure(store: tk.Store, sample: dict[str, Any]) -> Iterator[tuple[float, float, int]]:
    """For each question: the share in the request, that in the last tokens, and the size."""
    questions, tokens = load(store, sample)
    store.drain()
    texts = {
        (name, seq): flat(message["content"])
        for name in {name for name, _ in tokens}
        for seq, message in enumerate(store.session(name).messages(), 1)
    }
    spent = 0
    latest = {
        place for place in reversed(tokens) if (spent := spent + len(texts[place]) / 4) <= BUDGET
    }
    for question, evidence in questions:
        session = store.session("question", user=sample["sample_id"])
        session.append({"role": "user", "content": question})
        context = session.context("anthropic", policy=tk.Policy(budget=BUDGET, recall=RECALL))
        sent = flat(" ".join(part["text"] for part in context.request["messages"][0]["content"]))
        held = mean(texts[place] in sent for place in evidence)
        yield held, len(evidence & latest) / len(evidence), context.tokens
        store.delete(session.id)  # or later questions would recall this one


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=os.environ.get("THREADKEEP_DATA"))
    parser.add_argument("--embedder")
    options = parser.parse_args()
    if options.folder is None:
        parser.error("Name the folder of data, or set THREADKEEP_DATA.")
    samples = json.loads((options.folder / "locomo/locomo5.json").read_bytes())
    with tk.open(":memory:", embedder=options.embedder, background=False) as store:
        rows = [row for sample in samples for row in measure(store, sample)]
    held, latest, size = (mean(column) for column in zip(*rows, strict=True))
    print("| Request | Evidence held (%) | Target |\n|---|--:|---|")
    print(f"| Recall of {RECALL:,} tokens | {100 * held:.1f} | ≥ {TARGET} |")
    print(f"| The last {BUDGET:,} tokens | {100 * latest:.1f} | |")
    print(f"\n{len(rows)} questions, {size:,.0f} tokens each. Embedder: {options.embedder}.")
    sys.exit(100 * held < TARGET)


if __name__ == "__main__":
    main()
