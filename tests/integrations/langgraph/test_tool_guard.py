"""A crash is played by an exception that no handler takes. test_long_chat kills a process."""

import pytest
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.integrations.langgraph.agents import MINA, agent, sent
from tests.integrations.langgraph.graphs import chat, config, say, shown, texts
from threadkeep.integrations.langgraph import ThreadkeepSaver
from threadkeep.testing import Reply, ToolCall

PAY = Reply(calls=[ToolCall("pay", {"amount": 5})])


class Crash(BaseException):
    pass


@pytest.fixture(params=["ours", "theirs"])
def saver(request, store):
    return ThreadkeepSaver(store) if request.param == "ours" else InMemorySaver()


def payer(*failures):
    paid, left = [], list(failures)

    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        if left:
            raise left.pop(0)
        return f"Paid {amount}."

    return pay, paid


def crashed(store, saver, **options):
    pay, paid = payer(Crash())
    graph = agent(store, [pay], saver=saver, **options)
    with pytest.raises(Crash):
        graph.invoke(say("Pay."), MINA)
    return graph, paid


def test_a_tool_that_was_cut_off_is_reported_as_unknown(store, serve, saver):
    server = serve([PAY, "I cannot tell.", "Good."])
    graph, paid = crashed(store, saver)
    assert "Outcome unknown" in texts(graph.invoke(None, MINA))[2]
    assert paid == [5]

    [pending] = store.pending()
    store.session("t").settle(pending, "It went through.")
    graph.invoke(say("And now?"), MINA)
    assert "It went through." in sent(server)
    assert store.pending() == []
    assert not any(request.violations for request in server.requests)


@pytest.mark.parametrize(
    ("decision", "runs", "result"),
    [({"result": "Paid by hand."}, 1, "Paid by hand."), ({"rerun": True}, 2, "Paid 5.")],
)
def test_a_person_may_settle_it_first(store, serve, saver, decision, runs, result):
    server = serve([PAY, "Done."])
    graph, paid = crashed(store, saver)
    store.session("t").settle(store.pending()[0], **decision)
    assert texts(graph.invoke(None, MINA)) == ["Pay.", "", result, "Done."]
    assert len(paid) == runs
    assert sent(server).count(result) == 1


def test_an_idempotent_tool_runs_again(store, serve, saver):
    serve([PAY, "Done."])
    graph, paid = crashed(store, saver, idempotent=["pay"])
    assert texts(graph.invoke(None, MINA))[2] == "Paid 5."
    assert paid == [5, 5]


def test_a_forced_prune_keeps_what_a_person_settled(store, serve, saver):
    serve([PAY, "Done."])
    graph, paid = crashed(store, saver)
    store.session("t").settle(store.pending()[0], "Paid by hand.")
    store.prune(keep=1, force=True)
    assert texts(graph.invoke(None, MINA))[-2:] == ["Paid by hand.", "Done."]
    assert paid == [5]


@pytest.mark.parametrize("pruned", [False, True])
def test_a_result_that_the_graph_never_saved_is_given_again(store, serve, saver, pruned):
    crashes = [Crash()]

    @wrap_tool_call
    def dies_afterwards(request, handler):
        result = handler(request)
        if crashes:
            raise crashes.pop()
        return result

    serve([PAY, "Done."])
    pay, paid = payer()
    graph = agent(store, [pay], saver=saver, before=[dies_afterwards])
    with pytest.raises(Crash):
        graph.invoke(say("Pay."), MINA)
    assert store.pending() == []
    if pruned:
        store.session("t").state["later"] = True
        store.prune(keep=1, force=True)
    assert texts(graph.invoke(None, MINA))[-2] == "Paid 5."
    assert paid == [5]


def test_the_model_is_told_of_a_call_that_the_checkpointer_lost(store, serve):
    server = serve([PAY, "Let me check."])
    _, paid = crashed(store, InMemorySaver())
    agent(store, saver=InMemorySaver()).invoke(say("Pay."), MINA)
    assert "The call pay" in sent(server)
    assert "Outcome unknown" in sent(server)
    assert paid == [5]


def test_a_new_message_after_the_crash_does_not_run_it(store, serve, saver):
    server = serve([PAY, "Hello."])
    graph, paid = crashed(store, saver)
    graph.invoke(say("Hello?"), MINA)
    assert "Outcome unknown" in sent(server)
    assert paid == [5]


def test_the_guard_holds_in_a_subgraph(store, serve, saver):
    serve([PAY, "I cannot tell."])
    pay, paid = payer(Crash())
    graph = chat(saver, agent(store, [pay], saver=None))
    with pytest.raises(Crash):
        graph.invoke(say("Pay."), MINA)
    assert "Outcome unknown" in texts(graph.invoke(None, MINA))[2]
    assert paid == [5]


def test_retries_and_reused_call_ids_are_not_repeats(store, serve):
    again = Reply(calls=[ToolCall("pay", {"amount": 5}, id="call_0")])
    serve([again, again, "Done."])
    pay, paid = payer(OSError())
    graph = agent(store, [pay], before=[ToolRetryMiddleware(initial_delay=0, jitter=False)])
    graph.invoke(say("Pay."), MINA)
    assert paid == [5, 5, 5]
    assert "Outcome unknown" not in str(texts(graph.get_state(MINA).values))


def test_a_tool_that_interrupts_goes_on_when_resumed(store, serve, saver):
    def pay(amount: int) -> str:
        """Pay."""
        return f"Paid {amount}: {interrupt('Sure?')}."

    serve([PAY, "Done."])
    graph = agent(store, [pay], saver=saver)
    graph.invoke(say("Pay."), MINA)
    assert store.pending() == []
    assert texts(graph.invoke(Command(resume="yes"), MINA))[2] == "Paid 5: yes."


def test_an_approver_may_edit_the_call(store, serve, saver):
    server = serve([PAY, "Done."])
    pay, paid = payer()
    graph = agent(store, [pay], saver=saver, before=[HumanInTheLoopMiddleware({"pay": True})])
    graph.invoke(say("Pay."), MINA)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 3}}}
    graph.invoke(Command(resume={"decisions": [edit]}), MINA)
    assert paid == [3]
    assert not any(request.violations for request in server.requests)


def test_time_travel_gives_the_logged_result_and_leaves_later_turns_out(store, serve, saver):
    server = serve([PAY, "Done.", "Later.", "Again."])
    pay, paid = payer()
    graph = agent(store, [pay], saver=saver)
    graph.invoke(say("Pay."), MINA)
    graph.invoke(say("More."), MINA)
    before = next(step for step in graph.get_state_history(MINA) if step.next == ("tools",))
    assert texts(graph.invoke(None, before.config)) == ["Pay.", "", "Paid 5.", "Again."]
    assert shown(store)[-2:] == ["Paid 5.", "Again."]
    assert "More." not in sent(server)
    assert paid == [5]


def test_on_every_backend(any_store, serve):
    serve([PAY, "I cannot tell."])
    graph, paid = crashed(any_store, "ours")
    assert "Outcome unknown" in texts(graph.invoke(None, MINA))[2]
    assert paid == [5]


def test_a_resume_that_leaves_the_user_out_keeps_a_subagents_guard(store, serve, saver):
    serve([PAY, "I cannot tell."])
    pay, paid = payer(Crash())
    inner = agent(store, [pay], saver=None)
    graph = chat(saver, lambda state: {"messages": inner.invoke(say("Pay."))["messages"][-2:-1]})
    with pytest.raises(Crash):
        graph.invoke(say("Delegate."), MINA)
    assert "Outcome unknown" in texts(graph.invoke(None, config()))[-1]
    assert paid == [5]


def test_a_tool_that_ended_its_run_with_an_error_is_not_run_again(store, serve, saver):
    serve([PAY, "I cannot tell."])
    pay, paid = payer(TimeoutError())
    graph = agent(store, [pay], saver=saver)
    with pytest.raises(TimeoutError):
        graph.invoke(say("Pay."), MINA)
    assert "Outcome unknown" in texts(graph.invoke(None, MINA))[2]
    assert paid == [5]
    assert len(store.pending()) == 1
