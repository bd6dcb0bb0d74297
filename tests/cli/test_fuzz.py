import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.transcripts import exchange


@pytest.mark.parametrize(("target", "rounds"), [("transcripts", 600), ("urls", 400)])
def test_damaged_input_is_read_or_refused_within_the_caps(target, rounds):
    command = [sys.executable, "-m", "tests.cli.fuzz", target, str(rounds)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 0 < int(done.stdout) < rounds


def test_calls_on_a_tools_message_are_refused(run, write):
    asked, called, answered, *rest = exchange("openai-chat")
    file = write([asked, called, {**answered, "tool_calls": called["tool_calls"]}, *rest])
    assert "[2].tool_calls" in run("replay", file, "--format", "all", code=1).err
