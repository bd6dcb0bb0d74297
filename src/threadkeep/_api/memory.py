"""What is remembered across sessions."""

from typing import Any

from threadkeep._api import memory_anthropic
from threadkeep._api.memory_scope import Memory
from threadkeep._api.resources import Resources
from threadkeep._api.twins import Twin, awaited, awaited_as, natively
from threadkeep._errors import InputError
from threadkeep._memory.book import Scope


class Memories:
    _resources: Resources

    def memory(self, user: str | None = None, *, scope: str | None = None) -> Memory:
        """A user's memory, or a named one that several users share. It writes nothing."""
        name = user if scope is None else scope
        if name is None or (user is not None and scope is not None):
            raise InputError(
                "Name one scope: memory('mina') or memory(scope='team'). "
                "To search several, pass scopes=[…] to recall()."
            )
        return Memory(Scope(self._resources.memory, name, scope is not None), self._resources)


class AsyncMemory(Twin[Memory]):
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
    reject = awaited(Memory.reject)
    rollback = awaited(Memory.rollback)
    tools = awaited(Memory.tools)
    file_command = awaited(Memory.file_command)

    async def anthropic_tool(self) -> Any:
        """Anthropic's memory tool on this scope's files, for the async client's `tool_runner`."""
        return await self._hop(lambda: memory_anthropic.async_tool(self.file_command))


class AsyncMemories:
    """The same methods, awaited."""

    memory = awaited_as(Memories.memory, AsyncMemory)
