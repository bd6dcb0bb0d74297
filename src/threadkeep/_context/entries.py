"""The entries that `context()` logs: what a request leaves out, and what it recalled."""

from typing import Annotated, Any, Final, Literal, NamedTuple

import msgspec

from threadkeep._log.entries import Draft, Kind
from threadkeep._log.summaries import Claim
from threadkeep._storage.codec import pack

LARGEST_SCALE: Final = 4.0
Scale = Annotated[float, msgspec.Meta(ge=1, le=LARGEST_SCALE)]


class FoundIdentifier(NamedTuple):
    """A code, id or address, and the message that it was found in."""

    value: str
    field: str  # the JSON key that it stood under, or ""
    seq: int
    used: bool  # said by the user or passed to a tool, rather than only seen


class Fact(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of the task's record: a turn, a call with its outcome, or some identifiers."""

    kind: Literal["user", "assistant", "call", "values"]
    entries: Annotated[tuple[int, ...], msgspec.Meta(min_length=1)]  # that it was read from
    forms: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]  # its texts, the shortest first
    values: tuple[tuple[str, str], ...] = ()  # its identifiers, each after its field's name
    first: bool = False  # the session's opening request
    opens: bool = False  # it seems to begin a task
    rule: int = 0  # 1 if it sets a condition, and 2 if that seems to outlast the task
    key: str = ""  # equal for calls that are counted together
    count: int = 1
    failed: bool = False
    acts: bool = False  # a call that may have changed something
    shown: bool = False

    @property
    def seq(self) -> int:
        return self.entries[-1]

    def changed(self, **fields: Any) -> "Fact":
        return msgspec.structs.replace(self, **fields)


Batch = tuple[Fact, ...]


class MessageVersion(NamedTuple):
    """A message, and the entry that holds its present content."""

    seq: int
    held_by: int  # the entry itself, or its last replacement


class Shortening(NamedTuple):
    """A tool call or result that is sent as a preview or a handle."""

    seq: int
    position: int  # among the message's calls and results
    chars: int  # of the preview; 0 for none


class Waiting(NamedTuple):
    """An open tool call. The request names it even once its message is left out."""

    reply: int
    call: str
    started: bool


class Drift(NamedTuple):
    """How far the prefix has changed from what the provider last counted, in estimated tokens."""

    at: int  # the prefix change that this describes
    since: int  # replies from this entry on report the size of the prefix before it
    added: int
    removed: int


class Reduction(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a request leaves out. With the entries from `start` on, it gives the whole request."""

    start: Annotated[int, msgspec.Meta(ge=1)] = 1
    # The messages before `start` that are still sent: the system prompt, and `kept`, which is the
    # open turn's user message or a provider's compaction.
    leading: tuple[MessageVersion, ...] = ()
    kept: tuple[MessageVersion, ...] = ()
    compaction: int = 0
    shortened: tuple[Shortening, ...] = ()
    thinking_from: int = 0
    notes_from: int = 0
    recalls_from: int = 0
    # The record of the task. `facts` is None until they are read from the log, and `briefing`,
    # which is the text that shows some of them, is None if it has to be written again.
    facts: tuple[Fact, ...] | None = None
    briefing: str | None = None
    # How the facts are stored: see `reduction_entry`. A place comes with whether it is shown.
    batches: tuple[Batch, ...] = ()
    places: tuple[tuple[int, bool], ...] = ()
    identifiers: tuple[FoundIdentifier, ...] = ()  # what older releases stored in place of facts
    fold: int = 0  # the last fold or undo that this takes into account
    summary_end: int = 0
    claims: tuple[Claim, ...] = ()
    waiting: tuple[Waiting, ...] = ()
    had_tools: bool = False
    many_images: bool = False  # images are held to the size that the model takes of many
    binds_thinking: bool = False  # the provider has refused thinking from before a prefix change
    pruned: int = 0  # the retention watermark, once pruning has reached past `start`
    moved_at: int = 0  # the last entry that moved the prefix
    drift: Drift | None = None
    scale: Scale = 1.0  # real tokens for each estimated one, as last learned
    reason: str = ""

    def changed(self, **fields: Any) -> "Reduction":
        return msgspec.structs.replace(self, **fields)

    @property
    def needs(self) -> set[int]:
        """The entries before `start` that a request still reads."""
        return {seq for version in (*self.leading, *self.kept) for seq in version}


Pointer = tuple[str | int, ...]
"""Names one version of a message or a memory, and holds none of its text."""


class Mention(NamedTuple):
    """One recalled text, as the log records it."""

    pointer: Pointer
    checksum: int  # of the text, so that one which reads differently today counts as removed
    is_rule: bool


class RecallEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a turn recalled, or which of the texts recalled earlier have gone."""

    turn: int = 0  # the user's message that it joins, or 0 if there was none
    mentions: tuple[Mention, ...] = ()
    removes: tuple[tuple[int, int], ...] = ()  # earlier mentions, by entry and position

    def draft(self) -> Draft:
        return Draft(Kind.RECALL, pack(msgspec.json.decode(msgspec.json.encode(self))))
