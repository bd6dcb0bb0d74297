"""Builds the request for a call that threadkeep makes itself."""

from typing import Any

from threadkeep._api.session import Session
from threadkeep._context.explanation import Context
from threadkeep._context.policy import Policy
from threadkeep._context.profile import ModelProfile


async def prepare(
    runtime: Any,
    session: Session,
    model: Any,
    *,
    system: Any,
    tools: Any,
    policy: Policy | None,
    overflowed: int = 0,
) -> Context:
    profile = ModelProfile(model.id, window=model.window)
    context: Context = await runtime.storage(
        lambda: session.context(
            model.format, system=system, tools=tools, model=profile, policy=policy
        )
    )
    return context
