"""A turn with three tools and one approval, in processes that are killed at a chosen write.

Run as a script, it reads `[folder, write, when]` lines, forks a process for each, and prints how
that ended. Forking spares each victim the import of the SDK.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import threadkeep as tk
from threadkeep._storage import clock

MODEL = "anthropic:claude-opus-5"
_now = clock.now


def effects(folder):
    file = Path(folder, "effects")
    return file.read_text().split() if file.exists() else []


def act(folder, name):
    with Path(folder, "effects").open("a") as file:
        file.write(f"{name}\n")
    return f"{name} done"


def work(folder, watch=lambda store: None):
    tools = [
        tk.tool(lambda: act(folder, "lookup"), name="lookup", idempotent=True),
        tk.tool(lambda: act(folder, "mail"), name="mail"),
        tk.tool(lambda: act(folder, "refund"), name="refund", approval=True),
    ]
    agent = tk.Agent(MODEL, tools=tools, lease_ttl=3600, policy=tk.Policy(budget=8000))
    with tk.open(Path(folder, "agent.db")) as store:
        watch(store)
        return see_through(agent, store.session("s", user="mina"), folder)


def see_through(agent, session, folder):
    """What an application does whenever it gets the message, the first time or again."""
    reply = agent.run(session, "Refund me.", key="m1")
    while reply.pending:
        for pending in reply.pending:
            if pending.status == "awaiting_approval":
                session.approve(pending)
            elif pending.name in effects(folder):
                session.settle(pending, f"{pending.name} done")
            else:
                session.settle(pending, rerun=True)
        reply = agent.resume(session)
    return reply


def killing(write, when):
    writes = itertools.count(1)

    def watch(store):
        commit = store._db.commit

        def commit_or_die(operations):
            number = next(writes)
            if (number, "before") == (write, when):
                os.kill(os.getpid(), signal.SIGKILL)
            applied = commit(operations)
            if (number, "after") == (write, when):
                os.kill(os.getpid(), signal.SIGKILL)
            return applied

        store._db.commit = commit_or_die

    return watch


def killed_at_every_write(module, when, tmp_path, monkeypatch):
    """For each write of the module's work, the folder of a process that died there."""
    # The survivor comes after the victim's leases have run out.
    monkeypatch.setattr(clock, "now", lambda: _now() + 7200 * clock.SECOND)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command, root = [sys.executable, "-m", module.__name__], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, **pipes) as victims:
        for write in itertools.count(1):
            folder = tmp_path / f"{when}-{write}"
            folder.mkdir()
            print(json.dumps([str(folder), write, when]), file=victims.stdin, flush=True)
            if (ended := int(victims.stdout.readline())) == 0:
                return
            assert ended == -signal.SIGKILL
            yield folder


def serve(work):
    with tempfile.TemporaryDirectory() as warm_up:
        work(warm_up)
    for line in sys.stdin:
        folder, write, when = json.loads(line)
        if (pid := os.fork()) == 0:
            work(folder, killing(write, when))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    serve(work)
