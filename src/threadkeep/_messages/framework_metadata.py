"""What a framework's message holds beyond its provider form, so that no text is stored twice.

It is stored as the framework's message with each part that the provider form also holds replaced by
{"$": its place in that form}. The order of places is part of the stored format.
"""

import json
from contextlib import suppress
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.parts import from_base64

_MARK = "$"
_SHORTEST = 6
_BASE64 = ";base64,"
_NESTED = frozenset({dict, list})


def subtract(original: Any, value: Json) -> Any:
    """`original` without what `value` also holds. Both are plain JSON, with bytes allowed."""
    places: dict[object, int] = {}
    for place, part in enumerate(_parts(value, [])):
        places.setdefault(_identity(part), place)

    def reduce(part: Any) -> Any:
        if (identity := _identity(part)) is not None and identity in places:
            return {_MARK: places[identity]}
        if type(part) is list:
            return [reduce(member) for member in part]
        if type(part) is not dict:
            return part
        members = {key: reduce(member) for key, member in part.items()}
        return {_MARK: [members[_MARK]]} if _is_marked(part) else members

    return reduce(original)


def restore(framework_metadata: Any, value: Json) -> Any:
    """The exact original, sharing no list or dict with `value`."""
    return _rebuild(framework_metadata, _parts(value, []))


def _rebuild(part: Any, parts: list[Any]) -> Any:
    if type(part) is list:
        return [_rebuild(v, parts) if type(v) in _NESTED else v for v in part]
    if type(part) is not dict:
        return part
    if _MARK not in part or len(part) > 1:
        return {k: _rebuild(v, parts) if type(v) in _NESTED else v for k, v in part.items()}
    if type(mark := part[_MARK]) is not int:
        return {_MARK: _rebuild(mark[0], parts)}
    return _copy(found) if type(found := parts[mark]) in _NESTED else found


def _is_marked(part: Json) -> bool:
    return len(part) == 1 and _MARK in part


def _identity(part: Any) -> object:
    """Equal only for exact copies: repr tells 1 from True, and one key order from another."""
    if type(part) is str:
        return part if len(part) >= _SHORTEST else None
    if type(part) is bytes:
        return (bytes, part)
    return (repr(part),) if type(part) in (dict, list) and part else None


def _parts(whole: Any, found: list[Any]) -> list[Any]:
    """Every part, and what frameworks hold decoded: a call's arguments and a file's bytes."""
    found.append(whole)
    for key, part in whole.items() if type(whole) is dict else enumerate(whole):
        if type(part) in _NESTED:
            _parts(part, found)
            continue
        found.append(part)
        if type(part) is not str:
            continue
        if key == "arguments":
            with suppress(ValueError, RecursionError):
                found.append(json.loads(part))
        elif part[:5] == "data:" and _BASE64 in part[:200]:
            encoded = part.partition(_BASE64)[2]
            found += (encoded, from_base64(encoded))
        elif key == "data":
            found.append(from_base64(part))
    return found


def _copy(part: Any) -> Any:
    if type(part) is dict:
        return {key: _copy(member) for key, member in part.items()}
    return [_copy(member) for member in part] if type(part) is list else part
