"""Turns what a caller hands in, SDK objects included, into plain JSON within stated limits."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import datetime
from enum import Enum
from functools import lru_cache
from typing import Any, Final, Literal

from threadkeep._errors import InputError

MAX_DEPTH: Final = 128
MAX_BYTES: Final = 128 * 2**20
MAX_BATCH_BYTES: Final = 2 * MAX_BYTES
MAX_VALUES: Final = 2_000_000
_MAX_INT_BITS: Final = 13_000  # Python refuses to write an integer of over 4,300 digits
_MAX_COUNT: Final = 2**63 - 1
_MOST_MARKS: Final = 30  # as in Unicode's stream-safe format
# Control codes but for tab and newline, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Json = dict[str, Any]


class Refusal(Exception):
    """A fault inside a nested value. It gathers its path as the stack unwinds."""

    def __init__(self, cause: str, *path: str | int) -> None:
        self.cause = cause
        self.path = list(path)

    def within(self, *steps: str | int) -> "Refusal":
        self.path[:0] = steps
        return self

    def as_error(self, root: str) -> InputError:
        steps = [f".{s}" if _is_name(s) else f"[{ascii(s)[:60]}]" for s in self.path]
        if len(steps) > 8:
            steps[6:] = ["…"]
        return InputError(f"{root}{''.join(steps)} {self.cause}")


def _is_name(step: str | int) -> bool:
    return isinstance(step, str) and step.isidentifier() and len(step) < 60


class Allowance:
    """Counts a value against the limits while it is walked, so that a refusal comes early."""

    __slots__ = ("size", "values")

    def __init__(self) -> None:
        self.size = 0
        self.values = 0

    def spend(self, size: int) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            raise Refusal(
                f"takes the value past {MAX_BYTES >> 20} MB. Keep it in a file and store its path."
            )

    def enter(self, length: int, depth: int) -> None:
        if depth >= MAX_DEPTH:
            raise Refusal(f"is nested over {MAX_DEPTH} deep, or contains itself. Flatten it.")
        self.values += length
        if self.values > MAX_VALUES:
            raise Refusal(f"takes the value past {MAX_VALUES:,} parts. Store it as a string.")


def plain(value: object, place: str, allowance: Allowance | None = None) -> Any:
    """A copy made of dicts, lists, strings, numbers, booleans, None and bytes."""
    try:
        return _copy(value, 0, allowance or Allowance())
    except Refusal as refusal:
        raise refusal.as_error(place) from None


def _copy(value: Any, depth: int, allowance: Allowance) -> Any:
    kind = type(value)
    if kind is str or kind is bytes:
        allowance.spend(len(value))
        return value
    if kind is int and value.bit_length() > _MAX_INT_BITS:
        raise Refusal("is a number too long for JSON. Give it as a string.")
    if value is None or kind is int or kind is bool or kind is float:
        return value
    if kind is not dict and kind is not list:
        return _copy(_builtin(value), depth, allowance)
    allowance.enter(len(value), depth)
    copy = value.copy()
    for key, member in value.items() if kind is dict else enumerate(value):
        if kind is dict and type(key) is not str:
            return _copy(_with_plain_keys(value), depth, allowance)
        try:
            copy[key] = _copy(member, depth + 1, allowance)
        except Refusal as refusal:
            raise refusal.within(key) from None
    return copy


def _with_plain_keys(value: dict[Any, Any]) -> Json:
    for key in value:
        if not isinstance(key, str):
            raise Refusal(f"has a key of type {type(key).__name__}. JSON keys must be strings.")
    return {str.__str__(key): member for key, member in value.items()}


def _builtin(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if hasattr(type(value), "model_fields"):
        return dict(_sent_fields(value))
    if "Stream" in type(value).__name__:
        raise Refusal(
            "is a stream. Read it to its end, then give its final message or a list of its events."
        )
    raise Refusal(
        f"is a {type(value).__name__}, which JSON cannot hold. Convert it to a string or a dict."
    )


# What the SDKs and their parse() and stream() helpers add to a reply. The provider never said it.
_PARSED_LOCALLY = {"parsed", "parsed_output", "parsed_arguments", "sdk_http_response"}


def _sent_fields(model: Any) -> Iterator[tuple[str, Any]]:
    """A pydantic model's fields under their names on the wire, but for those an SDK left blank."""
    sent = model.model_fields_set
    for name, field in type(model).model_fields.items():
        value = getattr(model, name, None)
        # A default is data, unless it is None or a library's falsy mark for "not set".
        is_data = name in sent or value or isinstance(value, str | int | float | list | dict)
        if is_data and name not in _PARSED_LOCALLY:
            yield field.alias or name, value.isoformat() if isinstance(value, datetime) else value
    for name, value in (model.model_extra or {}).items():
        if not name.startswith("__") and name not in _PARSED_LOCALLY:
            yield name, value


def require_text(value: object, place: str, *, limit: int = MAX_BYTES) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place} must be a string, not {type(value).__name__}.")
    if not value.strip():
        raise InputError(f"{place} is empty. Give some text.")
    if len(value) > limit:
        raise InputError(f"{place} has {len(value):,} characters. The limit is {limit:,}.")
    return str.__str__(value)


def require_flag(value: object, place: str) -> bool:
    """For a switch that opens something up, where "false" from a setting must not mean yes."""
    if not isinstance(value, bool):
        raise InputError(f"{place} must be True or False, not {value!r:.40}.")
    return value


def require_count(value: object, place: str, *, least: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise InputError(f"{place} must be a whole number of at least {least}, not {value!r:.60}.")
    if value > _MAX_COUNT:
        raise InputError(f"{place} is too large. The limit is {_MAX_COUNT:,}.")
    return value


def printable(text: str) -> str:
    """Stored text with whatever a terminal would obey spelled out instead."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def fingerprint(value: object) -> str:
    """Of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def normalized(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Give each character one form. Marks past the thirtieth in a row are dropped."""
    if text.isascii():
        return text
    # Normalising sorts each run of marks, which takes time by the square of its length.
    if marks := "".join(sorted(filter(_is_mark, set(text)))):
        text = re.sub(f"([{marks}]{{{_MOST_MARKS}}})[{marks}]+", r"\1", text)
    return unicodedata.normalize(form, text)


@lru_cache(1 << 13)
def _is_mark(character: str) -> bool:
    return bool(unicodedata.combining(unicodedata.normalize("NFKD", character)[0]))
