"""A Session for the runner, with the input filter and the hooks that go with it."""

import json
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, cast
from weakref import WeakKeyDictionary, ref

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ModelResponse,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    SessionSettings,
    TResponseInputItem,
    handoff,
)
from agents.memory.session import SessionABC
from agents.models import get_default_model
from agents.run_config import CallModelData, ModelInputData

from threadkeep import AsyncSession, Context, InputError, ModelProfile, Policy, Session
from threadkeep.integrations.adapter import GuardedCall, SessionLink, SessionTool, TurnWriter
from threadkeep.integrations.adapter.messages import (
    UNKNOWN_OUTCOME,
    Record,
    Tool,
    to_json,
    to_record,
)
from threadkeep.integrations.openai_agents import _runner
from threadkeep.integrations.openai_agents._delivery import call_of, refusal
from threadkeep.integrations.openai_agents._items import (
    FORMAT,
    identity,
    items_of,
    last_exchange,
    last_items,
    new_input,
    reply_of,
    to_records,
    unanswered,
    with_items,
    with_provider_data,
    without,
)
from threadkeep.integrations.openai_agents._unwrapped import UnwrappedRuns

_MADE_FOR = "threadkeep_session"  # marks a tool with the id of the session that it acts on
Wrapper = RunContextWrapper[Any] | None


@dataclass
class _RunnerRun:
    turn: TurnWriter
    link: SessionLink
    is_subagent: bool  # so its input is a model's, in the user's role
    held: Record | None = None  # the final reply, which a guardrail may yet refuse
    # A streamed run saves its input only after the filter, which therefore does so ahead of it.
    history: list[dict[str, Any]] | None = None  # as the runner read it, until it first writes
    input_is_saved: bool = False

    def save(self, records: list[Record]) -> None:
        self.turn.save(
            [replace(one, by_framework=True) for one in records] if self.is_subagent else records
        )


# The runner tells a session which run is calling, but not a filter.
_STARTED: ContextVar[ref[_RunnerRun] | None] = ContextVar("threadkeep_agents_run", default=None)


class ThreadkeepSession(SessionABC):
    """`Runner.run(agent, prompt, **keep.run_options())`, or only `session=keep` for storage alone.

    `model` overrides what is known of the agent's model, as in `Session.context`.
    """

    hooks: RunHooks[Any]
    """Save a reply before its tools run, and log its usage."""

    def __init__(
        self,
        session: Session | AsyncSession,
        *,
        policy: Policy | None = None,
        model: str | ModelProfile | None = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        self._link = SessionLink(session, "openai-agents", policy, model)
        self.session_id = session.id
        self.session_settings = session_settings
        self.hooks = _Hooks(self)
        self._runs: WeakKeyDictionary[RunContextWrapper[Any], _RunnerRun] = WeakKeyDictionary()
        self._model: str | None = None
        self._unwrapped = UnwrappedRuns()
        _runner.install()

    def run_options(self, *, run_config: RunConfig | None = None) -> dict[str, Any]:
        """The runner's `session`, `hooks` and `run_config`, which is yours plus the filter."""
        _runner.install()
        config = run_config or RunConfig()
        for name in _REWRITING:
            if getattr(config, name):
                raise InputError(
                    f"RunConfig's {name} would have no effect, since requests are built from the "
                    "session. Leave it out, or pass only session= for storage alone."
                )

        async def input_filter(data: CallModelData[Any]) -> ModelInputData:
            return await self._link.offload(lambda: self._request(data, config))

        config = replace(config, call_model_input_filter=input_filter)
        return {"session": self, "hooks": self.hooks, "run_config": config}

    async def input_filter(self, data: CallModelData[Any]) -> ModelInputData:
        """A `call_model_input_filter` that gives the session's context and recall."""
        return await self._link.offload(lambda: self._request(data, None))

    async def get_items(
        self, limit: int | None = None, *, wrapper: Wrapper = None
    ) -> list[TResponseInputItem]:
        """Copies of the session's messages as the SDK's items: all, or the last `limit`."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        if limit is not None and (
            not isinstance(limit, int) or isinstance(limit, bool) or limit < 0
        ):
            raise InputError(f"limit must be a whole number of at least 0, not {limit!r:.60}.")

        def read() -> list[Any]:
            history, head = self._link.history()
            items = items_of(*history) if limit is None else last_items(history, limit)
            if wrapper is not None and wrapper not in self._runs:
                self._run(wrapper, head).history = list(items)
            return items

        items = await self._link.offload(read)
        if wrapper is not None:
            _STARTED.set(ref(self._runs[wrapper]))
        return items

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Wrapper = None) -> None:
        """Add items atomically. Raises ConflictError if another writer spoke during the run."""

        def add() -> None:
            if delivery:
                delivery.release(
                    {cast(dict[str, Any], item).get("call_id") or "" for item in items}
                )
            history, head = self._link.history()
            run = self._run(wrapper, head)
            was_saved, run.input_is_saved, run.history = run.input_is_saved, False, None
            if was_saved:
                return
            replies = (s.record for s in reversed(history) if s.record.message.role == "assistant")
            last = next(replies, None)
            is_ahead = last and last.outcome and last.outcome.stop == "wants_tools"
            run.save(to_records(items, last if is_ahead else None, run.held))

        self._unwrapped.check_items(wrapper, items)
        delivery = _runner.delivery_to(self._link)
        await self._link.offload(add)

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        """Withdraw and return the last item. The log keeps it, but what it taught is taken back."""

        def pop() -> Any:
            history, head = self._link.history()
            last = next((stored for stored in reversed(history) if items_of(stored)), None)
            if last is None:
                return None
            *rest, item = items_of(last)
            turn, record = self._run(wrapper, head).turn, last.record
            if rest and record.is_response and record.format.name == FORMAT:
                turn.save(changed=[(last, with_items(record, rest))])
            else:
                turn.save([to_record(one, FORMAT, place="item") for one in rest], [(last, None)])
            turn.retract([last])
            return item

        return cast(TResponseInputItem | None, await self._link.offload(pop))

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        """Withdraws every message, atomically. Only deleting the session erases them."""

        def clear() -> None:
            history, head = self._link.history()
            self._run(wrapper, head).turn.save(changed=[(stored, None) for stored in history])

        await self._link.offload(clear)

    @property
    def last_context(self) -> Context | None:
        """The last request that was built, for `explain()`."""
        return self._link.last_context

    def tools(self, *, write: bool = True) -> list[FunctionTool]:
        """The memory tools and read_result, for this session. With `write=False` they only read."""
        return [self._native_tool(tool) for tool in self._link.tools(write=write)]

    def _native_tool(self, tool: SessionTool) -> FunctionTool:
        async def run(context: object, arguments: str) -> str:
            try:
                given = json.loads(arguments or "{}")
            except ValueError:
                given = None
            return (
                await tool.answer(self._link, given)
                if isinstance(given, dict)
                else "Error: give a JSON object."
            )

        definition = tool.definition
        name, description = definition.name, definition.description or ""
        made = FunctionTool(name, description, definition.schema, run, strict_json_schema=False)
        setattr(made, _MADE_FOR, self._link.session.id)
        return made

    def _run(self, wrapper: Wrapper, head: int | None = None) -> _RunnerRun:
        if wrapper is not None and wrapper in self._runs:
            return self._runs[wrapper]
        turn = self._link.writer(self._link.session.head if head is None else head)
        run = _RunnerRun(turn, self._link, _runner.is_subagent())
        if wrapper is not None:
            self._runs[wrapper] = run
        return run

    def _request(self, data: CallModelData[Any], config: RunConfig | None) -> ModelInputData:
        agent, given = data.agent, cast(list[dict[str, Any]], data.model_data.input)
        handoffs = [h if isinstance(h, Handoff) else handoff(h) for h in agent.handoffs]
        if any(one.input_filter or one.nest_handoff_history for one in handoffs):
            raise InputError(
                f"A handoff of {agent.name!r} has an input_filter or nest_handoff_history, but the "
                "next agent's request would hold the whole session. Call that agent as a tool, or "
                "pass only session=."
            )
        self._link.require_own_tools(getattr(tool, _MADE_FOR, None) for tool in agent.tools)
        if not self._is_logged(given):
            if config is None and not self._runs:  # run_options() gives both
                raise InputError("Give the runner session= as well as that session's filter.")
            return data.model_data  # an agent that runs as a tool, which inherits the filter
        for call in unanswered(self._link.history()[0]):  # a request has to leave these out
            described = f"{call['type']} {to_json(without(call, 'type', 'id', 'status')):.500}"
            self._link.session.note("warning", f"The call {described} was made. {UNKNOWN_OUTCOME}")
        tools = [
            Tool(tool.name, tool.description, tool.params_json_schema)
            for tool in agent.tools
            if isinstance(tool, FunctionTool)
        ]
        tools += [Tool(h.tool_name, h.tool_description, h.input_json_schema) for h in handoffs]
        chosen = (config and config.model) or agent.model or get_default_model()
        self._model = (
            str(getattr(chosen, "model", chosen if isinstance(chosen, str) else "")) or None
        )
        unique = list({tool.name: tool for tool in tools}.values())
        is_direct = isinstance(chosen, OpenAIResponsesModel)
        relayed = "/" in chosen if isinstance(chosen, str) else not is_direct
        context = self._link.request(
            FORMAT, data.model_data.instructions, unique, self._model, relayed=relayed
        ).context
        items = context.request["input"]
        if not is_direct:
            items = with_provider_data(items, self._link.history()[0])
        if config and config.reasoning_item_id_policy == "omit":
            items = [without(i, "id") if i.get("type") == "reasoning" else i for i in items]
        return ModelInputData(items, context.request.get("instructions"))

    def _is_logged(self, given: list[dict[str, Any]]) -> bool:
        """Whether the runner's input ends as the log does, once a new run's input is saved."""
        run, is_first = self._started_run(), False
        if run and run.history is not None:
            new, run.history, is_first = new_input(given, run.history), None, True
            run.save(to_records(new, None, None))
            run.input_is_saved = bool(new)
        history, _ = self._link.history()
        # The runner starts without the calls that a crash left unanswered.
        ends = last_exchange(history) if is_first else last_items(history, 1)
        return not given or identity(given[-1]) in map(identity, ends)

    def _started_run(self) -> _RunnerRun | None:
        started = _STARTED.get()
        run = started() if started else None
        return run if run and run.link is self._link else None

    def _heard(self, wrapper: Wrapper, response: ModelResponse) -> None:
        run, reply = self._run(wrapper), reply_of(response, self._model)
        run.held = None
        if reply.outcome and reply.outcome.stop == "wants_tools":
            run.save([reply])
        else:
            run.held = reply


_REWRITING = (
    "call_model_input_filter",
    "session_input_callback",
    "handoff_input_filter",
    "nest_handoff_history",
)


class _Hooks(RunHooks[Any]):
    def __init__(self, session: ThreadkeepSession) -> None:
        self._session = session
        self._link = session._link

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        self._session._unwrapped.note_reply(context)
        await self._session._link.offload(lambda: self._session._heard(context, response))

    async def on_tool_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: object
    ) -> None:
        if run := self._session._started_run():
            run.history = None  # or the input of an agent that runs as this tool would be saved
        self._session._unwrapped.check_tool(context)
        delivery = _runner.delivery_to(self._link)
        call = None if delivery and delivery.is_resuming else self._gated(context, tool)
        if call is None:
            return
        skip = await self._link.offload(call.start)
        if skip:
            raise refusal()

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: object, result: object
    ) -> None:
        if call := self._gated(context, tool):
            await self._link.offload(call.finish)

    def _gated(self, context: RunContextWrapper[Any], tool: object) -> GuardedCall | None:
        return call_of(self._link, context) if getattr(tool, "needs_approval", False) else None
