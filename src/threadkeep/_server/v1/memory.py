"""The user's memory, within the app that `?app=` names, or with `?scope=` a shared scope's."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Query

from threadkeep import Forgotten as Report
from threadkeep import (
    Hit,
    Instructions,
    Learned,
    Memory,
    MemoryItem,
    NotFoundError,
    Proposal,
)
from threadkeep._memory.store.records import MemoryKind
from threadkeep._server import visibility
from threadkeep._server.http.routing import App, Arguments, Limit, Listed, Paged, Router, Time
from threadkeep._server.service import Call, Calling
from threadkeep._server.sessions import reference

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
    tool_output: bool = False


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
    """How many memories went, their ids, and how many messages are no longer recalled."""

    forgotten: int
    ids: list[str]
    messages: int

    @classmethod
    def of(cls, report: Report) -> "Forgotten":
        return cls(int(report), [item.id for item in report.memories], len(report.messages))


@router.post("/items")
def remember(call: Calling, body: NewMemory, scope: Shared = None, app: App = None) -> MemoryItem:
    """Store a statement as the word of the token's holder. A repeat adds no second memory."""
    call.require_may_state(body.kind)
    return call.memory(scope, app, write=True).remember(**body.given(), by=call.author)


@router.post("/recall")
def recall(call: Calling, body: Recall, scope: Shared = None, app: App = None) -> Listed[Hit]:
    """Past messages and memories that bear on `query`, the best first."""
    call.require_readable(body.scopes or (), body.tool_output)
    return Listed(call.memory(scope, app, write=False).recall(**body.given()))


@router.get("/items")
def items(
    call: Calling,
    kinds: Annotated[list[MemoryKind] | None, Query()] = None,
    as_of: str | None = None,
    all: bool = False,
    limit: Limit = 100,
    cursor: str | None = None,
    scope: Shared = None,
    app: App = None,
) -> Paged[MemoryItem]:
    """The current memories, or those that held `as_of` a time, the first stored first."""
    memory = call.memory(scope, app, write=False)
    fetch = partial(memory.list, kinds=kinds, as_of=as_of, all=all)
    found = visibility.page_of(fetch, call.may_read, limit, cursor)
    return Paged(found, found.cursor)


@router.get("/items/{id}")
def get(call: Calling, id: str, scope: Shared = None, app: App = None) -> MemoryItem:
    """One memory with its sources and history."""
    return _readable(call, call.memory(scope, app, write=False), id)


@router.patch("/items/{id}")
def correct(
    call: Calling, id: str, body: Correction, scope: Shared = None, app: App = None
) -> MemoryItem:
    """Reword a memory, as the word of the token's holder. Its history keeps the old text."""
    return _holding(call, id, scope, app).correct(id, body.text, by=call.author)


@router.delete("/items/{id}")
def forget(
    call: Calling, id: str, scope: Shared = None, app: App = None, dry_run: bool = False
) -> Forgotten:
    """Remove a memory with its history, and those that tell of it. It cannot be undone."""
    return Forgotten.of(_changing(call, id, scope, app).forget(id, dry_run=dry_run))


@router.post("/items/{id}/retire")
def retire(call: Calling, id: str, scope: Shared = None, app: App = None) -> MemoryItem:
    """Mark a memory as no longer true."""
    return _changing(call, id, scope, app).retire(id)


@router.post("/items/{id}/restore")
def restore(call: Calling, id: str, scope: Shared = None, app: App = None) -> MemoryItem:
    """Undo a retirement."""
    return _holding(call, id, scope, app).restore(id)


@router.post("/items/{id}/approve")
def approve(call: Calling, id: str, scope: Shared = None, app: App = None) -> MemoryItem:
    """Put a proposed procedure in force."""
    return _holding(call, id, scope, app).approve(id)


@router.post("/items/{id}/deny")
def deny(call: Calling, id: str, scope: Shared = None, app: App = None) -> MemoryItem:
    """Turn a proposed procedure down."""
    return _changing(call, id, scope, app).deny(id)


@router.post("/forget_session")
def forget_session(call: Calling, body: Source, app: App = None) -> Forgotten:
    """Forget what was learned from a session, and stop recalling its messages so far."""
    return Forgotten.of(_reading(call, body.session, app).forget_session(body.session))


@router.post("/forget")
def forget_message(call: Calling, body: Said, app: App = None) -> Forgotten:
    """Forget what was learned from one message, by a hit's `session` and `seq`."""
    return Forgotten.of(
        _reading(call, body.session, app).forget_session(body.session, seq=body.seq)
    )


@router.post("/forget_all")
def forget_all(call: Calling, scope: Shared = None, app: App = None) -> Forgotten:
    """Forget every memory, file and message so far. The sessions stay."""
    return Forgotten.of(call.memory(scope, app, write=True).forget_all())


@router.post("/learn")
def learn(call: Calling, body: Lesson | None = None, app: App = None) -> Learned:
    """Learn now from one session or from all the user's, with the server's model."""
    session = body.session if body else None
    learned = _reading(call, session, app).learn(session)
    if call.caller.is_service:
        return learned
    # A refusal quotes what was proposed, which may come from a tool.
    changes = tuple(one for one in learned.changes if call.may_read(one.item))
    forgotten = tuple(filter(call.may_read, learned.forgotten))
    return replace(learned, changes=changes, refused=(), forgotten=forgotten, hidden=())


@router.get("/export")
def export(call: Calling, scope: Shared = None, app: App = None) -> dict[str, Any]:
    """Every memory with its history, the instructions' versions, and the files."""
    exported = call.memory(scope, app, write=False).export()
    return exported if call.caller.is_service else visibility.memory_export(exported)


@router.get("/instructions")
def instructions(
    call: Calling, version: int | None = None, scope: Shared = None, app: App = None
) -> Instructions:
    """The procedures in force now, or at an earlier version."""
    return call.memory(scope, app, write=False).instructions(version=version)


@router.get("/proposals")
def proposals(call: Calling, scope: Shared = None, app: App = None) -> Listed[Proposal]:
    """The learned procedures that await approval, each with its diff."""
    found = call.memory(scope, app, write=False).proposals()
    return Listed([one for one in found if call.may_read(one.item)])


@router.post("/rollback")
def rollback(call: Calling, body: Rollback, scope: Shared = None, app: App = None) -> Instructions:
    """Make a new version of the instructions with an earlier one's procedures."""
    call.require_may_state("procedure")
    return call.memory(scope, app, write=True).rollback(body.version)


def _readable(call: Call, memory: Memory, id: str) -> MemoryItem:
    """Get a memory. One that is not the caller's to read counts as missing."""
    with suppress(NotFoundError):
        if call.may_read(item := memory.get(id)):
            return item
    raise NotFoundError(f"There is no memory {id!r:.60}. GET /v1/memory/items lists them.")


def _reading(call: Call, session: str | None, app: str | None) -> Memory:
    """Open the user's own memory, for work on a session that the caller may open."""
    memory = call.memory(None, app, write=True)
    if session is not None:
        call.session(reference(session))
    return memory


def _changing(call: Call, id: str, scope: str | None, app: str | None) -> Memory:
    memory = call.memory(scope, app, write=True)
    if not call.caller.is_service:
        _readable(call, memory, id)
    return memory


def _holding(call: Call, id: str, scope: str | None, app: str | None) -> Memory:
    """Open the memory for a change that puts the text of `id` in force."""
    memory = call.memory(scope, app, write=True)
    call.require_may_state(_readable(call, memory, id).kind)
    return memory
