"""Recorded runs as sessions to replay, and what threadkeep sends before each of their replies."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import threadkeep as tk
from harness.data import SWE_AGENT, TAU_BENCH, Message
from harness.metrics import calls_of, code_used, renamed, text_of, values_used

WORKLOADS = {"support": TAU_BENCH, "coding": SWE_AGENT}
Request = list[Message]


class Step(NamedTuple):
    """A real reply: message `end` of its session. `values` are what it took from earlier ones."""

    id: str
    end: int
    values: list[str]


class Replay(NamedTuple):
    """A session's messages, with the system prompt first, and the replies among them."""

    id: str
    messages: list[Message]
    steps: list[Step]


def replays(workload: str, folder: Path | None, shift: int = 0) -> list[Replay]:
    """Each run as a session of its own. `shift` changes the digits of its identifiers."""
    found = []
    for run in WORKLOADS[workload].read(folder):
        messages = renamed(run["messages"], shift) if shift else run["messages"]
        steps, earlier = [], ""
        for end, message in enumerate(messages[1:], 1):
            if message["role"] == "assistant":
                if workload == "coding":
                    values = code_used(message, messages[:end])
                else:
                    values = values_used(message, earlier)
                steps.append(Step(f"{run['id']}:{end}", end, values))
            earlier += text_of(message)
        found.append(Replay(str(run["id"]), messages, steps))
    return found


def joined(runs: Sequence[Replay]) -> Replay:
    """The runs as one session, under the first one's system prompt."""
    whole = Replay("joined", runs[0].messages[:1], [])
    for run in runs:
        whole.steps.extend(s._replace(end=s.end + len(whole.messages) - 1) for s in run.steps)
        whole.messages.extend(run.messages[1:])
    return whole


def calling(run: Replay) -> Replay:
    """The run with only the steps that call a tool."""
    return run._replace(steps=[step for step in run.steps if calls_of(run.messages[step.end])])


def _sessions(run: Replay, start: int) -> Iterator[tk.Session]:
    """One session, as it stands before each step."""
    with tk.open(":memory:", background=False) as store:
        session = store.session("run")
        for step in run.steps:
            for message in run.messages[start : step.end]:
                session.append(message)
            start = step.end
            yield session


def requests(run: Replay, policy: tk.Policy) -> Iterator[Request]:
    """The request before each step. One that was refused as over budget is empty."""
    for session in _sessions(run, 0):
        try:
            yield session.context("openai-chat", policy=policy).request["messages"]
        except tk.BudgetError:
            yield []


def handovers(run: Replay, policy: tk.Policy) -> Iterator[Request]:
    """A successor's first request before each step, in another store and with no system prompt."""
    for session in _sessions(run, 1):
        try:
            packet = session.handover(budget=policy.budget, count_tokens=policy.count_tokens)
        except tk.BudgetError:
            yield []
            continue
        with tk.open(":memory:", background=False) as elsewhere:
            successor = elsewhere.resume(tk.Packet.from_json(packet.to_json()), "successor")
            yield successor.context("openai-chat").request["messages"]


def readable(request: Sequence[Message]) -> str:
    """All that a model would be shown of the messages, as plain text."""
    blocks = []
    for message in request:
        calls = (f"[calls {call['name']} with {call['arguments']}]" for call in calls_of(message))
        text = text_of({"content": message.get("content")})
        blocks.append("\n".join(filter(None, [f"<<< {message['role']} >>>", text, *calls])))
    return "\n\n".join(blocks)
