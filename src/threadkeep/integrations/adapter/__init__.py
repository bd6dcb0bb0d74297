"""The interface on which an adapter for an agent framework is built. Start with `SessionLink`.

`messages` holds the message model that translations need.
"""

from threadkeep.integrations.adapter._callers import Caller, calling, current_caller, link_subagent
from threadkeep.integrations.adapter._collector import building
from threadkeep.integrations.adapter._guard import CallStatus, GuardedCall, Skip
from threadkeep.integrations.adapter._history import StoredMessage
from threadkeep.integrations.adapter._link import SessionLink, SessionTool
from threadkeep.integrations.adapter._rows import (
    MessageEntry,
    MessageWrite,
    SessionRow,
    SessionRows,
    SessionSnapshot,
)
from threadkeep.integrations.adapter._stores import RecentSessions, StoreLink
from threadkeep.integrations.adapter._translation import BuiltRequest
from threadkeep.integrations.adapter._user_rows import UserRow, UserRows
from threadkeep.integrations.adapter._versions import require_framework
from threadkeep.integrations.adapter._writer import TurnWriter

__all__ = [
    "BuiltRequest",
    "CallStatus",
    "Caller",
    "GuardedCall",
    "MessageEntry",
    "MessageWrite",
    "RecentSessions",
    "SessionLink",
    "SessionRow",
    "SessionRows",
    "SessionSnapshot",
    "SessionTool",
    "Skip",
    "StoreLink",
    "StoredMessage",
    "TurnWriter",
    "UserRow",
    "UserRows",
    "building",
    "calling",
    "current_caller",
    "link_subagent",
    "require_framework",
]
