"""A session's messages, entries, pins and notes."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Query, Request

from threadkeep import Entry, Loss, Note
from threadkeep._log.pins import Speaker
from threadkeep._providers.registry import FormatName
from threadkeep._server.http.encoding import PLAIN
from threadkeep._server.http.routing import (
    Arguments,
    Limit,
    Listed,
    Paged,
    Router,
    SessionRef,
    Time,
    Written,
    idempotency_key,
)
from threadkeep._server.service import Calling

router = Router("/v1/sessions/{session}", "messages")


class Append(Arguments):
    message: dict[str, Any] | list[Any]
    at: Time | None = None
    expect: int | None = None
    key: str | None = None
    format: FormatName | None = None
    incomplete: bool = False
    answers: str | None = None


class Replacement(Arguments):
    new: dict[str, Any] | list[Any] | str
    expect: int | None = None


class NewPin(Arguments):
    text: str


class NewNote(Arguments):
    kind: str
    text: str
    by: Speaker = "caller"
    reason: str | None = None
    sources: list[int | str] | None = None
    irreversible: bool = False


@dataclass(frozen=True, slots=True)
class History:
    """`lost` says what a conversion could not carry, and `head` will do for `expect`."""

    messages: list[dict[str, Any]] = field(metadata=PLAIN)
    lost: list[Loss]
    head: int


@router.post("/messages")
def append(call: Calling, request: Request, session: SessionRef, body: Append) -> Written:
    """Add a message, a provider's response, or a list of them, atomically.

    If the head is no longer `expect`, this is a 409. A repeat with the same key writes nothing.
    """
    found, key = call.session(session), idempotency_key(request, body.key)
    call.refuse_forgery(body.message, body.format)
    return Written(found.append(**body.given("key"), key=key))


@router.get("/messages")
def messages(
    call: Calling, session: SessionRef, format: FormatName | None = None, at: int | None = None
) -> History:
    """The whole history, with edits applied: as stored, or converted. `entries` gives pages."""
    found = call.session(session)
    head = found.head if at is None else at  # read first, so that it is never ahead of them
    history = found.messages(format, at=at)
    return History([*history], list(history.lost), head)


@router.get("/entries")
def entries(
    call: Calling,
    session: SessionRef,
    start: int = 1,
    limit: Limit = 100,
    cursor: Annotated[str | None, Query(pattern="^[0-9]{1,18}$")] = None,
) -> Paged[Entry]:
    """The log itself from entry `start` on, with times, usage and stop reasons."""
    found = call.session(session).entries(int(cursor) if cursor else start, limit=limit + 1)
    return Paged(found[:limit], str(found[limit].seq) if len(found) > limit else None)


@router.put("/entries/{seq}")
def replace(call: Calling, session: SessionRef, seq: int, body: Replacement) -> Written:
    """Put a new message, or a pin's or note's new text, in the place of an entry."""
    found = call.editable(session)
    if not isinstance(body.new, str):
        call.refuse_forgery(body.new)
    return Written(found.replace(seq, **body.given()))


@router.delete("/entries/{seq}")
def withdraw(call: Calling, session: SessionRef, seq: int, expect: int | None = None) -> Written:
    """Take a message, pin or note out of the history and later requests. The log keeps it."""
    return Written(call.editable(session).withdraw(seq, expect=expect))


@router.post("/pins")
def pin(call: Calling, session: SessionRef, body: NewPin) -> Written:
    """Keep a text verbatim in every later request. Pinning it again changes nothing."""
    return Written(call.editable(session).pin(body.text))


@router.get("/pins")
def pins(call: Calling, session: SessionRef, at: int | None = None) -> Listed[Note]:
    """The pins in force."""
    return Listed(call.session(session).pins(at=at))


@router.post("/notes")
def note(call: Calling, session: SessionRef, body: NewNote) -> Written:
    """Keep a decision, a step done or the like in view. A repeat changes nothing."""
    return Written(call.editable(session).note(**body.given()))


@router.get("/notes")
def notes(call: Calling, session: SessionRef, at: int | None = None) -> Listed[Note]:
    """The notes in force."""
    return Listed(call.session(session).notes(at=at))
