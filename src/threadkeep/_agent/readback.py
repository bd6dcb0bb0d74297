"""The built-in tool that reads back what a request shortened."""

from collections.abc import Callable

from threadkeep._agent.tools import Tool, ToolContext, tool

READ_BACK = "read_result"
_LONGEST_PAGE = 12_000
# A character is seldom more than a token, so a page takes at most about this share of a request.
_PAGES_IN_A_BUDGET = 6


def read_back_tool(budget: Callable[[], int]) -> Tool:
    @tool(name=READ_BACK, idempotent=True)
    def read(context: ToolContext, handle: str, offset: int = 0) -> str:
        """Read a page of a tool result that was shortened, by its handle, such as tk:12.0."""
        text = context.session.read(handle)
        if not 0 <= offset <= len(text):
            raise ValueError(f"offset must be from 0 to {len(text)}.")
        page = max(min(budget() // _PAGES_IN_A_BUDGET, _LONGEST_PAGE), 1)
        end = min(offset + page, len(text))
        more = f"next offset {end}" if end < len(text) else "the end"
        return f"[Characters {offset} to {end} of {len(text)}; {more}.]\n{text[offset:end]}"

    return Tool(read)
