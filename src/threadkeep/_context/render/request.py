"""Writes a layout as the keyword arguments of an SDK call."""

import math
from typing import Any

from threadkeep._context.render.layout import Layout, Target
from threadkeep._plain import Json
from threadkeep._providers.base import CachePlan
from threadkeep._providers.parts import to_base64


def write_request(layout: Layout, target: Target, tokens: int, cache: str) -> Json:
    format, rules = target.format, target.inputs.rules
    messages = [item for piece in layout.pieces for item in format.write(piece.message)]
    request: Json = _sendable(
        format.request(layout.system, layout.tools, messages), format.takes_bytes
    )
    format.apply_rules(request, rules)
    format.resume(request, layout.responses)
    if cache != "off" and rules.cache_markers:
        least = rules.cache_min_tokens
        before_reply = next(layout.replies(), (0, 0))[1]
        plan = CachePlan(
            long=cache == "long" and rules.cache_long,
            tools=rules.cache_tools and layout.tool_tokens >= least,
            system=layout.fixed_tokens >= least,
            previous=before_reply >= least,
            latest=max(tokens, layout.tokens) >= least,
        )
        format.mark_cache(request, plan)
    return request


def _sendable(value: Any, keeps_bytes: bool) -> Any:
    """A copy that the caller may change, without what the log holds but JSON cannot."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _encodable(value)
    if kind is dict:
        copy = {}
        for key, member in value.items():
            is_plain = type(member) is str and member.isascii()  # most are, and need no call
            key = key if key.isascii() else _encodable(key)
            copy[key] = member if is_plain else _sendable(member, keeps_bytes)
        return copy
    if kind is list:
        return [_sendable(member, keeps_bytes) for member in value]
    if kind is bytes and not keeps_bytes:
        return to_base64(value)
    if kind is float and not math.isfinite(value):
        return str(value)
    return value


def _encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text
