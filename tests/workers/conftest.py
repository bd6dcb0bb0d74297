import pytest

from threadkeep._storage import clock


@pytest.fixture
def skip_ahead(monkeypatch):
    """Stop threadkeep's clock in this process. The function moves it on by so many seconds."""
    now = [clock.now()]
    monkeypatch.setattr(clock, "now", lambda: now[0])

    def skip(seconds):
        now[0] += round(seconds * clock.SECOND)

    return skip
