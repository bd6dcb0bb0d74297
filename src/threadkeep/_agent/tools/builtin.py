"""The tools that threadkeep itself offers a model: memory, notes, and shortened results."""

import re
import sys
from collections.abc import Callable, Iterable
from typing import Literal

from threadkeep._agent.tools.functions import ToolContext, tool
from threadkeep._agent.tools.touches import Touches
from threadkeep._api.internals import log_of, resources_of
from threadkeep._api.sessions.originals import namesake, read_original, select
from threadkeep._api.sessions.session import Session
from threadkeep._context.inputs import last_inputs
from threadkeep._context.policy import Policy
from threadkeep._context.tokens.counter import TokenCounter
from threadkeep._memory.store.repository import Scope, shared_names
from threadkeep._memory.tools import Toolbox
from threadkeep._models.profile import default_budget
from threadkeep._plain import require_flag
from threadkeep._providers.parts import Result, Text
from threadkeep._providers.registry import PLAIN

READ_BACK = "read_result"
_LONGEST_PAGE = 12_000  # characters
_PAGES_IN_A_BUDGET = 8
_SHORTEST_PAGE = 100
_FILLED = 0.9  # of a page's room, since reported usage may raise the estimate
_LINES = re.compile(r"(\d{1,12}) ?([-:,] ?(\d{1,12})?)?")

NoteKind = Literal[
    "decision",
    "constraint",
    "step",
    "observation",
    "hypothesis",
    "rejected hypothesis",
    "question",
    "verbatim",
    "next action",
]


def memory_tools(
    *, scopes: Iterable[str] = (), write: bool = True, tool_output: bool = False
) -> list[Callable[..., str]]:
    """search_memory, search_history, remember and forget_memory, on each run's own user.

    `scopes` names shared scopes to search as well. With `write=False` there are only the searches.
    With `tool_output`, search_memory also finds other sessions' tool calls and output.
    """
    names = shared_names(scopes)
    require_flag(tool_output, "tool_output")

    def box(context: ToolContext) -> Toolbox:
        session = context.session
        services = resources_of(session).memory
        own = None if session.user is None else Scope.of(services, log_of(session).meta)
        shared = [Scope(services, name, True) for name in names]
        return Toolbox(services, own, shared, log_of(session), tool_output)

    def search_memory(context: ToolContext, query: str, limit: int = 8) -> str:
        return box(context).search_memory(query, limit)

    def search_history(context: ToolContext, query: str, limit: int = 8) -> str:
        return box(context).search_history(query, limit)

    def remember(context: ToolContext, text: str, quote: str = "", topic: str = "") -> str:
        return box(context).remember(text, quote, topic)

    def forget_memory(context: ToolContext, id: str, quote: str = "") -> str:
        return box(context).forget_memory(id, quote)

    functions: list[Callable[..., str]] = [search_memory, search_history]
    functions += [remember, forget_memory] if write else []
    for function in functions:
        function.__doc__ = getattr(Toolbox, function.__name__).__doc__
    return [tool(function, idempotent=True, touches=Touches()) for function in functions]


def read_back_tool(policy: Policy) -> Callable[..., str]:
    @tool(name=READ_BACK, idempotent=True, touches=Touches())
    def read(
        context: ToolContext, handle: str, offset: int = 0, search: str = "", lines: str = ""
    ) -> str:
        """Read a shortened tool result by its handle (tk:12.0) or citation (name#12).

        `search` lists the lines that hold a text. `lines` is a range, such as 10-40.
        """
        return read_page(context.session, policy, handle, offset, search, lines)

    return read


def read_page(
    session: Session, policy: Policy, handle: str, offset: int, search: str, lines: str
) -> str:
    """Answer a call to the tool that reads a shortened result."""
    log = log_of(session)
    whole = read_original(log, handle)
    text = select(whole, search or None, _line_range(lines))
    other = namesake(log, handle, whole)
    aside = f" For the earlier session's {handle}, read {other}." if other else ""
    if search and not text:
        return f"[No line holds {search!r:.80}. It is plain text, not a pattern.{aside}]"
    if not 0 <= offset <= len(text):
        raise ValueError(f"offset must be from 0 to {len(text)}.")
    # Small enough not to be offloaded in its turn.
    inputs = log.read(last_inputs)
    budget = inputs.budget if inputs else policy.budget or default_budget(None)
    room = budget // _PAGES_IN_A_BUDGET
    room = min(room, policy.offload_over or room)
    format, model = (inputs.format, inputs.model) if inputs else (PLAIN, None)
    counter, page = TokenCounter(format, policy.count_tokens, model), _LONGEST_PAGE
    while True:
        end = min(offset + page, len(text))
        more = f"next offset {end}" if end < len(text) else "the end"
        heading = f"[Characters {offset} to {end} of {len(text)}; {more}.{aside}]\n"
        sent = heading + text[offset:end]
        if page <= _SHORTEST_PAGE or counter.part(Result("", [Text(sent)])) <= room * _FILLED:
            return sent
        page = (end - offset) * 4 // 5


def _line_range(given: str) -> tuple[int, int] | None:
    if not given.strip():
        return None
    if not (match := _LINES.fullmatch(given.strip())):
        raise ValueError("lines must be a number or a range, such as 10-40.")
    return int(match[1]), int(match[3] or (sys.maxsize if match[2] else match[1]))


@tool(idempotent=True, touches=Touches())
def take_note(
    context: ToolContext,
    kind: NoteKind,
    text: str,
    reason: str | None = None,
    sources: list[str] | None = None,
    irreversible: bool = False,
) -> str:
    """Keep a note for whoever continues this task. It stays in view when older turns are dropped.

    Args:
        kind: "step" is work that is done. "verbatim" is text whose exact wording matters.
        text: One statement that can be understood alone.
        reason: Why it was decided, or the evidence against a hypothesis.
        sources: Paths such as src/app.py:10-20, URLs, or handles such as tk:12.0.
        irreversible: True for a decision that cannot be taken back.
    """
    # In the assistant's name whatever it says, so that it can never become a pin.
    context.session.note(
        kind,
        text,
        by="assistant",
        reason=reason if reason and reason.strip() else None,
        sources=sources or (),
        irreversible=irreversible,
    )
    return "Noted."
