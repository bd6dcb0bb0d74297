"""Reads the memories that mem0's `get_all()` returns."""

from collections.abc import Iterable, Iterator

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.registry import PLAIN
from threadkeep._transcripts.conversation import Conversation, Statement
from threadkeep._transcripts.readers.fields import USER_KEYS, first_of, read_name, time_of
from threadkeep._transcripts.source import Source

NAME = "mem0"

_BESIDE = ("id", "hash", "user_id", "userId", "agent_id", "categories")


def recognises(value: Json) -> bool:
    is_chat = value.keys() & {"messages", "content", "conversations", "history"}
    return type(value.get("memory")) is str and not is_chat and not value.keys().isdisjoint(_BESIDE)


def read(nodes: Iterable[Node], source: Source) -> Iterator[Conversation]:
    """Give each user's memories as a conversation with no messages."""
    owners: dict[tuple[str, str], Conversation] = {}
    for node in nodes:
        memory = node.value
        user, app = (read_name(first_of(node, keys)) for keys in (USER_KEYS, ["app_id"]))
        if not memory["memory"].strip() or memory.get("event") == "DELETE":
            source.skip("empty or deleted memories")
        elif not user and memory.get("agent_id"):
            source.skip("memories of an agent, and of no user")
        else:
            empty = Conversation(node, [], PLAIN, user=user or None, app=app or None)
            at = time_of(node, "updated_at", "updatedAt", "created_at", "createdAt")
            statement = Statement(memory["memory"], at, time_of(node, "expiration_date"))
            owners.setdefault((user, app), empty).memories.append(statement)
    yield from owners.values()
