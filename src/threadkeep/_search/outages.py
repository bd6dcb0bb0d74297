"""Keeps a search from waiting for an embedder or a reranker that has stopped answering."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Final, TypeVar

from threadkeep._errors import ModelError
from threadkeep._search import setbacks
from threadkeep._search.query import Reranker
from threadkeep._threads import start_detached

T = TypeVar("T")

_WAIT_SECONDS: Final = 1.4
_SECOND_WAIT_SECONDS: Final = 0.4  # in a search that has waited in vain once already
_SLOW_FAILURE_SECONDS: Final = 0.5
_RETRY_SECONDS: Final = 10.0
_MOST_HUNG: Final = 64
_this_thread = threading.local()


class SilenceError(ModelError):
    """A call has not returned in time, or was not made because an earlier one did not."""


def within(seconds: float, work: Callable[[], T], what: str) -> T:
    """Call the caller's code or a service, and abandon the call if it takes too long."""
    call = start_detached(work, "threadkeep-search")
    if not wait([call], seconds).done:
        raise SilenceError(f"The {what} gave no answer within {seconds:g} s.")
    error = call.exception()
    if error and not isinstance(error, Exception | KeyboardInterrupt):
        raise ModelError(f"The {what} failed: {type(error).__name__}") from error
    return call.result()


class Breaker:
    """A circuit breaker for one service. While it is down, no search waits to learn if it is back.

    Now and then a search's call is still made, on the side. An answer in good time ends the outage.
    """

    def __init__(self, what: str, consequence: str) -> None:
        self._what = what
        self._consequence = consequence
        self._retry_at: float | None = None
        self._probes: list[Future[None]] = []

    def call(self, work: Callable[[], T]) -> T:
        """Give the result, or raise and note the setback."""
        started = time.monotonic()
        if (retry_at := self._retry_at) is not None:
            if started >= retry_at:
                self._probe(work)
            self._note("is not answering")
            raise SilenceError(f"The {self._what} is not answering.")
        is_second = started < getattr(_this_thread, "waited_until", 0.0) + _SECOND_WAIT_SECONDS
        try:
            return within(_SECOND_WAIT_SECONDS if is_second else _WAIT_SECONDS, work, self._what)
        except Exception as error:
            # A quick failure costs nothing to meet again, and may be due to this one text.
            if (now := time.monotonic()) - started > _SLOW_FAILURE_SECONDS:
                self._retry_at, _this_thread.waited_until = now + _RETRY_SECONDS, now
            self._note("is not answering" if isinstance(error, SilenceError) else "failed")
            raise

    def _probe(self, work: Callable[[], object]) -> None:
        def probe() -> None:
            started = time.monotonic()
            work()
            if time.monotonic() - started <= _WAIT_SECONDS:
                self._retry_at = None

        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._probes = [one for one in self._probes if not one.done()]
        if len(self._probes) >= _MOST_HUNG:  # each holds a thread, so they are added ever slower
            self._retry_at += _RETRY_SECONDS * len(self._probes)
        self._probes.append(start_detached(probe, "threadkeep-search"))

    def _note(self, fault: str) -> None:
        setbacks.note(f"The {self._what} {fault}, so {self._consequence}.")


def guarded(reranker: Reranker) -> Reranker:
    breaker = Breaker("reranker", "what was recalled was not reranked")
    return lambda query, texts: breaker.call(lambda: list(reranker(query, texts)))
