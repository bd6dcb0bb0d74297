"""Follows the guides that have several files and commands. test_docs.py runs the others."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import threadkeep as tk

GUIDES = Path(__file__).parent.parent / "docs" / "guides"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Saves a guide's files in an empty folder, and gives its commands."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}", prepend=":")

    def read(name):
        text = (GUIDES / name).read_text(encoding="utf-8")
        for file, code in re.findall(r'```python \{title="(.+?)".*?\n(.*?)```', text, re.DOTALL):
            Path(file).write_text(code, encoding="utf-8")
        return "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()

    return read


def run(line):
    done = subprocess.run(line, shell=True, capture_output=True, encoding="utf-8", timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def terminal(line):
    """Leaves a command running, and gives the first line that it prints."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(shlex.split(line), **pipes) as process:
        try:
            yield process.stdout.readline()
        finally:
            process.terminate()


def test_the_gateway_keeps_an_unchanged_app_within_its_budget(follow):
    app, sessions, usage, context, _ = follow("gateway.md")
    with terminal("python provider.py") as printed, terminal(f"{printed} --port 0 --json") as facts:
        said = run(app.replace("http://127.0.0.1:8788", json.loads(facts)["url"]))
    assert int(re.search(r"\d+", said)[0]) < 4000
    assert "I have your order number." in said
    with tk.open("threadkeep.db") as store:
        [info] = store.sessions()
        messages = store.session(info.id).history(limit=100)
    assert sum(len(message.text) for message in messages) / 4 > 13_000
    assert [message.text for message in messages[1::2]] == ["I have your order number."] * 31
    assert info.id in run(sessions)
    assert "of its budget of 4,000" in run(usage.replace("SESSION", info.id))
    assert "4,000" in run(context.replace("SESSION", info.id))


def test_a_langgraph_thread_goes_on_after_the_move(follow):
    move, show, context = follow("langgraph.md")
    run("python old.py")
    run(move)
    promised = re.findall(r"#> (.*)", Path("new.py").read_text(encoding="utf-8"))
    assert run("python new.py").splitlines() == promised
    assert "window seat" in run(show)
    assert "60,000" in run(context)
