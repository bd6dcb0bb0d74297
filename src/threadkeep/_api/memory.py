"""What is remembered across sessions."""

from threadkeep._api.memory_scope import Memory
from threadkeep._api.resources import Resources
from threadkeep._api.twins import Twin, awaited, awaited_as
from threadkeep._errors import InputError
from threadkeep._memory.book import Scope


class Memories:
    _resources: Resources

    def memory(self, user: str | None = None, *, shared: str | None = None) -> Memory:
        """A user's memory, or a named one that several users share. It writes nothing."""
        name = user if shared is None else shared
        if name is None or (user is not None and shared is not None):
            raise InputError(
                "Name one scope: memory('mina') or memory(shared='team'). "
                "To search several, pass shared=[…] to recall()."
            )
        return Memory(Scope(self._resources.memory, name, shared is not None), self._resources)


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


class AsyncMemories:
    """The same methods, awaited."""

    memory = awaited_as(Memories.memory, AsyncMemory)
