"""What a long session's requests cost under threadkeep, and under LangChain's trim_messages."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, product

from harness.data import Message, airline_runs
from harness.metrics import Bill, quarter, renamed, size_of, text_of, values_used
from harness.results import OURS, Measure, Table
from harness.script import Run, main
from langchain_core.messages import BaseMessage, convert_to_messages, trim_messages

import threadkeep as tk

BUDGETS = (4_000, 16_000)
COST = Measure("Cost of a call", charted=True)
MEAN = Measure("Mean request", better=None)
MOVES = Measure("Prefix moves")
KEPT = Measure("Values kept, %", "higher", charted=True)

Requests = Iterator[Sequence[Message]]


class Joined:
    """The runs as one session. `calls` has the values that each reply uses, by its index."""

    def __init__(self, runs: Sequence[list[Message]], copies: int) -> None:
        self.messages = runs[0][:1]
        self.calls: dict[int, list[str]] = {}
        for shift, run in product(range(copies), runs):
            earlier = ""
            for message in renamed(run[1:], shift):
                if message["role"] == "assistant":
                    self.calls[len(self.messages)] = values_used(message, earlier)
                self.messages.append(message)
                earlier += text_of(message)

    def bill(self, requests: Requests) -> Bill:
        bill = Bill()
        for request, values in zip(requests, self.calls.values(), strict=True):
            bill.add(request, values)
        return bill

    def built(self, budget: int) -> Requests:
        policy = tk.Policy(budget=budget, count_tokens=quarter, recall=0)
        with tk.open(":memory:") as store:
            session = store.session("joined")
            for index, message in enumerate(self.messages):
                if index in self.calls:
                    yield session.context("openai-chat", policy=policy).request["messages"]
                session.append(message)

    def trimmed(self, budget: int, refill: float) -> Requests:
        """When the history is over the budget, trim it to the share `refill` of its room."""
        sizes = [size_of(message) for message in self.messages]
        before = [0, *accumulate(sizes)]
        converted = convert_to_messages(self.messages)
        places = {id(message): index for index, message in enumerate(converted)}

        def count(messages: list[BaseMessage]) -> int:
            return sum(sizes[places[id(message)]] for message in messages)

        def first_kept(end: int, tokens: int) -> int:
            # Older messages cannot be kept, and would only take trim_messages longer.
            oldest = max(bisect_left(before, before[end] - tokens) - 1, 1)
            kept = trim_messages(
                converted[oldest:end],
                max_tokens=tokens,
                token_counter=count,
                strategy="last",
                start_on="human",
            )
            return end - len(kept)

        room, start = budget - sizes[0], 1
        for end in self.calls:
            first = start
            if before[end] - before[start] > room:
                first = first_kept(end, int(room * refill))
                if first == end:  # the newest turn alone is longer, so it may have all the room
                    first = first_kept(end, room)
                start = first if first < end else start
            yield [self.messages[0], *self.messages[first:end]]


def report(table: Table, row: str, size: str, bill: Bill) -> None:
    table.put(row, COST, bill.cost / bill.requests, size)
    table.put(row, MEAN, bill.tokens / bill.requests, size)
    table.put(row, MOVES, bill.moves, size)
    table.put(row, KEPT, 100 * bill.kept / bill.values, size)


def cost(run: Run) -> None:
    runs = airline_runs(run.data)[: run.size(100, quick=3)]
    tables = {budget: run.table(f"Budget of {budget:,}") for budget in BUDGETS}
    for scale in run.scales:
        session, size = Joined(runs, scale), f"{scale}×"
        for budget, table in tables.items():
            policies = {
                OURS: session.built(budget),
                "trim_messages each turn": session.trimmed(budget, 1),
                "trim_messages to half when full": session.trimmed(budget, 0.5),
            }
            for row, requests in policies.items():
                report(table, row, size, session.bill(requests))
        whole = session.bill(session.messages[:end] for end in session.calls)
        run.note(
            f"At {size} there are {whole.requests:,} calls. Sending everything costs "
            f"{whole.cost / whole.requests:,.0f} a call with the cache, and "
            f"{whole.tokens / whole.requests:,.0f} without."
        )
    for budget, table in tables.items():
        for name, measure in (("cost", COST), ("values", KEPT), ("mean", MEAN)):
            run.figure(f"{name}_{budget}", table.figures(measure, "1×")[OURS])


if __name__ == "__main__":
    main(__doc__, [cost])
