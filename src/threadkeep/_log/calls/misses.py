"""Tells from two replies in a row whether the second missed the prompt cache, and why."""

from typing import Final, NamedTuple

from threadkeep._log.calls.ledger import Call
from threadkeep._storage import clock

EXPIRED: Final = "expired"

# Providers that cache unasked do so in blocks, and only from about this size on.
_FEWEST_TOKENS = 1_024
_FEWEST_MINUTES = 5  # that any provider's cache lasts
_CAUSES = {
    "replace": "edit",
    "withdraw": "edit",
    "inputs": "settings",
    "fold": "reduction",
}


class Miss(NamedTuple):
    cause: str
    tokens: int  # that the request before had sent, and this one did not read from the cache


def miss_of(before: Call | None, call: Call) -> Miss | None:
    """A session's first call has nothing to miss."""
    if before is None or any((one.rare or {}).get("unreported") for one in (before, call)):
        return None
    (sent, _, was_read, was_written), (size, _, read, written) = before.tokens, call.tokens
    is_marked = bool(before.cache_minutes)  # then the provider says what it has cached
    held = was_read + was_written if is_marked else sent
    lost = min(held, max(size, read + written)) - read
    if call.cache_minutes == 0 and not (read or written):
        cause = "off"
    elif before.model != call.model:
        cause = "model"
    elif has_expired(before.cache_minutes, call.at - before.at):
        cause = EXPIRED  # whatever else changed, there was nothing left to read
    elif call.moved_by:
        cause = _CAUSES.get(call.moved_by[0], call.moved_by[0])
    elif before.cache_minutes is None and has_expired(_least_minutes(before), call.at - before.at):
        cause = EXPIRED
    else:
        cause = "unknown"
    least = 1 if is_marked and cause != "unknown" else _FEWEST_TOKENS
    return Miss(cause, lost) if lost >= least else None


def _least_minutes(call: Call) -> int:
    """How long a cache lasts at least, where the request did not say or was built elsewhere."""
    return 60 if call.usage.cache_write_1h else _FEWEST_MINUTES


def has_expired(cache_minutes: int | None, pause: int) -> bool:
    return bool(cache_minutes and pause > cache_minutes * 60 * clock.SECOND)
