"""Counts the tokens of a request's parts."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import Any

from threadkeep._context.tokens.estimate import estimate_for
from threadkeep._context.tokens.media import embedded_tokens, media_tokens
from threadkeep._context.tokens.tools import tool_texts
from threadkeep._errors import InputError
from threadkeep._models.profile import token_rules
from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    Message,
    Opaque,
    Part,
    Result,
    Text,
    Thinking,
    to_json,
)
from threadkeep._providers.tokens import TokenRules

_SHORTEST_ENCODED = 256
_BARE: Json = {"request": 0, "part": 4, "call": 0, "result": 0, "tool_prompt": 0}
_REFERENCES = ("id", "call_id", "tool_use_id", "status")  # the API's own, which no model reads


class TokenCounter:
    """Counts tokens for one model. Each part caches its count, so a turn pays for what is new."""

    def __init__(
        self, format: Format, count_tokens: Callable[[str], int] | None, model: str | None = None
    ) -> None:
        self.format = format
        self.given = count_tokens
        self.model = model
        self.rules = token_rules(format.name, model)
        if count_tokens:  # it is taken at its word, so the provider's own prompts are not added
            self.rules = replace(self.rules, **_BARE)
        self._in_results = self.rules
        if not self.rules.sees_pages_in_results:
            self._in_results = replace(self.rules, page=0, picture_page=0)
        self._estimate = estimate_for(self.rules.tokenizer).tokens
        self._mark = object()
        self._deferred: dict[str, str] = {}
        self.has_met_seal = False

    def text(self, text: str) -> int:
        if self.given is None:
            return self._estimate(text)
        return count_with(self.given, text)

    def tools(self, tools: object) -> int:
        if not tools:
            return 0
        rules = self.rules
        if self.given or rules.tokenizer is None:
            return self.text(to_json(tools)) + rules.tool_prompt
        texts = tool_texts(tools, self.format, rules)
        self._deferred = texts.deferred
        return rules.tool_prompt + texts.hosted + sum(map(self._definition, texts.shown))

    def _definition(self, text: str) -> int:
        return ceil(self.text(text) * self.rules.schema_share) + self.rules.tool

    def unread(self, message: Message) -> int:
        """The tokens of a message that the model skips, once the user has written again."""
        counted: tuple[object, int] | None = getattr(message, "_unread", None)
        if counted is None or counted[0] is not self._mark:
            parts = message.parts
            tokens = sum(
                self.part(p) if isinstance(p, Thinking) else self._beside(p) for p in parts
            )
            counted = vars(message)["_unread"] = (self._mark, tokens)
        return counted[1]

    def part(self, part: Part) -> int:
        counted: tuple[object, int] | None = getattr(part, "_counted", None)
        if counted is None or counted[0] is not self._mark:
            tokens = self.rules.part + self._content(part, self.rules) + self._beside(part)
            counted = vars(part)["_counted"] = (self._mark, tokens)
        return counted[1]

    def _beside(self, part: Part) -> int:
        seal = None if isinstance(part, Thinking) else self.format.seal_beside(part)
        self.has_met_seal |= bool(seal)
        return _sealed_tokens(seal, self.rules) if seal else 0

    def _content(self, part: Part, rules: TokenRules) -> int:
        match part:
            case Text():
                return self.text(part.text)
            case Call():
                as_object = self.format.strict_turns
                arguments = to_json(part.input) if as_object else part.arguments
                return self.text(part.name + arguments) + rules.call
            case Result():
                seams = max(len(part.parts) - 1, 0)
                return (
                    sum(self._content(one, self._in_results) for one in part.parts)
                    + seams
                    + rules.result
                )
            case Media():
                if (text := part.readable_text) is not None:
                    return self.text(text)
                if _is_low_detail(part):
                    return rules.low_detail_image
                return media_tokens(part.kind, part.mime, part.content, rules)
            case Thinking() | Compaction():
                self.has_met_seal = True
                # The text is what the seal holds, or a summary of that.
                return max(self.text(part.text), _sealed_tokens(part.seal or "", rules))
        found: list[int] = []
        return self.text(to_json(self._readable(part.raw, "", found))) + sum(found)

    def _readable(self, value: Any, key: str, tokens: list[int]) -> Any:
        """A provider's own block, less its files, ciphertext and tools, which go in `tokens`."""
        if key == "tools" and type(value) is list and self.rules.tokenizer:
            texts = tool_texts(value, self.format, self.rules)
            tokens += map(self._definition, [*texts.shown, *texts.deferred.values()])
            tokens.append(self.rules.tool_prompt)
            return ""
        if type(value) is dict:
            if value.get("type") == "tool_reference":
                name = text_at(value, "tool_name") or text_at(value, "name") or ""
                tokens.append(self._definition(self._deferred.get(name, name)))
                return ""
            seal = None if key else self.format.seal_beside(Opaque("", value))  # counted beside
            kept = (n for n, one in value.items() if key or not (n in _REFERENCES or one is seal))
            return {name: self._readable(value[name], name, tokens) for name in kept}
        if type(value) is list:
            return [self._readable(one, key, tokens) for one in value]
        if isinstance(value, str | bytes) and len(value) >= _SHORTEST_ENCODED:
            is_sealed = key.startswith("encrypted_")
            size = len(value) // 4 if is_sealed else embedded_tokens(value, self.rules)
            if size is not None:
                tokens.append(size)
                return ""
        return value


def count_with(count_tokens: Callable[[str], int], text: str) -> int:
    """A caller's count of a text, checked and rounded up."""
    tokens: Any = count_tokens(text)
    if not hasattr(tokens, "__float__") or not 0 <= tokens < 2**53:
        raise InputError(f"count_tokens returned {tokens!r:.60}. It must return a number.")
    return ceil(float(tokens))


def _sealed_tokens(seal: str | bytes, rules: TokenRules) -> int:
    characters = len(seal) if isinstance(seal, str) else len(seal) * 4 // 3  # as base64
    return int(max(characters - rules.seal_overhead, 0) / rules.seal_characters)


def _is_low_detail(media: Media) -> bool:
    raw = media.raw or {}
    return "low" in (text_at(raw, "detail"), text_at(raw.get("image_url"), "detail"))
