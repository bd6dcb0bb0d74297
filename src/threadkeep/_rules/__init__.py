"""What each provider refuses in a request.

This package judges the request builder, so it imports nothing else of threadkeep. The rules come
from the providers' documentation, SDK sources and reported errors. Where those are unsure, the
stricter reading is taken.
"""

from collections.abc import Mapping
from typing import Any

from . import anthropic, converse, gemini, media, openai_chat, openai_responses
from .common import unsendable

_CHECKS = {
    "anthropic": anthropic.check,
    "converse": converse.check,
    "gemini": gemini.check,
    "openai-chat": openai_chat.check,
    "openai-responses": openai_responses.check,
}


def violations(format: str, request: Mapping[str, Any], *, model: str | None = None) -> list[str]:
    """Every reason the provider would refuse `request`, each as "place: rule".

    `request` holds the SDK's keyword arguments; the model and the output limit may be absent.
    `model` defaults to the one in the request. With neither, a current model is assumed.
    Unknown block types pass. Raises ValueError for an unknown format, never for a bad request.
    """
    if format not in _CHECKS:
        raise ValueError(f"Unknown format {format!r}: use one of {', '.join(_CHECKS)}.")
    named = model or request.get("model") or request.get("modelId")
    model = named if isinstance(named, str) else None
    found = [*_CHECKS[format](request, model), *media.check(format, request, model)]
    return found + unsendable(request, bytes_allowed=format in ("converse", "gemini"))
