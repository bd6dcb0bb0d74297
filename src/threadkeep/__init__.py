"""threadkeep: the state layer for LLM agents. Start with `threadkeep.open`."""

import importlib as _importlib
import typing as _typing

__version__ = "0.1.0"

# Each name is imported on first use, so that a short process pays only for what it calls.
_NAMES_BY_MODULE = {
    "_agent.agent": ["Agent", "subagent"],
    "_agent.events": ["Event", "Reply"],
    "_agent.tools.builtin": ["memory_tools", "take_note"],
    "_agent.tools.functions": ["ToolContext", "tool"],
    "_agent.tools.touches": ["Touches"],
    "_api.aio": [
        "AsyncLease",
        "AsyncMemory",
        "AsyncSession",
        "AsyncState",
        "AsyncStore",
        "open_async",
    ],
    "_api.sessions.approvals": ["Pending"],
    "_api.sessions.folds": ["Fold"],
    "_api.sessions.history": ["Entry"],
    "_api.sessions.lease": ["Lease"],
    "_api.memory.memory": ["Memory"],
    "_api.page": ["Page"],
    "_api.jobs": ["JobInfo"],
    "_api.sessions.session": ["Session"],
    "_api.sessions.spending": ["ModelCall", "Spending"],
    "_api.sessions.state": ["State"],
    "_api.text_search": ["SessionMatch"],
    "_api.usage": ["UsageRow"],
    "_api.store": ["Store", "open"],
    "_api.sessions.info": ["SessionDetails", "SessionInfo"],
    "_admin.tokens": ["IssuedToken", "TokenInfo"],
    "_context.explain": ["Context", "Explanation"],
    "_context.policy": ["Policy"],
    "_models.profile": ["ModelProfile", "Prices"],
    "_providers.reduction": ["ProviderReduction"],
    "_errors": [
        "BudgetError",
        "ConflictError",
        "ContextOverflowError",
        "CorruptionError",
        "InputError",
        "LeaseError",
        "MissingExtraError",
        "ModelError",
        "NotFoundError",
        "OwnershipError",
        "PermissionsError",
        "ResumeError",
        "StorageError",
        "SummaryError",
        "ThreadkeepError",
        "UnavailableError",
        "VersionError",
    ],
    "_messages.convert": ["Loss", "Messages"],
    "_providers.parts": ["Usage"],
    "_handover.schema.packet": ["Packet"],
    "_handover.schema.parts": ["Condition"],
    "_log.permissions": ["Permissions"],
    "_handover.build.tally": ["Reading"],
    "_handover.resume.verification": ["Verification"],
    "_log.pins": ["Citation", "Note"],
    "_log.summaries": ["Claim"],
    "_memory.extraction.settings": ["Candidate", "Learning", "Utterance"],
    "_memory.store.views": [
        "Forgotten",
        "Hit",
        "Instructions",
        "Learned",
        "MemoryChange",
        "MemoryItem",
        "MemorySource",
        "MemoryVersion",
        "Proposal",
    ],
    "_models.model": ["Model"],
    "_transcripts.exporter": ["ExportedSession"],
    "_transcripts.importer": ["Imported"],
    "_transcripts.transcript": ["Transcript", "TranscriptFile", "Transcripts", "read_transcripts"],
    "_privacy.filter": ["Filter"],
    "_admin.reports": [
        "CheckReport",
        "CopyReport",
        "DeleteReport",
        "EraseReport",
        "Problem",
        "PruneReport",
        "Retention",
        "Stats",
        "TablesReport",
    ],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if _typing.TYPE_CHECKING:
    from threadkeep._admin.reports import CheckReport as CheckReport
    from threadkeep._admin.reports import CopyReport as CopyReport
    from threadkeep._admin.reports import DeleteReport as DeleteReport
    from threadkeep._admin.reports import EraseReport as EraseReport
    from threadkeep._admin.reports import Problem as Problem
    from threadkeep._admin.reports import PruneReport as PruneReport
    from threadkeep._admin.reports import Retention as Retention
    from threadkeep._admin.reports import Stats as Stats
    from threadkeep._admin.reports import TablesReport as TablesReport
    from threadkeep._admin.tokens import IssuedToken as IssuedToken
    from threadkeep._admin.tokens import TokenInfo as TokenInfo
    from threadkeep._agent.agent import Agent as Agent
    from threadkeep._agent.agent import subagent as subagent
    from threadkeep._agent.events import Event as Event
    from threadkeep._agent.events import Reply as Reply
    from threadkeep._agent.tools.builtin import memory_tools as memory_tools
    from threadkeep._agent.tools.builtin import take_note as take_note
    from threadkeep._agent.tools.functions import ToolContext as ToolContext
    from threadkeep._agent.tools.functions import tool as tool
    from threadkeep._agent.tools.touches import Touches as Touches
    from threadkeep._api.aio import AsyncLease as AsyncLease
    from threadkeep._api.aio import AsyncMemory as AsyncMemory
    from threadkeep._api.aio import AsyncSession as AsyncSession
    from threadkeep._api.aio import AsyncState as AsyncState
    from threadkeep._api.aio import AsyncStore as AsyncStore
    from threadkeep._api.aio import open_async as open_async
    from threadkeep._api.jobs import JobInfo as JobInfo
    from threadkeep._api.memory.memory import Memory as Memory
    from threadkeep._api.page import Page as Page
    from threadkeep._api.sessions.approvals import Pending as Pending
    from threadkeep._api.sessions.folds import Fold as Fold
    from threadkeep._api.sessions.history import Entry as Entry
    from threadkeep._api.sessions.info import SessionDetails as SessionDetails
    from threadkeep._api.sessions.info import SessionInfo as SessionInfo
    from threadkeep._api.sessions.lease import Lease as Lease
    from threadkeep._api.sessions.session import Session as Session
    from threadkeep._api.sessions.spending import ModelCall as ModelCall
    from threadkeep._api.sessions.spending import Spending as Spending
    from threadkeep._api.sessions.state import State as State
    from threadkeep._api.store import Store as Store
    from threadkeep._api.store import open as open
    from threadkeep._api.text_search import SessionMatch as SessionMatch
    from threadkeep._api.usage import UsageRow as UsageRow
    from threadkeep._context.explain import Context as Context
    from threadkeep._context.explain import Explanation as Explanation
    from threadkeep._context.policy import Policy as Policy
    from threadkeep._errors import BudgetError as BudgetError
    from threadkeep._errors import ConflictError as ConflictError
    from threadkeep._errors import ContextOverflowError as ContextOverflowError
    from threadkeep._errors import CorruptionError as CorruptionError
    from threadkeep._errors import InputError as InputError
    from threadkeep._errors import LeaseError as LeaseError
    from threadkeep._errors import MissingExtraError as MissingExtraError
    from threadkeep._errors import ModelError as ModelError
    from threadkeep._errors import NotFoundError as NotFoundError
    from threadkeep._errors import OwnershipError as OwnershipError
    from threadkeep._errors import PermissionsError as PermissionsError
    from threadkeep._errors import ResumeError as ResumeError
    from threadkeep._errors import StorageError as StorageError
    from threadkeep._errors import SummaryError as SummaryError
    from threadkeep._errors import ThreadkeepError as ThreadkeepError
    from threadkeep._errors import UnavailableError as UnavailableError
    from threadkeep._errors import VersionError as VersionError
    from threadkeep._handover.build.tally import Reading as Reading
    from threadkeep._handover.resume.verification import Verification as Verification
    from threadkeep._handover.schema.packet import Packet as Packet
    from threadkeep._handover.schema.parts import Condition as Condition
    from threadkeep._log.permissions import Permissions as Permissions
    from threadkeep._log.pins import Citation as Citation
    from threadkeep._log.pins import Note as Note
    from threadkeep._log.summaries import Claim as Claim
    from threadkeep._memory.extraction.settings import Candidate as Candidate
    from threadkeep._memory.extraction.settings import Learning as Learning
    from threadkeep._memory.extraction.settings import Utterance as Utterance
    from threadkeep._memory.store.views import Forgotten as Forgotten
    from threadkeep._memory.store.views import Hit as Hit
    from threadkeep._memory.store.views import Instructions as Instructions
    from threadkeep._memory.store.views import Learned as Learned
    from threadkeep._memory.store.views import MemoryChange as MemoryChange
    from threadkeep._memory.store.views import MemoryItem as MemoryItem
    from threadkeep._memory.store.views import MemorySource as MemorySource
    from threadkeep._memory.store.views import MemoryVersion as MemoryVersion
    from threadkeep._memory.store.views import Proposal as Proposal
    from threadkeep._messages.convert import Loss as Loss
    from threadkeep._messages.convert import Messages as Messages
    from threadkeep._models.model import Model as Model
    from threadkeep._models.profile import ModelProfile as ModelProfile
    from threadkeep._models.profile import Prices as Prices
    from threadkeep._privacy.filter import Filter as Filter
    from threadkeep._providers.parts import Usage as Usage
    from threadkeep._providers.reduction import ProviderReduction as ProviderReduction
    from threadkeep._transcripts.exporter import ExportedSession as ExportedSession
    from threadkeep._transcripts.importer import Imported as Imported
    from threadkeep._transcripts.transcript import Transcript as Transcript
    from threadkeep._transcripts.transcript import TranscriptFile as TranscriptFile
    from threadkeep._transcripts.transcript import Transcripts as Transcripts
    from threadkeep._transcripts.transcript import read_transcripts as read_transcripts
else:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'threadkeep' has no attribute {name!r}")
        value = getattr(_importlib.import_module(f"threadkeep.{_MODULE_OF[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
