"""threadkeep under LangGraph."""

from threadkeep.integrations._versions import require_framework

require_framework(
    "langgraph", "langgraph>=1.3,<2", "langgraph-checkpoint>=4.4,<5", "langchain-core>=1.9,<2"
)

from threadkeep.integrations.langgraph._saver import ThreadkeepSaver  # noqa: E402

__all__ = ["ThreadkeepSaver"]
