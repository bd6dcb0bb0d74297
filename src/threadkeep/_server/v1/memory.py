"""The user's memory or, with `?scope=`, a shared scope's."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Query

from threadkeep._api.memory_scope import Memory
from threadkeep._errors import InputError
from threadkeep._memory import forgetting
from threadkeep._memory.records import MemoryKind
from threadkeep._memory.views import Hit, Instructions, Learned, MemoryItem, Proposal
from threadkeep._server.routing import Arguments, Listed, Paged, Router, Time
from threadkeep._server.service import Call, Calling
from threadkeep._server.v1.sessions import Limit

router = Router("/v1/memory", "memory")

Shared = Annotated[str | None, Query(description="A shared scope, in place of the user's own.")]


class NewMemory(Arguments):
    text: str
    kind: MemoryKind = "fact"
    topic: str | None = None
    about: str | None = None
    at: Time | None = None
    ttl: float | None = None


class Recall(Arguments):
    query: str
    limit: int | None = None
    budget: int | None = None
    as_of: Time | None = None
    kinds: list[MemoryKind | Literal["message"]] | None = None
    sessions: list[str] | None = None
    since: Time | None = None
    until: Time | None = None
    scopes: list[str] | None = None


class Correction(Arguments):
    text: str


class Source(Arguments):
    session: str


class Said(Source):
    seq: int


class Lesson(Arguments):
    session: str | None = None


class Rollback(Arguments):
    version: int


@dataclass(frozen=True, slots=True)
class Forgotten:
    """How many memories went."""

    forgotten: int


@router.post("/items")
def remember(call: Calling, body: NewMemory, scope: Shared = None) -> MemoryItem:
    """Store a statement as the caller's word. The same text again adds no second memory."""
    call.require_may_state(body.kind)
    return call.memory(scope, write=True).remember(**body.given())


@router.post("/recall")
def recall(call: Calling, body: Recall, scope: Shared = None) -> Listed[Hit]:
    """Past messages and memories that bear on `query`, the best first."""
    call.require_readable(body.scopes or ())
    return Listed(call.memory(scope, write=False).recall(**body.given()))


@router.get("/items")
def items(
    call: Calling,
    kinds: Annotated[list[MemoryKind] | None, Query()] = None,
    as_of: str | None = None,
    all: bool = False,
    limit: Limit = 100,
    cursor: str | None = None,
    scope: Shared = None,
) -> Paged[MemoryItem]:
    """The current memories, or those that held `as_of` a time, the first stored first."""
    memory = call.memory(scope, write=False)
    found = memory.list(kinds=kinds, as_of=as_of, all=all, limit=limit, cursor=cursor)
    return Paged(found, found.cursor)


@router.get("/items/{id}")
def get(call: Calling, id: str, scope: Shared = None) -> MemoryItem:
    """One memory with its sources and history."""
    return call.memory(scope, write=False).get(id)


@router.patch("/items/{id}")
def correct(call: Calling, id: str, body: Correction, scope: Shared = None) -> MemoryItem:
    """Reword a memory. Its history keeps the old text."""
    return _holding(call, id, scope).correct(id, body.text)


@router.delete("/items/{id}")
def forget(call: Calling, id: str, scope: Shared = None) -> Forgotten:
    """Remove a memory with its history. It cannot be undone."""
    return Forgotten(call.memory(scope, write=True).forget(id))


@router.post("/items/{id}/retire")
def retire(call: Calling, id: str, scope: Shared = None) -> MemoryItem:
    """Mark a memory as no longer true."""
    return call.memory(scope, write=True).retire(id)


@router.post("/items/{id}/restore")
def restore(call: Calling, id: str, scope: Shared = None) -> MemoryItem:
    """Undo a retirement."""
    return _holding(call, id, scope).restore(id)


@router.post("/items/{id}/approve")
def approve(call: Calling, id: str, scope: Shared = None) -> MemoryItem:
    """Put a proposed procedure in force."""
    return _holding(call, id, scope).approve(id)


@router.post("/items/{id}/deny")
def deny(call: Calling, id: str, scope: Shared = None) -> MemoryItem:
    """Turn a proposed procedure down."""
    return call.memory(scope, write=True).deny(id)


@router.post("/forget_session")
def forget_session(call: Calling, body: Source) -> Forgotten:
    """Forget what was learned from a session, and stop recalling its messages so far."""
    return Forgotten(call.memory(write=True).forget_session(body.session))


@router.post("/forget")
def forget_message(call: Calling, body: Said) -> Forgotten:
    """Forget what was learned from one message, by a hit's `session` and `seq`."""
    memory = call.memory(write=True)
    log = memory._log(body.session)
    if body.seq not in forgetting.message_numbers(log):
        raise InputError("That entry is not a message. Give the `seq` of a hit.")
    return Forgotten(forgetting.forget_messages(memory._scope, log, [body.seq]))


@router.post("/forget_all")
def forget_all(call: Calling, scope: Shared = None) -> Forgotten:
    """Forget every memory, file and message so far. The sessions stay."""
    return Forgotten(call.memory(scope, write=True).forget_all())


@router.post("/learn")
def learn(call: Calling, body: Lesson | None = None) -> Learned:
    """Learn now from one session or from all the user's, with the server's model."""
    return call.memory(write=True).learn(**(body or Lesson()).given())


@router.get("/export")
def export(call: Calling, scope: Shared = None) -> dict[str, Any]:
    """Every memory with its history, the instructions' versions, and the files."""
    return call.memory(scope, write=False).export()


@router.get("/instructions")
def instructions(call: Calling, version: int | None = None, scope: Shared = None) -> Instructions:
    """The procedures in force now, or at an earlier version."""
    return call.memory(scope, write=False).instructions(version=version)


@router.get("/proposals")
def proposals(call: Calling, scope: Shared = None) -> Listed[Proposal]:
    """The learned procedures that await approval, each with its diff."""
    return Listed(call.memory(scope, write=False).proposals())


@router.post("/rollback")
def rollback(call: Calling, body: Rollback, scope: Shared = None) -> Instructions:
    """Make a new version of the instructions with an earlier one's procedures."""
    call.require_may_state("procedure")
    return call.memory(scope, write=True).rollback(body.version)


def _holding(call: Call, id: str, scope: str | None) -> Memory:
    """For a change that puts a memory's text in force."""
    memory = call.memory(scope, write=True)
    call.require_may_state(memory.get(id).kind)
    return memory
