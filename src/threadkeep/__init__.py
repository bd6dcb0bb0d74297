"""threadkeep: the state layer for LLM agents. Start with `threadkeep.open`."""

from threadkeep._agent.agent import Agent
from threadkeep._agent.events import Event, Reply
from threadkeep._agent.memory_tools import memory_tools
from threadkeep._agent.notes import take_note
from threadkeep._agent.subagents import subagent
from threadkeep._agent.tools import ToolContext, tool
from threadkeep._agent.touches import Touches
from threadkeep._api.aio import AsyncLease, AsyncSession, AsyncState, AsyncStore, open_async
from threadkeep._api.approvals import Pending
from threadkeep._api.folds import Fold
from threadkeep._api.history import Entry
from threadkeep._api.lease import Lease
from threadkeep._api.memory import AsyncMemory
from threadkeep._api.memory_scope import Memory
from threadkeep._api.queue import JobInfo
from threadkeep._api.session import Session
from threadkeep._api.spending import ModelCall, Spending
from threadkeep._api.state import State
from threadkeep._api.store import Page, SessionInfo, Store, open
from threadkeep._context.explanation import Context, Explanation
from threadkeep._context.policy import Policy
from threadkeep._context.profile import ModelProfile, Prices
from threadkeep._context.provider import ProviderReduction
from threadkeep._errors import (
    BudgetError,
    ConflictError,
    ContextOverflowError,
    CorruptionError,
    InputError,
    LeaseError,
    MissingExtraError,
    ModelError,
    NotFoundError,
    OwnershipError,
    PermissionsError,
    ResumeError,
    StorageError,
    SummaryError,
    ThreadkeepError,
    UnavailableError,
    VersionError,
)
from threadkeep._formats.convert import Loss, Messages
from threadkeep._formats.parts import Usage
from threadkeep._handover.packet import Condition, Packet
from threadkeep._handover.permissions import Permissions
from threadkeep._handover.statistics import Reading
from threadkeep._handover.verifying import Verification
from threadkeep._log.board import Citation, Note
from threadkeep._log.folds import Claim
from threadkeep._memory.settings import Candidate, Learning, Utterance
from threadkeep._memory.views import (
    Hit,
    Instructions,
    Learned,
    MemoryChange,
    MemoryItem,
    MemorySource,
    MemoryVersion,
    Proposal,
)
from threadkeep._models.model import Model
from threadkeep._privacy.filter import Filter
from threadkeep._upkeep.reports import (
    CheckReport,
    CopyReport,
    DeleteReport,
    EraseReport,
    Problem,
    PruneReport,
    Retention,
    Stats,
)

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "AsyncLease",
    "AsyncMemory",
    "AsyncSession",
    "AsyncState",
    "AsyncStore",
    "BudgetError",
    "Candidate",
    "CheckReport",
    "Citation",
    "Claim",
    "Condition",
    "ConflictError",
    "Context",
    "ContextOverflowError",
    "CopyReport",
    "CorruptionError",
    "DeleteReport",
    "Entry",
    "EraseReport",
    "Event",
    "Explanation",
    "Filter",
    "Fold",
    "Hit",
    "InputError",
    "Instructions",
    "JobInfo",
    "Learned",
    "Learning",
    "Lease",
    "LeaseError",
    "Loss",
    "Memory",
    "MemoryChange",
    "MemoryItem",
    "MemorySource",
    "MemoryVersion",
    "Messages",
    "MissingExtraError",
    "Model",
    "ModelCall",
    "ModelError",
    "ModelProfile",
    "NotFoundError",
    "Note",
    "OwnershipError",
    "Packet",
    "Page",
    "Pending",
    "Permissions",
    "PermissionsError",
    "Policy",
    "Prices",
    "Problem",
    "Proposal",
    "ProviderReduction",
    "PruneReport",
    "Reading",
    "Reply",
    "ResumeError",
    "Retention",
    "Session",
    "SessionInfo",
    "Spending",
    "State",
    "Stats",
    "StorageError",
    "Store",
    "SummaryError",
    "ThreadkeepError",
    "ToolContext",
    "Touches",
    "UnavailableError",
    "Usage",
    "Utterance",
    "Verification",
    "VersionError",
    "memory_tools",
    "open",
    "open_async",
    "subagent",
    "take_note",
    "tool",
]
