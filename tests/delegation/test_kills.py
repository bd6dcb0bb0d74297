import pytest

from tests.agent.victim import effects, killed_at_every_write
from tests.delegation import victim


@pytest.mark.slow
def test_killed_at_every_write_at_three_levels(tmp_path, monkeypatch):
    killed = 0
    for when in ("before", "after"):
        for folder in killed_at_every_write(victim, when, tmp_path, monkeypatch):
            reply, sessions = victim.work(folder)
            assert (reply.text, sessions) == ("All done.", 3), folder
            assert effects(folder) == ["mail", "refund", "file"], folder
            killed += 1
    assert killed > 80
