"""Counts what a run spends against its cost limit, and its session against a token budget."""

import threading

from threadkeep._agent.tools.boundary import Boundary
from threadkeep._api.sessions.spending import TokenTally
from threadkeep._models.completion import total_usage
from threadkeep._providers.parts import Usage


class Meter:
    """The usage and cost of one run. A subagent's also count on the meter `above` its own."""

    def __init__(self, max_cost: float | None, above: "Meter | None") -> None:
        self.usage = Usage(0, 0)
        self.cost: float | None = 0.0
        self._at_most = 0.0  # the cost, with each unknown one at the most that it can be
        self._max_cost = max_cost
        self._above = above
        self._tally = TokenTally()
        self._lock = threading.Lock()  # subagents run side by side

    def add(self, usage: Usage, cost: float | None, at_most: float) -> None:
        with self._lock:
            self._at_most += at_most
            self.usage = total_usage([self.usage, usage])
            self.cost = None if self.cost is None or cost is None else self.cost + cost
        if self._above:
            self._above.add(usage, cost, at_most)

    @property
    def at_cost_limit(self) -> bool:
        """Whether this run, or any that it works for, may have reached its cost limit."""
        own = self._max_cost is not None and self._at_most >= self._max_cost
        return own or bool(self._above and self._above.at_cost_limit)

    def affords(self, boundary: Boundary, tokens: int) -> bool:
        """Whether every token budget has room. It reads the logs, so no restart resets it."""
        return all(self._tally.total(log) + tokens < budget for log, budget in boundary.budgets)
