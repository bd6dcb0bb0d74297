"""The records that a packet is made of. Their names and docstrings are its published schema."""

from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal, TypeVar

import msgspec
from msgspec import Meta

from threadkeep._log.pins import Citation, Count, Speaker

if TYPE_CHECKING:
    from threadkeep._handover.schema.packet import Packet

P = TypeVar("P", bound=msgspec.Struct)
Words = Annotated[str, Meta(pattern=r"\S")]

SECTIONS: Final = {
    "constraints": "constraint",
    "decisions": "decision",
    "steps": "step",
    "observations": "observation",
    "hypotheses": "hypothesis",
    "rejected": "rejected hypothesis",
    "questions": "question",
    "verbatim": "verbatim",
}
"""The packet's lists of items, each with the kind of note that its items become by default."""


class Part(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """Unknown fields are refused: a misspelt "constraints" must not read as none."""


class Item(Part, frozen=True, kw_only=True):
    """One statement, whose word it is, and where it comes from."""

    text: Words
    by: Speaker
    kind: Annotated[str, Meta(pattern=r"\S", max_length=100)] | None = None
    reason: Words | None = None
    irreversible: bool = False
    quote: Words | None = None  # what a model's proposal rests on
    sources: tuple[Citation, ...] = ()


class Identifier(Part, frozen=True, kw_only=True):
    """A code, id or address, with the JSON key that it stood under."""

    value: Words
    field: str = ""
    by: Speaker
    source: Citation


class Measure(Part, frozen=True, kw_only=True):
    """A series of numbers. Its total is an exact fraction, so that means merge without drift."""

    count: Annotated[int, Meta(ge=1, le=2**53)]
    least: int | float
    most: int | float
    total: Annotated[str, Meta(pattern=r"^-?[0-9]{1,700}(/[1-9][0-9]{0,700})?$")]

    def __post_init__(self) -> None:
        low, high = Fraction(str(self.least)), Fraction(str(self.most))
        if not -1e300 < low <= Fraction(self.total) / self.count <= high < 1e300:
            raise ValueError("The mean does not lie between `least` and `most`")

    @property
    def mean(self) -> float:
        """The total over the count."""
        return float(Fraction(self.total) / self.count)


class Statistic(Part, frozen=True, kw_only=True):
    """How often a tool gave one outcome for one subject, which by default is its arguments."""

    tool: str
    subject: str
    outcome: str
    failed: bool = False
    count: Annotated[int, Meta(ge=1, le=2**53)]
    first: Citation
    last: Citation
    measures: dict[str, Measure] = {}
    custom: bool = False  # from a caller's reducer
    shown: bool = False  # the others cost no tokens, and keep later counts exact


class OpenCall(Part, frozen=True, kw_only=True):
    """A tool call that awaits approval, or that may or may not have run."""

    status: Literal["awaiting_approval", "outcome_unknown"]
    name: str
    arguments: dict[str, Any]
    id: str | None = None  # for approve(), deny() or settle() on the session that it came from
    source: Citation


class Artifact(Part, frozen=True, kw_only=True):
    """A file that the work needs, relative to the work's folder."""

    path: Words
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class Condition(Part, frozen=True):
    """What must hold for the work to go on: a checker's name, and the data that it reads."""

    check: Words
    arguments: dict[str, Any] = {}


class Omission(Part, frozen=True, kw_only=True):
    """What the packet leaves out, and the ranges of a session's entries that hold it."""

    what: str
    count: Count
    session: str
    hop: Count = 0
    entries: tuple[tuple[Count, Count], ...] = ()


class Origin(Part, frozen=True, kw_only=True):
    """A session that the work passed through, and its last entry at the time."""

    session: Words
    started: Count  # in microseconds: tells it from another session with the same id
    head: Count


def changed(part: P, **fields: Any) -> P:
    return msgspec.structs.replace(part, **fields)


def items_of(packet: "Packet") -> Iterator[tuple[str, Item]]:
    """Every item, with the field that holds it."""
    for name in ("goal", *SECTIONS, "next_action"):
        held = getattr(packet, name)
        for item in held if name in SECTIONS else filter(None, [held]):
            yield name, item
