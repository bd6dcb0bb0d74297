"""An approval that is delivered again never runs its tool again."""

import asyncio
import json
from contextlib import suppress

import agents
import pydantic_ai as ai
import pytest
import strands
from strands.hooks import BeforeToolCallEvent

import threadkeep as tk
from tests.integrations.frameworks.drivers import MAIN, Chat, causes, said
from threadkeep.testing import Reply, ToolCall

PAY = Reply(calls=[ToolCall("pay", {}, id="call_1")])
BOTH = Reply(calls=[ToolCall("send", {"number": n}, id=f"call_{n}") for n in (1, 2)])


class Payment:
    """A tool that needs approval. Each step is taken by a new worker."""

    def __init__(self, framework, format, store, copy=None):
        self._copy = copy
        self.framework, self.format, self.store = framework, format, store
        self.runs, self.hangs, self.asks = 0, False, 1
        self.error = self._began = self._saved = None

    async def _pay(self):
        self.runs += 1
        if self.error:
            raise self.error
        if self.hangs:
            self._began.set()
            await asyncio.Event().wait()
        return "Paid."

    def _worker(self):
        @strands.tool(context=True, name="pay")
        async def interrupting(tool_context: strands.ToolContext) -> str:
            for number in range(self.asks):
                if not tool_context.interrupt(f"approval-{number}")["yes"]:
                    return "Denied."
            return await self._pay()

        async def pay() -> str:
            if self.asks > 1:
                self.asks -= 1
                raise ai.ApprovalRequired
            return await self._pay()

        tool, more = {
            "strands": (interrupting, {}),
            "openai-agents": (agents.function_tool(pay, needs_approval=True), {}),
            "pydantic-ai": (
                ai.Tool(pay, requires_approval=True),
                {"output_type": [str, ai.DeferredToolRequests]},
            ),
        }[self.framework]
        return Chat(self.framework, self.format, self.store.session("test"), made=[tool], **more)

    async def ask(self):
        chat = self._worker()
        if self.framework == "strands":
            self._saved = (await chat.agent.invoke_async("Pay.")).interrupts[0].id
        elif self.framework == "pydantic-ai":
            await chat.agent.run("Pay.")
        else:
            result = await agents.Runner.run(chat.agent, "Pay.", **chat.keep.run_options())
            self._saved = result.to_state().to_json()

    async def approve(self, yes=True):
        chat = self._worker()
        if self.framework == "strands":
            answer = {"interruptResponse": {"interruptId": self._saved, "response": {"yes": yes}}}
            for again in (await chat.agent.invoke_async([answer])).interrupts or ():
                self._saved = again.id
        elif self.framework == "pydantic-ai":
            results = ai.DeferredToolResults(approvals={"call_1": yes})
            await chat.agent.run(deferred_tool_results=results)
        else:
            state = await agents.RunState.from_json(chat.agent, self._saved)
            (state.approve if yes else state.reject)(state.get_interruptions()[0])
            await agents.Runner.run(chat.agent, state, **chat.keep.run_options())

    async def crash(self):
        """Goes on in a copy from the moment when the tool ran, as a kill would leave the store."""
        await self.ask()
        self.hangs, self._began = True, asyncio.Event()
        dying = asyncio.create_task(self.approve())
        await self._began.wait()
        self.store.copy(self._copy)
        after = tk.open(self._copy)
        dying.cancel()
        with suppress(asyncio.CancelledError):
            await dying
        self.store, self.hangs = after, False
        return after.session("test")


@pytest.fixture(params=MAIN, ids=lambda pair: pair[0])
def payment(request, store, session, tmp_path):
    made = Payment(*request.param, store, tmp_path / "after.db")
    yield made
    made.store.close()


def test_after_a_crash_the_outcome_is_unknown(serve, payment):
    server = serve([PAY, "I will check."])

    async def story():
        session = await payment.crash()
        assert [(one.name, one.status) for one in session.pending()] == [("pay", "outcome_unknown")]
        if payment.framework != "openai-agents":
            return await payment.approve()
        with pytest.raises(Exception, match="no known outcome") as refusal:
            await payment.approve()
        assert tk.ConflictError in causes(refusal.value)
        return await payment._worker().say([])

    asyncio.run(story())
    assert payment.runs == 1 and "Outcome unknown" in json.dumps(server.requests[-1].body)
    assert not any(request.violations for request in server.requests)


def test_a_denial_after_the_crash_does_not_hide_it(serve, payment):
    server = serve([PAY, "I will check."])

    async def story():
        session = await payment.crash()
        await payment.approve(yes=False)
        return session.pending()

    assert [one.status for one in asyncio.run(story())] == ["outcome_unknown"]
    assert "Outcome unknown" in json.dumps(server.requests[-1].body)


def test_a_person_may_have_it_run_once_more(serve, payment):
    serve([PAY, "Done."])

    async def story():
        session = await payment.crash()
        session.settle(session.pending()[0], rerun=True)
        await payment.approve()
        return session

    session = asyncio.run(story())
    assert payment.runs == 2 and said(session)[2:] == [("tool", "Paid."), ("assistant", "Done.")]
    assert payment.store.pending() == []


def test_a_person_may_say_what_became_of_it(serve, payment):
    server = serve([PAY, "Done."])

    async def story():
        session = await payment.crash()
        session.settle(session.pending()[0], "Paid by hand.")
        # Strands takes nothing but its interrupt's answer.
        await (
            payment.approve() if payment.framework == "strands" else payment._worker().say("So?")
        )

    asyncio.run(story())
    assert payment.runs == 1 and "Paid by hand." in json.dumps(server.requests[-1].body)
    assert not any(request.violations for request in server.requests)


def test_a_second_delivery_is_refused(serve, store, payment):
    serve([PAY, "Done."])

    async def story():
        await payment.ask()
        await payment.approve()
        with pytest.raises(Exception, match=r"already begun|unprocessed tool calls|interrupt"):
            await payment.approve()

    asyncio.run(story())
    assert (payment.runs, store.pending(), store.check().problems) == (1, [], ())


@pytest.mark.parametrize(("framework", "format"), [MAIN[0], MAIN[2]])
def test_a_tool_that_asks_twice_still_runs(serve, store, session, framework, format):
    serve([PAY, "Done."])
    payment = Payment(framework, format, store)
    payment.asks = 2

    async def story():
        await payment.ask()
        await payment.approve()
        assert (payment.runs, session.pending(), session.fork("f").pending()) == (0, [], [])
        await payment.approve()

    asyncio.run(story())
    assert said(session)[2:] == [("tool", "Paid."), ("assistant", "Done.")]


def test_an_error_that_ends_the_run_leaves_the_outcome_unknown(serve, store, session):
    serve([PAY, "I will check."])
    payment = Payment(*MAIN[2], store)
    payment.error = TimeoutError()

    async def story():
        await payment.ask()
        with pytest.raises(TimeoutError):
            await payment.approve()
        await payment.approve()

    asyncio.run(story())
    assert (payment.runs, len(session.pending())) == (1, 1)


def test_a_strands_agent_that_is_behind_repeats_nothing(serve, session):
    serve([BOTH, "Done."])
    done = []

    def send(number: int) -> str:
        """Send."""
        done.append(number)
        return "Sent."

    def ask(event: BeforeToolCallEvent):
        event.interrupt("approval")

    def worker():
        agent = Chat(*MAIN[0], session, [send]).agent
        agent.hooks.add_callback(BeforeToolCallEvent, ask)
        return agent

    first = worker()
    waiting = sorted(one.id for one in first("Send both.").interrupts)
    answers = [{"interruptResponse": {"interruptId": id, "response": "Yes."}} for id in waiting]
    worker()(answers[:1])
    assert (done, session.pending()) == ([1], [])
    first(answers)
    assert (done, session.pending()) == ([1, 2], [])


def test_a_stale_state_spoils_none_of_its_other_calls(serve, session):
    serve([BOTH, "Done."])
    done = []

    def send(number: int) -> str:
        done.append(number)
        return "Sent."

    chat = Chat(*MAIN[1], session, made=[agents.function_tool(send, needs_approval=True)])

    async def run(given):
        result = await agents.Runner.run(chat.agent, given, **chat.keep.run_options())
        return result.to_state().to_json()

    async def approve(saved, count):
        state = await agents.RunState.from_json(chat.agent, saved)
        for one in state.get_interruptions()[:count]:
            state.approve(one)
        return await run(state)

    async def story():
        newer = await approve(stale := await run("Send both."), 1)
        with pytest.raises(agents.UserError, match="already begun"):
            await approve(stale, 2)
        await approve(newer, 1)

    asyncio.run(story())
    assert (done, session.pending()) == ([1, 2], [])


def test_an_approved_agent_that_runs_as_a_tool_keeps_its_input_to_itself(serve, session):
    server = serve([Reply(calls=[ToolCall("ask", {"input": "Help."})]), "Inner.", "Outer."])
    chat = Chat(*MAIN[1], session)
    inner = agents.Agent("inner", model=chat.agent.model)
    chat.agent.tools = [inner.as_tool("ask", "Ask.", needs_approval=True)]

    async def story():
        state = (await agents.Runner.run(chat.agent, "Help.", **chat.keep.run_options())).to_state()
        state.approve(state.get_interruptions()[0])
        await agents.Runner.run(chat.agent, state, **chat.keep.run_options())

    asyncio.run(story())
    assert len(server.requests[1].body["input"]) == 1
    assert said(session)[1:] == [("assistant", ""), ("tool", "Inner."), ("assistant", "Outer.")]
