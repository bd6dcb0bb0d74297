"""threadkeep's own tools as LangChain's."""

from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from threadkeep._agent.tools import builtin as memory
from threadkeep._agent.tools.builtin import read_back_tool
from threadkeep._agent.tools.functions import Tool, ToolContext
from threadkeep._api.aio import AsyncStore
from threadkeep._api.store import Store
from threadkeep._errors import NotFoundError
from threadkeep._models.runtime import run_sync
from threadkeep._plain import require_text
from threadkeep.integrations.adapter import SessionLink
from threadkeep.integrations.langgraph._bounds import ConfigKeys
from threadkeep.integrations.langgraph._middleware.conversation import steady
from threadkeep.integrations.langgraph._middleware.runs import (
    BLOCKING,
    Run,
    Runs,
    Way,
    state_messages,
)

IDEMPOTENT = "threadkeep_idempotent"
"""A key in a tool's metadata."""


def memory_tools(
    store: Store | AsyncStore,
    *,
    scopes: Iterable[str] = (),
    write: bool = True,
    tool_output: bool = False,
    user_key: str = "user_id",
    app_key: str | None = "app_id",
    private_key: str | None = "private",
) -> list[BaseTool]:
    """search_memory, search_history, remember and forget_memory, on each run's own user.

    The config names the thread and the user; no argument of the model's can. `scopes` names
    shared scopes to search as well. With `write=False` there are only the searches. With
    `tool_output=True` they also find what tools returned in other sessions.
    """
    runs = Runs(store, ConfigKeys(require_text(user_key, "user_key"), app_key, private_key))
    functions = memory.memory_tools(scopes=scopes, write=write, tool_output=tool_output)
    return [_wrap(runs, Tool(function), in_view=False) for function in functions]


def read_back(runs: Runs) -> BaseTool:
    return _wrap(runs, Tool(read_back_tool(runs.policy)), in_view=True)


def messages_in(state: Any) -> list[Any]:
    if not isinstance(state, list):
        state = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", ())
    return steady(state or ())


def _wrap(runs: Runs, tool: Tool, *, in_view: bool) -> BaseTool:
    """`in_view` is for a tool that reads the session which the request was built from."""

    def work(run: Run, messages: Sequence[Any], arguments: dict[str, Any]) -> str:
        # A subagent's tools act on its own session, which reaches no memory.
        is_aside = run.is_in_tool or (messages and (in_view or (run.saver and run.subgraph)))
        link: SessionLink = run.place(messages).link if is_aside else run.own()
        try:
            context = ToolContext(link.session, link._awaited, "", "")
            return str(tool.function(**tool.bind(arguments, context)))
        except (NotFoundError, ValueError) as error:  # the model's mistakes, which it is told
            raise ToolException(f"Error: {error}") from error

    async def call(way: Way, arguments: dict[str, Any]) -> Any:
        config = ensure_config()
        messages = state_messages(config)
        run = runs.run(config, messages)
        await run.settled(way)
        return await way.hop(lambda: work(run, messages, arguments))

    async def coroutine(**arguments: Any) -> Any:
        return await call(runs.awaiting, arguments)

    return StructuredTool(
        name=tool.name,
        description=tool.definition.description or "",
        args_schema=tool.definition.schema,
        func=lambda **arguments: run_sync(call(BLOCKING, arguments)),
        coroutine=coroutine,
        handle_tool_error=True,
        metadata={IDEMPOTENT: True},
    )
