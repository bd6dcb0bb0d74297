"""Runs a LangGraph graph for the server, with each session as one of its threads."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any

from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot

from threadkeep import ConflictError, InputError, Store
from threadkeep._server.runs.hosts import Step, Task
from threadkeep._server.service import Call
from threadkeep.integrations.langgraph import ThreadkeepCache, ThreadkeepSaver, ThreadkeepStore

_RUN = "threadkeep_run"


def is_graph(target: object) -> bool:
    return isinstance(target, Pregel | StateGraph)


class GraphHost:
    def __init__(self, target: Any, store: Store, allow: Iterable[type]) -> None:
        graph = target.compile() if isinstance(target, StateGraph) else target
        memory = ThreadkeepStore(store, allow=allow) if graph.store is None else graph.store
        cache = ThreadkeepCache(store, allow=allow) if graph.cache is None else graph.cache
        saver = ThreadkeepSaver(store, allow=allow)
        self._graph: Any = graph.copy({"checkpointer": saver, "store": memory, "cache": cache})

        builder = getattr(graph, "builder", None)
        self._declares_input = builder is None or builder.input_schema is not builder.state_schema

    def vet(self, call: Call, given: dict[str, Any]) -> dict[str, Any]:
        if call.caller.is_service:
            return given
        vetted = dict(given)
        if "message" in given:
            vetted["message"] = _own_words(given["message"])
        if "input" in given:
            input = given["input"]
            keys = input.keys() if isinstance(input, dict) else None
            if keys != {"messages"} and not self._declares_input:
                call.require_editor("set the state of a graph that has no input_schema")
            if keys and "messages" in keys:
                said = input["messages"]
                listed = said if isinstance(said, list) else [said]
                vetted["input"] = {**input, "messages": [_own_words(one) for one in listed]}
        return vetted

    async def admit(self, call: Call, task: Task, *, recovering: bool) -> None:
        before = await self._graph.aget_state(_config(task))
        asking = [one.name for one in before.tasks if one.interrupts]
        if task.answer is not None and asking:
            call.require_approver(asking)
        elif task.answer is not None and not recovering:
            raise ConflictError("The graph waits for no answer.")
        elif not _has_input(task) or _is_stored(task, before):
            # With no input, a graph runs past its breakpoints, and runs a cut-off node again.
            call.require_approver(node for node in before.next if node != START)

    def steps(self, task: Task) -> AsyncGenerator[Step, None]:
        if task.message is not None and task.input is not None:
            raise InputError("Give `message` or `input`, not both.")
        given = task.input if task.message is None else {"messages": [_user_message(task.message)]}
        return self._steps(task, given)

    async def _steps(self, task: Task, given: Any) -> AsyncGenerator[Step, None]:
        graph, config = self._graph, _config(task)
        before = await graph.aget_state(config)
        if given is None and before.metadata is None:
            raise InputError("The graph has nothing to go on from. Give `message` or `input`.")
        if task.answer is not None and before.interrupts:
            given = Command(resume=task.answer)
        elif _is_stored(task, before):
            given = None  # an earlier attempt stored the input
        modes = ["messages", "updates", "custom"]
        async with aclosing(
            graph.astream(given, config, stream_mode=modes, durability="sync")
        ) as stream:
            async for mode, data in stream:
                for step in _translate(mode, data):
                    yield step
        after = await graph.aget_state(config)
        shown = graph.output_channels
        values = after.values
        if isinstance(values, dict) and not isinstance(shown, str):
            values = {name: value for name, value in values.items() if name in shown}
        interrupts = [{"id": one.id, "value": one.value} for one in after.interrupts]
        ending = {"values": values, "interrupts": interrupts, "next": after.next}
        yield Step("done", ending, "pending" if interrupts or after.next else "done")


def _config(task: Task) -> RunnableConfig:
    session = task.session
    bounds = {"user_id": session.user, "app_id": session.app, "private": session.private}
    held = {key: value for key, value in bounds.items() if value}
    return {"configurable": {"thread_id": session.id, **held}, "metadata": {_RUN: task.run}}


def _has_input(task: Task) -> bool:
    return task.message is not None or task.input is not None


def _is_stored(task: Task, state: StateSnapshot) -> bool:
    return (state.metadata or {}).get(_RUN) == task.run


def _translate(mode: str, data: Any) -> Iterable[Step]:
    if mode == "custom":
        yield Step("custom", {"value": data})
    elif mode == "updates":
        nodes = (node for node in data if not node.startswith("__"))
        yield from (Step("update", {"node": node, "values": data[node]}) for node in nodes)
    elif isinstance(data[0], AIMessage) and data[0].text:
        yield Step("text", {"text": str(data[0].text), "node": data[1].get("langgraph_node")})


def _own_words(message: Any) -> dict[str, Any]:
    """Reduce a user's message to its content: its id could replace an earlier message."""
    content = _user_message(message).content
    for block in content if isinstance(content, list) else ():
        named = str(block.get("type") or [*block]) if isinstance(block, dict) else ""
        if "tool" in named or "compaction" in named:
            raise InputError("A user's message cannot hold a tool's call or result, or a summary.")
    return {"role": "user", "content": content}


def _user_message(message: Any) -> Any:
    try:
        [converted] = convert_to_messages([message])
    except (ValueError, TypeError, KeyError, NotImplementedError):
        converted = None
    if converted is None or converted.type != "human" or not converted.content:
        raise InputError('The message must be text, or {"role": "user", "content": …}.')
    return converted
