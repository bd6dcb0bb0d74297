"""Reads and writes JSON, keeping the order of keys and lone surrogates."""

import base64
import dataclasses
import json
import math
from collections.abc import Mapping
from datetime import date, time, timedelta
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec

from threadkeep import InputError

PLAIN = {"plain": True}
"""The metadata of an answer's field that is large, and fit for `encode_plain`."""


def decode(body: bytes) -> Any:
    try:
        return json.loads(body, parse_constant=_finite, parse_float=_finite)
    except json.JSONDecodeError as error:
        raise InputError(f"The body is not JSON: {error}.") from None
    except (ValueError, RecursionError):
        raise InputError(
            "The body must be JSON in UTF-8, with no NaN and no number out of range."
        ) from None


def encode(value: object) -> bytes:
    declared = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    if not any(one.metadata == PLAIN for one in declared):
        return _encode_any(value)
    writers = {one.name: encode_plain if one.metadata == PLAIN else _encode_any for one in declared}
    written = {name: msgspec.Raw(write(getattr(value, name))) for name, write in writers.items()}
    return msgspec.json.encode(written)


def encode_plain(value: object) -> bytes:
    """Write what holds only JSON's types and bytes, such as a request, many times faster."""
    try:
        return msgspec.json.encode(value)
    except (UnicodeEncodeError, TypeError, ValueError):
        return _encode_any(value)


def _encode_any(value: object) -> bytes:
    # A lone surrogate has no UTF-8 form, and Python's escape for it is JSON's too.
    return dumps(value, separators=(",", ":")).encode("utf-8", "backslashreplace")


def dumps(value: object, *, ascii: bool = False, **layout: Any) -> str:
    """Write any value as JSON. Bytes become base64, as on the providers' own wires."""
    options = {"ensure_ascii": ascii, "allow_nan": False, "default": _simpler, **layout}
    try:
        return json.dumps(value, **options)
    except (TypeError, ValueError):
        return json.dumps(_within_json(value), **options)


def unescape(encoded: str | bytes, place: str) -> str:
    """Decode percent-encoded UTF-8. Replacing bad bytes would merge ids, so they are refused."""
    try:
        return unquote_to_bytes(encoded).decode("utf-8", "surrogatepass")
    except UnicodeError:
        raise InputError(f"{place} is not percent-encoded UTF-8.") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _simpler(value: Any) -> object:
    match value:
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case set() | frozenset():
            return list(value)
        case Mapping():
            return dict(value)
        case msgspec.Struct():
            return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if not name.startswith("_")}
    return dict(value) if hasattr(type(value), "model_fields") else str(value)


def _within_json(value: Any) -> object:
    """Make what Python code stored fit for JSON: NaN becomes null, and any key a string."""
    match value:
        case float():
            return value if math.isfinite(value) else None
        case int():
            return value if value.bit_length() < 13_000 else hex(value)
        case str() | None:
            return value
        case dict():
            return {str(key): _within_json(member) for key, member in value.items()}
        case list() | tuple():
            return [_within_json(member) for member in value]
    return _within_json(_simpler(value))
