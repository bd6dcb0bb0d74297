"""A session's state in a packet: as JSON where that loses nothing, and with credentials masked."""

import base64
import math
from typing import Any

from threadkeep._errors import CorruptionError, InputError
from threadkeep._handover.schema.packet import Packet
from threadkeep._plain import Json
from threadkeep._privacy.structures import masked
from threadkeep._providers.parts import to_base64
from threadkeep._storage.codec import pack, unpack

_DEEPEST_JSON = 100


def write_state(values: Json) -> tuple[Json, dict[str, str], list[str]]:
    """The values that are JSON, the others packed, and the keys whose values were masked."""
    as_json, packed, hidden = {}, {}, []
    for key, value in values.items():
        safe = masked(value, key)
        if safe != value and repr(safe) != repr(value):  # NaN differs from itself
            hidden.append(key)
        if _is_json(safe, 0):
            as_json[key] = safe
        else:
            packed[key] = to_base64(pack(safe, inline=True).data)
    return as_json, packed, hidden


def read_state(packet: Packet) -> Json:
    values = dict(packet.state)
    for key, text in packet.packed_state.items():
        try:
            values[key] = unpack(base64.b64decode(text, validate=True))
        except (ValueError, CorruptionError):
            raise InputError(
                f"The packet is malformed: packed_state[{key!r:.60}] cannot be read. "
                "Write the packet again."
            ) from None
    return values


def _is_json(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind is dict or kind is list:
        if depth > _DEEPEST_JSON or (kind is dict and any(type(key) is not str for key in value)):
            return False
        return all(_is_json(one, depth + 1) for one in (value.values() if kind is dict else value))
    if kind is int:
        return bool(abs(value) <= 2**53)  # other programs round what is larger
    return value is None or kind in (str, bool) or (kind is float and math.isfinite(value))
