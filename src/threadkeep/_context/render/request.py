"""Writes a layout as the keyword arguments of an SDK call."""

import math
from collections.abc import Container
from typing import Any

from threadkeep._context.render.layout import Layout, Target
from threadkeep._plain import Json
from threadkeep._providers.base import CachePlan, Format
from threadkeep._providers.parts import Message, to_base64

_Template = tuple[Any, tuple[tuple[Any, "_Template"], ...]]
"""A dict or a list, with the place and the template of each dict and list in it."""


def write_request(layout: Layout, target: Target, tokens: int, cache: str) -> Json:
    format, rules = target.format, target.inputs.rules
    messages = [
        _copy(template) for piece in layout.pieces for template in _written(piece.message, format)
    ]
    request: Json = _sendable(
        format.request(layout.system, layout.tools, messages),
        format.takes_bytes,
        ready=set(map(id, messages)),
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


def _written(message: Message, format: Format) -> list[_Template]:
    """A message's items. They are written once, since most messages are sent many times."""
    known: tuple[Format, list[_Template]] | None = getattr(message, "_written", None)
    if known is None or known[0] is not format:
        items = _sendable(format.write(message), format.takes_bytes)
        known = vars(message)["_written"] = format, list(map(_template, items))
    return known[1]


def _template(value: Any) -> _Template:
    members = value.items() if type(value) is dict else enumerate(value)
    return value, tuple((at, _template(one)) for at, one in members if type(one) in (dict, list))


def _copy(template: _Template) -> Any:
    """A copy that the caller may change. It shares only what cannot be changed, such as texts."""
    value, nested = template
    value = value.copy()
    for at, inner in nested:
        value[at] = _copy(inner) if inner[1] else inner[0].copy()
    return value


def _sendable(value: Any, keeps_bytes: bool, ready: Container[int] = ()) -> Any:
    """A copy that the caller may change, without what the log holds but JSON cannot.

    `ready` has the ids of the members of lists that are such copies already.
    """
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _encodable(value)
    if kind is dict:
        copy = {}
        for key, member in value.items():
            is_plain = type(member) is str and member.isascii()  # most are, and need no call
            key = key if key.isascii() else _encodable(key)
            copy[key] = member if is_plain else _sendable(member, keeps_bytes, ready)
        return copy
    if kind is list:
        return [one if id(one) in ready else _sendable(one, keeps_bytes, ready) for one in value]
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
