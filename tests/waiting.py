"""Tests wait on conditions, never for a fixed time."""

import time

WAIT = 300  # only bounds a failure, so it allows for a very busy machine


def until(condition):
    """The first true result of `condition()`."""
    deadline = time.monotonic() + WAIT
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return outcome
