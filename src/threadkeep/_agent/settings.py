"""An agent's checked settings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from threadkeep._agent.tools.functions import PreparedTool
from threadkeep._context.policy import Policy
from threadkeep._models.model import Model
from threadkeep._models.pricing import cost_of
from threadkeep._models.profile import ModelProfile
from threadkeep._plain import Json
from threadkeep._providers.parts import Usage
from threadkeep._providers.registry import format_named
from threadkeep._storage import clock

_PROMPT_MARGIN = 1.3  # over the estimate, for a prompt that the provider did not count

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

    def most_cost(self, usage: Usage, prompt_tokens: int) -> float:
        """The most that a call of unknown cost can have cost. Infinite if nothing bounds it."""
        if not usage.unreported:
            return math.inf
        prompt = usage.input or math.ceil(prompt_tokens * _PROMPT_MARGIN)
        written = usage.cache_write if usage.input else prompt
        fullest = replace(usage, input=prompt, output=self.model.max_output, unreported=0)
        costs = self.cost(fullest), self.cost(replace(fullest, cache_write=written))
        return max(math.inf if cost is None else cost for cost in costs)

    def unpriced(self) -> Iterator[str]:
        """The models with no known prices: this agent's, and its subagents'."""
        if self.cost(Usage(0, 0)) is None:
            yield self.model.name
        for tool in self.tools.values():
            if tool.subagent:
                yield from tool.subagent.settings.unpriced()
