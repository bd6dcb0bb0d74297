"""The agent through every prefix's real SDK client, against the loopback server."""

import pytest

import threadkeep as tk
from tests.agent.kit import calling, drive, results_of
from tests.models.driving import NAMES
from threadkeep._agent import loop
from threadkeep.testing import Fault, Reply, ToolCall


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(loop, "_DAMAGED_REPLY_PAUSES", (0, 0))


def test_a_turn_survives_every_kind_of_fault(serve, name, way, session, bank):
    both = Reply(
        "On it.",
        thinking="Mail first.",
        calls=[ToolCall("mail", {"to": "미나"}), ToolCall("refund", {"amount": 5})],
    )
    script = [
        *(Fault(status=429), Fault(break_stream_after=6, reply=both)),
        Reply(calls=[ToolCall("mail", '{"to": "mi')]),
        *(Fault(malformed=True), Fault(break_stream_after=0), both),
        *(Fault(status=500), Fault(status=500, break_stream_after=3), "환불했습니다."),
    ]
    server = serve(script, bind_thinking=True)
    agent = tk.Agent(name, system="Be brief.", tools=bank.tools)

    [pending] = drive(way, agent, session, "Refund me.").pending
    session.approve(pending)
    reply = drive(way, agent, session)

    assert (reply.text, reply.stop, reply.pending) == ("환불했습니다.", "finished", [])
    assert bank.done == [("mail", "미나"), ("refund", 5)]
    assert [request.violations for request in server.requests] == [[]] * len(script)
    malformed, *results = (result.text for result in results_of(server.requests[-1]))
    assert "arguments" in malformed and results == ["sent", "refunded 5"]


def test_a_lasting_failure_loses_nothing(serve, name, session):
    server = serve([*[Fault(malformed=True)] * 3, Fault(status=401), "Here."])
    agent = tk.Agent(name)
    with pytest.raises(tk.ModelError, match=r"[Tt]ry again"):
        agent.run(session, "Hello?")
    with pytest.raises(tk.ModelError, match="401"):
        agent.resume(session)
    assert agent.resume(session).text == "Here."
    assert len(server.requests) == 5 and len(session.messages()) == 2


def test_a_broken_stream_is_taken_back_and_still_paid_for(serve, session):
    serve([Fault(break_stream_after=4, reply="A first attempt that breaks."), "Second."])
    events = list(tk.Agent(NAMES[0]).stream(session, "Hello?"))
    assert [event.kind for event in events][-4:] == ["text", "retry", "text", "done"]
    spent = session.usage()
    assert [call.purpose for call in spent.calls] == ["broken reply", "reply"]
    assert spent.usage == events[-1].reply.usage
    assert "first" not in str(session.messages())


def test_one_session_moves_through_every_provider(serve, session, bank):
    asks = Reply(thinking="Hm.", calls=[ToolCall("refund", {"amount": 1})])
    server = serve([asks, "Done."] * len(NAMES), bind_thinking=True)
    agents = [tk.Agent(name, tools=bank.tools) for name in NAMES]
    for first, second in zip(agents, agents[1:] + agents[:1], strict=True):
        session.approve(first.run(session, "Again.").pending[0])
        assert second.resume(session).text == "Done."
    assert len(bank.done) == len(results_of(server.requests[-1])) == len(NAMES)


def test_usage_and_cost_include_cache_reads(serve, name, session, bank):
    serve([calling("mail", to="a"), "Sent.", "Welcome."])
    agent = tk.Agent(name, system="Follow the rules. " * 600, tools=bank.tools)
    first, second = agent.run(session, "Mail a."), agent.run(session, "Thanks.")
    spent = session.usage()
    assert (first.steps, second.steps, len(spent.calls)) == (2, 1, 3)
    assert second.usage == spent.calls[-1].usage
    assert second.usage.cache_read > 0.9 * second.usage.input
    assert spent.cost == pytest.approx(first.cost + second.cost)
    assert 0 < second.cost < spent.calls[0].cost / 2


def test_an_overflow_is_reduced_and_retried(serve, name, session):
    server = serve(window=600)
    for number in range(10):
        session.append({"role": "user", "content": f"Question {number}. " * 15})
        session.append({"role": "assistant", "content": f"Answer {number}. " * 15})
    assert tk.Agent(name).run(session, "And now?").text == "OK"
    assert server.requests[0].violations and not server.requests[-1].violations
    assert len(session.messages()) == 22


@pytest.mark.parametrize("silence", [Reply(), Reply(thinking="Hm.")])
def test_an_empty_stream_ends_the_turn_and_the_next_is_valid(serve, session, name, silence):
    server, agent = serve([silence, "Here."]), tk.Agent(name)
    reply = drive("stream", agent, session, "Hello?")
    assert (reply.stop, reply.text.strip()) == ("finished", "")
    assert drive("stream", agent, session, "Hello?").text == "Here."
    assert len(server.requests) == 2
