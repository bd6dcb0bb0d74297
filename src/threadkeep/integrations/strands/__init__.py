"""threadkeep under Strands Agents."""

from threadkeep.integrations.adapter import require_framework

require_framework("strands", "strands-agents>=1.70,<2")

from threadkeep.integrations.strands._manager import ThreadkeepSessionManager  # noqa: E402
from threadkeep.integrations.strands._memory import ThreadkeepMemoryStore  # noqa: E402

__all__ = ["ThreadkeepMemoryStore", "ThreadkeepSessionManager"]
