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


class Bank:
    """Its `pay` leaves a copy of the session behind, as a kill at that moment would."""

    def __init__(self, session):
        self.done, self.left = [], None

        @strands.tool(context=True)
        def quote(tool_context: strands.ToolContext) -> str:
            self.done.append("quote")
            tool_context.agent.state.set("price", 5)
            return "It costs 5."

        @strands.tool
        def pay() -> str:
            self.done.append("pay")
            self.left = self.left or session.fork("crashed")
            return "Paid."

        self.tools = [quote, pay, sign]


def calls(*names):
    return [Reply(calls=[ToolCall(name)]) for name in names]


def around(executor, session=None):
    builder = GraphBuilder()
    builder.add_node(executor, "only")
    if session:
        builder.set_session_manager(ThreadkeepSessionManager(session))
    return builder.set_max_node_executions(20).build()


SHAPES = {
    "graph": around,
    "swarm": lambda agent, on: Swarm([agent], session_manager=ThreadkeepSessionManager(on)),
    "graph in graph": lambda agent, on: around(around(agent), on),
    "swarm in graph": lambda agent, on: around(Swarm([agent]), on),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_node_that_was_cut_off_repeats_none_of_its_tools(serve, session, shape):
    server, bank = serve([*calls("quote", "pay"), "Done."] * 3), Bank(session)
    SHAPES[shape](node("a", *bank.tools), session)("Pay.")
    again = SHAPES[shape](agent := node("a", *bank.tools), bank.left)
    assert again("Pay.").status == Status.COMPLETED
    assert (bank.done, agent.state.get("price")) == (["quote", "pay"], 5)
    assert "pay {} [Outcome unknown" in json.dumps(server.requests[3].body)
    results = [json.dumps(message) for message in server.requests[5].body["messages"][2::2]]
    assert "It costs 5." in results[0] and "Outcome unknown" in results[1]
    assert "Outcome unknown" in bank.left.notes()[0].text
    assert not any(request.violations for request in server.requests)

    again("Pay.")  # it completed, so this is new work
    assert bank.done == ["quote", "pay"] * 2
    assert [key for key in bank.left.state if "call" in key] == []


def test_a_nested_node_that_had_finished_repeats_nothing_either(serve, session):
    serve([*calls("quote"), "Quoted.", *calls("pay"), "Done."] * 2)
    bank = Bank(session)

    def nested(on):
        builder = GraphBuilder()
        builder.add_edge(*(builder.add_node(node(name, *bank.tools), name) for name in "ab"))
        return around(builder.set_max_node_executions(20).build(), on)

    nested(session)("Pay.")
    nested(bank.left)("Pay.")
    assert bank.done == ["quote", "pay"]


@pytest.mark.parametrize("shape", ["graph", "swarm"])
def test_an_answer_that_is_delivered_again_after_a_crash(serve, session, shape):
    after = [*calls("quote", "pay"), "Done."]
    server, bank = serve([*calls("quote", "sign"), *after, *after]), Bank(session)
    waiting = SHAPES[shape](node("a", *bank.tools), session)("Pay.")
    SHAPES[shape](node("a", *bank.tools), session)(answer(waiting))
    SHAPES[shape](node("a", *bank.tools), bank.left)(answer(waiting))
    assert bank.done == ["quote", "quote", "pay"]
    assert "Outcome unknown" in json.dumps(server.requests[-1].body["messages"][-1])


def test_a_swarm_that_was_cut_off_still_hands_over(serve, session):
    handoff = Reply(calls=[ToolCall("handoff_to_agent", {"agent_name": "b", "message": "Go."})])
    server, bank = serve([handoff, *calls("pay"), "Over.", "Done."] * 2), Bank(session)

    def swarm(on):
        agents = [node("a", *bank.tools), node("b")]
        return Swarm(agents, session_manager=ThreadkeepSessionManager(on))

    swarm(session)("Pay.")
    swarm(bank.left)("Pay.")
    assert (bank.done, callers(server)[-1]) == (["pay"], "b")


def test_a_record_serves_only_its_own_task_and_session(serve, store, session):
    server, bank = serve([*calls("pay"), "Done."] * 4), Bank(session)
    shared = node("a", *bank.tools)
    around(shared, session)("Pay.")
    around(shared, bank.left)("Pay another.")
    around(shared, store.session("other", user="joon"))("Pay.")
    shared("Pay.")
    assert bank.done == ["pay"] * 4
    assert "Outcome unknown" not in json.dumps([request.body for request in server.requests])
