"""threadkeep under the OpenAI Agents SDK."""

from threadkeep.integrations.adapter import require_framework

require_framework("openai-agents", "openai-agents>=0.28,<1")

from threadkeep.integrations.openai_agents._session import ThreadkeepSession  # noqa: E402

__all__ = ["ThreadkeepSession"]
