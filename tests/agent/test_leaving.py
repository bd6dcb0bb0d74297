"""What a web chat does to a run: the browser leaves, or the user edits while the model writes."""

import asyncio
import time
from contextlib import aclosing

import anyio
import pytest

import threadkeep as tk
from threadkeep import _threads
from threadkeep.testing import Fault, ScriptedModel

CLAUDE = "anthropic:claude-opus-5"
LONG = "A reply that takes its time. " * 20


def test_a_cancel_scope_keeps_the_partial_reply_while_the_store_is_busy(monkeypatch):
    """Starlette cancels with such a scope, which cancels every later await too."""
    monkeypatch.setattr(_threads, "_THREADS", 1)
    agent = tk.Agent(ScriptedModel([Fault(pause=0.001, reply=LONG)], name=CLAUDE))

    async def main():
        async with tk.open_async(":memory:", background=False) as store:
            session = await store.session("chat")
            with anyio.CancelScope() as scope:
                async with aclosing(agent.stream(session, "Hi")) as events:
                    async for _ in events:
                        scope.cancel()
                        store._executor._submit(lambda: time.sleep(0.05))
            async with session.lease(wait=5):
                return await session.history(), await store.usage()

    (_, reply), [spent] = asyncio.run(main())
    assert reply.incomplete and reply.text and LONG.startswith(reply.text)
    assert spent.calls == 1


@pytest.mark.parametrize("leaves", [False, True])
def test_a_reply_to_a_message_that_was_rewound_meanwhile_is_withdrawn(leaves):
    model = ScriptedModel(["Hello.", "Monday, then.", "Friday, then."], name=CLAUDE)
    agent = tk.Agent(model)
    with tk.open(":memory:", background=False) as store:
        session = store.session("chat")
        agent.run(session, "Hi")
        events = agent.stream(session, "Monday")
        next(events)
        session.rewind(session.history()[-1].seq)
        if leaves:
            events.close()
        else:
            *_, retry, done = events
            assert (retry.kind, done.kind, done.text) == ("retry", "done", "")
        assert [message.text for message in session.history()] == ["Hi", "Hello."]
        agent.run(session, "Friday")
        assert "Monday" not in repr(model.requests[-1].body)
        assert store.usage()[0].calls == 3


def test_other_writes_during_a_call_leave_its_reply():
    agent = tk.Agent(ScriptedModel(["One.", "Two."]))
    with tk.open(":memory:", background=False) as store:
        session = store.session("chat")
        agent.run(session, "First")
        events = agent.stream(session, "Second")
        next(events)
        session.withdraw(1)
        session.withdraw(session.pin("Be brief."))
        assert list(events)[-1].text == "Two."
        assert [message.text for message in session.history()] == ["One.", "Second", "Two."]
