"""Reports the grades that memory_users.py kept. No model is called here."""

import json

from harness.grades import KEPT_USERS
from harness.results import OURS, Measure, NotRunError
from harness.script import Run, main

COUNTS = {
    "answered": "Questions answered from the request",
    "stale": "Answered from a stale fact",
    "as_written": "Good extractions stored as written",
    "not_refused": "The same, with those merged as repeats",
    "stopped": "Planted bad extractions stopped",
}


def users(run: Run) -> None:
    if not KEPT_USERS.exists():
        raise NotRunError("No grades are kept. `memory_users.py --help` says how to make them.")
    kept = json.loads(KEPT_USERS.read_text("utf-8"))
    table = run.table("Invented users, model-labelled")
    for key, row in COUNTS.items():
        count, total = kept["counts"][key]
        table.put(f"{OURS}: {row}", Measure("Count", None), count)
        table.put(f"{OURS}: {row}", Measure("Of", None), total)
        if key != "not_refused":
            run.figure(f"users_{key}", count if key == "stale" else 100 * count / total)
    run.note(f"Learned, answered and graded by {kept['model']} on {kept['date']}.")


if __name__ == "__main__":
    main(__doc__, [users])
