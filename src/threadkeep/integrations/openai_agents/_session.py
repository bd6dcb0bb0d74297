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

from threadkeep._api.aio import AsyncSession
from threadkeep._api.sessions.session import Session
from threadkeep._context.policy import Policy
from threadkeep._context.wording import UNKNOWN_OUTCOME
from threadkeep._errors import InputError
from threadkeep._messages.record import Record, to_record
from threadkeep._models.profile import ModelProfile
from threadkeep._plain import Json, require_count
from threadkeep._providers.base import without
from threadkeep._providers.parts import Tool, to_json
from threadkeep._providers.registry import RESPONSES
from threadkeep.integrations.adapter._guard import Wanted
from threadkeep.integrations.adapter._link import MADE_FOR, Adapter, Link, SessionTool, Turn
from threadkeep.integrations.openai_agents import _runner
from threadkeep.integrations.openai_agents._delivery import refusal, wanted
from threadkeep.integrations.openai_agents._items import (
    identity,
    items_of,
    last_exchange,
    last_items,
    new_input,
    reply_of,
    to_records,
    unanswered,
    with_items,
)

Wrapper = RunContextWrapper[Any] | None


@dataclass
class _Run:
    turn: Turn
    link: Link
    is_subagent: bool  # so its input is a model's, in the user's role
    held: Record | None = None  # the final reply, which a guardrail may yet refuse
    # A streamed run saves its input only after the filter, which therefore does so ahead of it.
    history: list[Json] | None = None  # as the runner read it, until it first writes
    input_is_saved: bool = False

    def save(self, records: list[Record]) -> None:
        self.turn.save(
            [replace(one, by_framework=True) for one in records] if self.is_subagent else records
        )


# The runner tells a session which run is calling, but not a filter.
_STARTED: ContextVar[ref[_Run] | None] = ContextVar("threadkeep_agents_run", default=None)


class ThreadkeepSession(Adapter[FunctionTool], SessionABC):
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
        self._link = Link(session, "openai-agents", policy, model)
        self.session_id = session.id
        self.session_settings = session_settings
        self.hooks = _Hooks(self)
        self._runs: WeakKeyDictionary[RunContextWrapper[Any], _Run] = WeakKeyDictionary()
        self._model: str | None = None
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
            return await self._link.hop(lambda: self._request(data, config))

        config = replace(config, call_model_input_filter=input_filter)
        return {"session": self, "hooks": self.hooks, "run_config": config}

    async def input_filter(self, data: CallModelData[Any]) -> ModelInputData:
        """A `call_model_input_filter` that gives the session's context and recall."""
        return await self._link.hop(lambda: self._request(data, None))

    async def get_items(
        self, limit: int | None = None, *, wrapper: Wrapper = None
    ) -> list[TResponseInputItem]:
        """Copies of the session's messages as the SDK's items: all, or the last `limit`."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit

        def read() -> list[Any]:
            history, head = self._link.history()
            if limit is None:
                items = items_of(*history)
            else:
                items = last_items(history, require_count(limit, "limit"))
            if wrapper is not None and wrapper not in self._runs:
                self._run(wrapper, head).history = list(items)
            return items

        items = await self._link.hop(read)
        if wrapper is not None:
            _STARTED.set(ref(self._runs[wrapper]))
        return items

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Wrapper = None) -> None:
        """Atomically. Raises ConflictError if another writer added a message during the run."""

        def add() -> None:
            if delivery:
                delivery.release({cast(Json, item).get("call_id") or "" for item in items})
            history, head = self._link.history()
            run = self._run(wrapper, head)
            was_saved, run.input_is_saved, run.history = run.input_is_saved, False, None
            if was_saved:
                return
            replies = (s.record for s in reversed(history) if s.record.message.role == "assistant")
            last = next(replies, None)
            is_ahead = last and last.outcome and last.outcome.stop == "wants_tools"
            run.save(to_records(items, last if is_ahead else None, run.held))

        delivery = _runner.delivery_to(self._link)
        await self._link.hop(add)

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        """The log keeps it, with an entry that withdraws it. What it taught is taken back."""

        def pop() -> Any:
            history, head = self._link.history()
            last = next((stored for stored in reversed(history) if items_of(stored)), None)
            if last is None:
                return None
            *rest, item = items_of(last)
            turn, record = self._run(wrapper, head).turn, last.record
            if rest and record.is_response and record.format is RESPONSES:
                turn.save(changed=[(last, with_items(record, rest))])
            else:
                turn.save([to_record(one, "item", RESPONSES) for one in rest], [(last, None)])
            turn.retract([last])
            return item

        return cast(TResponseInputItem | None, await self._link.hop(pop))

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        """Withdraws every message, atomically. Only deleting the session erases them."""

        def clear() -> None:
            history, head = self._link.history()
            self._run(wrapper, head).turn.save(changed=[(stored, None) for stored in history])

        await self._link.hop(clear)

    @staticmethod
    def _native_tool(tool: SessionTool) -> FunctionTool:
        async def run(context: object, arguments: str) -> str:
            try:
                given = json.loads(arguments or "{}")
            except ValueError:
                given = None
            return (
                await tool.run(given) if isinstance(given, dict) else "Error: give a JSON object."
            )

        name, schema = tool.definition.name, tool.definition.schema
        made = FunctionTool(
            name, tool.definition.description or "", schema, run, strict_json_schema=False
        )
        setattr(made, MADE_FOR, tool.session_id)
        return made

    def _run(self, wrapper: Wrapper, head: int | None = None) -> _Run:
        if wrapper is not None and wrapper in self._runs:
            return self._runs[wrapper]
        turn = Turn(self._link, self._link.session.head if head is None else head)
        run = _Run(turn, self._link, _runner.is_subagent())
        if wrapper is not None:
            self._runs[wrapper] = run
        return run

    def _request(self, data: CallModelData[Any], config: RunConfig | None) -> ModelInputData:
        agent, given = data.agent, cast(list[Json], data.model_data.input)
        handoffs = [h if isinstance(h, Handoff) else handoff(h) for h in agent.handoffs]
        if any(one.input_filter or one.nest_handoff_history for one in handoffs):
            raise InputError(
                f"A handoff of {agent.name!r} has an input_filter or nest_handoff_history, but the "
                "next agent's request would hold the whole session. Call that agent as a tool, or "
                "pass only session=."
            )
        self._link.require_own_tools(getattr(tool, MADE_FOR, None) for tool in agent.tools)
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
        context = self._link.context(RESPONSES, data.model_data.instructions, unique, self._model)
        items = context.request["input"]
        if config and config.reasoning_item_id_policy == "omit":
            items = [without(i, "id") if i.get("type") == "reasoning" else i for i in items]
        return ModelInputData(items, context.request.get("instructions"))

    def _is_logged(self, given: list[Json]) -> bool:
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

    def _started_run(self) -> _Run | None:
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
        await self._session._link.hop(lambda: self._session._heard(context, response))

    async def on_tool_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: object
    ) -> None:
        if run := self._session._started_run():
            run.history = None  # or the input of an agent that runs as this tool would be saved
        _runner.require_installed()
        delivery = _runner.delivery_to(self._link)
        call = None if delivery and delivery.is_resuming else _gated(context, tool)
        if call is None:
            return
        instead = await self._link.hop(lambda: self._link.resumed.start(call))
        if instead:
            raise refusal()

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: object, result: object
    ) -> None:
        if call := _gated(context, tool):
            await self._link.hop(lambda: self._link.resumed.finish(call.id))


def _gated(context: RunContextWrapper[Any], tool: object) -> Wanted | None:
    return wanted(context) if getattr(tool, "needs_approval", False) else None
