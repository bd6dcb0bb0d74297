"""Runs a coding agent through the gateway, and prints what happened as JSON.

It has to be started in a network namespace of its own, so that the agent reaches only loopback.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import threadkeep as tk
from tests.gateway.kit import running
from threadkeep.testing import Reply, ToolCall


def claude(packages, url, home):
    [program] = packages.glob("@anthropic-ai/claude-code-linux-*[46]/claude")
    quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", **dict.fromkeys(quiet, "1")}
    first = [program, "--model", "claude-opus-5", "--print"]
    call = ToolCall("Read", {"file_path": str(home / "note.txt")})
    return env, first, [*first, "--continue"], call


def codex(packages, url, home):
    (home / ".codex").mkdir()
    (home / ".codex" / "config.toml").write_text(
        'model = "gpt-5"\nmodel_provider = "gateway"\ncheck_for_update_on_startup = false\n'
        "analytics.enabled = false\nfeedback.enabled = false\n"
        'otel = {exporter = "none", metrics_exporter = "none"}\n'
        f'model_providers.gateway = {{name = "gateway", base_url = "{url}/v1", env_key = "KEY"}}\n'
    )
    first = [packages / ".bin" / "codex", "exec", "--skip-git-repo-check"]
    call = ToolCall("exec_command", {"cmd": "cat note.txt"})
    return {"KEY": "dummy"}, first, [*first, "resume", "--last"], call


def main(name, packages, home):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    (home / "note.txt").write_text("The word is kumquat.")

    def script(request):
        if not request.body.get("tools"):
            return "A side call."
        return next(replies)

    with tk.open(":memory:") as store, running(store, script) as run:
        agent = {"claude": claude, "codex": codex}[name]
        env, first, second, call = agent(packages, f"{run.url}/up", home)
        replies = iter([Reply("Reading.", [call], thinking="Hm."), "Read it.", "Welcome."])
        env |= {"HOME": str(home), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
        options = {"env": env, "cwd": home, "stdin": subprocess.DEVNULL, "timeout": 120}
        printed = [
            subprocess.run([*command, words], stdout=subprocess.PIPE, text=True, **options).stdout
            for command, words in ((first, "Read note.txt."), (second, "Thanks."))
        ]
        refused = [why for request in run.provider.requests for why in request.violations]
        sessions = [run.texts(id) for id in run.ids()]
        print(json.dumps({"printed": printed, "refused": refused, "sessions": sessions}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
