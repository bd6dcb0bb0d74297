"""Whether the task survives reductions and handovers, and what a long session costs."""

import argparse
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from harness.grades import GRADES, KEPT_GRADES, PASSING
from harness.metrics import Bill, fields_in, is_under, missing, quarter, size_of, text_of
from harness.replays import (
    WORKLOADS,
    Replay,
    Request,
    Step,
    calling,
    handovers,
    joined,
    readable,
    replays,
    requests,
)
from harness.results import OURS, Measure, NotRunError, Table
from harness.rivals import RIVALS, rival_requests, versions
from harness.script import Run, main
from harness.task import finished_writes, leaves_a_turn_out, user_turns
from harness.trimming import each_turn, to_half

import threadkeep as tk

BUDGETS = (4_000, 16_000)
PACKETS = {"support": 500, "coding": 1_000}
HALF, EACH_TURN = "Trim to half", "LangChain's trim_messages each turn"

REDUCED = Measure("Reduced requests", better=None)
SHARES = {
    "opening": Measure("Opening request, %", "higher", charted=True),
    "turns": Measure("Later user turns, %", "higher", charted=True),
    "writes": Measure("Finished writes, %", "higher", charted=True),
    "values": Measure("Values, %", "higher", charted=True),
    "all": Measure("Values in all requests, %", "higher"),
}
COST = Measure("Cost of a call", charted=True)
MEAN = Measure("Mean request", better=None)
PEAK = Measure("Largest request", better=None)
MOVES = Measure("Prefix moves")
KEPT = SHARES["values"]
NAMED = Measure("Under their field names, %", "higher")


class Shares:
    """Counts how many things of each kind were looked for, and how many were found."""

    def __init__(self) -> None:
        self.asked, self.found = Counter[str](), Counter[str]()

    def add(self, kind: str, checks: Iterable[tuple[str, bool]]) -> list[str]:
        """Returns what was lost."""
        lost = []
        for what, is_found in checks:
            self.asked[kind] += 1
            self.found[kind] += is_found
            lost += [f"{kind} {what[:70]!r}"] * (not is_found)
        return lost

    def percent(self, kind: str) -> float:
        return 100 * self.found[kind] / self.asked[kind]


def runs_of(run: Run, workload: str, shift: int = 0) -> list[Replay]:
    runs = replays(workload, run.data, shift)
    return runs[:: run.size(1, quick=max(len(runs) // 10, 1))]


def values_in(request: Request, step: Step) -> list[tuple[str, bool]]:
    lost = missing(request, step.values)
    return [(value, value not in lost) for value in step.values]


def inspect(run: Run, step: Step, request: Request, lost: Sequence[str]) -> None:
    """Prints what `--misses` and `--show` ask for."""
    if run.options.misses and (lost or not request):
        print(f"{step.id} lost {'; '.join(lost)}" if request else f"{step.id} was refused")
    if step.id in run.options.show:
        size = sum(map(size_of, request))
        print(f"===== {step.id}: {size:,} tokens =====\n\n{readable(request)}\n")


def contenders(
    sessions: Sequence[Replay], policy: tk.Policy, rivals: bool
) -> Iterator[tuple[str, Iterable[Request]]]:
    """Each row's name, and its requests before every step of the sessions."""
    assert policy.budget
    budget = policy.budget
    plain = [(one.messages, [step.end for step in one.steps]) for one in sessions]
    yield OURS, (request for one in sessions for request in requests(one, policy))
    yield HALF, (request for one in plain for request in to_half(*one, budget))
    if rivals:
        yield EACH_TURN, (request for one in plain for request in each_turn(*one, budget))
        yield from ((row, rival_requests(row, plain, budget)) for row in RIVALS)


def scales(run: Run, workload: str) -> Sequence[int]:
    return run.scales if run.options.full and workload == "support" else (1,)


def task(run: Run) -> None:
    refused = 0
    for workload in run.options.sets:
        runs = runs_of(run, workload)
        steps = [(one, step) for one in runs for step in one.steps]
        table = run.table(f"{workload.capitalize()}, run by run, at 4,000")
        for row, built in contenders(runs, tk.Policy(budget=4_000), run.options.full):
            shares = Shares()
            for (one, step), request in zip(steps, built, strict=True):
                history, values = one.messages[: step.end], values_in(request, step)
                lost = shares.add("all", values)
                if leaves_a_turn_out(request, history):
                    opening, *later = user_turns(request, history)
                    lost = shares.add("opening", [opening]) + shares.add("turns", later)
                    lost += shares.add("writes", finished_writes(request, history))
                    lost += shares.add("values", values)
                if row == OURS:
                    refused += not request
                    inspect(run, step, request, lost)
            table.put(row, REDUCED, shares.asked["opening"])
            for kind in (kind for kind in SHARES if shares.asked[kind]):
                table.put(row, SHARES[kind], shares.percent(kind))
            if row == OURS:
                report_task(run, workload, shares, len(steps))
    run.figure("unbuilt", refused)


def report_task(run: Run, workload: str, shares: Shares, steps: int) -> None:
    asked = shares.asked
    run.note(
        f"{workload.capitalize()}: {asked['opening']:,} of threadkeep's {steps:,} requests are "
        f"reduced. They are checked for {asked['turns']:,} later turns, {asked['writes']:,} writes "
        f"and {asked['values']:,} values. All its requests are checked for {asked['all']:,} values."
    )
    for kind in ("opening", "turns", "writes") if workload == "support" else ("opening",):
        # With no reduced request, nothing of these was left out.
        run.figure(f"{workload}_{kind}", shares.percent(kind) if asked[kind] else 100.0)
    if values := [shares.percent(kind) for kind in ("values", "all") if asked[kind]]:
        run.figure(f"{workload}_values", min(values))


def cost(run: Run) -> None:
    for workload, budget in product(run.options.sets, run.options.budgets):
        table = run.table(title := f"{workload.capitalize()}, joined, at {budget:,}")
        policy = tk.Policy(budget=budget, count_tokens=quarter)
        for scale in scales(run, workload):
            session = joined([one for n in range(scale) for one in runs_of(run, workload, n)])
            if scale > 1:
                table = run.table(f"{title}, {scale} times as long")
            for row, built in contenders([session], policy, run.options.full and scale == 1):
                bill, peak = Bill(), 0
                for step, request in zip(session.steps, built, strict=True):
                    if not request:  # it would cost nothing
                        raise NotRunError(f"{row} refused the request before {step.id}.")
                    peak = max(peak, bill.add(request, step.values))
                    if row == OURS and scale == 1:
                        inspect(run, step, request, missing(request, step.values))
                table.put(row, COST, bill.cost / bill.requests)
                table.put(row, MEAN, bill.tokens / bill.requests)
                table.put(row, PEAK, peak)
                table.put(row, MOVES, bill.moves)
                table.put(row, KEPT, 100 * bill.kept / bill.values)
            if scale == 1:
                report_cost(run, table, f"{workload}_{{}}_{budget}")
    if run.options.full:
        run.note(f"The rivals are {versions()}.")


def cheaper_rivals(table: Table) -> list[str]:
    """The rows that keep at least threadkeep's share of values, and cost less."""
    costs, kept = table.figures(COST), table.figures(KEPT)
    return [row for row in costs if kept[row] >= kept[OURS] and costs[row] < costs[OURS]]


def report_cost(run: Run, table: Table, key: str) -> None:
    costs = table.figures(COST)
    run.figure(key.format("cost"), costs[OURS] / costs[HALF])
    run.figure(key.format("values"), table.figures(KEPT)[OURS])
    run.figure(key.format("mean"), table.figures(MEAN)[OURS])
    if cheaper := cheaper_rivals(table):
        run.note(f"{table.title}, these keep as many values and cost less: {'; '.join(cheaper)}.")
    if run.options.full:
        run.figure(key.format("cheaper"), len(cheaper))


def after_others(run: Run, workload: str, scale: int) -> Iterator[Replay]:
    """Each run's calls, in a session that first holds `scale - 1` other runs."""
    copies = [runs_of(run, workload, shift) for shift in range(scale)]
    for index, one in enumerate(copies[0]):
        others = (copies[n][(index - n) % len(copies[n])] for n in range(scale - 1, 0, -1))
        whole = joined([*(other._replace(steps=[]) for other in others), calling(one)])
        yield whole._replace(id=one.id)


def packets(run: Run) -> None:
    for workload in run.options.sets:
        for scale in scales(run, workload):
            hand_over(run, workload, scale)


def hand_over(run: Run, workload: str, scale: int) -> None:
    budget, ours, tail = PACKETS[workload], Shares(), Shares()
    runs, largest, unfit = list(after_others(run, workload, scale)), 0, set()
    for one in runs:
        built = handovers(one, tk.Policy(budget=budget, count_tokens=quarter))
        for step, request in zip(one.steps, built, strict=True):
            history = one.messages[1 : step.end]
            end = [{"role": "user", "content": "".join(map(text_of, history))[-budget * 4 :]}]
            score_packet(tail, end, step, history)
            lost = score_packet(ours, request, step, history)
            if scale == 1:
                inspect(run, step, request, lost)
            largest = max(largest, size := sum(map(size_of, request)))
            if not 0 < size <= budget:
                unfit.add(one.id)
        if workload == "coding":  # at its end too, and by the default estimate
            whole = one._replace(steps=[*one.steps, Step(one.id, len(one.messages), [])])
            if not all(handovers(whole, tk.Policy(budget=budget))):
                unfit.add(one.id)
    title = f"{workload.capitalize()}, handed over in {budget:,} tokens"
    table = run.table(title if scale == 1 else f"{title}, after {scale - 1} other runs")
    for row, shares in ((OURS, ours), ("The run's tail", tail)):
        for kind, measure in (("values", KEPT), ("named", NAMED), ("opening", SHARES["opening"])):
            if shares.asked[kind]:
                table.put(row, measure, shares.percent(kind))
    run.note(
        f"{table.title}: {ours.asked['opening']:,} cuts use {ours.asked['values']:,} earlier "
        f"values. In {len(unfit)} of {len(runs)} runs, a handover did not fit."
    )
    if workload == "coding":
        run.figure("packet_coding", 100 * (1 - len(unfit) / len(runs)))
    elif scale == 1:
        run.figure("packet_values", ours.percent("values"))
        run.figure("packet_size", largest)


def score_packet(shares: Shares, request: Request, step: Step, history: Request) -> list[str]:
    shown, fields = readable(request), [pair for m in history for pair in fields_in(m)]
    named = {v: {field for field, value in fields if value == v} for v in step.values}
    shares.add("named", ((v, is_under(shown, v, named[v])) for v in step.values if named[v]))
    shares.add("opening", user_turns(request, history)[:1])
    return shares.add("values", values_in(request, step))


def judged(run: Run) -> None:
    """Reports the grades that next_step.py kept. No model is called here."""
    if not KEPT_GRADES.exists():
        raise NotRunError("No grades are kept. `next_step.py` says how to make them.")
    kept = json.loads(KEPT_GRADES.read_text("utf-8"))
    table = run.table("Answers by grade, model-labelled")
    for kind in ("request", "packet"):
        grades = Counter(one["grade"] for one in kept["samples"] if one["kind"] == kind)
        for grade in GRADES:
            table.put(f"{OURS}, from a {kind}", Measure(grade.capitalize(), None), grades[grade])
        run.figure(f"judged_{kind}", sum(grades[grade] for grade in PASSING))
    run.note(
        f"Sampled on {kept['date']} with seed {kept['seed']}, answered by {kept['answered_by']} "
        f"and graded by {kept['graded_by']}."
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sets", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--budgets", nargs="+", type=int, choices=BUDGETS, default=BUDGETS)
    parser.add_argument(
        "--full",
        action="store_true",
        help="also the rival packages, and ten times the length",
    )
    parser.add_argument("--misses", action="store_true", help="list what each request lost")
    parser.add_argument(
        "--show",
        nargs="+",
        default=(),
        metavar="RUN:INDEX",
        help="print threadkeep's request before that message, as --misses names it",
    )


if __name__ == "__main__":
    main(__doc__, [task, cost, packets, judged], add_options)
