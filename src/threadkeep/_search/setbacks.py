"""Notes what a search had to do without, for the request's explanation to tell."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_noted: ContextVar[dict[str, None] | None] = ContextVar("threadkeep_setbacks", default=None)


@contextmanager
def gathered() -> Iterator[None]:
    """Keep what the searches inside the block note."""
    token = _noted.set({})
    try:
        yield
    finally:
        _noted.reset(token)


def note(setback: str) -> None:
    if (noted := _noted.get()) is not None:
        noted[setback] = None


def so_far() -> list[str]:
    return list(_noted.get() or ())
