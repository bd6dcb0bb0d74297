"""Widens a default budget for a long document, so that the conversation about it has room too."""

from dataclasses import replace

from threadkeep._context.inputs import RequestSpec
from threadkeep._context.tokens.counter import TokenCounter
from threadkeep._context.window import Window
from threadkeep._models.profile import LARGEST_DEFAULT_BUDGET, window_of


def with_room_for_documents(
    spec: RequestSpec, window: Window, counter: TokenCounter
) -> RequestSpec:
    """Add the largest message's documents to the budget if they would take over half of it."""
    if spec.policy.budget and spec.reply_room is None:
        return spec
    attached = (item.documents for item in window.shown_items(window.reduction) if item.documents)
    tokens = max((sum(map(counter.part, documents)) for documents in attached), default=0)
    if tokens * 2 <= (budget := spec.inputs.budget):
        return spec
    size = window_of(spec.profile)
    most = size - (spec.reply_room or size // 5) if size else LARGEST_DEFAULT_BUDGET
    if tokens >= most or most <= budget:  # no room would be enough, or there is no more
        return spec
    return replace(spec, inputs=replace(spec.inputs, budget=min(budget + tokens, most)))
