"""A turn with three tools and one approval, in processes that are killed at a chosen write.

Run as a script, it reads `[folder, write, when]` lines, forks a process for each, and prints how
that ended. Forking spares each victim the import of the SDK.
"""

import itertools
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import threadkeep as tk

MODEL = "anthropic:claude-opus-5"


def effects(folder):
    file = Path(folder, "effects")
    return file.read_text().split() if file.exists() else []


def work(folder, watch=lambda store: None):
    """What an application does whenever it gets the message, the first time or again."""

    def act(name):
        with Path(folder, "effects").open("a") as file:
            file.write(f"{name}\n")
        return f"{name} done"

    tools = [
        tk.tool(lambda: act("lookup"), name="lookup", idempotent=True),
        tk.tool(lambda: act("mail"), name="mail"),
        tk.tool(lambda: act("refund"), name="refund", approval=True),
    ]
    agent = tk.Agent(MODEL, tools=tools, lease_ttl=3600, policy=tk.Policy(budget=8000))
    with tk.open(Path(folder, "agent.db")) as store:
        watch(store)
        session = store.session("s", user="mina")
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as warm_up:
        work(warm_up)
    for line in sys.stdin:
        folder, write, when = json.loads(line)
        if (pid := os.fork()) == 0:
            work(folder, killing(write, when))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
