"""Limits how often and how much at once a caller may ask. Use it from the event loop only."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import AbstractAsyncContextManager, nullcontext
from weakref import WeakValueDictionary

from threadkeep._server.http.errors import HttpError
from threadkeep._server.settings import BURST_SECONDS

MOST_CALLERS = 50_000
_AT_ONCE = 8


class ConcurrencyLimit:
    """Queues a user's requests past the first few, so that slow ones cannot take every thread."""

    def __init__(self) -> None:
        self._busy: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, user: str | None, *, reads: bool = False) -> AbstractAsyncContextManager[object]:
        """Reads queue apart, or they would wait behind writes that wait for a lock."""
        if user is None:
            return nullcontext()
        return self._busy.setdefault((user, reads), asyncio.Semaphore(_AT_ONCE))


class RateLimit:
    """A token bucket for each caller."""

    def __init__(self, per_second: int, counted: str = "requests") -> None:
        self._rate = per_second
        self._counted = counted
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def spend(self, caller: Hashable) -> None:
        if not self._rate:
            return
        now, full = time.monotonic(), self._rate * BURST_SECONDS
        left, then = self._buckets.pop(caller, (full, now))
        left = min(full, left + (now - then) * self._rate)
        self._buckets[caller] = (left - 1 if left >= 1 else left, now)
        if len(self._buckets) > MOST_CALLERS:
            self._buckets.popitem(last=False)
        if left < 1:
            wait = math.ceil((1 - left) / self._rate)
            message = f"Over {self._rate} {self._counted} a second. Try again in {wait} s."
            raise HttpError(429, "rate_limited", message, {"Retry-After": str(wait)})

    def refund(self, caller: Hashable) -> None:
        if bucket := self._buckets.get(caller):
            self._buckets[caller] = (bucket[0] + 1, bucket[1])
