"""The formats by name and by stored code."""

from typing import Literal

from threadkeep._errors import InputError, VersionError
from threadkeep._providers.anthropic.format import Anthropic
from threadkeep._providers.base import Format
from threadkeep._providers.bedrock.format import Converse
from threadkeep._providers.openai_chat.format import OpenAIChat
from threadkeep._providers.openai_responses.format import OpenAIResponses

FormatName = Literal["anthropic", "converse", "openai-chat", "openai-responses"]

ANTHROPIC, CONVERSE, CHAT, RESPONSES = Anthropic(), Converse(), OpenAIChat(), OpenAIResponses()
FORMATS: tuple[Format, ...] = (RESPONSES, CHAT, CONVERSE, ANTHROPIC)
"""In the order that they are asked whether a message is theirs."""


def format_named(name: object) -> Format:
    for known in FORMATS:
        if known.name == name:
            return known
    names = ", ".join(sorted(repr(known.name) for known in FORMATS))
    raise InputError(f"{name!r:.60} is not a format. Use one of {names}.")


def format_coded(code: int | str) -> Format:
    for known in FORMATS:
        if known.code == code:
            return known
    raise VersionError(
        f"A message is stored in the unknown format {code!r:.60}. Upgrade threadkeep."
    )
