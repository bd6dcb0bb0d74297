"""What each kind of entry holds. It is consulted once a read has failed, so others pay nothing."""

from collections.abc import Callable
from typing import Annotated, Any, Final, Literal, NotRequired, TypedDict

import msgspec

from threadkeep._errors import InputError, ThreadkeepError
from threadkeep._log.entries import Entry, EntryIndex, Kind
from threadkeep._log.pins import read_note
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._plain import Json
from threadkeep._storage.codec import MISREAD
from threadkeep._storage.database import damaged

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
_LogKey = Annotated[str, msgspec.Meta(pattern=r"^([0-9a-f]{2})+\Z")]


class _Note(TypedDict):
    kind: str
    text: str
    by: NotRequired[str]
    reason: NotRequired[str]
    sources: NotRequired[list[Json]]
    irreversible: NotRequired[bool]


class _Call(TypedDict):
    reply: _Number
    position: _Number
    call_id: str
    name: str
    digest: str
    question: _Number
    status: Literal["awaiting_approval", "approved", "denied", "started", "settled"]
    open: list[_Number]
    close: NotRequired[list[_Number]]
    child: NotRequired[bytes]
    decision: NotRequired[dict[str, str]]


class _OpenCall(TypedDict):
    arguments: Json


class _Link(TypedDict):
    log: _LogKey


class _Change(TypedDict):
    moved: str | None
    thinking_from: _Number
    scale: float
    first: NotRequired[bool]


class _Inputs(TypedDict):
    format: str
    system: str | list[Json] | None
    tools: list[Json] | Json | None
    model: str | None
    rules: Json
    budget: _Number
    settings: Json
    own_counter: bool


def require_well_formed(reader: Reader) -> None:
    """Raises CorruptionError for the first entry that is not what its kind says."""
    for entry in reader.entries():
        try:
            if check := _CHECKS.get(entry.kind):
                check(reader, entry, reader.body(entry))
        except MISREAD as error:
            if isinstance(error, ThreadkeepError) and not isinstance(error, InputError):
                raise
            raise damaged(
                f"{reader.name} has a malformed entry {entry.seq} ({error!r:.100})"
            ) from error


def _message(reader: Reader, entry: Entry, body: Any) -> None:
    msgspec.convert(body[:3], tuple[int | str, Json, int])
    record = Record.from_body(body)
    _ = record.message, record.outcome


def _note(reader: Reader, entry: Entry, body: Any) -> None:
    read_note(entry.seq, msgspec.convert(body, _Note))


def _replacement(reader: Reader, entry: Entry, body: Any) -> None:
    _, packed = _strictly(body, tuple[_Number, bytes])
    (_note if entry.index is EntryIndex.PINS else _message)(
        reader, entry, reader.value(entry, packed)
    )


def _inputs(reader: Reader, entry: Entry, body: Any) -> None:
    _, packed = _strictly(body, tuple[_Change, bytes])
    _strictly(reader.value(entry, packed), _Inputs)


def _call(reader: Reader, entry: Entry, body: Any) -> None:
    if _strictly(body, _Call)["status"] != "settled":
        _strictly(body, _OpenCall)
    for listed in reader.pick(body["open"]):
        _strictly(reader.body(listed), _OpenCall)


def _strictly(body: Any, shape: Any) -> Any:
    """Without `builtin_types`, base64 text would pass for bytes."""
    return msgspec.convert(body, shape, builtin_types=(bytes,))


def _shaped(shape: Any) -> Callable[[Reader, Entry, Any], object]:
    return lambda reader, entry, body: _strictly(body, shape)


_CHECKS: Final[dict[Kind, Callable[[Reader, Entry, Any], object]]] = {
    Kind.MESSAGE: _message,
    Kind.STATE: _shaped(tuple[str, bytes | None, dict[str, _Number] | None]),
    Kind.PIN: _note,
    Kind.NOTE: _note,
    Kind.REPLACE: _replacement,
    Kind.WITHDRAW: _shaped(tuple[_Number]),
    Kind.INPUTS: _inputs,
    Kind.REDUCTION: _shaped(Json),
    Kind.TOOL: _call,
    Kind.DELEGATION: _shaped(_Link),
}
"""The other kinds are checked whenever they are read."""
