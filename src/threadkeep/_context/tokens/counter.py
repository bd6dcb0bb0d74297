"""Counts the tokens of a request's parts."""

from collections.abc import Callable
from math import ceil
from typing import Any

from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._context.tokens.media import embedded_tokens, media_tokens
from threadkeep._errors import InputError
from threadkeep._providers.base import Format
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    Part,
    Result,
    Text,
    Thinking,
    to_json,
)

_PART_TOKENS = 4
# Providers wrap calls and results in markup, and explain tool use in a prompt of their own.
# A caller's counter is taken at its word, so only the built-in estimate adds these.
_TOOL_PART_TOKENS = 16
_TOOL_PROMPT_TOKENS = 350
_SHORTEST_ENCODED = 256
_LOW_DETAIL_TOKENS = 630  # OpenAI scales such an image to 512 pixels, whatever its size


class TokenCounter:
    """Counts tokens for one format. Each part caches its count, so a turn pays for what is new."""

    def __init__(self, format: Format, count_tokens: Callable[[str], int] | None) -> None:
        self.format = format
        self.given = count_tokens
        self._mark = object()
        self.has_met_media = False

    def text(self, text: str) -> int:
        if self.given is None:
            return text_tokens(text)
        return count_with(self.given, text)

    def tools(self, tools: object) -> int:
        if not tools:
            return 0
        return self.text(to_json(tools)) + (0 if self.given else _TOOL_PROMPT_TOKENS)

    def part(self, part: Part) -> int:
        counted: tuple[object, int] | None = getattr(part, "_counted", None)
        if counted is None or counted[0] is not self._mark:
            counted = vars(part)["_counted"] = (self._mark, _PART_TOKENS + self._content(part))
        return counted[1]

    def _content(self, part: Part) -> int:
        markup = 0 if self.given else _TOOL_PART_TOKENS
        match part:
            case Text():
                return self.text(part.text)
            case Call():
                as_object = self.format.strict_turns
                arguments = to_json(part.input) if as_object else part.arguments
                return self.text(part.name + arguments) + markup
            case Result():
                return sum(map(self._content, part.parts)) + max(len(part.parts) - 1, 0) + markup
            case Media():
                self.has_met_media = True
                if (text := part.readable_text) is not None:
                    return self.text(text)
                if _is_low_detail(part):
                    return _LOW_DETAIL_TOKENS
                return media_tokens(part.kind, part.mime, part.content)
            case Thinking() | Compaction():
                return self.text(part.text) + _sealed_tokens(part.seal or "")
        encoded: list[int] = []
        return self.text(to_json(_without_encoded(part.raw, "", encoded))) + sum(encoded)


def count_with(count_tokens: Callable[[str], int], text: str) -> int:
    """A caller's count of a text, checked and rounded up."""
    tokens: Any = count_tokens(text)
    if not hasattr(tokens, "__float__") or not 0 <= tokens < 2**53:
        raise InputError(f"count_tokens returned {tokens!r:.60}. It must return a number.")
    return ceil(float(tokens))


def _sealed_tokens(seal: str | bytes) -> int:
    """A seal may hold more than any text beside it shows, at about four characters a token."""
    return len(seal) // 4


def _without_encoded(value: Any, key: str, tokens: list[int]) -> Any:
    """A provider's own block, less the files and ciphertext in it, whose tokens go in `tokens`."""
    if type(value) is dict:
        return {name: _without_encoded(one, name, tokens) for name, one in value.items()}
    if type(value) is list:
        return [_without_encoded(one, key, tokens) for one in value]
    if isinstance(value, str | bytes) and len(value) >= _SHORTEST_ENCODED:
        size = _sealed_tokens(value) if key.startswith("encrypted_") else embedded_tokens(value)
        if size is not None:
            tokens.append(size)
            return ""
    return value


def _is_low_detail(media: Media) -> bool:
    raw = media.raw or {}
    return "low" in (text_at(raw, "detail"), text_at(raw.get("image_url"), "detail"))
