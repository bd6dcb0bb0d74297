"""Runs every file in examples/ in an empty folder, with the SDKs pointed at a loopback server."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))
PRINTS = {
    "one_shot_query": [r"^OK$", r"tokens of a budget"],
    "sliding_window_chatbot": [r"held 5 messages, and the session holds 10\."],
    "personal_assistant": [
        r"Summary:\n(.+\n)*.*peanut",
        r"- Lives in Busan",
        r"Recall added [1-9]",
    ],
    "long_analysis": [r"Stored 1,\d{3},\d{3}", r"had 1?\d,\d{3} tokens", r"day 1 ended with 7"],
}


def script(request):
    """Answers the store's requests for a summary and for memories, and says "OK" to the rest."""
    if "haiku" not in request.model:
        return "OK"
    if "claims" not in json.dumps(request.body):
        return json.dumps({"memories": []})
    claim = {"section": "Facts about the user", "source": "user", "entries": [1], "text": ""}
    return json.dumps({"claims": [{**claim, "quote": "I have a severe peanut allergy."}]})


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs(example, serve, tmp_path):
    server = serve(script)
    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not [violation for request in server.requests for violation in request.violations]
    for pattern in PRINTS.get(example.stem, [r"\w"]):
        assert re.search(pattern, done.stdout, re.MULTILINE), done.stdout
