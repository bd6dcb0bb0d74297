"""Holds off Python's garbage collector while a long history is built."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 200
_pauses: list[None] = []


@contextmanager
def building(messages: int) -> Iterator[None]:
    """Pause garbage collection while this many messages are made, if they are many.

    None of them is garbage, yet making them would set off several walks of the whole heap.
    Only the call that paused the collector resumes it, so overlapping calls cannot keep it off.
    """
    if messages < _MANY or not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


def _resume_in_child() -> None:
    if _pauses:  # the thread that would have resumed it was not forked
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
