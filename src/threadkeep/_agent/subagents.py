"""An agent as another agent's tool."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from threadkeep._agent.agent import Agent
from threadkeep._agent.results import ResultFormat
from threadkeep._agent.settings import Subagent
from threadkeep._agent.tools import Approval, delegating, tool
from threadkeep._errors import InputError
from threadkeep._log.permissions import Permissions, to_permissions
from threadkeep._plain import require_text


def subagent(
    agent: Agent,
    *,
    description: str,
    name: str | None = None,
    result: object = str,
    permissions: Permissions | Mapping[str, Any] | None = None,
    approval: Approval = False,
) -> Callable[..., Any]:
    """A tool that hands a `task` to `agent`, which works on it in a child session.

    `result` is the type of its answer: anything that pydantic validates. `permissions` narrow the
    calling session's, which the child otherwise inherits. The name is by default the agent's.
    """
    from pydantic import StringConstraints

    if not isinstance(agent, Agent):
        raise InputError(f"A subagent must be a threadkeep.Agent, not {type(agent).__name__}.")

    def delegate(
        task: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)],
    ) -> None:
        """
        Args:
            task: All that it needs to know. It does not see this conversation.
        """
        raise InputError("Only an Agent can call a subagent. Put it in Agent(tools=[…]).")

    require_text(description, "A subagent's description")
    settings = agent._settings
    wanted = None if permissions is None else to_permissions(permissions)
    marked = tool(delegate, name=name or settings.name, description=description, approval=approval)
    return delegating(marked, Subagent(settings, ResultFormat(result), wanted))
