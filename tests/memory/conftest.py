import pytest

from threadkeep._storage import clock


@pytest.fixture
def memory(store):
    return store.memory("mina")


@pytest.fixture
def later(monkeypatch):
    """Move the store's clock on by so many seconds."""

    def move(seconds):
        before = clock.now
        monkeypatch.setattr(clock, "now", lambda: before() + seconds * clock.SECOND)

    return move
