"""Cost, values and evidence, read from requests' JSON with none of threadkeep's own code."""

import json
import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from harness.data import Message

Place = TypeVar("Place", bound=Hashable)

CACHED, WRITTEN = 0.1, 1.25
# Letters and digits together. What follows a backslash or a hyphen is an escape or part of a time.
_IDENTIFIER = re.compile(r"(?<![\w\\-])(?=\w*\d)(?=\w*[A-Za-z])\w{5,}")
_PATH = re.compile(r"[\w.~-]*(?:/[\w.-]+)+|\b[\w-]+\.(?:py|[ch]|[jt]s|md|rst|txt|cfg|toml|json)\b")
# Plain words are left out: a model could have written them by itself.
_NAME = re.compile(r"\b(?=\w*(?:_|[a-z][A-Z]|[A-Za-z]\d))[A-Za-z_]\w*")


def quarter(text: str) -> int:
    return len(text) // 4


def calls_of(message: Message) -> list[dict[str, str]]:
    return [call["function"] for call in message.get("tool_calls") or []]


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "\n\n".join(part["text"] for part in content)
    return text + "".join(call["name"] + call["arguments"] for call in calls_of(message))


def size_of(message: Message) -> int:
    return 4 + quarter(text_of(message))


def _strings(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _strings(member, key)
    elif isinstance(value, list):
        for member in value:
            yield from _strings(member, field)


def fields_in(message: Message) -> Iterator[tuple[str, str]]:
    """Each string in the message's JSON, after the name of its field."""
    for text in (message.get("content") or "", *(call["arguments"] for call in calls_of(message))):
        try:
            yield from (pair for pair in _strings(json.loads(text)) if pair[0])
        except ValueError:
            continue  # prose has no fields


def values_used(message: Message, earlier: str) -> list[str]:
    """The identifiers that the message's calls took from the earlier text."""
    used = (v for call in calls_of(message) for _, v in _strings(json.loads(call["arguments"])))
    return [
        v for v in used if len(v) >= 5 and " " not in v and re.search(r"\d", v) and v in earlier
    ]


def code_used(message: Message, earlier: Sequence[Message]) -> list[str]:
    """The paths, identifiers and lines of code in the calls that were first seen in a result."""
    found: list[str] = []
    for call in calls_of(message):
        for _, action in _strings(json.loads(call["arguments"])):
            found += (word for word in _PATH.findall(action) if len(word) >= 5)
            found += (word for word in _NAME.findall(_PATH.sub(" ", action)) if len(word) >= 5)
            found += (line for line in map(str.strip, action.split("\n")[1:]) if len(line) >= 10)

    def first_seen_by(value: str) -> str | None:
        return next((m["role"] for m in earlier if holds(text_of(m), value)), None)

    return [value for value in dict.fromkeys(found) if first_seen_by(value) == "tool"]


def holds(text: str, value: str) -> bool:
    """Whether the text has the value, as it is or as a JSON string would spell it."""
    return value in text or any(
        json.dumps(value, ensure_ascii=only_ascii)[1:-1] in text for only_ascii in (False, True)
    )


def missing(request: Sequence[Message], values: Sequence[str]) -> list[str]:
    return [v for v in values if not any(holds(text_of(m), v) for m in reversed(request))]


def is_under(shown: str, value: str, fields: Collection[str]) -> bool:
    """Whether one of the value's field names is before it on its line, or heads its table."""
    name = re.compile(rf"\b(?:{'|'.join(map(re.escape, fields))})s?\b")
    lines = shown.split("\n")
    for index, line in enumerate(lines):
        for found in re.finditer(rf"{re.escape(value)}(?![\w-])", line):
            if name.search(line, 0, found.start()):
                return True
            for mark in (mark for mark in "|\t," if mark in line):
                column = line.count(mark, 0, found.start())
                for above in reversed(lines[:index]):
                    if len(cells := above.split(mark)) != line.count(mark) + 1:
                        break
                    if name.search(cells[column]):
                        return True
    return False


def renamed(value: Any, shift: int) -> Any:
    """A copy in which `shift` is added to each digit of each identifier."""
    if isinstance(value, str):
        digits = str.maketrans({str(digit): str((digit + shift) % 10) for digit in range(10)})
        return _IDENTIFIER.sub(lambda found: found[0].translate(digits), value)
    if isinstance(value, dict):
        return {key: renamed(member, shift) for key, member in value.items()}
    return [renamed(member, shift) for member in value] if isinstance(value, list) else value


class Bill:
    """Totals over a session's requests, under a prompt cache that never expires."""

    def __init__(self) -> None:
        self.cost = 0.0
        self.requests = self.tokens = self.moves = self.values = self.kept = 0
        self._last: list[Message] = []
        self._sizes: list[int] = []

    def add(self, request: Sequence[Message], values: Sequence[str]) -> int:
        """Returns the request's size."""
        last, shared = self._last, len(self._last)
        if request[:shared] != last:
            self.moves += 1
            pairs = enumerate(zip(last, request, strict=False))
            shared = next((index for index, (old, new) in pairs if old != new), len(request))
        self._last = list(request)
        self._sizes[shared:] = map(size_of, request[shared:])
        tokens, written = sum(self._sizes), sum(self._sizes[shared:])
        self.requests += 1
        self.tokens += tokens
        self.cost += CACHED * (tokens - written) + WRITTEN * written
        self.values += len(values)
        self.kept += len(values) - len(missing(request, values))
        return tokens


def first_within(ranked: Sequence[Place], tokens: Mapping[Place, int], budget: int) -> list[Place]:
    spent = 0
    return [place for place in ranked if (spent := spent + tokens[place]) <= budget]


def share_found(evidence: Collection[Place], found: Collection[Place]) -> float:
    """In per cent."""
    return 100 * sum(place in found for place in evidence) / len(evidence)
