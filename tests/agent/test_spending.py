"""What a run is charged when its caller leaves, or a provider reports no usage."""

import asyncio
from contextlib import aclosing, closing

import pytest

import threadkeep as tk
from tests.agent.kit import awaiting, calling, scripted
from threadkeep._providers.parts import Outcome
from threadkeep._providers.registry import format_named

LONG = "Once upon a time there was a very long story. " * 20


def leave(way, agent, session):
    async def read(twin, cancels):
        async with aclosing(agent.stream(twin, "Tell me.")) as events:
            async for _ in events:
                if not cancels:
                    return
                asyncio.current_task().cancel()
                await asyncio.sleep(0)

    if way == "close":
        with closing(agent.stream(session, "Tell me.")) as events:
            next(events)
    elif way == "async close":
        awaiting(session, lambda twin: read(twin, False))
    else:
        with pytest.raises(asyncio.CancelledError):
            awaiting(session, lambda twin: read(twin, True))


@pytest.mark.parametrize("how", ["close", "async close", "cancel"])
def test_leaving_a_stream_keeps_what_had_arrived(serve, name, session, how):
    server, agent = serve([LONG, "The end."]), tk.Agent(name)
    leave(how, agent, session)
    assert "Once" in str(session.messages()[-1])
    spent = session.usage()
    assert (len(spent.calls), spent.unknown_calls, spent.cost) == (1, 1, None)
    if agent.model.format == "anthropic":  # which reports the prompt first
        assert spent.usage.input > 0
    assert agent.resume(session).text == "The end."
    assert not server.requests[-1].violations


@pytest.mark.parametrize("usage", [None, tk.Usage(9, 9, extras={"image_generations": 1})])
def test_the_cost_limit_holds_when_a_cost_is_unknown(session, bank, monkeypatch, usage):
    format = type(format_named("anthropic"))
    monkeypatch.setattr(format, "outcome", lambda *_: Outcome("wants_tools", usage))
    agent = scripted(lambda _: calling("mail", to="a"), *bank.tools, max_cost=1)
    reply = agent.run(session, "Mail.")
    # A reply of 16,000 tokens would cost $0.40, and nothing bounds the price of a drawing.
    assert (reply.stop, reply.cost, reply.steps) == ("cost_limit", None, 1 if usage else 3)
