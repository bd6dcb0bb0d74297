"""The interface of a provider's HTTP protocol, as the gateway speaks it on both of its sides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from threadkeep._plain import Json
from threadkeep._providers.base import Format


@dataclass(slots=True)
class Prompt:
    """The parts of a client's request that a session has a say in."""

    model: str | None
    history: list[Json]
    system: str | list[Json] | None
    tools: list[Json] | None
    leading: list[Json] = field(default_factory=list)
    """The items of the system prompt that are sent just as the client wrote them."""
    previous: str | None = None
    """The id of the stored response that the history goes on from."""
    rebuilds: bool = True
    """False if the request means something only as it stands, as when the provider holds a part."""
    takes_tool: bool = True
    """Whether a call to a tool of ours could be hidden from the client."""
    stream: Literal["events", "array"] | None = None
    """How the reply is asked to arrive in pieces: as server-sent events, or in a JSON array."""
    cache: Literal["long", "off"] | None = None
    """What the client's own caching asks of our markers."""


class Splicer(ABC):
    """Makes one stream of the streams of several calls, without the calls to the `hidden` tool."""

    def __init__(self, hidden: str) -> None:
        self.hidden = hidden
        self.is_first = True
        self._places: dict[object, int | None] = {}  # where each block of this call is shown
        self._shown = 0

    def next_call(self) -> None:
        self.is_first, self._places = False, {}

    def place(self, index: object, name: object = None) -> int | None:
        """The number that a block is shown under, or None. Its first event gives a call's name."""
        if index not in self._places:
            self._places[index] = None if name == self.hidden else self._shown
            self._shown += name != self.hidden
        return self._places[index]

    @abstractmethod
    def show(self, event: Json) -> Json | None:
        """An event as the client sees it, or None."""

    @abstractmethod
    def end(self, event: Json, whole: Json | None) -> Json | None:
        """One of a stream's last events. `whole` is the client's reply, unless a call follows."""


class Wire(ABC):
    """Where one API's requests, streams and errors keep each thing."""

    format: ClassVar[Format]
    upstream: ClassVar[tuple[str, str]]  # the name and the URL of the provider's own service
    route: ClassVar[re.Pattern[str]]  # is found in the path of a call that generates
    splicer: ClassVar[type[Splicer]]
    telling_header: ClassVar[str | None] = None  # only this protocol's clients send it
    account_headers: ClassVar[tuple[str, ...]] = ()  # they say whose call it is, beside its key
    usage_key: ClassVar[str] = "usage"
    names_events: ClassVar[bool] = False  # each event has an `event:` line with its type
    stores_responses: ClassVar[bool] = False

    @abstractmethod
    def read(self, path: str, query: str, body: Json) -> Prompt:
        """Take a request apart. Raises Refusal if it is malformed."""

    @abstractmethod
    def write(self, body: Json, prompt: Prompt, built: Json) -> Json:
        """The client's body, with the history and tools of the request that context() built."""

    def needs_provider(self, prompt: Prompt, built: Json) -> bool:
        """Whether the history depends on a part that the provider holds, and the log does not."""
        return False

    def joined(self, items: Sequence[Json]) -> list[Json]:
        """Neighbouring messages of the assistant as one, where the provider reads them so."""
        return list(items)

    def prefilled(self, prefill: Sequence[Json], response: Json) -> list[Json]:
        """What to log for a response that went on from the client's own words."""
        return [*prefill, response]

    def echoes(self, body: Json, items: list[Json]) -> list[list[Json]]:
        """Other forms than their own in which clients hand a reply's items back."""
        return []

    def stored_ids(self, response: Json) -> list[str]:
        """The ids under which the provider may keep a response, and then its parts."""
        return []

    def named_ids(self, body: Json) -> list[str]:
        """The ids of what is stored that a request asks for."""
        return []

    def restored(self, prompt: Prompt, value: Json) -> Json:
        """A response or an event, with what it would have repeated of the client's own request."""
        return value

    @abstractmethod
    def merged(self, responses: Sequence[Json], hidden: str) -> Json:
        """The responses to several calls as one, without the calls to a tool, with all usage."""

    def total_usage(self, responses: Sequence[Json]) -> Json:
        """The field of a response that reports what all of these used."""
        total = None
        for response in responses:
            total = _added(total, response.get(self.usage_key))
        return {self.usage_key: total} if total else {}

    def is_opening(self, event: Json) -> bool:
        """Whether the provider may send this event and then still refuse the prompt."""
        return False

    def is_ending(self, event: Json) -> bool:
        """Whether an event tells how the reply ends, ahead of the one that finishes it."""
        return False

    @abstractmethod
    def error(self, status: int, code: str, message: str) -> Json:
        """The body of an error."""

    def error_event(self, error: Json) -> Json:
        """The event that ends a stream with the error that has this body."""
        return error


def _added(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _added(one.get(key), other.get(key)) for key in one | other}
    adds = all(type(value) in (int, float) for value in (one, other))
    if adds or (isinstance(one, list) and isinstance(other, list)):
        return one + other
    return one if other is None else other
