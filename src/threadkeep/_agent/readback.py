"""The built-in tool that reads back what a request shortened."""

from collections.abc import Callable

from threadkeep._agent.tools import ToolContext, tool
from threadkeep._agent.touches import Touches
from threadkeep._context.inputs import last_inputs
from threadkeep._context.policy import Policy
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._models.profile import default_budget

READ_BACK = "read_result"
_LONGEST_PAGE = 12_000  # characters
_PAGES_IN_A_BUDGET = 8
_HEADING_TOKENS = 40


def read_back_tool(policy: Policy) -> Callable[..., str]:
    count = policy.count_tokens or text_tokens

    @tool(name=READ_BACK, idempotent=True, touches=Touches())
    def read(context: ToolContext, handle: str, offset: int = 0) -> str:
        """Read a page of a tool result that was shortened, by its handle, such as tk:12.0."""
        text = context.session.read(handle)
        if not 0 <= offset <= len(text):
            raise ValueError(f"offset must be from 0 to {len(text)}.")
        # Small enough not to be offloaded in its turn.
        inputs = context.session._log.read(last_inputs)
        budget = inputs.budget if inputs else policy.budget or default_budget(None)
        room = budget // _PAGES_IN_A_BUDGET
        room = min(room, policy.offload_over or room)
        page = text[offset : offset + _LONGEST_PAGE]
        while len(page) > 1 and count(page) > max(room - _HEADING_TOKENS, room // 2):
            page = page[: len(page) * 4 // 5]
        end = offset + len(page)
        more = f"next offset {end}" if end < len(text) else "the end"
        return f"[Characters {offset} to {end} of {len(text)}; {more}.]\n{page}"

    return read
