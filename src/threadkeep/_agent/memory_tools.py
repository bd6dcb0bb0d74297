"""Memory tools for an agent that serves many users."""

from collections.abc import Callable, Iterable

from threadkeep._agent.tools import ToolContext, tool
from threadkeep._agent.touches import Touches
from threadkeep._memory.store.repository import Scope, shared_names
from threadkeep._memory.tools import Toolbox
from threadkeep._plain import require_flag


def memory_tools(
    *, scopes: Iterable[str] = (), write: bool = True, tool_output: bool = False
) -> list[Callable[..., str]]:
    """search_memory, search_history, remember and forget_memory, on each run's own user.

    `scopes` names shared scopes to search as well. With `write=False` there are only the searches.
    With `tool_output`, search_memory also finds other sessions' tool calls and output.
    """
    names = shared_names(scopes)
    require_flag(tool_output, "tool_output")

    def box(context: ToolContext) -> Toolbox:
        session = context.session
        services = session._resources.memory
        own = None if session.user is None else Scope.of(services, session._log.meta)
        shared = [Scope(services, name, True) for name in names]
        return Toolbox(services, own, shared, session._log, tool_output)

    def search_memory(context: ToolContext, query: str, limit: int = 8) -> str:
        return box(context).search_memory(query, limit)

    def search_history(context: ToolContext, query: str, limit: int = 8) -> str:
        return box(context).search_history(query, limit)

    def remember(context: ToolContext, text: str, quote: str = "", topic: str = "") -> str:
        return box(context).remember(text, quote, topic)

    def forget_memory(context: ToolContext, id: str, quote: str = "") -> str:
        return box(context).forget_memory(id, quote)

    functions: list[Callable[..., str]] = [search_memory, search_history]
    functions += [remember, forget_memory] if write else []
    for function in functions:
        function.__doc__ = getattr(Toolbox, function.__name__).__doc__
    return [tool(function, idempotent=True, touches=Touches()) for function in functions]
