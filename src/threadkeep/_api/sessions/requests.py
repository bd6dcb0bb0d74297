"""Builds the request for a call that threadkeep makes itself, where it can ask the provider."""

import logging
from dataclasses import replace
from typing import Any

from threadkeep._api.sessions.folds import append_compaction
from threadkeep._api.sessions.session import Session
from threadkeep._context.explain import Context, facts_of
from threadkeep._context.inputs import RequestSpec, gather
from threadkeep._context.policy import Policy
from threadkeep._errors import ConflictError, InputError, ModelError
from threadkeep._models.model import Model
from threadkeep._models.profile import Prices, default_budget, window_of
from threadkeep._models.runtime import Runtime
from threadkeep._providers.registry import format_named

_COUNT_FROM = 0.9  # of the budget
SHARE_AFTER_OVERFLOW = 0.7
_MOST_COUNTS = 3
_logger = logging.getLogger("threadkeep.context")


async def prepare(
    runtime: Runtime,
    session: Session,
    model: Model,
    *,
    system: Any,
    tools: Any,
    policy: Policy | None,
    overflowed: int = 0,
    thinking_refused: bool = False,
    prices: Prices | None = None,
) -> Context:
    """Build a model's request. After an overflow it is cut further, whatever our count says."""
    spec = await runtime.storage(lambda: spec_for(model, system, tools, policy or Policy()))
    if prices:
        spec = replace(spec, profile=replace(model.profile, prices=prices))

    async def build(shrink_to: float | None = None, thinking_refused: bool = False) -> Context:
        wanted = replace(spec, shrink_to=shrink_to, thinking_refused=thinking_refused)
        return await runtime.storage(lambda: session._builder.build(session._log, wanted))

    context = await build(SHARE_AFTER_OVERFLOW if overflowed else None, thinking_refused)
    if _wants_compaction(spec, context):
        try:
            await append_compaction(runtime, session._log, model, context)
        except (ModelError, ConflictError) as error:
            _logger.warning("The request goes without compaction: %s", error)
        context = await build()
    budget = facts_of(context).target.inputs.budget
    for _ in range(_MOST_COUNTS):
        if context.tokens < budget * _COUNT_FROM:
            break
        exact = await runtime.count_tokens(model, context.request)
        if exact is None or exact <= budget:
            break
        context = await build(budget / exact * _COUNT_FROM)
    return context


def budget_for(model: Model, policy: Policy) -> int:
    """The policy's budget, lowered if a whole reply would not fit the window beside it."""
    profile = model.profile
    budget, window = policy.budget or default_budget(profile), window_of(profile)
    if window and window <= model.max_output:
        raise InputError(
            f"{model.name}'s window of {window:,} tokens leaves no room beside an output "
            f"limit of {model.max_output:,}. Pass a lower max_output to threadkeep.Model."
        )
    return min(budget, window - model.max_output) if window else budget


def spec_for(model: Model, system: Any, tools: Any, policy: Policy) -> RequestSpec:
    """The spec of a model's request. Raises InputError if none can be made of these."""
    profile = model.profile
    reply_room = None if policy.budget else model.max_output
    policy = replace(policy, budget=budget_for(model, policy))
    inputs = gather(format_named(model.format), system, tools, profile, policy)
    return RequestSpec(inputs, policy, profile, reply_room=reply_room)


def _wants_compaction(spec: RequestSpec, context: Context) -> bool:
    """Whether to compact now. Only the start of a turn does, so a failure is paid for once."""
    trigger = spec.policy.provider.compact_on_demand_at if spec.policy.provider else None
    last = facts_of(context).layout.pieces[-1]
    return bool(trigger and context.tokens >= trigger and last.seq and not last.message.results)
