"""A tool with which an agent keeps typed notes as it works, for a handover to carry."""

from typing import Literal

from threadkeep._agent.tools import ToolContext, tool
from threadkeep._agent.touches import Touches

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
