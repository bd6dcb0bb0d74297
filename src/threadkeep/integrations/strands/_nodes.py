"""Keeps a Graph's or Swarm's node that runs again from repeating its tools' effects.

Strands restarts a node that did not complete, and its model then makes new calls with new ids. So
each call is recorded under its tool, its input and how often the node has made it. When the node
makes it again, it gets the recorded result, or is told that the outcome is unknown.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakSet

from strands import Agent
from strands.hooks import BeforeInvocationEvent
from strands.interrupt import InterruptException
from strands.middleware import ExecuteToolContext, ExecuteToolStage, ToolResultEvent

from threadkeep import InputError
from threadkeep.integrations.adapter import SessionLink
from threadkeep.integrations.adapter.messages import (
    RESULT_LOST,
    UNKNOWN_OUTCOME,
    fingerprint,
    plain,
    to_json,
)
from threadkeep.integrations.strands._authorship import within_tool

_RESTARTED = (
    "[An earlier attempt at this step was cut off after it had made the calls below. The same call "
    "with the same input is answered from that record, and not run again.]"
)
_FINISHED = "[Finished.]"

Begin = Callable[[str, dict[str, Any]], dict[str, Any] | None]
"""Stores a call's record under a key, unless one is there: then it gives that one."""


class Attempt:
    """One agent's part in one run of a node. Its records are the state keys under `prefix`."""

    def __init__(self, link: SessionLink, prefix: str, begin: Begin) -> None:
        self._link = link
        self._prefix = prefix
        self._begin = begin
        self._made: Counter[str] = Counter()
        self._earlier: dict[str, dict[str, Any]] | None = None  # what earlier attempts did
        self._known: set[str] = set()  # those of them that the agent's messages hold

    async def brief(self, event: BeforeInvocationEvent) -> None:
        """Tell the model what was done, since it may word the same action differently."""
        if self._earlier is not None:
            return
        self._earlier = earlier = await self._link.offload(self._read)
        blocks = (block for message in event.agent.messages for block in message["content"])
        uses = {_identity(block["toolUse"]) for block in blocks if "toolUse" in block}
        self._known = {k for k, c in earlier.items() if "result" in c and _identity(c) in uses}
        lines = [
            f"{_described(call)} {_FINISHED if 'result' in call else UNKNOWN_OUTCOME}"
            for key, call in earlier.items()
            if key not in self._known
        ]
        if lines and event.messages:
            *rest, last = event.messages
            told = {"text": "\n".join([_RESTARTED, *lines])}
            event.messages = [*rest, cast(Any, {**last, "content": [*last["content"], told]})]

    async def around(self, call: ExecuteToolContext, run: Any) -> AsyncGenerator[Any, None]:
        offload, state, use = self._link.offload, self._link.session.state, call.tool_use
        key = self._next_key(use)
        record: dict[str, Any] = {"toolUseId": use["toolUseId"], "name": use["name"]}
        record["input"] = _storable(use["input"], repr(use["input"]))
        if found := await offload(lambda: self._begin(key, record)):
            yield ToolResultEvent(_replayed(found, call))
            return
        before = call.agent.state.get()
        try:
            async with aclosing(run(call)) as events:
                async for event in events:
                    if "tool_interrupt_event" in event:  # Strands reads no further
                        await offload(lambda: state.pop(key, None))
                    elif isinstance(event, ToolResultEvent):
                        record["result"] = _storable(event.tool_result, None)
                        record["state"] = _changes(before, call.agent.state.get())
                        await offload(lambda: state.update({key: record}))
                    yield event
        except InterruptException:
            await offload(lambda: state.pop(key, None))
            raise

    def _next_key(self, use: Any) -> str:
        """Passes over the calls that are behind a node which resumes from an interrupt."""
        digest, earlier = fingerprint([use["name"], use["input"]]), self._earlier or {}
        while True:
            self._made[digest] += 1
            key = f"{self._prefix}{digest}:{self._made[digest]}"
            if key not in self._known or earlier[key]["toolUseId"] == use["toolUseId"]:
                return key

    def _read(self) -> dict[str, dict[str, Any]]:
        session = self._link.session
        keys = [key for key in session.state if key.startswith(self._prefix)]
        calls = {key: call for key in keys if (call := session.state.get(key))}
        for call in calls.values():
            if "result" not in call:
                began = f"The call {_described(call)} began in a node that was cut off."
                session.note("warning", f"{began} {UNKNOWN_OUTCOME}")
        return calls


# An agent may serve many graphs and sessions, and its middleware cannot be removed. So it is given
# ours once, and that looks the attempt up by the request which the call belongs to.
_GUARDED: WeakSet[Agent] = WeakSet()
_ATTEMPTS: WeakKeyDictionary[object, dict[Agent, Attempt]] = WeakKeyDictionary()


def watch(request: object, agent: Agent, attempt: Attempt) -> bool:
    """False if an enclosing Graph or Swarm watches the agent already."""
    if agent not in _GUARDED:
        _GUARDED.add(agent)
        agent.add_hook(_brief, BeforeInvocationEvent)
        agent.add_middleware(ExecuteToolStage, _around)
        agent.add_middleware(ExecuteToolStage, within_tool)
    return _ATTEMPTS.setdefault(request, {}).setdefault(agent, attempt) is attempt


def unwatch(request: object, agent: Agent) -> None:
    _ATTEMPTS[request].pop(agent, None)


def agents_in(executor: object, path: tuple[str, ...] = ()) -> Iterator[tuple[Any, Agent]]:
    """Each agent of a node, with the ids of the nested nodes that lead to it."""
    if isinstance(executor, Agent):
        yield path, executor
    for id, node in getattr(executor, "nodes", {}).items():
        yield from agents_in(node.executor, (*path, id))


def _attempt(request: object, agent: Any) -> Attempt | None:
    return _ATTEMPTS.get(request, {}).get(agent) if request is not None else None


async def _brief(event: BeforeInvocationEvent) -> None:
    if attempt := _attempt(event.invocation_context, event.agent):
        await attempt.brief(event)


async def _around(call: ExecuteToolContext, run: Any) -> AsyncGenerator[Any, None]:
    attempt = _attempt(call.invocation_context, call.agent)
    # These two only steer the run, which a new attempt has to do anew.
    steers = call.tool_use["name"] == "handoff_to_agent" or (
        call.tool is not None and call.tool.tool_type == "structured_output"
    )
    async with aclosing(
        attempt.around(call, run) if attempt and not steers else run(call)
    ) as events:
        async for event in events:
            yield event


def _replayed(record: dict[str, Any], call: ExecuteToolContext) -> Any:
    for key, value in record.get("state", {}).items():
        if value:
            call.agent.state.set(key, value[0])
        else:
            call.agent.state.delete(key)
    text = RESULT_LOST if "result" in record else UNKNOWN_OUTCOME
    result = record.get("result") or {"status": "error", "content": [{"text": text}]}
    return {**result, "toolUseId": call.tool_use["toolUseId"]}


def _changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, list[Any]]:
    """Each changed key with its new value, or with none if it was deleted."""
    changed = {key: [value] for key, value in after.items() if before.get(key, ...) != value}
    return changed | {key: [] for key in before if key not in after}


def _storable(value: object, otherwise: object) -> Any:
    try:
        return plain(value, "the call")
    except InputError:
        return otherwise


def _identity(use: Any) -> str:
    return fingerprint([use["toolUseId"], use["name"], use["input"]])


def _described(call: dict[str, Any]) -> str:
    return f"{call['name']} {to_json(call['input']):.500}"
