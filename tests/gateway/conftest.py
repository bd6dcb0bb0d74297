import contextlib

import pytest

from tests.gateway.kit import running


@pytest.fixture
def start(store):
    """Start a loopback provider, and a gateway in front of it."""
    with contextlib.ExitStack() as stack:
        yield lambda script=None, **options: stack.enter_context(running(store, script, **options))
