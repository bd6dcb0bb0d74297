"""Clients from npm, unmodified: the Vercel AI SDK, Claude Code and Codex."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import threadkeep as tk
from tests.gateway.kit import PNG, reading
from threadkeep.testing import Reply, ToolCall

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")]
HERE = Path(__file__).parent
VERCEL = (
    *("ai@6.0.347", "@ai-sdk/openai@3.0.141", "@ai-sdk/anthropic@3.0.146"),
    *("@ai-sdk/google@3.0.152", "zod@4.6.7"),
)
AGENTS = {"claude": "@anthropic-ai/claude-code@2.1.358", "codex": "@openai/codex@0.177.4"}
ISOLATED = ["unshare", "--map-root-user", "--net"]


def install(folder, *packages):
    options = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts", "--silent"]
    subprocess.run(["npm", "install", "--prefix", folder, *options, *packages], check=True)
    return folder / "node_modules"


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    install(folder := tmp_path_factory.mktemp("vercel"), *VERCEL)
    return shutil.copy(HERE / "vercel.mjs", folder)


@pytest.mark.parametrize("mode", ["whole", "streamed"])
@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
def test_the_vercel_ai_sdk(start, application, api, mode):
    steps = iter(
        [
            Reply("Let me look.", [ToolCall("look", {"city": "서울"})], thinking="Hm."),
            *("It is sunny.", "Red.", Reply(calls=[ToolCall("look", {"city": "all"})])),
            *(None, "Found it.", "Bye."),
        ]
    )
    run = start(
        lambda request: next(steps) or Reply("Reading. ", [reading(request)]),
        policy=tk.Policy(budget=4000),
    )
    command = ["node", application, f"{run.url}/up", api, mode, PNG]
    done = subprocess.run(command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)
    said = ["It is sunny.", "Red.", "Reading. Found it.", "Bye."]
    assert done.stdout.splitlines() == said, done.stderr
    assert PNG in json.dumps(run.provider.requests[2].body)
    fork, first = run.ids()
    result = '{"name": "look", "content": "sunny"}' if api == "gemini" else "sunny"
    opening = ["Weather?", "Let me look.", result, "It is sunny."]
    assert run.texts(first) == [*opening, "Which colour?", "Red."]
    assert run.texts(fork)[:5] == [*opening, "Find row 1234."]
    assert run.texts(fork)[-3:] == ["Found it.", "Thanks.", "Bye."]


@pytest.mark.parametrize("name", AGENTS)
def test_a_coding_agent(name, tmp_path):
    can_isolate = all(map(shutil.which, ("unshare", "ip")))
    if not can_isolate or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace, to hold the agent to loopback")
    packages = install(tmp_path / "npm", AGENTS[name])
    (home := tmp_path / "home").mkdir()
    command = [*ISOLATED, sys.executable, "-m", "tests.gateway.coding_agent", name, packages, home]
    seen = json.loads(subprocess.check_output(command, cwd=HERE.parent.parent))
    shutil.rmtree(packages)
    assert [text.strip() for text in seen["printed"]] == ["Read it.", "Welcome."]
    assert seen["refused"] == []
    [texts] = [texts for texts in seen["sessions"] if "Reading." in texts]
    assert "kumquat" in str(texts) and texts[-1] == "Welcome."
