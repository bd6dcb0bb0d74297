"""The providers and their formats. A new provider is one package, and one `register` line here."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from threadkeep._errors import InputError, VersionError
from threadkeep._providers.anthropic.provider import AnthropicProvider
from threadkeep._providers.base import Format, Provider
from threadkeep._providers.bedrock.provider import BedrockClaudeProvider, ConverseProvider
from threadkeep._providers.gemini.provider import GeminiProvider
from threadkeep._providers.openai_chat.provider import ChatProvider
from threadkeep._providers.openai_responses.provider import ResponsesProvider

PROVIDERS: dict[str, Provider] = {}
"""By the prefix of a model's name."""
FORMATS: list[Format] = []
"""In the order that they are asked whether a message is theirs: the last registered first."""
MARKERS: set[str] = set()
"""The keys of every format's cache markers."""


def register(provider: Provider) -> Format:
    """Make a provider known by its prefix, and its format by name and by stored code."""
    format = provider.format
    others = [known for known in FORMATS if known is not format]
    if provider.prefix in PROVIDERS or any(
        format.name == known.name or format.code == known.code for known in others
    ):
        raise ValueError(f"The prefix, format name or code of {provider.prefix}: is taken.")
    PROVIDERS[provider.prefix] = provider
    if format not in FORMATS:
        FORMATS.insert(0, format)
        MARKERS.update(filter(None, [format.marker]))
    return format


ANTHROPIC = register(AnthropicProvider())  # first, as it claims any block that no other does
register(BedrockClaudeProvider())
CONVERSE = register(ConverseProvider())
CHAT = register(ChatProvider())
RESPONSES = register(ResponsesProvider())
GEMINI = register(GeminiProvider())

PLAIN = CHAT
"""Reads a message of plain text, which is the same in several formats. It has the most roles."""


def format_names() -> list[str]:
    return sorted(format.name for format in FORMATS)


if TYPE_CHECKING:  # a type checker cannot run the registry
    FormatName = Literal["anthropic", "converse", "gemini", "openai-chat", "openai-responses"]
else:
    FormatName = Literal[*format_names()]


def one_of(names: Iterable[str]) -> str:
    """Names as a phrase for a message: "a, b or c"."""
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last


def format_named(name: object) -> Format:
    for known in FORMATS:
        if known.name == name:
            return known
    names = ", ".join(map(repr, format_names()))
    raise InputError(f"{name!r:.60} is not a format. Use one of {names}.")


def format_coded(code: int | str) -> Format:
    for known in FORMATS:
        if known.code == code:
            return known
    raise VersionError(
        f"A message is stored in the unknown format {code!r:.60}. Upgrade threadkeep."
    )
