"""What each format provides, and the checks that their readers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

from threadkeep._plain import Json, Refusal
from threadkeep._providers.parts import Media, MediaKind, Message, Outcome, Part, Role, Tool

T = TypeVar("T")

_TYPE_NAMES = {
    str: "a string",
    dict: "an object",
    list: "a list",
    bytes: "bytes",
    type(None): "null",
}


@dataclass(frozen=True, slots=True)
class CachePlan:
    """Which places of a request are worth a cache marker. The format adds what its rules allow."""

    long: bool
    tools: bool
    system: bool
    previous: bool  # where the request before this one ended
    latest: bool


class Format(ABC):
    name: ClassVar[str]
    code: ClassVar[int | str]  # stored with each message
    messages_key: ClassVar[str] = "messages"
    max_id_length: ClassVar[int] = 64
    marker: ClassVar[str]  # the key of a cache marker
    # A request has to end on the user's side, and no text or result may be empty.
    strict_turns: ClassVar[bool] = False
    merges_user_turns: ClassVar[bool] = False
    # One reply is several messages, one for each part.
    itemised: ClassVar[bool] = False
    # A reply may end in the provider's own tool, and is then sent back for it to go on.
    pauses: ClassVar[bool] = False
    most_in_a_message: ClassVar[Mapping[MediaKind, int]] = {}
    # Images and files in one request, as base64. It leaves the text room within the body's limit.
    most_media_bytes: ClassVar[int | None] = None
    flags_errors: ClassVar[bool] = False
    names_speakers: ClassVar[bool] = False
    arguments_as_text: ClassVar[bool] = False
    stand_in_tool: ClassVar[Tool | None] = None  # defined when tool blocks go with no tools
    system_messages: ClassVar[Literal["anywhere", "by-model", "never"]] = "anywhere"
    # The types of block that the reader understands.
    read_blocks: ClassVar[tuple[str, ...]]
    # The provider's other types, which are sent back to it as they are.
    opaque_blocks: ClassVar[tuple[str, ...]] = ()
    opaque_in_results: ClassVar[tuple[str, ...]] = ()
    opaque_items: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def claims(self, item: Json) -> bool:
        """Whether the message has something that only this format has."""

    @abstractmethod
    def is_response(self, value: Json) -> bool: ...

    @abstractmethod
    def items_of(self, response: Json) -> list[Json]:
        """The messages inside a response, as a request takes them."""

    @abstractmethod
    def outcome(self, response: Json, message: Message) -> Outcome: ...

    @abstractmethod
    def read(self, item: Json) -> Message:
        """Raises Refusal for a malformed message."""

    def is_message(self, item: Json) -> bool:
        """Whether it has a role and content, unlike an item that stands for one part."""
        return True

    def may_be_reply(self, item: Json) -> bool:
        """Whether the provider could have written an assistant's message."""
        return True

    def keys_read(self, item: Json) -> tuple[str, ...]:
        """The keys of a message that the reader takes account of."""
        return "role", "content", "name"

    def content_of(self, item: Json, message: Message) -> Sequence[Part]:
        """A part for each block of a message that has been read."""
        return message.parts

    def read_response(self, response: Json) -> Message:
        return self.read(self.items_of(response)[0])

    @abstractmethod
    def write(self, message: Message) -> list[Json]:
        """Any `raw` in the message must be this format's."""

    @abstractmethod
    def accepts(self, media: Media) -> bool:
        """Whether it can be written from its fields, on the user's side."""

    def takes_back(self, media: Media) -> bool:
        """Whether one of this format's own blocks can be sent as it stands."""
        is_a_reference = media.data is None and media.url is None
        return is_a_reference or (self.accepts(media) and media.mime == media.real_mime)

    def tidy(self, message: Message) -> Message:
        """One of this format's own messages, without what the provider refuses in a request."""
        return message

    def unlink(self, message: Message) -> Message:
        """A reply whose thinking was removed, without what depended on that thinking."""
        return message

    def finish(self, messages: list[Message]) -> list[Message]:
        """Repairs that need the whole request in view. Each depends only on what precedes it."""
        return messages

    @abstractmethod
    def read_tool(self, tool: Json) -> Tool | None:
        """None if it is not a function tool in this format."""

    @abstractmethod
    def write_tool(self, tool: Tool) -> Json: ...

    @abstractmethod
    def request(self, system: Sequence[Message], tools: Any, messages: list[Json]) -> Json:
        """The keyword arguments of the SDK's call. `tools` is in this format, or None."""

    @abstractmethod
    def mark_cache(self, request: Json, plan: CachePlan) -> None:
        """Add markers in place, to a request that shares nothing with the log."""


def member(holder: Json, key: str, *kinds: type) -> Any:
    """The value at `key`, which has to be of one of these types. NoneType makes it optional."""
    value = holder.get(key)
    if type(value) in kinds:
        return value
    wanted = " or ".join(_TYPE_NAMES[kind] for kind in kinds if kind is not type(None))
    found = "is missing" if key not in holder else f"is {describe(value)}"
    raise Refusal(f"{found}. It must be {wanted}.", key)


def optional(holder: Json, key: str, *kinds: type) -> Any:
    return member(holder, key, *kinds, type(None))


def inside(holder: Json, key: str, read: Callable[[Json], T]) -> T:
    value = member(holder, key, dict)
    try:
        return read(value)
    except Refusal as refusal:
        raise refusal.within(key) from None


def each(holder: Json, key: str, read: Callable[[Json], T]) -> list[T]:
    """Read every object in the list at `key`."""
    found = []
    for index, value in enumerate(member(holder, key, list)):
        try:
            if type(value) is not dict:
                raise Refusal(f"is {describe(value)}. It must be an object.")
            found.append(read(value))
        except Refusal as refusal:
            raise refusal.within(key, index) from None
    return found


def read_role(item: Json, roles: dict[str, Role]) -> Role:
    role = member(item, "role", str)
    if role not in roles:
        raise Refusal(f"is {role!r:.40}. It must be one of {', '.join(roles)}.", "role")
    return roles[role]


def describe(value: object) -> str:
    return _TYPE_NAMES.get(type(value)) or f"{value!r:.40}"


def count(holder: object, *path: str) -> int:
    """A figure from a usage report, which servers fill in unevenly. 0 where there is none."""
    for key in path:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if type(holder) is int and 0 < holder < 2**40 else 0


def text_at(holder: object, key: str) -> str | None:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, str) else None


def seal_at(holder: object, key: str) -> str | None:
    """A signature. A stream that broke off leaves it empty."""
    seal = text_at(holder, key)
    return seal if seal and not seal.isspace() else None


def without(block: Json, *keys: str) -> Json:
    return {key: value for key, value in block.items() if key not in keys}


def has_block(item: Json, test: Callable[[Json], bool]) -> bool:
    content = item.get("content")
    return type(content) is list and any(type(b) is dict and test(b) for b in content)


def raw_of(part: Part) -> Json:
    """For the parts that are never written from their fields."""
    assert part.raw is not None, f"{type(part).__name__} cannot cross formats"
    return part.raw
