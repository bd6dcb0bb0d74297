"""Fixes a failing test in a scratch repository, across a handover and a delegation.

The files and commands are real. The models are scripted, so it needs no key and no network.
Run it with `python examples/fix_a_test.py`.
"""

import contextlib
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import threadkeep as tk
from threadkeep.testing import Reply, ScriptedModel, ToolCall

PYTHON = shlex.quote(sys.executable)
TEST = f"{PYTHON} -B -m unittest discover -s tests"
CODE = "def half(cents):\n    return round(cents / 2)\n"
FIXED = "def half(cents):\n    return (cents + 1) // 2\n"
CHECK = """import unittest

from shop.money import half


class Half(unittest.TestCase):
    def test_a_half_cent_goes_up(self):
        self.assertEqual(half(5), 3)
"""


@tk.tool(idempotent=True, touches=lambda path: tk.Touches(read=[path]))
def read(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()


@tk.tool(approval=True, touches=lambda path: tk.Touches(write=[path]))
def write(path: str, text: str) -> str:
    """Replace a file's text."""
    Path(path).write_text(text)
    return f"Wrote {path}."


@tk.tool(touches=lambda command: tk.Touches(commands=[command]))
def run(command: str) -> str:
    """Run a command."""
    done = subprocess.run(shlex.split(command), capture_output=True, text=True, check=False)
    return f"{done.stdout}{done.stderr}exit code {done.returncode}"


@dataclass
class Fix:
    changed: list[str]
    tests_pass: bool


def call(name: str, **arguments: object) -> Reply:
    return Reply(calls=[ToolCall(name, arguments)])


def investigate(store: tk.Store) -> str:
    """The first session finds the cause, and writes a packet."""
    session = store.session("investigate", user="mina")
    session.pin("Never change the tests.")
    allowed = tk.Permissions(
        tools=["read", "write", "run", "take_note", "fixer"],
        read=["."],
        write=["shop"],
        commands=[TEST],
        budget=100_000,
    )
    session.restrict(allowed)
    script: list[Any] = [
        call("run", command=TEST),
        call("read", path="shop/money.py"),
        call(
            "take_note", kind="rejected hypothesis", text="round() will do.", reason="2.5 gives 2."
        ),
        call("take_note", kind="next action", text="Use integers in shop/money.py."),
        "round() takes halves to the even number.",
    ]
    agent = tk.Agent(ScriptedModel(script), tools=[read, run, tk.take_note])
    print("Found:", agent.run(session, "Make the failing test pass.").text)
    return session.handover(budget=1_000, artifacts=["shop/money.py"]).to_json()


def finish(store: tk.Store, packet: tk.Packet) -> None:
    """Its successor, in another store and format, has a subagent make the change."""
    session = store.resume(packet, "finish")
    print("Carried over:", session.pins()[0].text, "Rejected:", packet.rejected[0].text)

    fixer_script: list[Any] = [
        call("write", path="shop/../tests/test_money.py", text=""),
        call("write", path="shop/money.py", text=FIXED),
        call("run", command=TEST),
        {"changed": ["shop/money.py"], "tests_pass": True},
    ]
    fixer = tk.subagent(
        tk.Agent(ScriptedModel(fixer_script), name="fixer", tools=[write, run]),
        description="Changes code until the tests pass.",
        result=Fix,
        permissions=tk.Permissions(
            tools=["write", "run"], write=["shop/money.py"], commands=[TEST]
        ),
    )
    script: list[Any] = [
        call("fixer", task="Make half() in shop/money.py round halves up, with integers."),
        call("run", command=TEST),
        "half() now rounds up, and the test passes.",
    ]
    agent = tk.Agent(ScriptedModel(script, format="openai-responses"), tools=[run, fixer])

    reply = agent.run(session, "Go on.")
    while reply.pending:
        for pending in reply.pending:
            print("Approving:", pending.name, pending.arguments["path"])
            session.approve(pending)
        reply = agent.resume(session)
    for entry in store.session(session.subagents()[0]).entries():
        if entry.kind == "tool" and "refused" in entry.data:
            print("Refused:", entry.data["refused"])
    print("Done:", reply.text)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for path, text in {"shop/money.py": CODE, "tests/test_money.py": CHECK}.items():
            Path(path).parent.mkdir()
            Path(path).write_text(text)
        print("Before:", run(TEST).splitlines()[-1])
        with tk.open("first.db") as store:
            packet = investigate(store)
        with tk.open("second.db") as store:
            finish(store, tk.Packet.from_json(packet))
        print("After:", outcome := run(TEST).splitlines()[-1])
        if outcome != "exit code 0" or Path("tests/test_money.py").read_text() != CHECK:
            sys.exit("The test was not fixed.")


if __name__ == "__main__":
    main()
