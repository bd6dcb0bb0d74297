import asyncio
import json

import pytest
import strands
from strands.hooks import BeforeNodeCallEvent
from strands.multiagent import GraphBuilder, Status, Swarm

import threadkeep as tk
from tests.integrations.frameworks.drivers import Chat, causes, strands_model
from threadkeep.integrations.strands import ThreadkeepSessionManager
from threadkeep.testing import Reply, ToolCall


def node(name, *tools):
    model = strands_model("converse")
    return strands.Agent(model, name=name, system_prompt=name, tools=tools, callback_handler=None)


def graph(session, *edges, tools=()):
    builder = GraphBuilder().set_session_manager(ThreadkeepSessionManager(session))
    for name in dict.fromkeys(name for edge in edges for name in edge):
        builder.add_node(node(name, *tools), name)
    for edge in edges:
        builder.add_edge(*edge)
    return builder.set_max_node_executions(20).build()


def callers(server):
    return [request.body["system"][0]["text"] for request in server.requests]


@strands.tool(context=True)
def sign(tool_context: strands.ToolContext) -> str:
    return tool_context.interrupt("approval", reason="Sign?")


def answer(result):
    return [{"interruptResponse": {"interruptId": result.interrupts[0].id, "response": "Yes."}}]


def test_a_graph_goes_on_after_its_last_finished_node(serve, store, session):
    server = serve(["Drafted.", "Reviewed."])
    first = graph(session, ("draft", "review"))

    def crash(event: BeforeNodeCallEvent):
        if event.node_id == "review":
            left.append(session.fork("crashed"))
            event.cancel_node = True

    left = []
    first.add_hook(crash, BeforeNodeCallEvent)
    with pytest.raises(RuntimeError, match="cancelled"):
        first("Write it.")

    assert graph(left[0], ("draft", "review"))("Write it.").status == Status.COMPLETED
    assert callers(server) == ["draft", "review"]
    assert "Drafted." in json.dumps(server.requests[-1].body)


def test_an_interrupt_resumes_in_a_worker_that_was_there_before(serve, store, session):
    server = serve(["Drafted.", Reply(calls=[ToolCall("sign")]), "Signed."])
    first, second = (graph(store.session("test"), ("a", "b"), tools=[sign]) for _ in range(2))
    assert second(answer(first("Write it."))).status == Status.COMPLETED
    assert callers(server) == ["a", "b", "b"]


def test_a_swarm_resumes_in_another_worker(serve, store, session):
    handoff = ToolCall("handoff_to_agent", {"agent_name": "b", "message": "Sign it."})
    server = serve([Reply(calls=[handoff]), "Over.", Reply(calls=[ToolCall("sign")]), "Signed."])

    def swarm():
        manager = ThreadkeepSessionManager(store.session("test"))
        return Swarm([node("a"), node("b", sign)], session_manager=manager)

    waiting = swarm()("Write it.")
    assert swarm()(answer(waiting)).status == Status.COMPLETED
    assert callers(server) == ["a", "a", "b", "b"]


def test_parallel_nodes_and_an_agent_share_a_session(serve, session):
    serve()
    fan = graph(session, *(("start", f"n{n}") for n in range(5)))
    asyncio.run(fan.invoke_async("Go."))
    Chat("strands", "converse", session).run("Hello.")
    saved = session.state[f"strands-multiagent:{fan.id}"]["progress"]
    assert (saved["status"], len(saved["completed_nodes"])) == ("completed", 6)


def test_two_workers_do_not_overwrite_each_other(serve, store, session):
    def script(request):
        if len(server.requests) == 1:
            graph(store.session("test"), ("a", "b"))("Me too.")
        return "Done."

    server = serve(script)
    with pytest.raises(Exception, match="another worker") as caught:
        graph(session, ("a", "b"))("Go.")
    assert tk.ConflictError in causes(caught.value)
    assert (
        session.state["strands-multiagent:default_graph"]["progress"]["current_task"] == "Me too."
    )
