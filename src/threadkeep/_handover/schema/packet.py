"""The packet and its JSON form. Both are a permanent format: what it once read, it always reads."""

import json
import re
from typing import Annotated, Any, Final, Literal

import msgspec
from msgspec import Meta

from threadkeep._errors import InputError, VersionError
from threadkeep._handover.schema.parts import (
    Artifact,
    Condition,
    Identifier,
    Item,
    Omission,
    OpenCall,
    Origin,
    Part,
    Statistic,
)
from threadkeep._log.permissions import Permissions
from threadkeep._log.pins import Count
from threadkeep._plain import Json, plain

VERSION: Final = 1
MAX_PACKET_BYTES: Final = 32 * 2**20

_SURROGATE = re.compile("[\ud800-\udfff]")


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
    state: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)
    # Values that JSON would change, as base64 MessagePack.
    packed_state: dict[str, str] = {}  # noqa: RUF012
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


def read_packet(data: str | bytes, name: str = "The packet") -> Packet:
    """Read a packet's text. Raises InputError, or VersionError, with the line."""
    from threadkeep._handover.schema.spelling import blamed, find_packet

    require_size(len(data))
    node, value = find_packet(data, name, Packet)
    try:
        return from_value(value)
    except (InputError, VersionError) as error:
        raise type(error)(f"{blamed(node, str(error)).where()}: {error}") from None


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
