"""Sizes and prices requests by what is in them, for threadkeep and for the usual alternatives."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

from threadkeep._context.tokens.counter import TokenCounter
from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.fields import without
from threadkeep._providers.parts import Call, Media, Message, Opaque, Part, Result, Text, to_json
from threadkeep._providers.registry import MARKERS, PLAIN

CACHE_READ, CACHE_WRITE = 0.1, 1.25
"""Prices, as multiples of that of an uncached input token."""

CounterName = Literal["estimate", "chars"]
_MESSAGE_TOKENS = 4
_LEAST_VALUE_LENGTH = 5


def quarter(text: str) -> int:
    return len(text) // 4


@dataclass(frozen=True, slots=True)
class SizedItem:
    """A message, or a request's tools. Two are equal if a cache would take one for the other."""

    content: object
    tokens: int = field(compare=False)
    text: str = field(compare=False)
    opens_turn: bool = field(default=False, compare=False)


class Ruler:
    """Counts every policy's messages in the same way."""

    def __init__(self, counter: CounterName, format: Format = PLAIN) -> None:
        self.count_tokens = quarter if counter == "chars" else None
        self._format = format
        self._counter = TokenCounter(format, self.count_tokens)
        self._last: list[tuple[Json, SizedItem]] = []

    def message(self, message: Message) -> SizedItem:
        parts = _unmarked(message.parts)
        text = "".join(map(_text_of, parts))
        if self.count_tokens:
            inner = (p for part in parts for p in (part.parts if type(part) is Result else [part]))
            others = sum(self._counter.part(p) for p in inner if not isinstance(p, Text | Call))
            tokens = _MESSAGE_TOKENS + quarter(text) + others
        else:
            tokens = sum(map(self._counter.part, parts))
        content = (message.role, message.speaker, [_content_of(part) for part in parts])
        return SizedItem(content, tokens, text, message.role == "user" and not message.results)

    def tools(self, tools: Any) -> list[SizedItem]:
        listed = tools["tools"] if isinstance(tools, dict) else tools or []
        bare = [unmarked for tool in listed if (unmarked := without(tool, *MARKERS))]
        return [SizedItem(bare, self._counter.tools(bare), "")] if bare else []

    def request(self, request: Json) -> list[SizedItem]:
        system = Message("system", [Text(text) for text in self._format.system_texts(request)])
        items = self._format.write(system) if system.parts else []
        items += request[self._format.messages_key]
        # Most of a request is the one before it, which need not be read and counted again.
        known = self._last
        self._last = [
            known[i]
            if i < len(known) and known[i][0] == item
            else (item, self.message(self._format.read(item)))
            for i, item in enumerate(items)
        ]
        tools = self.tools(self._format.tools_in(request))
        return tools + [unit for _, unit in self._last]


def _unmarked(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if not (isinstance(part, Opaque) and part.type in MARKERS)]


def _text_of(part: Part) -> str:
    if isinstance(part, Call):
        return part.name + part.arguments
    if isinstance(part, Result):
        return "".join(map(_text_of, part.parts))
    return part.text if isinstance(part, Text) else ""


def _content_of(part: Part) -> object:
    match part:
        case Text():
            return part.text
        case Call():
            return part.id, part.name, part.arguments
        case Result():
            return part.id, part.is_error, [_content_of(inner) for inner in part.parts]
        case Media():
            return part.data, part.url, part.openai_file
    return to_json(without(part.raw or {}, *MARKERS))


def identifiers(calls: Sequence[Call]) -> list[str]:
    """The values in the calls' arguments that a model could not well have known by itself."""
    return [
        value
        for call in calls
        for value in _strings(call.input)
        if len(value) >= _LEAST_VALUE_LENGTH
        and " " not in value
        and any(character.isdigit() for character in value)
    ]


def first_mentions(values: Iterable[str], units: Sequence[SizedItem], start: int) -> dict[str, int]:
    """The first unit from `start` on that holds each identifier. One pass finds them all."""
    wanted, least = set(values), _LEAST_VALUE_LENGTH
    lengths: dict[str, set[int]] = {}
    for value in wanted:
        lengths.setdefault(value[:least], set()).add(len(value))
    found: dict[str, int] = {}
    for index in range(start, len(units)) if wanted else ():
        for word in units[index].text.split(" "):
            for at in () if word.isalpha() else range(len(word) - least + 1):
                for length in lengths.get(word[at : at + least], ()):
                    if (value := word[at : at + length]) in wanted:
                        found.setdefault(value, index)
    return found


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)


@dataclass(frozen=True, slots=True)
class Figures:
    """One policy's results. `cost` is input tokens a call, each weighted by its price."""

    cost: float
    mean_tokens: float
    peak_tokens: int
    prefix_changes: int
    values_kept: float | None


class Tally:
    """Adds up one policy's requests. The cache never expires, and holds only the last request."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.moves: list[int] = []  # positions in `sizes`
        self._last: list[SizedItem] = []
        self._same_session = False
        self._cost = 0.0
        self._values = self._kept = 0

    def start_session(self) -> None:
        self._same_session = False

    def add(self, request: list[SizedItem], values: Sequence[str]) -> int:
        """Add a request, and return its size."""
        last, shared = self._last, len(self._last)
        if request[:shared] != last:
            pairs = enumerate(zip(last, request, strict=False))
            shared = next((i for i, (old, new) in pairs if old != new), len(request))
            if self._same_session:
                self.moves.append(len(self.sizes))
        fresh = sum(unit.tokens for unit in request[shared:])
        cached = (self.sizes[-1] if last else 0) - sum(unit.tokens for unit in last[shared:])
        self._last, self._same_session = request, True
        kept = sum(any(v in unit.text for unit in reversed(request)) for v in values)
        return self._charge(cached, fresh, len(values), kept)

    def _charge(self, cached: int, fresh: int, values: int, kept: int) -> int:
        self._cost += cached * CACHE_READ + fresh * CACHE_WRITE
        self._values += values
        self._kept += kept
        self.sizes.append(cached + fresh)
        return cached + fresh

    def figures(self) -> Figures:
        calls = len(self.sizes) or 1
        return Figures(
            self._cost / calls,
            sum(self.sizes) / calls,
            max(self.sizes, default=0),
            len(self.moves),
            self._kept / self._values if self._values else None,
        )


class WholeTally(Tally):
    """Adds up the policy that sends everything. It is told only what each request adds."""

    def __init__(self) -> None:
        super().__init__()
        self._tools: list[SizedItem] = []
        self._message_tokens = 0

    def grow(self, tools: list[SizedItem], more: list[SizedItem], values: Sequence[str]) -> None:
        """Add a request that extends the last. It keeps all `values`, as it drops no message."""
        added = sum(unit.tokens for unit in more)
        if not self._same_session:
            self._tools, self._message_tokens = tools, added
            self.add(tools + more, values)
            return
        self._message_tokens += added
        cached, fresh = self.sizes[-1], added
        if tools != self._tools:  # they come first, so nothing is left of the prefix
            if self._last:
                self.moves.append(len(self.sizes))
            self._last[: len(self._tools)] = tools
            self._tools = tools
            cached, fresh = 0, self._message_tokens + sum(unit.tokens for unit in tools)
        self._last += more
        self._charge(cached, fresh, len(values), len(values))


class Trimmer:
    """The usual policy: the system prompt, and as many of the newest whole turns as fit."""

    def __init__(self, history: Sequence[SizedItem]) -> None:
        self._history = history
        self._before = [0, *accumulate(unit.tokens for unit in history)]

    def newest(self, end: int, room: int) -> Sequence[SizedItem]:
        if self._before[end] <= room:
            return self._history[:end]
        start = bisect_left(self._before, self._before[end] - room, hi=end)
        while start < end and not self._history[start].opens_turn:
            start += 1
        return self._history[start:end]
