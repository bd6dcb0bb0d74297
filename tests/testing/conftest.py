import contextlib

import pytest

from threadkeep.testing import LoopbackServer


@pytest.fixture
def serve(monkeypatch):
    """Start a server and point every SDK at it."""
    with contextlib.ExitStack() as stack:

        def start(script=None, **options):
            server = stack.enter_context(LoopbackServer(script, **options))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start
