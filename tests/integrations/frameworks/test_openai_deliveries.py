"""Under OpenAI Agents, no kind of tool runs twice for one approval."""

import asyncio
import json
from contextlib import suppress

import agents
import pytest
from agents import Runner, RunState
from agents.run import AgentRunner

import threadkeep as tk
from tests.integrations.frameworks.drivers import agents_model, causes
from threadkeep.integrations.openai_agents import ThreadkeepSession
from threadkeep.testing import Reply, ToolCall


def raw(*items):
    body = {"id": "resp_1", "object": "response", "created_at": 0, "model": "gpt-5.6"}
    return Reply(raw={**body, "status": "completed", "output": list(items)})


def item(kind, **fields):
    return {"type": kind, "id": f"{kind}_1", "call_id": kind, "status": "completed", **fields}


def call(name, **arguments):
    return Reply(calls=[ToolCall(name, arguments, id=f"call_{name}")])


SHELL = item("shell_call", action={"commands": ["pay"]})
PATCH = item("apply_patch_call", operation={"type": "delete_file", "path": "bill"})
CLICK = item("computer_call", actions=[{"type": "wait"}], pending_safety_checks=[])
PAY = item("function_call", name="pay", arguments="{}")
ASKING = {
    "function": [call("pay")],
    "custom": [raw(item("custom_tool_call", name="free", input="pay"))],
    "shell": [raw(SHELL)],
    "patch": [raw(PATCH)],
    "nested": [call("inner", input="Pay."), call("pay")],
    "nested shell": [call("inner", input="Pay."), raw(SHELL)],
    "nested twice": [call("middle", input="Pay."), call("inner", input="Pay."), call("pay")],
    "handoff": [call("transfer_to_desk"), raw(SHELL)],
}
every_kind = pytest.mark.parametrize("kind", ASKING)


class Office:
    """Each step is taken by a new worker, with agents of its own."""

    def __init__(self, store, serve, replies):
        self.server = serve([*replies, *["Done."] * 9])
        self.store, self.runs, self.began, self.more = store, 0, None, []
        self.saved = None

    async def act(self, *_):
        self.runs += 1
        if self.began:
            self.began.set()
            await asyncio.Event().wait()
        return "Paid."

    create_file = update_file = delete_file = act

    def agent(self):
        async def pay() -> str:
            return await self.act()

        def made(name, *more, **options):
            tools = [
                agents.function_tool(pay, needs_approval=True),
                agents.CustomTool("free", "Pay.", self.act, needs_approval=True),
                agents.ShellTool(executor=self.act, needs_approval=True),
                agents.ApplyPatchTool(editor=self, needs_approval=True),
            ]
            return agents.Agent(name, model=model, tools=[*tools, *more], **options)

        model = agents_model("openai-responses")
        inner = made("inner").as_tool("inner", "Ask.")
        middle = made("middle", inner).as_tool("middle", "Ask.", run_config=agents.RunConfig())
        return made("outer", inner, middle, *self.more, handoffs=[made("desk")])

    def options(self):
        return ThreadkeepSession(self.store.session("test")).run_options()

    async def ask(self):
        result = await Runner.run(self.agent(), "Pay.", **self.options())
        assert result.interruptions
        self.saved = result.to_state().to_json()

    async def decided(self, yes=True):
        state = await RunState.from_json(agent := self.agent(), self.saved)
        for one in state.get_interruptions():
            (state.approve if yes else state.reject)(one)
        return agent, state

    async def deliver(self, yes=True, **options):
        return await Runner.run(*await self.decided(yes), **(options or self.options()))

    async def is_refused(self, yes=True, **options):
        head, requests = self.store.session("test").head, len(self.server.requests)
        with pytest.raises(agents.UserError, match="already begun") as refusal:
            await self.deliver(yes, **options)
        assert tk.ConflictError in causes(refusal.value)
        return (self.store.session("test").head, len(self.server.requests)) == (head, requests)


@every_kind
@pytest.mark.parametrize("yes", [True, False])
def test_a_second_delivery_is_refused(serve, store, session, kind, yes):
    office = Office(store, serve, ASKING[kind])

    async def story():
        await office.ask()
        await office.deliver(yes)
        assert await office.is_refused() and await office.is_refused(yes=False)
        await ThreadkeepSession(session).clear_session()
        assert await office.is_refused()

    asyncio.run(story())
    assert (office.runs, store.pending(), store.check().problems) == (yes, [], ())


@every_kind
def test_after_a_crash_it_does_not_run_again(serve, store, session, tmp_path, kind):
    office = Office(store, serve, ASKING[kind])

    async def story():
        await office.ask()
        office.began = asyncio.Event()
        dying = asyncio.create_task(office.deliver())
        await office.began.wait()
        store.copy(tmp_path / "after.db")
        dying.cancel()
        with suppress(asyncio.CancelledError):
            await dying
        office.began = None
        assert await office.is_refused()
        with tk.open(tmp_path / "after.db") as office.store:
            assert await office.is_refused()
            await Runner.run(office.agent(), "So?", **office.options())

    asyncio.run(story())
    assert office.runs == 1 and "Outcome unknown" in json.dumps(office.server.requests[-1].body)


def test_of_two_deliveries_at_once_one_runs_every_call(serve, store, session):
    office = Office(store, serve, [raw(PAY, SHELL, PATCH)])

    async def story():
        await office.ask()
        return await asyncio.gather(office.deliver(), office.deliver(), return_exceptions=True)

    ends = {type(end) for end in asyncio.run(story())}
    assert (office.runs, ends) == (3, {agents.RunResult, agents.UserError})


@pytest.mark.parametrize("kind", ["function", "shell", "nested"])
def test_storage_alone_and_every_way_to_run_are_guarded(serve, store, session, kind):
    office = Office(store, serve, ASKING[kind])
    office.options = lambda: {"session": ThreadkeepSession(session)}
    asyncio.run(office.ask())
    with asyncio.Runner() as loop:
        Runner.run_sync(*loop.run(office.decided()), **office.options())

    async def stream():
        async for _ in Runner.run_streamed(
            *await office.decided(), **office.options()
        ).stream_events():
            pass

    with pytest.raises(agents.UserError, match="already begun"):
        asyncio.run(stream())
    assert (office.runs, store.pending()) == (1, [])


def test_a_computer_action_beside_an_approval_runs_once(serve, store, session):
    def screenshot(self):
        shots.append(1)
        return "AAAA"

    methods = dict.fromkeys(agents.Computer.__abstractmethods__, lambda *_: None)
    screen = type("Screen", (agents.Computer,), {**methods, "screenshot": screenshot})()
    office, shots = Office(store, serve, [raw(CLICK, PAY)]), []
    office.more = [agents.ComputerTool(screen)]

    async def story():
        await office.ask()
        await office.deliver()
        assert await office.is_refused()

    asyncio.run(story())
    assert (office.runs, shots) == (1, [1])


def test_a_call_that_no_longer_needs_approval_runs_once(serve, store, session):
    office = Office(store, serve, [raw(SHELL)])

    def agent():
        gated = office.saved is None
        shell = agents.ShellTool(executor=office.act, needs_approval=gated)
        return agents.Agent("outer", model=agents_model("openai-responses"), tools=[shell])

    async def story():
        await office.ask()
        for _ in range(2):
            state = await RunState.from_json(worker := agent(), office.saved)
            with suppress(agents.UserError):
                await Runner.run(worker, state, **office.options())

    office.agent = agent
    asyncio.run(story())
    assert office.runs == 1


def test_a_hosted_mcp_approval_is_sent_once(serve, store, session):
    asks = {"type": "mcp_approval_request", "id": "mcpr_1", "name": "pay", "arguments": "{}"}
    office = Office(store, serve, [raw({**asks, "server_label": "bank"})])
    config = {"type": "mcp", "server_label": "bank", "server_url": "http://127.0.0.1/mcp"}
    office.more = [agents.HostedMCPTool({**config, "require_approval": "always"})]

    async def story():
        await office.ask()
        await office.deliver()
        assert await office.is_refused()

    asyncio.run(story())
    assert office.server.requests[-1].body["input"][-1]["approve"] is True


@pytest.mark.parametrize("kind", ["function", "shell", "nested"])
def test_a_delivery_that_fails_before_any_tool_may_be_made_again(serve, store, session, kind):
    office = Office(store, serve, ASKING[kind])

    async def story():
        await office.ask()
        with pytest.raises(agents.UserError, match="conversation_id"):
            await office.deliver(**office.options(), conversation_id="conv_1")
        assert store.pending() == []
        await office.deliver()

    asyncio.run(story())
    assert office.runs == 1


def test_an_approved_call_that_a_guardrail_stops_is_not_unknown(serve, store, session):
    @agents.tool_input_guardrail
    def stop(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("No.")

    def wire() -> str:
        return "Sent."

    office = Office(store, serve, [call("wire")])
    office.more = [agents.function_tool(wire, needs_approval=True, tool_input_guardrails=[stop])]
    asyncio.run(office.ask())
    asyncio.run(office.deliver())
    assert (store.pending(), session.notes()) == ([], [])


@every_kind
def test_a_model_that_reuses_its_ids_may_be_approved_again(serve, store, session, kind):
    finals = ["Done."] * (1 + kind.count("nested") + kind.count("twice"))
    office = Office(store, serve, [*ASKING[kind], *finals, *ASKING[kind]])

    async def story():
        for _ in range(2):
            await office.ask()
            await office.deliver()

    asyncio.run(story())
    assert office.runs == 2


def test_a_run_that_goes_round_the_guard_fails_before_its_tool(serve, store, session):
    office = Office(store, serve, ASKING["shell"])

    async def story():
        await office.ask()
        await AgentRunner().run(*await office.decided(), **office.options())

    with pytest.raises(tk.InputError, match="default runner"):
        asyncio.run(story())
    assert office.runs == 0


async def round_the_guard(agent, keep, hooks, streamed):
    options = keep.run_options() if hooks else {"session": keep}
    if not streamed:
        return await AgentRunner().run(agent, "Pay.", **options)
    result = AgentRunner().run_streamed(agent, "Pay.", **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.mark.parametrize("hooks", [True, False])
@pytest.mark.parametrize("streamed", [True, False])
def test_an_ordinary_run_may_go_round_the_guard(serve, store, session, hooks, streamed):
    office = Office(store, serve, ["Hello.", call("pay")])

    async def pay() -> str:
        return await office.act()

    tools = [agents.function_tool(pay)]
    agent = agents.Agent("desk", model=agents_model("openai-responses"), tools=tools)

    async def story():
        keep = ThreadkeepSession(session)
        runs = [await round_the_guard(agent, keep, hooks, streamed) for _ in range(2)]
        return [run.final_output for run in runs]

    assert (asyncio.run(story()), office.runs) == (["Hello.", "Done."], 1)


@pytest.mark.parametrize(
    ("kind", "hooks", "streamed"),
    [
        *((kind, False, False) for kind in ASKING),
        ("function", True, False),
        ("function", False, True),
    ],
)
def test_a_run_that_goes_round_the_guard_gives_no_state_to_approve(
    serve, store, session, kind, hooks, streamed
):
    office = Office(store, serve, ASKING[kind])
    with pytest.raises(tk.InputError, match="default runner"):
        asyncio.run(round_the_guard(office.agent(), ThreadkeepSession(session), hooks, streamed))
    assert office.runs == 0


def test_a_change_in_the_sdks_private_members_fails_before_any_tool(
    serve, store, session, monkeypatch
):
    office = Office(store, serve, ASKING["shell"])

    async def story():
        await office.ask()
        decided = await office.decided()
        monkeypatch.delattr(RunState, "_find_nested_approval_owner")
        await Runner.run(*decided, **office.options())

    with pytest.raises(tk.MissingExtraError, match="_find_nested_approval_owner"):
        asyncio.run(story())
    assert office.runs == 0
