"""threadkeep's own tools as LangChain's."""

from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException

import threadkeep as tk
from threadkeep import AsyncStore, NotFoundError, Store
from threadkeep.integrations._langgraph_rows.borrowed import require_text, run_sync
from threadkeep.integrations.adapter import SessionTool
from threadkeep.integrations.langgraph._bounds import ConfigKeys
from threadkeep.integrations.langgraph._middleware.conversation import steady
from threadkeep.integrations.langgraph._middleware.runs import (
    BLOCKING,
    NodeRun,
    NodeRuns,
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
    runs = NodeRuns(store, ConfigKeys(require_text(user_key, "user_key"), app_key, private_key))
    functions = tk.memory_tools(scopes=scopes, write=write, tool_output=tool_output)
    return [_wrap(runs, SessionTool(function), in_view=False) for function in functions]


def read_back(runs: NodeRuns) -> BaseTool:
    return _wrap(runs, SessionTool.read_result(runs.policy), in_view=True)


def messages_in(state: Any) -> list[Any]:
    if not isinstance(state, list):
        state = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", ())
    return steady(state or ())


def _wrap(runs: NodeRuns, tool: SessionTool, *, in_view: bool) -> BaseTool:
    """`in_view` is for a tool that reads the session which the request was built from."""

    def work(run: NodeRun, messages: Sequence[Any], arguments: dict[str, Any]) -> str:
        # A subagent's tools act on its own session, which reaches no memory.
        is_aside = run.is_in_tool or (messages and (in_view or (run.saver and run.subgraph)))
        link = run.place(messages).link if is_aside else run.own()
        try:
            return tool.call(link, arguments)
        except (NotFoundError, ValueError) as error:  # the model's mistakes, which it is told
            raise ToolException(f"Error: {error}") from error

    async def call(way: Way, arguments: dict[str, Any]) -> Any:
        config = ensure_config()
        messages = state_messages(config)
        run = runs.run(config, messages)
        await run.wait_for_checkpoint(way)
        return await way.offload(lambda: work(run, messages, arguments))

    async def coroutine(**arguments: Any) -> Any:
        return await call(runs.awaiting, arguments)

    return StructuredTool(
        name=tool.definition.name,
        description=tool.definition.description or "",
        args_schema=tool.definition.schema,
        func=lambda **arguments: run_sync(call(BLOCKING, arguments)),
        coroutine=coroutine,
        handle_tool_error=True,
        metadata={IDEMPOTENT: True},
    )
