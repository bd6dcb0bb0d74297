"""A LangGraph graph as a host. Each session is a thread."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any

from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from threadkeep._api.store import Store
from threadkeep._errors import InputError
from threadkeep._server.runs.hosts import Step, Task
from threadkeep.integrations.langgraph import ThreadkeepSaver, ThreadkeepStore

_RUN = "threadkeep_run"


def is_graph(target: object) -> bool:
    return isinstance(target, Pregel | StateGraph)


class GraphHost:
    def __init__(self, target: Any, store: Store, allow: Iterable[type]) -> None:
        graph = target.compile() if isinstance(target, StateGraph) else target
        memory = ThreadkeepStore(store, allow=allow) if graph.store is None else graph.store
        wiring = {"checkpointer": ThreadkeepSaver(store, allow=allow), "store": memory}
        self._graph: Any = graph.copy(wiring)

    def steps(self, task: Task) -> AsyncGenerator[Step, None]:
        if task.message is not None and task.input is not None:
            raise InputError("Give `message` or `input`, not both.")
        if not task.trusted and isinstance(task.input, dict) and "messages" in task.input:
            # A made-up reply could hold tool calls, which the graph would run.
            said = task.input["messages"]
            for message in said if isinstance(said, list) else [said]:
                _user_message(message)
        given = task.input if task.message is None else {"messages": [_user_message(task.message)]}
        return self._steps(task, given)

    async def _steps(self, task: Task, given: Any) -> AsyncGenerator[Step, None]:
        graph, session = self._graph, task.session
        user = {} if session.user is None else {"user_id": session.user}
        config: RunnableConfig = {
            "configurable": {"thread_id": session.id, **user},
            "metadata": {_RUN: task.run},
        }
        before = await graph.aget_state(config)
        if given is None and before.metadata is None:
            raise InputError("The graph has nothing to go on from. Give `message` or `input`.")
        if task.answer is not None and before.interrupts:
            given = Command(resume=task.answer)
        elif (before.metadata or {}).get(_RUN) == task.run:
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


def _translate(mode: str, data: Any) -> Iterable[Step]:
    if mode == "custom":
        yield Step("custom", {"value": data})
    elif mode == "updates":
        nodes = (node for node in data if not node.startswith("__"))
        yield from (Step("update", {"node": node, "values": data[node]}) for node in nodes)
    elif isinstance(data[0], AIMessage) and data[0].text:
        yield Step("text", {"text": str(data[0].text), "node": data[1].get("langgraph_node")})


def _user_message(message: Any) -> Any:
    try:
        [converted] = convert_to_messages([message])
    except (ValueError, TypeError, KeyError, NotImplementedError):
        converted = None
    if converted is None or converted.type != "human" or not converted.content:
        raise InputError('The message must be text, or {"role": "user", "content": …}.')
    return converted
