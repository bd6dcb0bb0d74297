"""An agent's checked settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from threadkeep._agent.tools.functions import PreparedTool
from threadkeep._context.policy import Policy
from threadkeep._models.model import Model
from threadkeep._models.profile import ModelProfile, cost_of
from threadkeep._plain import Json
from threadkeep._providers.parts import Usage
from threadkeep._providers.registry import format_named
from threadkeep._storage import clock

System = str | Sequence[Mapping[str, Any]] | None


@dataclass(frozen=True, slots=True)
class Settings:
    """The arguments of `Agent`, checked and ready for the loop."""

    name: str
    model: Model
    profile: ModelProfile
    system: System
    tools: Mapping[str, PreparedTool]
    definitions: Mapping[str, Json]  # of those tools, as the provider takes them
    provider_tools: Sequence[Json]
    policy: Policy
    max_steps: int
    max_cost: float | None
    max_parallel: int
    lease_ttl: clock.Duration
    lease_wait: clock.Duration

    def cost(self, usage: Usage) -> float | None:
        """Price a call in US dollars. The first use loads the price table, which blocks."""
        costs_more = format_named(self.model.format).long_cache_costs_more
        long_cache = self.policy.cache == "long" and costs_more
        return cost_of(self.profile, usage, long_cache=long_cache)

    def unpriced(self) -> Iterator[str]:
        """The models with no known prices: this agent's, and its subagents'."""
        if self.cost(Usage(0, 0)) is None:
            yield self.model.name
        for tool in self.tools.values():
            if tool.subagent:
                yield from tool.subagent.settings.unpriced()
