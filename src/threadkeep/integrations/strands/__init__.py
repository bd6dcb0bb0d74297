"""threadkeep under Strands Agents."""

from threadkeep.integrations.adapter._versions import require_framework

require_framework("strands", "strands-agents>=1.70,<2")

from threadkeep.integrations.strands._manager import ThreadkeepSessionManager
from threadkeep.integrations.strands._memory import ThreadkeepMemoryStore

__all__ = ["ThreadkeepMemoryStore", "ThreadkeepSessionManager"]
