"""What the rest of the code sees of a message, whatever its format.

A part keeps the block that it was read from in `raw`. Writing it to the same format sends that
block; a part with no `raw` is written from its fields.
"""

import base64
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

from threadkeep._plain import MAX_DEPTH, Json, plain

Role = Literal["system", "user", "assistant"]
MediaKind = Literal["image", "document", "audio", "video"]
Stop = Literal["finished", "wants_tools", "cut_off", "refused", "overflowed", "paused"]

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}


@dataclass
class Text:
    """Words in a message. In any part, `raw` is the block as its provider wrote it."""

    text: str
    raw: Json | None = None


@dataclass
class Media:
    """An image, a document or another file, given as data, by URL or by a provider's file id."""

    kind: MediaKind
    mime: str | None = None
    data: bytes | str | None = None  # a string is base64
    url: str | None = None
    openai_file: str | None = None
    name: str | None = None
    raw: Json | None = None

    @cached_property
    def content(self) -> bytes | None:
        return from_base64(self.data) if isinstance(self.data, str) else self.data

    @property
    def real_mime(self) -> str | None:
        """The type that the bytes show, or else the declared one. Providers refuse a mismatch."""
        start = from_base64(self.data[:16]) if isinstance(self.data, str) else self.data
        return (image_type(start or b"") if self.kind == "image" else None) or self.mime

    @property
    def encoded(self) -> str:
        return self.data if isinstance(self.data, str) else to_base64(self.data or b"")

    @property
    def encoded_size(self) -> int:
        return len(self.data) if isinstance(self.data, str) else len(self.data or b"") * 4 // 3

    @property
    def readable_text(self) -> str | None:
        """The content of a document that is only text."""
        is_text = (self.mime or "").startswith("text/") or self.mime == "application/json"
        if self.kind != "document" or not is_text or self.content is None:
            return None
        return self.content.decode("utf-8", "replace")


@dataclass
class Call:
    """A model's request to run a tool."""

    id: str
    name: str
    given: Any  # the arguments as the format holds them: an object, or JSON text
    raw: Json | None = None

    @cached_property
    def input(self) -> Json:
        """The arguments as an object. Any that are not one, as when cut off, go under "_raw"."""
        value = self.given
        if isinstance(value, str):
            try:
                value = json.loads(value or "{}", parse_constant=_finite, parse_float=_finite)
                if self.given.count("[") + self.given.count("{") >= MAX_DEPTH:
                    plain(value, "arguments")  # refuses what is nested too deep to be written
            except (ValueError, RecursionError):
                value = self.given
        return value if isinstance(value, dict) else {} if value is None else {"_raw": value}

    @property
    def is_malformed(self) -> bool:
        """Whether the arguments are text that should be a JSON object, and is not."""
        if not isinstance(self.given, str) or "custom" in str((self.raw or {}).get("type")):
            return False
        return not self.given.lstrip().startswith("{") or self.input.get("_raw") == self.given

    @cached_property
    def arguments(self) -> str:
        return self.given if isinstance(self.given, str) else to_json(self.input)


@dataclass
class Result:
    """A tool's answer to the call with the same `id`."""

    id: str
    parts: Sequence["Part"]
    is_error: bool = False
    raw: Json | None = None
    name: str | None = None  # of the function, in a format that pairs by name

    def id_among(self, waiting: Iterable[Call]) -> str:
        """The id of the call that this answers. Where either has no id, their names decide."""
        if self.name is None:
            return self.id
        ids = [call.id for call in waiting if call.name == self.name]
        if self.id in ids:
            return self.id
        return next((id for id in ids if self.name in (id, self.id)), self.id)

    @cached_property
    def text(self) -> str:
        return join_text(self.parts)


@dataclass
class Thinking:
    """A model's reasoning, which a provider may take back only with its `seal`."""

    text: str
    seal: str | bytes | None  # the signature or ciphertext that the provider checks
    raw: Json | None = None


@dataclass
class Compaction:
    """The provider's own summary of everything before it."""

    text: str
    seal: str | None
    stands_first: bool  # may open a request, with no user message ahead of it
    raw: Json | None = None


@dataclass
class Opaque:
    """A block that only its own provider reads. Some come in pairs, tied by an id."""

    type: str
    raw: Json | None
    opens: str | None = None
    closes: str | None = None


Part = Text | Media | Call | Result | Thinking | Compaction | Opaque


@dataclass
class Message:
    """A message in no format's terms. Tool results are the user's, and `raw` is the original."""

    role: Role
    parts: Sequence[Part]
    speaker: str | None = None
    raw: Json | None = None
    by_framework: bool = False  # a framework or its subagent wrote it, and the user never saw it

    @property
    def author(self) -> Role | Literal["tool"]:
        """Whose word the text is. What a framework wrote is trusted as a tool's output is."""
        return "tool" if self.by_framework and self.role != "system" else self.role

    @property
    def text(self) -> str:
        """What was said, without calls, results or thinking."""
        return join_text(self.parts)

    @property
    def shown_role(self) -> Role | Literal["tool"]:
        """Its role in a transcript, where results and a program's text are not the user's."""
        is_programs = self.by_framework and self.role == "user"
        return "tool" if is_programs or (self.results and not self.text) else self.role

    @property
    def shown_text(self) -> str:
        """Its text in a transcript: what was said, and then its results."""
        return "\n".join(filter(None, [self.text, *(result.text for result in self.results)]))

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]

    @property
    def results(self) -> list[Result]:
        return [part for part in self.parts if isinstance(part, Result)]

    def having(self, parts: Sequence[Part]) -> "Message":
        return Message(self.role, parts, self.speaker, self.raw, self.by_framework)


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens of one model call. `input` is the whole prompt, cache reads and writes included."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    _: KW_ONLY
    cache_write_1h: int | None = None
    """How many of the cache writes last an hour. None if the provider did not say."""
    extras: Mapping[str, int] = field(default_factory=dict, hash=False)
    """What has a price of its own, such as `web_searches` or `input_audio_tokens`."""
    tier: str | None = None
    """Such as "batch", "flex" or "priority". None for the ordinary service, and in a total."""
    billed: float | None = None
    """US dollars, if the provider said what it charged. None in a total."""
    unreported: int = 0
    """How many calls reported no usage, or broke off before they had reported all of it."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a reply ended. `stop` is None if the provider never said, as when a stream breaks."""

    stop: Stop | None
    usage: Usage | None = None
    model: str | None = None
    prompt_size: int | None = None  # of the request as sent, where the usage tells it


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool as a model is told of it. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str | None
    schema: Json


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError("JSON has no NaN or infinity")
    return value


def image_type(data: bytes) -> str | None:
    """The MIME type that an image's first bytes show, if it is one that providers take."""
    return next((mime for mime, signature in _SIGNATURES.items() if signature.match(data)), None)


def is_answer(part: Part) -> bool:
    return isinstance(part, Result) or (isinstance(part, Opaque) and part.closes is not None)


def open_ids(parts: Sequence[Part]) -> set[str]:
    """The provider's own calls among these parts that no later one answers."""
    found = set()
    for part in parts:
        if isinstance(part, Opaque) and part.opens is not None:
            found.add(part.opens)
        elif isinstance(part, Opaque) and part.closes is not None:
            found.discard(part.closes)
    return found


def join_text(parts: Sequence[Part]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, Text))


def leaves(parts: Sequence[Part]) -> Iterator[Part]:
    """The parts, with each result replaced by what it holds."""
    for part in parts:
        if isinstance(part, Result):
            yield from part.parts
        else:
            yield part


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes | None:
    try:
        return base64.b64decode(text + "==")
    except ValueError:
        return None


def to_json(value: Any) -> str:
    """Write a value as JSON text, with bytes in base64 and non-ASCII characters unescaped."""
    return json.dumps(value, ensure_ascii=False, default=to_base64)
