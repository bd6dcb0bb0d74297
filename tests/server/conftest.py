import contextlib

import pytest

from tests.server.kit import Process, Threaded


@pytest.fixture
def start(store):
    """Start a server in a thread: start(target=None, store=the fixture, **Settings)."""
    with contextlib.ExitStack() as stack:
        yield lambda target=None, store=store, **settings: stack.enter_context(
            Threaded(store, target, **settings)
        )


@pytest.fixture
def site(start):
    return start()


@pytest.fixture
def spawn(tmp_path):
    """Start `threadkeep serve` in tmp_path: spawn(store_url, *arguments)."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Process(tmp_path, *arguments, **options)
        )
