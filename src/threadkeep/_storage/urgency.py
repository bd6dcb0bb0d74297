"""How much the storage calls of the current thread or task matter, beside those of others."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

in_background: ContextVar[bool] = ContextVar("threadkeep_in_background", default=False)
"""True in a job, whose calls no user waits for."""

writes_are_optional: ContextVar[bool] = ContextVar("threadkeep_optional_writes", default=False)
"""True where a backend should fail a write sooner than wait for a lock that is held for long."""


@contextmanager
def optional_writes() -> Iterator[None]:
    """For what a read stores only to save later reads some work."""
    token = writes_are_optional.set(True)
    try:
        yield
    finally:
        writes_are_optional.reset(token)
