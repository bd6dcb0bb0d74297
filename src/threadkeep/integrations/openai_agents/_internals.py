"""All that the adapter uses of the SDK beyond its supported interface.

The SDK has no supported way to see a RunState before its calls run, or to read back what it
decides. If one of these members changes, the adapter raises, and never runs unguarded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, NamedTuple

from agents import RunState, ToolApprovalItem, run

from threadkeep import MissingExtraError


class Verdict(NamedTuple):
    """A person's decision on a call, which the RunState has yet to act on."""

    item: ToolApprovalItem
    approved: bool
    within: str | None  # for a call of an agent that runs as a tool, the id of the call to it


def wrap_default_runner(wrap: Callable[[Any], Any]) -> None:
    """Replace the runner behind `agents.Runner`, which the SDK calls experimental."""
    with _relied_on():
        run.set_default_agent_runner(wrap(run.get_default_agent_runner()))


def verdict_on(state: RunState[Any, Any], item: ToolApprovalItem) -> Verdict | None:
    """Read the decision on an interruption. None if there is none, or the state has its result."""
    with _relied_on():
        nested = state._find_nested_approval_owner(item)
        context, item = (nested.state._context, nested.item) if nested else (state._context, item)
        if context is None or not (id := item.call_id):
            return None
        if (invocation := context._tool_invocations.get(id)) and invocation.completed:
            return None
        approved = context.get_approval_status(
            item.tool_name or "", id, tool_namespace=item.tool_namespace, existing_pending=item
        )
        within = nested.enclosing_call_id if nested else None
    return None if approved is None else Verdict(item, approved, within)


@contextmanager
def _relied_on() -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError) as error:
        raise MissingExtraError(
            f"openai-agents {version('openai-agents')} has changed what threadkeep needs to run an "
            f"approved call only once ({error}). Upgrade threadkeep, or install openai-agents 0.28."
        ) from error
