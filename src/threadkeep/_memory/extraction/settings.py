"""The caller's choices for learning, and what an extractor takes and gives."""

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Literal

from threadkeep._errors import InputError
from threadkeep._memory.store.records import KINDS, USER, MemoryKind, require_kind, require_kinds
from threadkeep._plain import require_count
from threadkeep._storage import clock

Speaker = Literal["user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class Utterance:
    """What one side said in one entry, after the filter. A long message comes in several."""

    seq: int
    by: Speaker
    text: str
    at: datetime
    _: KW_ONLY
    speaker: str | None = None
    is_call: bool = False
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class Candidate:
    """A proposed memory. It is kept only if `by` said `quote` in one of `entries`."""

    text: str
    quote: str
    entries: Sequence[int]
    _: KW_ONLY
    kind: MemoryKind = "fact"
    by: Speaker = "user"
    topic: str = ""
    """The one question that it answers, such as "home city"."""
    about: str = USER
    confidence: float = 1.0
    succeeded: bool = True
    """An episode's outcome."""
    cues: Sequence[str] = ()
    """More words to find it by. They are searched, and never shown."""
    dated: bool = True
    """If false, no day is taken from its quote."""
    preference: bool = False
    """Marks a profile or a fact as the user's wish for how replies read, to be honoured."""

    def __post_init__(self) -> None:
        require_kind(self.kind)
        if not all(isinstance(s, str) for s in (self.text, self.quote, self.topic, self.about)):
            raise InputError("A candidate's text, quote, topic and about must be strings.")
        if self.by not in ("user", "assistant", "tool"):
            raise InputError("A candidate's by must be 'user', 'assistant' or 'tool'.")
        if not isinstance(self.entries, Sequence):
            raise InputError("A candidate's entries must be a list of entry numbers.")
        is_list = isinstance(self.cues, Sequence) and not isinstance(self.cues, str)
        if not is_list or not all(isinstance(cue, str) for cue in self.cues):
            raise InputError("A candidate's cues must be a list of strings.")
        for seq in self.entries:
            require_count(seq, "Each of a candidate's entries")
        if not isinstance(self.confidence, int | float) or not 0 <= self.confidence <= 1:
            raise InputError("A candidate's confidence must be a number from 0 to 1.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Learning:
    """How memories are learned from sessions."""

    kinds: Collection[MemoryKind] = KINDS
    keep: str = ""
    """Guidance for the model on what is worth keeping."""
    never: str = ""
    """Guidance on what never to keep. Only a Filter's patterns are enforced by code."""
    extractor: Callable[[Sequence[Utterance]], Iterable[Candidate]] | None = None
    """Proposes memories in place of a model. Those on one topic replace one another."""
    idle: clock.Duration | None = 300
    """How long after a session's last message it is learned from. None waits for `learn()`."""
    ttl: clock.Duration | None = None
    """How long a learned memory lasts."""
    approval: bool = True
    """If false, a procedure that the user's own words bear out takes effect without approval."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "kinds", require_kinds(self.kinds))
        if not isinstance(self.keep, str) or not isinstance(self.never, str):
            raise InputError("Learning's keep and never must be strings.")
        if self.extractor is not None and (
            not callable(self.extractor) or inspect.iscoroutinefunction(self.extractor)
        ):
            raise InputError("Learning's extractor must be a function that is not async.")
        if not isinstance(self.approval, bool):
            raise InputError("Learning's approval must be True or False.")
        if self.idle is not None:
            clock.read_duration(self.idle, "Learning's idle")
        expiry(self.ttl)


def expiry(ttl: clock.Duration | None) -> int | None:
    if ttl is None:
        return None
    if not (lifetime := clock.read_duration(ttl, "ttl")):
        raise InputError("ttl must be above zero. Leave it out for a memory that never expires.")
    return clock.now() + lifetime


def to_learning(given: Learning | bool) -> Learning:
    if isinstance(given, bool):
        return Learning() if given else Learning(idle=None)
    if not isinstance(given, Learning):
        raise InputError("learning must be True, False or a threadkeep.Learning.")
    return given
