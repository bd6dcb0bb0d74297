"""A memory as it is stored. Times are microseconds. This is part of the stored format."""

import os
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any, Final, Literal, TypeVar, get_args

import msgspec

from threadkeep._errors import InputError
from threadkeep._storage import clock
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import damaged

T = TypeVar("T")

MemoryKind = Literal["profile", "fact", "summary", "episode", "procedure"]
Trust = Literal["caller", "user", "assistant", "tool"]
"""Whose word it is. The caller is the application."""
State = Literal["current", "retired", "proposed", "denied"]
Action = Literal["added", "merged", "corrected", "retired", "restored", "approved", "denied"]

Place = tuple[bytes, int]
"""A message: the log that stores it, and its number."""

KINDS: Final[tuple[MemoryKind, ...]] = get_args(MemoryKind)
STATEMENTS: Final = ("profile", "fact")
"""The kinds that say how things stand, so that a later one may replace an earlier."""
RANK: Final[dict[Trust, int]] = {"tool": 0, "assistant": 1, "user": 2, "caller": 2}
USER: Final = "user"
_SOME: Final = msgspec.Meta(min_length=1)
_Id = Annotated[str, msgspec.Meta(pattern=r"\A[!-~]{1,63}\Z")]
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Evidence(msgspec.Struct, frozen=True, omit_defaults=True):
    """One source of a memory: who said it, when, where, and in which words."""

    by: Trust
    at: int
    offset: int = 0
    session: str | None = None
    log: bytes | None = None  # the log that stores the entries, which a fork inherits from
    entries: tuple[_Count, ...] = ()
    quote: str = ""

    def __post_init__(self) -> None:
        if self.log and not self.entries:
            raise ValueError("a source in a log names no entry")

    @property
    def places(self) -> set[Place]:
        return {(self.log, seq) for seq in self.entries} if self.log else set()


class Version(msgspec.Struct, frozen=True, omit_defaults=True):
    """A memory's text after one step of its history."""

    action: Action
    text: str
    at: int
    trust: Trust
    stated: bool = False  # the user gave the text on purpose, as the caller always does

    @property
    def on_purpose(self) -> bool:
        return self.stated or self.trust == "caller"


class MemoryRecord(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A memory as it is stored, with its history and its sources."""

    id: _Id
    kind: MemoryKind
    history: Annotated[tuple[Version, ...], _SOME]  # only ever grows, since requests point into it
    evidence: Annotated[tuple[Evidence, ...], _SOME]  # the earliest first
    valid_from: int
    valid_until: int | None = None
    state: State = "current"
    about: str = USER
    topic: str = ""
    confidence: float = 1.0
    happened: str = ""  # the ISO date of the event that it tells of
    expires: _Count | None = None
    replaced_by: _Id | None = None
    steps: tuple[str, ...] = ()
    succeeded: bool | None = None
    vetted: bool = False  # its trust says whether it owes anything to a tool
    cues: tuple[str, ...] = ()  # a model's words to find it by, which are never shown
    combined: bool = False  # its text needs all its sources, where others' each bear it out
    preference: bool = False  # the user's checked wish for how replies read; never changes

    def __post_init__(self) -> None:
        if self.happened:
            date.fromisoformat(self.happened)

    @property
    def text(self) -> str:
        return self.history[-1].text

    @property
    def trust(self) -> Trust:
        return self.history[-1].trust

    @property
    def trusted(self) -> bool:
        return RANK[self.trust] == RANK["user"]

    @property
    def holds_tool_text(self) -> bool:
        return bool(self.steps) or any(one.trust == "tool" for one in self.history)

    @property
    def unvetted(self) -> bool:
        """Whether it is a model's wording that was never compared with the tools beside it."""
        is_models = self.history[0].trust == "assistant" and self.kind != "procedure"
        return is_models and self.evidence[0].log is not None and not self.vetted

    @property
    def from_tools(self) -> bool:
        """Whether its text, history or quotes may hold a tool's call or output."""
        return self.holds_tool_text or self.unvetted

    @property
    def was_corrected(self) -> bool:
        return any(version.action == "corrected" for version in self.history)

    @property
    def said(self) -> int:
        """When it was first said as it now stands, which may be after it began to hold."""
        return next((e.at for e in self.evidence if e.at >= self.valid_from), self.valid_from)

    @property
    def version(self) -> int:
        return len(self.history)

    @property
    def places(self) -> set[Place]:
        return {place for evidence in self.evidence for place in evidence.places}

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= clock.now()

    def as_of(self, version: int) -> Version:
        if not 1 <= version <= self.version:
            raise damaged(f"Memory {self.id} lacks its version {version}")
        return self.history[version - 1]

    def holds_at(self, time: int) -> bool:
        ended = self.valid_until is not None and self.valid_until <= time
        return self.state in ("current", "retired") and self.valid_from <= time and not ended

    def changed(self, **fields: Any) -> "MemoryRecord":
        return msgspec.structs.replace(self, **fields)

    def after(
        self,
        action: Action,
        text: str | None = None,
        trust: Trust | None = None,
        stated: bool = False,
        **fields: Any,
    ) -> "MemoryRecord":
        """The next version."""
        text = text or self.text
        stated = stated or any(one.stated and one.text == text for one in self.history)
        version = Version(action, text, clock.now(), trust or self.trust, stated)
        return self.changed(history=(*self.history, version), **fields)


def new_record(
    kind: MemoryKind, text: str, evidence: Evidence, trust: Trust | None = None, **fields: Any
) -> MemoryRecord:
    fields.setdefault("valid_from", evidence.at)
    stated = evidence.by == "user" and evidence.log is None
    history = (Version("added", text, clock.now(), trust or evidence.by, stated),)
    return MemoryRecord(id=new_id(), kind=kind, history=history, evidence=(evidence,), **fields)


def new_id() -> str:
    """Ids sort by the time that they were made."""
    return f"{clock.now():013x}{os.urandom(2).hex()}"


def require_kind(kind: object, choices: tuple[str, ...] = KINDS) -> Any:
    if kind not in choices:
        raise InputError(f"{kind!r:.40} is not a kind here. Choose from {', '.join(choices)}.")
    return kind


def require_kinds(kinds: object, choices: tuple[str, ...] = KINDS) -> tuple[Any, ...]:
    if isinstance(kinds, str) or not isinstance(kinds, Iterable):
        raise InputError(f"kinds takes a list, such as [{kinds!r:.40}].")
    return tuple(require_kind(kind, choices) for kind in kinds)


def encode(value: object) -> bytes:
    # By way of pack(), since a session's id may hold what MessagePack refuses.
    return compress(pack(msgspec.to_builtins(value, builtin_types=(bytes,)), inline=True).data)


def decode(stored: bytes, kind: type[T]) -> T:
    try:
        return msgspec.convert(unpack(expand(stored)), kind)
    except msgspec.ValidationError as error:
        raise damaged(f"A memory's row cannot be read ({error})") from error
