"""The interface to what a server runs, and its implementation for a threadkeep Agent."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Protocol

from threadkeep import Agent, AsyncSession, InputError
from threadkeep._server.runs.journal import Status
from threadkeep._server.service import Call


@dataclass(frozen=True, slots=True)
class Task:
    """One attempt at a run. `message` or `input` is what the run began with."""

    session: AsyncSession
    run: str
    message: Any = None
    input: Any = None
    answer: Any = None


@dataclass(frozen=True, slots=True)
class Step:
    """An event. The last one of an attempt has the run's new status."""

    kind: str
    data: object
    status: Status = "running"


class Host(Protocol):
    """What a server runs: an agent or a graph."""

    def vet(self, call: Call, given: dict[str, Any]) -> dict[str, Any]:
        """Give what a new run begins with. Raises if it is not the caller's to give."""

    async def admit(self, call: Call, task: Task, *, recovering: bool) -> None:
        """Raises if the attempt would pass a wait that is not the caller's to end."""

    def steps(self, task: Task) -> AsyncGenerator[Step, None]:
        """Give the attempt's events. It checks the task at once, and runs when it is read."""


_FIELDS = {
    "tool_call": ("name", "call_id", "arguments"),
    "tool_result": ("name", "call_id", "text", "is_error"),
    "subagent": ("name", "call_id", "inner"),
}


class AgentHost:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def vet(self, call: Call, given: dict[str, Any]) -> dict[str, Any]:
        if isinstance(message := given.get("message"), dict):
            call.refuse_forgery(message)
        return given

    async def admit(self, call: Call, task: Task, *, recovering: bool) -> None:
        """An agent's calls go on waiting until they are decided."""

    def steps(self, task: Task) -> AsyncGenerator[Step, None]:
        if task.input is not None or task.answer is not None:
            raise InputError(
                "`input` and `answer` are for a graph. An agent takes `message`, and its calls "
                "are decided under the session's /pending."
            )
        # With the key, a later attempt adds the message only if the first did not get that far.
        events = self._agent.stream(task.session, task.message, key=f"run {task.run}")

        async def steps() -> AsyncGenerator[Step, None]:
            async with aclosing(events):
                async for event in events:
                    if reply := event.reply:
                        yield Step("done", reply, "pending" if reply.stop == "pending" else "done")
                    else:
                        names = _FIELDS.get(event.kind, ("text",))
                        yield Step(event.kind, {name: getattr(event, name) for name in names})

        return steps()
