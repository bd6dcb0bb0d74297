"""threadkeep under Pydantic AI."""

from threadkeep.integrations._versions import require_framework

require_framework("pydantic-ai", "pydantic-ai-slim>=2.82,<3")

from threadkeep.integrations._pydantic_ai.capability import ThreadkeepCapability  # noqa: E402

__all__ = ["ThreadkeepCapability"]
