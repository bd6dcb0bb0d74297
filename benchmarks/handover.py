"""How much of what the next tool call needs survives a handover, beside the run's tail."""

from collections import Counter
from collections.abc import Mapping, Sequence

from harness.data import Message, airline_runs
from harness.metrics import (
    calls_of,
    fields_in,
    is_under,
    quarter,
    renamed,
    size_of,
    text_of,
    values_used,
)
from harness.results import OURS, Measure
from harness.script import Run, main

import threadkeep as tk

BUDGETS, TARGET_BUDGET = (200, 300, 500, 1_000, 2_000), 500
CHARTED = (200, TARGET_BUDGET, 2_000)


def hand_over(session: tk.Session, budget: int) -> list[Message]:
    """The successor's first request, in another store."""
    packet = session.handover(budget=budget, count_tokens=quarter)
    with tk.open(":memory:", background=False) as elsewhere:
        successor = elsewhere.resume(tk.Packet.from_json(packet.to_json()), "successor")
        return list(successor.context("openai-chat").request["messages"])


def cut(
    past: Sequence[Message], run: Sequence[Message], totals: Mapping[int, Counter[str]]
) -> None:
    """Hands over before each of the run's calls. The session holds `past` before the run."""
    goal = next(message["content"] for message in (*past, *run) if message["role"] == "user")
    older, earlier = "".join(map(text_of, past[1:])), ""
    fields: dict[str, set[str]] = {}
    with tk.open(":memory:") as store:
        session = store.session("run")
        session.append(list(past))
        for message in run:
            values = values_used(message, earlier)
            for budget, total in totals.items() if calls_of(message) else ():
                total.update(cuts=1, values=len(values), with_values=bool(values))
                total["tail"] += sum(value in (older + earlier)[-budget * 4 :] for value in values)
                try:
                    request = hand_over(session, budget)
                except tk.BudgetError:
                    total["refused"] += 1
                    continue
                shown = "\n\n".join(map(text_of, request))
                total["goal"] += goal in shown
                total["largest"] = max(total["largest"], sum(map(size_of, request)))
                for value in values:
                    named = fields.get(value)
                    total["kept"] += is_under(shown, value, named) if named else value in shown
            session.append(message)
            earlier += text_of(message)
            for field, value in fields_in(message):
                fields.setdefault(value, set()).add(field)


def values(run: Run) -> None:
    runs = airline_runs(run.data)
    table = run.table("Values handed over, %")
    for scale in run.scales:
        totals = {budget: Counter[str]() for budget in (BUDGETS if scale == 1 else [TARGET_BUDGET])}
        for index, (system, *messages) in enumerate(runs[: run.size(100, quick=2)]):
            others = (renamed(runs[index - back][1:], back) for back in range(scale - 1, 0, -1))
            cut([system, *(message for other in others for message in other)], messages, totals)
        for budget, total in totals.items():
            measure = Measure(f"{budget:,} tokens", "higher", charted=budget in CHARTED)
            for row, found in ((OURS, "kept"), ("The run's tail", "tail")):
                table.put(row, measure, 100 * total[found] / total["values"], f"{scale}×")
        total, whole = totals[TARGET_BUDGET], sum(totals.values(), Counter())
        run.note(
            f"At {scale}×, {total['with_values']:,} of the {total['cuts']:,} cuts use "
            f"{total['values']:,} earlier values. Of {whole['cuts']:,} handovers, "
            f"{whole['goal']:,} held the session's first user message verbatim, and "
            f"{whole['refused']:,} were refused as over budget."
        )
        if scale == 1:
            run.figure("handover_values", 100 * total["kept"] / total["values"])
            run.figure("handover_goal", 100 * total["goal"] / total["cuts"])
            run.figure("handover_size", total["largest"])


if __name__ == "__main__":
    main(__doc__, [values])
