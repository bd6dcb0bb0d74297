"""A session manager that saves each message as it happens, and builds each request from the log."""

import asyncio
from dataclasses import replace
from typing import Any, cast

from strands import Agent
from strands.agent.state import AgentState
from strands.hooks import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AgentInitializedEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    HookOrder,
    HookRegistry,
    MessageAddedEvent,
    MultiAgentInitializedEvent,
)
from strands.middleware import ExecuteToolStage, InvokeModelContext, InvokeModelStage
from strands.multiagent.base import MultiAgentBase
from strands.session.session_manager import SessionManager
from strands.tools.tools import PythonAgentTool
from strands.types.content import Message
from strands.types.exceptions import ContextWindowOverflowException
from strands.types.session import SessionAgent
from strands.types.tools import AgentTool, ToolResult, ToolUse

from threadkeep import AsyncSession, Context, InputError, ModelProfile, Policy, Session
from threadkeep.integrations.adapter import SessionLink, SessionTool, StoredMessage
from threadkeep.integrations.adapter.messages import Record, Tool, plain
from threadkeep.integrations.strands import _messages
from threadkeep.integrations.strands._authorship import Authorship, within_tool
from threadkeep.integrations.strands._guard import ResumeGuard
from threadkeep.integrations.strands._orchestration import Orchestration

_MADE_FOR = "threadkeep_session"  # marks a tool with the id of the session that it acts on
_LOOK_BACK = 50  # Strands changes only its newest messages
# Keys of session.state.
_STATE = "strands:state:"
_INTERNAL = "strands:internal"
_AT_CHECKPOINT = "strands:checkpoint"


class ThreadkeepSessionManager(SessionManager):
    """The `session_manager` of one Agent, Graph or Swarm.

    `model` overrides what is known of the agent's model, as in `Session.context`. An invocation
    raises ConflictError once another writer has continued the session.
    """

    def __init__(
        self,
        session: Session | AsyncSession,
        *,
        policy: Policy | None = None,
        model: str | ModelProfile | None = None,
    ) -> None:
        self._link = SessionLink(session, _messages.NAME, policy, model)
        self.session_id = session.id
        self._agent: Agent | None = None
        self._orchestration: Orchestration | None = None
        self._turn = self._link.writer(0)
        self._guard = ResumeGuard(self._link)
        self._authorship = Authorship()
        self._saved_state: dict[str, Any] = {}
        self._unsaved: list[Message] = []
        self._by_framework: set[str | None] = set()  # the tracking ids of some of those
        self._had_messages = False  # agent.messages, when it was last saved or restored
        self._model: Any = None  # that was last called, which a router may have chosen
        self._stop: str | None = None
        self._is_running = False
        self._is_behind = False  # agent.messages lacks what others have added
        self._overflowed = False
        self._at_checkpoint = False

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        # The base class's hooks would write on the event loop. Ours come last, to save a message
        # as the other hooks leave it.
        first, last = HookOrder.SDK_FIRST - 1, HookOrder.SDK_LAST + 1
        registry.add_callback(AgentInitializedEvent, lambda event: self.initialize(event.agent))
        registry.add_callback(
            MultiAgentInitializedEvent, lambda event: self.initialize_multi_agent(event.source)
        )
        registry.add_callback(BeforeInvocationEvent, self._begin, order=first)
        registry.add_callback(BeforeInvocationEvent, self._authorship.begin, order=last)
        registry.add_callback(BeforeModelCallEvent, self._authorship.call_model, order=first)
        registry.add_callback(AfterInvocationEvent, self._authorship.end, order=last)
        registry.add_callback(AfterModelCallEvent, self._note_outcome)
        registry.add_callback(MessageAddedEvent, self._added, order=last)
        registry.add_callback(AfterInvocationEvent, self._end, order=last)

    def initialize(self, agent: Any, **kwargs: Any) -> None:
        """Restore the agent. A new session takes the messages and state that it starts with."""
        if not isinstance(agent, Agent):
            raise InputError(
                f"A {type(agent).__name__} cannot be saved here, since its requests cannot be "
                "built from the log. Use an Agent, or one of Strands' own session managers."
            )
        self._require_unused()
        if agent.model.stateful:
            raise InputError(
                "A stateful model keeps the conversation at its provider. Pass stateful=False."
            )
        self._agent, self._model = agent, agent.model
        agent.add_middleware(InvokeModelStage.Input, self._request)
        agent.add_middleware(ExecuteToolStage, self._guard.around)
        agent.add_middleware(ExecuteToolStage, within_tool)
        self._restore(agent, adopt=True)
        self._save(agent)

    def append_message(self, message: Message, agent: Any, **kwargs: Any) -> None:
        """Save the message, with any change to `agent.state`, in one commit."""
        _messages.admit_unknown_outcomes(cast(dict[str, Any], message))
        self._unsaved.append(message)
        self._catch_up()
        self._save(agent)

    def redact_latest_message(self, redact_message: Message, agent: Any, **kwargs: Any) -> None:
        """Replace the message, and take back what was learned from it. The log keeps both."""
        self._unsaved.append(redact_message)
        self.sync_agent(agent)

    def sync_agent(self, agent: Any, **kwargs: Any) -> None:
        """Save `agent.state` now. Within an invocation, the next hook does so off the loop."""
        if not (_on_a_loop() and self._is_running):
            self._catch_up()
            self._save(agent)

    def initialize_multi_agent(self, source: MultiAgentBase, **kwargs: Any) -> None:
        """Restore a Graph's or Swarm's progress, which is then saved after each node."""
        self._require_unused()
        self._orchestration = Orchestration(self._link, source)

    def sync_multi_agent(self, source: MultiAgentBase, **kwargs: Any) -> None:
        """Save that progress now."""
        if self._orchestration is None:
            raise InputError("Give this manager to the Graph or Swarm as its session manager.")
        self._orchestration.save()

    def _require_unused(self) -> None:
        if self._agent is not None or self._orchestration is not None:
            raise InputError(
                "A session manager serves one Agent, Graph or Swarm. Give each its own manager, "
                "and each Agent its own session."
            )

    @property
    def last_context(self) -> Context | None:
        """The last request that was built, for `explain()`."""
        return self._link.last_context

    def tools(self, *, write: bool = True) -> list[AgentTool]:
        """The memory tools and read_result, for this session. With `write=False` they only read."""
        return [self._native_tool(tool) for tool in self._link.tools(write=write)]

    def _native_tool(self, tool: SessionTool) -> AgentTool:
        async def run(use: ToolUse, **state: Any) -> ToolResult:
            text = await tool.answer(self._link, use["input"])
            return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": text}]}

        definition = tool.definition
        name, schema = definition.name, {"json": definition.schema}
        spec = {"name": name, "description": definition.description, "inputSchema": schema}
        made = PythonAgentTool(name, cast(Any, spec), cast(Any, run))
        setattr(made, _MADE_FOR, self._link.session.id)
        return made

    def _catch_up(self) -> None:
        """Between invocations there is no turn to protect: a write follows what others wrote."""
        if not (self._is_running or self._turn.is_alone()):
            self._turn, self._is_behind = self._link.writer(self._link.session.head), True

    async def _begin(self, event: BeforeInvocationEvent) -> None:
        def refresh() -> None:
            agent = event.agent
            if self._had_messages and not agent.messages:
                self._clear()
            own = {k: v for k, v in self._state_changes(agent).items() if k.startswith(_STATE)}
            if self._is_behind or not self._turn.is_alone():
                self._restore(agent, adopt=False)
            else:
                self._take_up_state(agent)
            _change_state(agent, own)  # what the caller set since the last save

        self._at_checkpoint = False
        await self._link.offload(refresh)
        self._is_running = True
        self._guard.watch(is_resuming=True)

    def _clear(self) -> None:
        """The caller emptied `agent.messages`, so the model must not see them either."""
        history, head = self._link.history()
        self._link.writer(head).save(changed=[(stored, None) for stored in history])
        self._is_behind = True

    def _note_outcome(self, event: AfterModelCallEvent) -> None:
        self._stop = event.stop_response.stop_reason if event.stop_response else None
        self._overflowed = isinstance(event.exception, ContextWindowOverflowException)

    async def _added(self, event: MessageAddedEvent) -> None:
        self._credit(event.message)
        await self._link.offload(lambda: self.append_message(event.message, event.agent))

    def _credit(self, message: Message) -> None:
        if self._authorship.is_frameworks(message):
            self._by_framework.add(message.get("tracking_id"))

    async def _end(self, event: AfterInvocationEvent) -> None:
        self._is_running = False
        self._guard.watch(is_resuming=False)
        self._at_checkpoint = bool(event.result and event.result.stop_reason == "checkpoint")
        if self._unsaved or self._state_changes(event.agent):
            await self._link.offload(lambda: self._save(event.agent))

    async def _request(self, call: InvokeModelContext) -> InvokeModelContext:
        self._guard.watch(is_resuming=False)
        return await self._link.offload(lambda: self._build(call))

    def _build(self, call: InvokeModelContext) -> InvokeModelContext:
        tools = call.agent.tool_registry.registry.values()
        self._link.require_own_tools(getattr(tool, _MADE_FOR, None) for tool in tools)
        self._model, own = call.model, call.agent.messages[-1:]
        for message in self._authorship.unannounced(call.agent.messages):
            self._credit(message)
            self._unsaved.append(message)
        self._save(call.agent, recheck=own)  # a hook may have masked it since it was added
        given = call.system_prompt or []
        blocks = [{"text": given}] if isinstance(given, str) else given
        built = self._link.request(
            _messages.format_of(call.model),
            "\n".join(block["text"] for block in blocks if "text" in block),
            [
                Tool(s["name"], s.get("description"), s["inputSchema"]["json"])
                for s in call.tool_specs
            ],
            _model_id(call.model),
            overflowed=self._overflowed,
        )
        history, _ = self._link.history()
        self._turn.require_alone()
        long = self._link.policy.cache == "long" and built.can_cache_long
        marker = {"cachePoint": {"type": "default", **({"ttl": "1h"} if long else {})}}
        request = _messages.to_request(built.outgoing(history, _messages.pairs_of), marker)
        if built.signs_calls:
            _messages.sign_calls(request)
        # What other middleware added to this one request, such as a MemoryManager's hits.
        added = [
            b
            for m in call.messages[-1:]
            for b in m["content"]
            if own and b not in own[0]["content"]
        ]
        request[-1]["content"] += added
        system = [{"text": text}] if (text := "\n\n".join(built.system)) else []
        if built.caches_system:
            system.append(cast(Any, marker))
        return call.replace(
            messages=cast(Any, request),
            system_prompt=cast(Any, system or None),
            projected_input_tokens=built.context.tokens,
            dynamic_trailing_blocks=len(added),
        )

    def _restore(self, agent: Any, *, adopt: bool) -> None:
        history, head = self._link.history()
        self._turn, self._unsaved, self._is_behind = self._link.writer(head), [], False
        state = self._link.session.state.snapshot(at=head)
        self._saved_state = saved = {k: v for k, v in state.items() if k.startswith("strands:")}
        if saved:
            kept = {k.removeprefix(_STATE): v for k, v in saved.items() if k.startswith(_STATE)}
            agent.state = AgentState(kept)
            internal = _messages.copied(saved.get(_INTERNAL, {}))
            SessionAgent(agent.agent_id, {}, {}, internal).initialize_internal_state(agent)
        if adopt and not history:
            self._unsaved = list(agent.messages)
            return
        restored = _messages.to_history(history)
        interrupted = saved.get(_INTERNAL, {}).get("interrupt_state", {}).get("activated")
        self._at_checkpoint = bool(saved.get(_AT_CHECKPOINT))
        if restored and not (interrupted or self._at_checkpoint):
            # Or Strands would run these calls again, or record that they had failed.
            restored += _messages.unknown_outcomes(restored[-1])
        agent.messages, self._had_messages = restored, bool(restored)

    def _take_up_state(self, agent: Any) -> None:
        """What others wrote to `agent.state` without adding a message."""
        stored, saved = self._link.session.state.snapshot(), self._saved_state
        for key in stored.keys() | saved.keys():
            if key.startswith(_STATE) and stored.get(key, ...) != saved.get(key, ...):
                change = {key: [stored[key]] if key in stored else []}
                _change_state(agent, change)
                self._note_saved(change)

    def _save(self, agent: Any, recheck: list[Message] | None = None) -> None:
        unsaved, self._unsaved = self._unsaved, []
        by_framework, self._by_framework = self._by_framework, set()
        self._had_messages |= bool(unsaved and agent.messages)
        history = self._link.history()[0] if unsaved or recheck else []
        added: list[Record] = []
        changed: list[tuple[StoredMessage, Record | None]] = []
        new = set(map(id, unsaved))
        for message in [*unsaved, *(one for one in recheck or () if id(one) not in new)]:
            old = _stored_as(message, history)
            if old is None and id(message) in new:
                added.append(self._record(message, message.get("tracking_id") in by_framework))
            elif old and (_messages.original(old) or {})["content"] != message["content"]:
                changed.append((old, self._record(message, old.record.by_framework)))
        changes = self._state_changes(agent)
        values = {key: value[0] for key, value in changes.items() if value}
        self._turn.save(added, changed, values, [key for key in changes if key not in values])
        self._note_saved(changes)
        self._turn.retract(old for old, _ in changed)

    def _note_saved(self, changes: dict[str, list[Any]]) -> None:
        for key, value in changes.items():
            self._saved_state.pop(key, None)
            self._saved_state |= {key: value[0]} if value else {}

    def _record(self, message: Message, by_framework: bool) -> Record:
        stop = self._stop if message["role"] == "assistant" else None
        self._stop = None
        model = self._model
        record = _messages.to_record(message, _messages.format_of(model), _model_id(model), stop)
        return replace(record, by_framework=by_framework)

    def _state_changes(self, agent: Any) -> dict[str, list[Any]]:
        """Each changed key with its new value, or with none if it was deleted."""
        now = SessionAgent.from_agent(agent)
        state = {_STATE + key: value for key, value in now.state.items()}
        state[_INTERNAL] = now._internal_state
        if self._at_checkpoint:
            state[_AT_CHECKPOINT] = True
        state, saved = plain(state, "agent.state"), self._saved_state
        changed = {k: [v] for k, v in state.items() if k not in saved or repr(saved[k]) != repr(v)}
        return changed | {key: [] for key in saved if key not in state}


def _change_state(agent: Any, changes: dict[str, list[Any]]) -> None:
    for key, value in changes.items():
        if value:
            agent.state.set(key.removeprefix(_STATE), value[0])
        else:
            agent.state.delete(key.removeprefix(_STATE))


def _stored_as(message: Message, history: list[StoredMessage]) -> StoredMessage | None:
    wanted = message.get("tracking_id")
    for stored in reversed(history[-_LOOK_BACK:]) if wanted else ():
        if (_messages.original(stored) or {}).get("tracking_id") == wanted:
            return stored
    return None


def _model_id(model: Any) -> str | None:
    config = model.get_config()
    name = config.get("model_id") if isinstance(config, dict) else None
    return name if isinstance(name, str) else None


def _on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
