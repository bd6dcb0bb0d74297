"""Whether the task survives reductions and handovers, and what a long session costs."""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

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
from harness.results import OURS, Measure, NotRunError
from harness.script import Run, main
from harness.task import finished_writes, leaves_a_turn_out, user_turns
from harness.trimming import to_half

import threadkeep as tk

BUDGETS = (4_000, 16_000)
PACKETS = {"support": 500, "coding": 1_000}
HALF = "Trim to half"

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
    run: Run, sessions: Sequence[Replay], policy: tk.Policy
) -> Iterator[tuple[str, Iterable[Request]]]:
    """Each row's name, and its requests before every step of the sessions."""
    assert policy.budget
    budget = policy.budget
    yield OURS, (request for one in sessions for request in requests(one, policy))
    ends = [[step.end for step in one.steps] for one in sessions]
    pairs = zip(sessions, ends, strict=True)
    yield HALF, (request for one, at in pairs for request in to_half(one.messages, at, budget))


def task(run: Run) -> None:
    refused = 0
    for workload in run.options.sets:
        runs = runs_of(run, workload)
        steps = [(one, step) for one in runs for step in one.steps]
        table = run.table(f"{workload.capitalize()}, run by run, at 4,000")
        for row, built in contenders(run, runs, tk.Policy(budget=4_000)):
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
    for workload in run.options.sets:
        session = joined(runs_of(run, workload))
        for budget in run.options.budgets:
            table = run.table(f"{workload.capitalize()}, joined, at {budget:,}")
            policy = tk.Policy(budget=budget, count_tokens=quarter)
            for row, built in contenders(run, [session], policy):
                bill = Bill()
                for step, request in zip(session.steps, built, strict=True):
                    if not request:  # it would cost nothing
                        raise NotRunError(f"{row} refused the request before {step.id}.")
                    bill.add(request, step.values)
                    if row == OURS:
                        inspect(run, step, request, missing(request, step.values))
                table.put(row, COST, bill.cost / bill.requests)
                table.put(row, MEAN, bill.tokens / bill.requests)
                table.put(row, MOVES, bill.moves)
                table.put(row, KEPT, 100 * bill.kept / bill.values)
            costs, kept = table.figures(COST), table.figures(KEPT)
            run.figure(f"{workload}_cost_{budget}", costs[OURS] / costs[HALF])
            run.figure(f"{workload}_values_{budget}", kept[OURS])
            run.figure(f"{workload}_mean_{budget}", table.figures(MEAN)[OURS])


def packets(run: Run) -> None:
    for workload in run.options.sets:
        budget, ours, tail = PACKETS[workload], Shares(), Shares()
        runs, largest, unfit = runs_of(run, workload), 0, set()
        for one in map(calling, runs):
            built = handovers(one, tk.Policy(budget=budget, count_tokens=quarter))
            for step, request in zip(one.steps, built, strict=True):
                history = one.messages[1 : step.end]
                end = [{"role": "user", "content": "".join(map(text_of, history))[-budget * 4 :]}]
                inspect(run, step, request, score_packet(ours, request, step, history))
                score_packet(tail, end, step, history)
                largest = max(largest, size := sum(map(size_of, request)))
                unfit |= set() if 0 < size <= budget else {one.id}
            if workload == "coding":  # at its end too, and by the default estimate
                whole = one._replace(steps=[*one.steps, Step(one.id, len(one.messages), [])])
                unfit |= set() if all(handovers(whole, tk.Policy(budget=budget))) else {one.id}
        table = run.table(f"{workload.capitalize()}, handed over in {budget:,} tokens")
        for row, shares in ((OURS, ours), ("The run's tail", tail)):
            for kind, measure in (
                ("values", KEPT),
                ("named", NAMED),
                ("opening", SHARES["opening"]),
            ):
                if shares.asked[kind]:
                    table.put(row, measure, shares.percent(kind))
        run.note(
            f"{workload.capitalize()}: {ours.asked['opening']:,} cuts use {ours.asked['values']:,} "
            f"earlier values. In {len(unfit)} of {len(runs)} runs, a handover did not fit."
        )
        if workload == "support":
            run.figure("packet_values", ours.percent("values"))
            run.figure("packet_size", largest)
        else:
            run.figure("packet_coding", 100 * (1 - len(unfit) / len(runs)))


def score_packet(shares: Shares, request: Request, step: Step, history: Request) -> list[str]:
    shown, fields = readable(request), [pair for m in history for pair in fields_in(m)]
    named = {v: {field for field, value in fields if value == v} for v in step.values}
    shares.add("named", ((v, is_under(shown, v, named[v])) for v in step.values if named[v]))
    shares.add("opening", user_turns(request, history)[:1])
    return shares.add("values", values_in(request, step))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sets", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--budgets", nargs="+", type=int, choices=BUDGETS, default=BUDGETS)
    parser.add_argument("--misses", action="store_true", help="list what each request lost")
    parser.add_argument(
        "--show",
        nargs="+",
        default=(),
        metavar="RUN:INDEX",
        help="print threadkeep's request before that message, as --misses names it",
    )


if __name__ == "__main__":
    main(__doc__, [task, cost, packets], add_options)
