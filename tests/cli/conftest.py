import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from threadkeep._cli import main


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.fixture
def run(capsys, monkeypatch):
    """Run the command in this process, and require its exit code."""

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["threadkeep", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        done = Done(ended.value.code, *capsys.readouterr())
        assert done.code == code, done.err
        return done

    return run


@pytest.fixture
def write():
    """Write bytes or text as they are, and anything else as JSON."""

    def write(content, name="chat.json"):
        if not isinstance(content, bytes | str):
            content = json.dumps(content, ensure_ascii=False)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write
