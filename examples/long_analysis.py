"""An analysis whose tool results are each larger than the whole budget, under the default policy.

    python examples/long_analysis.py

Each result is stored whole, and shown as a preview with a handle that the model can read on from.
The model is scripted, so it needs no key: put "anthropic:claude-opus-5" in its place to use one.
"""

import threadkeep as tk
from threadkeep.testing import Reply, ScriptedModel, ToolCall

BUDGET = 20_000
DAYS = range(1, 9)


def read_log(day: int) -> str:
    """Read one day's server log."""
    lines = [f"day {day} request {n} took {n * day % 97} ms" for n in range(5_000)]
    return "\n".join([*lines, f"day {day} ended with {day * 7 % 10} errors"])


steps = [Reply(calls=[ToolCall("read_log", {"day": day})]) for day in DAYS]
model = ScriptedModel([*steps, "Day 7 had the most errors."])
analyst = tk.Agent(model, tools=[read_log], policy=tk.Policy(budget=BUDGET))

with tk.open("analysis.db") as store:
    session = store.session("errors")
    session.pin("Report only what the logs show.")
    print(analyst.run(session, "Which of the last eight days had the most errors?").text)

    results = [entry for entry in session.entries() if entry.role == "tool"]
    largest = max(entry.usage.input for entry in session.entries() if entry.usage)
    print(f"Stored {sum(len(entry.text) for entry in results):,} characters of results.")
    print(f"The largest request had {largest:,} tokens, of a budget of {BUDGET:,}.")
    print("Read back:", session.read(f"tk:{results[0].seq}.0").splitlines()[-1])
    print(session.context(preview=True).explain())
