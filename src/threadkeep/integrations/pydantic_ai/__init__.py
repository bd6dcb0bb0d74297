"""threadkeep under Pydantic AI."""

from threadkeep.integrations.adapter._versions import require_framework

require_framework("pydantic-ai", "pydantic-ai-slim>=2.82,<3")

from threadkeep.integrations.pydantic_ai._capability import ThreadkeepCapability

__all__ = ["ThreadkeepCapability"]
