"""How much of LoCoMo's evidence a request holds, when the question is asked in a new session."""

from collections.abc import Iterator
from statistics import fmean

from harness.locomo import USER, History, histories
from harness.metrics import first_within, quarter, share_found
from harness.results import OURS, Measure
from harness.script import Run, main

import threadkeep as tk

BUDGET, RECALL = 4_000, 3_000
HELD = Measure("Evidence held, %", "higher")


def flat(text: str) -> str:
    return " ".join(text.split())


def shares(history: History, embedder: str | None) -> Iterator[tuple[float, float]]:
    """For each question, the share of its evidence in the request and in the history's end."""
    texts = {line.place: flat(line.text) for line in history.lines}
    tokens = {place: quarter(text) for place, text in texts.items()}
    latest = set(first_within(list(reversed(texts)), tokens, BUDGET))
    with tk.open(":memory:", embedder=embedder, background=False) as store:
        history.append_to(store)
        for question, evidence in history.questions:
            session = store.session("question", user=USER)
            session.append({"role": "user", "content": question})
            context = session.context("anthropic", policy=tk.Policy(budget=BUDGET, recall=RECALL))
            [message] = context.request["messages"]
            sent = flat(" ".join(part["text"] for part in message["content"]))
            held = [place for place in evidence if texts[place] in sent]
            yield share_found(evidence, held), share_found(evidence, latest)
            store.delete(session.id)  # or later questions would recall this one


def evidence(run: Run) -> None:
    table = run.table(f"A request of {BUDGET:,} tokens")
    for scale in run.scales:
        found = [s for one in histories(run, scale) for s in shares(one, run.options.embedder)]
        for column, row in enumerate((OURS, "The history's end")):
            table.put(row, HELD, fmean(pair[column] for pair in found), f"{scale}×")
    run.figure("in_request", table.figures(HELD, "1×")[OURS])


if __name__ == "__main__":
    main(__doc__, [evidence], lambda parser: parser.add_argument("--embedder"))
