"""threadkeep under Pydantic AI."""

from threadkeep.integrations.adapter import require_framework

require_framework("pydantic-ai", "pydantic-ai-slim>=2.82,<3")

from threadkeep.integrations.pydantic_ai._capability import ThreadkeepCapability  # noqa: E402

__all__ = ["ThreadkeepCapability"]
