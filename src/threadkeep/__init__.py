"""threadkeep: the state layer for LLM agents. Start with `threadkeep.open`."""

from threadkeep._api.history import Entry
from threadkeep._api.session import Session
from threadkeep._api.state import State
from threadkeep._api.store import Page, SessionInfo, Store, open
from threadkeep._context.explanation import Context, Explanation
from threadkeep._context.policy import Policy
from threadkeep._context.profile import ModelProfile, Prices
from threadkeep._errors import (
    BudgetError,
    ConflictError,
    CorruptionError,
    InputError,
    LeaseError,
    MissingExtraError,
    NotFoundError,
    OwnershipError,
    StorageError,
    ThreadkeepError,
    UnavailableError,
    VersionError,
)
from threadkeep._formats.convert import Loss, Messages
from threadkeep._formats.parts import Usage
from threadkeep._log.board import Note

__version__ = "0.1.0"

__all__ = [
    "BudgetError",
    "ConflictError",
    "Context",
    "CorruptionError",
    "Entry",
    "Explanation",
    "InputError",
    "LeaseError",
    "Loss",
    "Messages",
    "MissingExtraError",
    "ModelProfile",
    "NotFoundError",
    "Note",
    "OwnershipError",
    "Page",
    "Policy",
    "Prices",
    "Session",
    "SessionInfo",
    "State",
    "StorageError",
    "Store",
    "ThreadkeepError",
    "UnavailableError",
    "Usage",
    "VersionError",
    "open",
]
