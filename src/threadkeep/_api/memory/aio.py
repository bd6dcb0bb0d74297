"""A memory's methods, awaited."""

from typing import Any

from threadkeep._api.async_wrappers import AsyncWrapper, awaited, natively
from threadkeep._api.memory.memory import Memory
from threadkeep._providers.anthropic import memory_tool


class AsyncMemory(AsyncWrapper[Memory]):
    """A Memory, awaited."""

    def __repr__(self) -> str:
        return repr(self._sync)

    remember = awaited(Memory.remember)
    recall = awaited(Memory.recall)
    list = awaited(Memory.list)
    get = awaited(Memory.get)
    correct = awaited(Memory.correct)
    retire = awaited(Memory.retire)
    restore = awaited(Memory.restore)
    forget = awaited(Memory.forget)
    forget_session = awaited(Memory.forget_session)
    forget_all = awaited(Memory.forget_all)
    export = awaited(Memory.export)
    reindex = awaited(Memory.reindex)
    learn = natively(Memory._learn, Memory.learn)
    instructions = awaited(Memory.instructions)
    proposals = awaited(Memory.proposals)
    approve = awaited(Memory.approve)
    deny = awaited(Memory.deny)
    rollback = awaited(Memory.rollback)
    tools = awaited(Memory.tools)
    restore_file = awaited(Memory.restore_file)
    file_command = awaited(Memory.file_command)

    async def anthropic_tool(self) -> Any:
        """Anthropic's memory tool on this scope's files, for the async client's `tool_runner`."""
        return await self._in_executor(lambda: memory_tool.async_tool(self.file_command))
