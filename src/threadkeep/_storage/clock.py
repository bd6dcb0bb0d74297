"""Times are stored as whole microseconds since the epoch, beside the writer's UTC offset."""

import time
from datetime import UTC, datetime, timedelta, timezone
from typing import Final

from threadkeep._errors import InputError
from threadkeep._storage.database import damaged

SECOND: Final = 1_000_000
DAY = 86_400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Time = datetime | str | float
Duration = timedelta | float


def now() -> int:
    return time.time_ns() // 1000


def to_datetime(micros: int, offset: int = 0) -> datetime:
    try:
        moment = _EPOCH + timedelta(microseconds=micros)
        return moment.astimezone(timezone(timedelta(seconds=offset))) if offset else moment
    except (OverflowError, ValueError, TypeError) as error:
        raise damaged(f"A stored time cannot be read ({error})") from error


def read_time(value: Time, place: str) -> tuple[int, int]:
    """Microseconds and UTC offset of a datetime, ISO 8601 text or Unix seconds. No zone is UTC."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip())
        elif isinstance(value, int | float) and not isinstance(value, bool):
            value = datetime.fromtimestamp(value, UTC)
        if isinstance(value, datetime):
            offset = value.utcoffset()
            moment = value.replace(tzinfo=UTC) if offset is None else value.astimezone(UTC)
            micros = (moment - _EPOCH) // timedelta(microseconds=1)
            return micros, int(offset.total_seconds()) if offset else 0
    except (ValueError, OverflowError, OSError):
        pass
    raise InputError(
        f"{place} is {value!r:.60}, which is not a time. Give a datetime, Unix seconds, "
        "or ISO 8601 text such as '2026-03-01T09:30+09:00'."
    )


def read_duration(value: Duration, place: str) -> int:
    """Microseconds in a timedelta or a number of seconds."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds < 1e11:
        raise InputError(f"{place} is {value!r:.60}. Give a timedelta or seconds, not below zero.")
    return round(seconds * SECOND)
