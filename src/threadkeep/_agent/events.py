"""What an agent tells its caller: events as it works, and a reply at the end."""

from dataclasses import dataclass, field
from typing import Any, Literal

from threadkeep._api.sessions.approvals import Pending
from threadkeep._providers.parts import Usage

Ending = Literal[
    "finished",
    "pending",
    "cut_off",
    "refused",
    "overflowed",
    "step_limit",
    "cost_limit",
    "token_limit",
]


@dataclass(frozen=True, slots=True)
class Reply:
    """How a run ended. `usage` and `cost` cover this run with its subagents; `steps`, without."""

    text: str
    """The model's last words in this turn. Empty if it has said nothing yet."""
    stop: Ending
    """After "pending", "step_limit" or "cost_limit", resume() goes on."""
    pending: list[Pending]
    """Every call in the session that waits for a person, earlier turns' and subagents' too."""
    usage: Usage
    cost: float | None
    """US dollars, or None for a model with no known prices."""
    steps: int

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that happened in a streamed run.

    "text" and "thinking" carry the next piece in `text`. "tool_call" and "tool_result" name a
    call. "retry" says to discard the pieces of the current reply, and why. "subagent" names a
    call, and carries an event of the subagent that works on it in `inner`. "done" comes last.
    """

    kind: Literal["text", "thinking", "tool_call", "tool_result", "retry", "subagent", "done"]
    text: str = ""
    name: str = ""
    call_id: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    is_error: bool = False
    reply: Reply | None = None
    inner: "Event | None" = None
