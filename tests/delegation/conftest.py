import pytest

from tests.agent.conftest import bank, name, way  # noqa: F401
from tests.delegation.kit import Workshop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A working folder with src/, tests/, and symlinks out of src/."""
    for folder in ("repo/src/deep/er", "repo/tests", "outside"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repo")
    monkeypatch.setenv("HOME", str(tmp_path / "outside"))
    links = {"out": "../../outside", "dangling": "../new", "in": "deep/er", "loop": "loop"}
    for link, target in links.items():
        (tmp_path / "repo/src" / link).symlink_to(target)
    return Workshop()
