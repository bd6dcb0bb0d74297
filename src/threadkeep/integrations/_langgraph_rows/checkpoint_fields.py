"""A checkpoint's own fields, arranged to compress well. This is part of the stored format.

Names repeat and numbers do not, so the two are kept apart. Each version is told by its distance
from the one before, and the time by its distance from the time in the checkpoint's id.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any
from uuid import UUID

from threadkeep.integrations._langgraph_rows.borrowed import Json
from threadkeep.integrations._langgraph_rows.trees import NODE

_UUID_EPOCH = datetime(1582, 10, 15, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def is_body(body: Json) -> bool:
    """Whether it has what a graph reads from every checkpoint."""
    match body:
        case {"v": int(), "ts": str(), "channel_versions": own, "versions_seen": dict(seen)}:
            updated = body.get("updated_channels") or []
            return (
                NODE not in seen
                and all(map(_are_versions, (own, *seen.values())))
                and type(updated) is list
                and set(map(type, updated)) <= {str}
            )
    return False


def _are_versions(versions: Any) -> bool:
    return type(versions) is dict and set(map(type, versions.values())) <= {int, float, str}


def pack_body(body: Json, id: str) -> list[Any]:
    rest = dict(body)
    own, seen, time = rest.pop("channel_versions"), rest.pop("versions_seen"), rest.pop("ts")
    versions = [version for table in (own, *seen.values()) for version in table.values()]
    if are_steps := set(map(type, versions)) <= {int}:
        versions = [after - before for before, after in pairwise([0, *versions])]
    with suppress(ValueError, TypeError, OverflowError):
        offset = (datetime.fromisoformat(time) - _time_in(id)) // _MICROSECOND
        time = offset if _time_at(id, offset) == time else time
    names = {node: list(table) for node, table in seen.items()}
    return [time, versions, are_steps, list(own), names, rest]


def unpack_body(packed: Any, id: str) -> Json | None:
    """Reverse `pack_body`, or return None if it cannot have given this."""
    match packed:
        case [int() | str() as time, list(versions), bool(are_steps), own, dict(seen), dict(rest)]:
            pass
        case _:
            return None
    with suppress(ValueError, TypeError, OverflowError, StopIteration):
        left = accumulate(versions) if are_steps else iter(versions)
        body = rest | {
            "ts": time if isinstance(time, str) else _time_at(id, time),
            "channel_versions": {name: next(left) for name in own},
            "versions_seen": {node: {name: next(left) for name in seen[node]} for node in seen},
        }
        return body if is_body(body) and not list(left) else None
    return None


def _time_in(id: str) -> datetime:
    """Return the time in a version 6 UUID, which is what LangGraph makes."""
    bits = UUID(id).int >> 64
    return _UUID_EPOCH + (bits >> 16 << 12 | bits & 0xFFF) // 10 * _MICROSECOND


def _time_at(id: str, offset: int) -> str:
    return (_time_in(id) + offset * _MICROSECOND).isoformat()
