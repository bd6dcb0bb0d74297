"""Puts stream events together into the response that an unstreamed call would have given."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, NamedTuple

from threadkeep._plain import Json, Refusal

_NO_SENSE = (LookupError, TypeError, AttributeError, ValueError)


class Delta(NamedTuple):
    """The next piece of a streamed reply."""

    kind: Literal["text", "thinking"]
    text: str


class Assembler(ABC):
    """Follows the events of one stream. Unknown events and fields are skipped or kept."""

    # How an event is told from a message: by the start of its type or, if it has none, by a key.
    event_types: ClassVar[tuple[str, ...]] = ()
    event_keys: ClassVar[frozenset[str]] = frozenset()
    opens_once: ClassVar[bool] = True  # only a stream's first event passes `opens`

    def __init__(self) -> None:
        self.begun = False
        self.finished = False
        self._response: Json = {}
        self._blocks: dict[int, Json] = {}
        self._inputs: dict[int, str] = {}  # the JSON text of tool inputs, by block

    @staticmethod
    @abstractmethod
    def opens(field: Callable[[str], Any]) -> bool:
        """Whether a stream may start with the event whose fields `field` looks up."""

    @classmethod
    def is_event(cls, value: Json) -> bool:
        kind = value.get("type") or value.get("object")
        if isinstance(kind, str):
            return kind.startswith(cls.event_types)
        return not cls.event_keys.isdisjoint(value)

    def unwrap(self, given: object) -> object:
        """The provider's event inside what the SDK's streaming helper yields."""
        return given

    def failure(self, event: Json) -> object:
        """The error that an event reports, or None."""
        return event if event.get("type") == "error" else None

    def take(self, event: Json) -> list[Delta]:
        """Add an event, which is kept and changed. Raises Refusal if it makes no sense."""
        try:
            deltas = [delta for delta in self._add(event) if delta.text]
        except _NO_SENSE as error:
            raise Refusal(f"is malformed or out of order ({error!r:.200}).") from None
        if not all(isinstance(delta.text, str) for delta in deltas):
            raise Refusal("is malformed: its text is not a string.")
        self.begun = True
        return deltas

    def response(self, *, whole: bool) -> Json:
        """The response so far. Raises Refusal if the events do not fit together."""
        try:
            return self.whole() if whole else self.partial()
        except _NO_SENSE as error:
            raise Refusal(f"has events that do not fit together ({error!r:.200}).") from None

    @abstractmethod
    def _add(self, event: Json) -> Iterator[Delta]: ...

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def partial(self) -> Json:
        """What has arrived, as a response that does not say how it ended."""

    def _in_order(self) -> list[tuple[int, Json]]:
        return sorted(self._blocks.items())

    def _with_input(self, index: int, call: Json) -> Json:
        """A call with its streamed input. Bad JSON stays text, so that it cannot pass as valid."""
        if not (text := self._inputs.get(index, "").strip()):
            return call
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text
        return {**call, "input": value if isinstance(value, dict) else text}


def extend(holder: dict[Any, Any], key: str | int, piece: Any) -> Any:
    """Add a piece to the string or list at `key`, and return the piece."""
    # With no other reference to it, a string grows in place instead of being copied each time.
    held, holder[key] = holder.get(key), None
    if held:
        held += piece
    holder[key] = held or piece
    return piece


def present(fields: Json) -> Json:
    """The fields that are not null."""
    return {key: value for key, value in fields.items() if value is not None}
