"""The interface that each provider's package implements.

A `Format` reads and writes an API's messages. A `Provider` is what the prefix of a model's name
stands for: a format, and the SDK calls that carry it. Several providers may share a format.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from threadkeep._plain import Json
from threadkeep._providers.parts import Media, MediaKind, Message, Outcome, Part, Tool
from threadkeep._providers.profile import ProfileRow, Rules, facts_of
from threadkeep._providers.stream import Assembler

if TYPE_CHECKING:
    from threadkeep._providers.connection import Connection
    from threadkeep._providers.errors import CallErrors
    from threadkeep._providers.reduction import ProviderReduction

LOST_CITATIONS = "citations stay with their provider; the text is carried"
TRANSPORT_ARGUMENTS = ("extra_headers", "extra_query", "timeout")

EmbeddingModel = Callable[[list[str], bool], Any]
"""From texts, and whether they are queries, to a matrix with a row for each."""


@dataclass(frozen=True, slots=True)
class CachePlan:
    """Which places of a request are worth a cache marker. The format adds what its rules allow."""

    long: bool
    tools: bool
    system: bool
    previous: bool  # where the request before this one ended
    latest: bool


class Format(ABC):
    """One API's way of writing messages, tools and requests. It needs no SDK."""

    name: ClassVar[str]
    code: ClassVar[int | str]  # stored with each message
    assembler: ClassVar[type[Assembler]]
    profile: ClassVar[Sequence[ProfileRow]] = ()
    token_profile: ClassVar[Sequence[ProfileRow]] = ()  # the rows that give `tokens`
    messages_key: ClassVar[str] = "messages"
    telling_key: ClassVar[str | None] = None  # marks a saved request of plain text as this format's
    max_id_length: ClassVar[int] = 64
    longest_tool_name: ClassVar[int] = 64
    marker: ClassVar[str | None] = None  # the key of a cache marker
    long_cache_costs_more: ClassVar[bool] = True
    # Content may be a string, or blocks such as {"type": "text", "text": ...}.
    takes_plain_text: ClassVar[bool] = False
    takes_bytes: ClassVar[bool] = False  # the SDK encodes them itself
    takes_tool_config: ClassVar[bool] = False  # {"tools": [...], ...} in place of the list
    # The reductions that the provider can make on its side.
    edits_context: ClassVar[bool] = False
    compacts: ClassVar[bool] = False
    compaction_repeats_user: ClassVar[bool] = False  # it copies the user's messages
    # A request has to end on the user's side, and no text or result may be empty.
    strict_turns: ClassVar[bool] = False
    merges_user_turns: ClassVar[bool] = False
    # One reply is several messages, one for each part.
    itemised: ClassVar[bool] = False
    # A reply may end in the provider's own tool, and is then sent back for it to go on.
    pauses: ClassVar[bool] = False
    most_in_a_message: ClassVar[Mapping[MediaKind, int]] = {}
    # A call or a result may have no id. Its function's name then stands in for one.
    pairs_by_name: ClassVar[bool] = False
    draws: ClassVar[bool] = False  # a reply may hold images or audio, which are sent back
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
    # The keys beside a text that no other format can carry, each with the loss to report.
    beside_text: ClassVar[Mapping[str, str]] = {
        "citations": LOST_CITATIONS,
        "annotations": LOST_CITATIONS,
    }

    @abstractmethod
    def claims(self, item: Json) -> bool:
        """Whether the message has something that only this format has."""

    @abstractmethod
    def is_response(self, value: Json) -> bool: ...

    @abstractmethod
    def items_of(self, response: Json) -> list[Json]:
        """The messages inside a response, as a request takes them."""

    @abstractmethod
    def outcome(self, response: Json, message: Message) -> Outcome:
        """How a response ended, and what it used."""

    @abstractmethod
    def read(self, item: Json) -> Message:
        """One message as parts. Raises Refusal if it is malformed."""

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

    def seal_beside(self, part: Part) -> str | bytes | None:
        """Sealed thinking that a part carries, where the format puts it on a call or a text."""
        return None

    def lost_beside_text(self, raw: Json) -> list[str]:
        """What a message or a text block loses when its text goes to another format."""
        return [loss for key, loss in self.beside_text.items() if raw.get(key)]

    @abstractmethod
    def write(self, message: Message) -> list[Json]:
        """A message as the items of a request. Any `raw` in it must be this format's."""

    @abstractmethod
    def accepts(self, media: Media) -> bool:
        """Whether an attachment can be written from its fields, on the user's side."""

    def takes_back(self, media: Media) -> bool:
        """Whether one of this format's own blocks can be sent as it stands."""
        is_a_reference = media.data is None and media.url is None
        return is_a_reference or (self.accepts(media) and media.mime == media.real_mime)

    def sorts_of(self, media: Media, in_result: bool) -> tuple[str, ...]:
        """What this format's profile calls an attachment."""
        return (media.kind,)

    def tidy(self, message: Message) -> Message:
        """One of this format's own messages, without what the provider refuses in a request."""
        return message

    def call_id(self, logged: str, suffix: str, rules: Rules) -> str:
        """A call's id as the model takes it. A `suffix` tells a reused id from its first use."""
        return legal_name(logged, self.max_id_length - len(suffix)) + suffix

    def vendors_differ(self, one: str | None, other: str | None) -> bool:
        """Whether the profile knows two models to have different makers."""
        vendors = {_vendor_of(self, one), _vendor_of(self, other)}
        return len(vendors) == 2 and None not in vendors

    def for_model(self, reply: Message, rules: Rules) -> Message:
        """A whole reply, without what this particular model would refuse in it."""
        return reply

    def unlink(self, message: Message) -> Message:
        """A reply whose thinking was removed, without what depended on that thinking."""
        return message

    def finish(self, messages: list[Message], used: set[str]) -> list[Message]:
        """The messages after repairs that span them. Each depends only on what precedes it.

        A request comes in stretches, each but the first opening with a reply. `used` is carried
        from one to the next, for the names or ids that must not repeat.
        """
        return messages

    def split_tool(self, tool: Json) -> list[Json]:
        """A tool for each function, where one tool of this format may define several."""
        return [tool]

    @abstractmethod
    def read_tool(self, tool: Json) -> Tool | None:
        """A tool's definition, or None if it is not a function tool in this format."""

    @abstractmethod
    def write_tool(self, tool: Tool) -> Json: ...

    def is_hosted_tool(self, tool: Json) -> bool:
        """Whether a tool that is no function may be one of the provider's own."""
        return isinstance(tool.get("type"), str) and tool["type"] != "function"

    @abstractmethod
    def request(self, system: Sequence[Message], tools: Any, messages: list[Json]) -> Json:
        """The keyword arguments of the SDK's call. `tools` is in this format, or None."""

    def system_texts(self, request: Json) -> list[str]:
        """The texts of a request's system prompt, where that stands apart from the messages."""
        system = request.get("system") or request.get("instructions") or []
        return [system] if isinstance(system, str) else [b["text"] for b in system if "text" in b]

    def system_blocks(self, system: object) -> list[Json] | None:
        """The text blocks of a system prompt that this format wraps in an object of its own."""
        return None

    def failure_reason(self, response: Json) -> str | None:
        """What the provider says of a reply that has no stop reason, if it says anything."""
        return None

    def tools_in(self, request: Json) -> Any:
        """The tools of a request, as `request` was given them."""
        return request.get("tools") or request.get("toolConfig")

    # These change a request in place. It shares nothing with the log.

    def apply_rules(self, request: Json, rules: Rules) -> None:  # noqa: B027
        """Rewrite what this particular model would refuse."""

    def resume(self, request: Json, responses: Sequence[Json]) -> None:  # noqa: B027
        """Add what the provider needs from the open turn's responses to go on with its work."""

    def mark_cache(self, request: Json, plan: CachePlan) -> None:  # noqa: B027
        """Place the cache markers."""

    def add_reduction(self, request: Json, wanted: "ProviderReduction") -> None:  # noqa: B027
        """Add the arguments that ask the provider to edit or compact the context."""

    def check_reduction(self, wanted: "ProviderReduction") -> None:  # noqa: B027
        """Raise InputError for a setting that is outside the provider's limits."""


@lru_cache(maxsize=4096)
def legal_name(name: str, longest: int) -> str:
    """An id or a tool's name in the characters that every provider takes."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:longest]) or "_"


@lru_cache(maxsize=256)
def _vendor_of(format: Format, model: str | None) -> str | None:
    return facts_of(format.profile, model).get("vendor")


class Provider(ABC):
    """A way to reach models through an SDK, which is not imported before the first call."""

    prefix: ClassVar[str]  # of a model's name, before the colon
    format: ClassVar[Format]
    traced_as: ClassVar[str]  # OpenTelemetry's gen_ai.provider.name
    extra: ClassVar[str]  # the extra of threadkeep that installs the SDK
    sdk_modules: ClassVar[tuple[str, ...]] = ()
    embedding_modules: ClassVar[tuple[str, ...]] = ()  # empty if it has no embedder

    credentials: ClassVar[str]  # what to check when the provider refuses them
    secret_variables: ClassVar[tuple[str, ...]] = ()  # their values are hidden in errors
    # An error in mid-stream has no HTTP status of its own, so it is looked up by the error's name.
    error_statuses: ClassVar[Mapping[str, int]] = {}

    # Arguments of a call that generates, or that streams, unless the caller gives others.
    generate_defaults: ClassVar[Json] = {}
    stream_defaults: ClassVar[Json] = {}
    # The calls that count or compact take only these arguments. Empty if there is no such call.
    count_arguments: ClassVar[tuple[str, ...]] = ()
    compact_arguments: ClassVar[tuple[str, ...]] = ()
    # Without a call of its own, compaction is asked for by adding these to one that generates.
    compaction_request: ClassVar[Json] = {}

    @abstractmethod
    def connect(self, errors: "CallErrors", client: Any, async_client: Any) -> "Connection":
        """A connection through the caller's SDK clients, or through ones made at the first call."""

    def arguments(self, model: str, request: Json, betas: list[str]) -> Json:
        """A request, which is the provider's to change, with the model and the betas named."""
        named = {"betas": list(dict.fromkeys(betas))} if betas else {}
        return {"model": model, **request, **named}

    @abstractmethod
    def output_limit(self, tokens: int) -> Json:
        """The arguments that limit a reply."""

    @abstractmethod
    def structured_output(self, schema: Json) -> Json:
        """The arguments that hold a reply to a JSON schema."""

    def to_count(self, model: str, arguments: Json) -> Json:
        """The arguments of the call that counts, from those named in `count_arguments`."""
        return arguments

    def read_count(self, response: Json) -> object:
        return response.get("input_tokens", response.get("inputTokens"))

    def check_options(self, options: Json) -> None:  # noqa: B027
        """Raise InputError for an option of a Model that threadkeep has to set itself."""

    def thinking_budget(self, options: Json) -> int:
        """The tokens of the output limit that a Model's options set aside for thinking."""
        return 0

    def read_error(self, error: Exception) -> tuple[object, int | None] | None:
        """The body and status in an SDK's exception that has no `body` or `status_code`."""
        return None

    def load_embedder(self, model: str) -> EmbeddingModel:
        """An embedding model by name. Only called if there are `embedding_modules`."""
        raise NotImplementedError
