"""The packet and its JSON form. Both are a permanent format: what it once read, it always reads."""

import json
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, Final, Literal, TypeVar

import msgspec
from msgspec import Meta

from threadkeep._errors import InputError, VersionError
from threadkeep._log.permissions import Permissions
from threadkeep._log.pins import Citation, Count, Speaker
from threadkeep._plain import Json, plain

VERSION: Final = 1
MAX_PACKET_BYTES: Final = 32 * 2**20

P = TypeVar("P", bound=msgspec.Struct)
Words = Annotated[str, Meta(pattern=r"\S")]
_SURROGATE = re.compile("[\ud800-\udfff]")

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


class Packet(Part, frozen=True, kw_only=True):
    """The state of a task, for another session to continue."""

    version: Literal[1]
    lineage: Annotated[tuple[Origin, ...], Meta(min_length=1)]
    user: Annotated[str, Meta(min_length=1)] | None = None
    app: Annotated[str, Meta(min_length=1)] | None = None
    private: bool = False
    budget: Count = 0
    tokens: Count = 0  # of all that it shows a model, as its writer counted them
    goal: Item | None = None
    constraints: tuple[Item, ...] = ()
    decisions: tuple[Item, ...] = ()
    permissions: Permissions | None = None
    pending: tuple[OpenCall, ...] = ()
    steps: tuple[Item, ...] = ()
    observations: tuple[Item, ...] = ()
    hypotheses: tuple[Item, ...] = ()
    rejected: tuple[Item, ...] = ()
    questions: tuple[Item, ...] = ()
    statistics: tuple[Statistic, ...] = ()
    verbatim: tuple[Item, ...] = ()
    identifiers: tuple[Identifier, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    conditions: tuple[Condition, ...] = ()
    next_action: Item | None = None
    state: dict[str, Any] = {}
    packed_state: dict[str, str] = {}  # values that JSON would change, as base64 MessagePack
    omitted: tuple[Omission, ...] = ()

    def __repr__(self) -> str:
        return f"<Packet from {self.source.session!r:.80} of {self.tokens:,} tokens>"

    @property
    def source(self) -> Origin:
        """The session that it was written from."""
        return self.lineage[-1]

    def to_json(self, *, indent: int | None = 2) -> str:
        """As `json_schema()` describes it, and `from_json` reads it."""
        text = json.dumps(to_value(self), ensure_ascii=False, indent=indent)
        return _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)

    def to_markdown(self) -> str:
        """For a person to review. It names the state's keys and leaves out their values."""
        from threadkeep._handover.schema.markdown import to_markdown

        return to_markdown(self)

    @classmethod
    def from_json(cls, data: str | bytes) -> "Packet":
        """Raises InputError if it is malformed or too large, and VersionError if it is newer.

        It may be in UTF-8 or UTF-16, in a code fence, or inside other objects.
        """
        from threadkeep._handover.reading import read_packet

        if not isinstance(data, str | bytes):
            raise InputError(f"from_json takes a packet's text, not {type(data).__name__}.")
        return read_packet(data)

    @staticmethod
    def json_schema() -> Json:
        """The JSON Schema of what `to_json` writes."""
        written = json.dumps(msgspec.json.schema(Packet))  # its defaults are tuples
        schema = json.loads(written, object_hook=_with_null_last)
        schema["$defs"]["Permissions"]["additionalProperties"] = False
        return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _with_null_last(schema: Json) -> Json:
    """Versions of msgspec order a union differently, and the schema is published."""
    if "anyOf" in schema:
        schema["anyOf"].sort(key=lambda choice: choice == {"type": "null"})
    return schema


def changed(part: P, **fields: Any) -> P:
    return msgspec.structs.replace(part, **fields)


def items_of(packet: Packet) -> Iterator[tuple[str, Item]]:
    """Every item, with the field that holds it."""
    for name in ("goal", *SECTIONS, "next_action"):
        held = getattr(packet, name)
        for item in held if name in SECTIONS else filter(None, [held]):
            yield name, item


def to_value(packet: Packet) -> Json:
    value: Json = plain(msgspec.to_builtins(packet, builtin_types=(bytes,)), "The packet")
    return value


def from_value(value: object) -> Packet:
    version = value.get("version") if isinstance(value, dict) else None
    if not isinstance(value, dict) or type(version) is not int:
        raise InputError(
            'This is not a packet: one is a JSON object with a "version" number. '
            "Write one with session.handover() or `threadkeep handover write`."
        )
    if version > VERSION:
        raise VersionError(
            f"The packet is of version {version!r:.20}, and this threadkeep reads up to {VERSION}. "
            "Upgrade threadkeep."
        )
    value = plain({key: one for key, one in value.items() if key != "$schema"}, "The packet")
    try:
        require_size(len(json.dumps(value, ensure_ascii=False, allow_nan=False)))
        if value.get("permissions") is not None:
            value["permissions"] = Permissions.from_dict(value["permissions"]).to_dict()
        return msgspec.convert(value, Packet)
    except InputError:
        raise
    except (msgspec.ValidationError, ValueError, TypeError) as error:
        raise InputError(
            f"The packet is malformed: {error!s:.300}. Correct that, or write the packet again."
        ) from None


def require_size(size: int) -> None:
    if size > MAX_PACKET_BYTES:
        raise InputError(
            f"The packet is over {MAX_PACKET_BYTES >> 20} MB. Keep large values of the session's "
            "state in files, and name those as artifacts."
        )
