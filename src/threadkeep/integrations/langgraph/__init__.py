"""A checkpointer, a store, a node cache and a middleware for LangGraph and LangChain."""

# ruff: noqa: E402  # the version check has to come before the imports

from typing import TYPE_CHECKING, Any

from threadkeep.integrations.adapter import require_framework

require_framework(
    "langgraph", "langgraph>=1.3,<2", "langgraph-checkpoint>=4.4,<5", "langchain-core>=1.9,<2"
)

from threadkeep.integrations.langgraph._checkpointer.saver import ThreadkeepSaver
from threadkeep.integrations.langgraph._middleware.tools import memory_tools
from threadkeep.integrations.langgraph._store.cache import ThreadkeepCache
from threadkeep.integrations.langgraph._store.store import ThreadkeepStore

if TYPE_CHECKING:
    from threadkeep.integrations.langgraph._middleware.middleware import ThreadkeepMiddleware

__all__ = [
    "ThreadkeepCache",
    "ThreadkeepMiddleware",
    "ThreadkeepSaver",
    "ThreadkeepStore",
    "memory_tools",
]


def __getattr__(name: str) -> Any:
    """Only the middleware needs the langchain package, which many graphs do without."""
    if name != "ThreadkeepMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_framework("langgraph", "langchain>=1.7,<2")
    from threadkeep.integrations.langgraph._middleware.middleware import ThreadkeepMiddleware

    return ThreadkeepMiddleware
