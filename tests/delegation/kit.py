"""What the tests of permissions and subagents share."""

import threadkeep as tk
from tests.agent.kit import scripted

ALLOWED = tk.Permissions(
    tools=["read", "write", "run", "fetch", "vague", "helper"],
    read=["src", "tests"],
    write=["src"],
    commands=["pytest", "git diff"],
)


class Workshop:
    """Tools that declare what they touch, and only record that they ran."""

    def __init__(self):
        self.done = []

        def recording(name, touches):
            def act(what: str | list[str] = ""):
                self.done.append((name, what))
                return "ok"

            return tk.tool(act, name=name, touches=touches)

        self.write = recording("write", lambda what: tk.Touches(write=[what]))
        self.others = [
            recording("read", lambda what: tk.Touches(read=[what])),
            recording("run", lambda what: tk.Touches(commands=[what])),
            recording("fetch", tk.Touches(network=True)),
            recording("vague", None),
            recording("unlisted", tk.Touches()),
        ]
        self.tools = [self.write, *self.others]


def helper(script, *tools, name="helper", agent=None, **options):
    """A subagent's tool, and its agent."""
    worker = scripted(script, *tools, **agent or {})
    return tk.subagent(worker, name=name, description="Helps.", **options), worker


def refusals(session):
    calls = (entry.data for entry in session.entries() if entry.kind == "tool")
    return [call for call in calls if "refused" in call]
