"""A capability that restores and saves a run's history, and builds each request from the log."""

import copy
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, cast

from pydantic_ai import AgentRunResult, ModelRequestNode, RunContext, Tool, UserPromptNode
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    SkipToolExecution,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
)
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
)
from pydantic_ai.models import ModelRequestContext

from threadkeep import (
    AsyncSession,
    ConflictError,
    Context,
    InputError,
    ModelProfile,
    Policy,
    Session,
)
from threadkeep.integrations.adapter import (
    Caller,
    SessionLink,
    SessionTool,
    calling,
    current_caller,
    link_subagent,
)
from threadkeep.integrations.adapter.messages import Tool as ToolDefinition
from threadkeep.integrations.pydantic_ai import _messages

_MADE_FOR = "threadkeep_session"  # marks a tool with the id of the session that it acts on
# How a tool may end on purpose. After any other error, nobody knows how far it came.
_OUTCOMES = (
    CallDeferred,
    ModelRetry,
    SkipToolExecution,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
)


class ThreadkeepCapability(AbstractCapability[Any]):
    """Give it to an agent or to one run, in `capabilities`, and pass no `message_history`.

    `model` overrides what is known of the run's model, as in `Session.context`.
    """

    def __init__(
        self,
        session: Session | AsyncSession,
        *,
        policy: Policy | None = None,
        model: str | ModelProfile | None = None,
    ) -> None:
        self._link = SessionLink(session, _messages.NAME, policy, model)
        self._run = _CapabilityRun(self._link)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a session cannot stand in a spec

    async def for_run(self, ctx: RunContext[Any]) -> "ThreadkeepCapability":
        own = copy.copy(self)
        own._run = _CapabilityRun(self._link)
        return own

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        try:
            result: AgentRunResult[Any] = await handler()
        except ConflictError:
            raise
        except BaseException:
            await self._save()  # the results of tools that did finish, or a broken-off reply
            raise
        await self._save(result.all_messages())
        return result

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        run = self._run
        if isinstance(node, UserPromptNode):
            resumes = node.deferred_tool_results is not None
            ctx.messages[:] = await self._link.offload(lambda: run.begin(ctx, resumes))
        else:
            if isinstance(node, ModelRequestNode) and node.is_resuming_without_prompt:
                run.resumed = node.request
            await self._save(ctx.messages)
        return node

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Any, **more: Any
    ) -> Any:
        async def execute() -> Any:
            with calling(Caller(lambda: self._link.session)):
                return await handler(args)

        if not self._run.is_resuming:
            return await execute()
        # Pydantic AI runs a call that is already in the history only when it resumes.
        offload, guarded = self._link.offload, self._link.guard(call.tool_call_id)
        if skip := await offload(guarded.start):
            return skip.text
        try:
            result = await execute()
        except ApprovalRequired:
            await offload(guarded.pause)
            raise
        except _OUTCOMES:
            await offload(guarded.finish)
            raise
        await offload(guarded.finish)
        return result

    async def before_tool_execute(self, ctx: RunContext[Any], *, args: Any, **call: Any) -> Any:
        await self._save(ctx.messages)  # a streamed run can reach a tool within one node
        return args

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._run.messages = ctx.messages
        if self._run.system is None and ctx.agent:
            self._run.system = await ctx.agent.system_prompt_parts(
                deps=ctx.deps,
                model=request_context.model,
                message_history=ctx.messages,
                prompt=ctx.prompt,
                usage=ctx.usage,
                model_settings=request_context.model_settings,
            )
        request_context.messages = await self._link.offload(
            lambda: self._run.request(request_context)
        )
        settings, cache = request_context.model_settings or {}, self._link.policy.cache
        chosen = {**(request_context.model.settings or {}), **settings}
        if cache != "off" and not any(key.endswith("cache") or "_cache_" in key for key in chosen):
            # Pydantic AI has no place for a marker on a tool's result, and so places them itself.
            request_context.model_settings = {
                **settings,
                "cache": "1h" if cache == "long" else True,
            }
        return request_context

    @property
    def last_context(self) -> Context | None:
        """The last request that was built, for `explain()`."""
        return self._link.last_context

    def tools(self, *, write: bool = True) -> list[Tool[Any]]:
        """The memory tools and read_result, for this session. With `write=False` they only read."""
        return [self._native_tool(tool) for tool in self._link.tools(write=write)]

    def _native_tool(self, tool: SessionTool) -> Tool[Any]:
        async def run(**arguments: Any) -> str:
            return await tool.answer(self._link, arguments)

        definition = tool.definition
        made = Tool.from_schema(run, definition.name, definition.description, definition.schema)
        made.metadata = {_MADE_FOR: self._link.session.id}
        return made

    async def _save(self, history: list[ModelMessage] | None = None) -> None:
        run = self._run
        run.messages = run.messages if history is None else history
        if run.unsaved():
            await self._link.offload(run.save)


class _CapabilityRun:
    def __init__(self, link: SessionLink) -> None:
        self.messages: list[ModelMessage] = []
        # The agent's system prompt, where the history lacks it. None until it has been asked for.
        self.system: list[SystemPromptPart] | None = []
        self.resumed: ModelRequest | None = None  # already in the log, and sent again
        self.is_resuming = False  # with deferred results, and until its first request
        self._link = link
        self._turn = link.writer(0)
        self._id: str | None = None
        self._has_prompt = False
        self._format = _messages.format_of(None)
        self._saved: dict[object, ModelMessage] = {}
        self._lock = threading.Lock()

    def begin(self, ctx: RunContext[Any], resumes: bool) -> list[ModelMessage]:
        if (caller := current_caller()) and (parent := caller.find_session()):
            link_subagent(parent, self._link.session)
        history, head = self._link.history()
        self._has_prompt = ctx.prompt is not None
        self._turn, self._id = self._link.writer(head), ctx.run_id
        self._format, self.is_resuming = _messages.format_of(ctx.model), resumes
        restored = _messages.to_history(history)
        if not history:
            restored = list(ctx.messages)
            self._turn.save([_messages.to_record(one, self._format) for one in restored])
        elif ctx.messages and _last_reply(ctx.messages) != _last_reply(restored):
            raise InputError(
                "message_history differs from the session's own history. Leave it out, or "
                "pass it with a new session, which then starts from it."
            )
        if history and not (_messages.original(history[0]) and _messages.standing_parts(restored)):
            self.system = None  # Pydantic AI adds it only to an empty history
        # Or Pydantic AI would run the open calls again, or refuse a new prompt.
        return restored if resumes else [*restored, *_messages.unknown_outcomes(restored)]

    def unsaved(self) -> list[tuple[object, ModelMessage]]:
        """This run's newest messages, each under what it will be known by."""
        newest = reversed(self.messages if self._id else [])
        own = list(takewhile(lambda message: message.run_id == self._id, newest))
        # Counted, since a coarse or frozen clock gives several messages one identity.
        alike = Counter(map(_identity, own))
        found: list[tuple[object, ModelMessage]] = []
        for message in own:
            key = _identity(message), alike[_identity(message)]
            alike[key[0]] -= 1
            if key in self._saved:
                break
            is_new = self.resumed is None or _identity(message) != _identity(self.resumed)
            if is_new and message.parts:
                found.append((key, message))
        return found[::-1]

    def save(self) -> None:
        with self._lock:
            new = self.unsaved()
            # Only a run's first request has its prompt. Tools and capabilities enqueue the others.
            prompt = new[0][1] if new and self._has_prompt and not self._saved else None
            self._turn.save(
                [_messages.to_record(one, self._format, prompted=one is prompt) for _, one in new]
            )
            self._saved.update(new)

    def request(self, call: ModelRequestContext) -> list[ModelMessage]:
        self._format, self.is_resuming = _messages.format_of(call.model), False
        self.save()
        parameters, held = call.model_request_parameters, _messages.standing_parts(call.messages)
        self._link.require_own_tools(
            (tool.metadata or {}).get(_MADE_FOR) for tool in parameters.function_tools
        )
        standing = self.system or held
        prompts = [*standing, *(parameters.instruction_parts or ())]
        built = self._link.request(
            self._format,
            "\n\n".join(prompt.content for prompt in prompts),
            [
                ToolDefinition(tool.name, tool.description, tool.parameters_json_schema)
                for tool in parameters.declared_tool_defs.values()
            ],
            call.model.model_name,
        )
        history, _ = self._link.history()
        self._turn.require_alone()
        request = _messages.to_messages(built.outgoing(history, _messages.pairs_of))
        if not prompts and (logged := "\n\n".join(built.system)):
            standing = [SystemPromptPart(logged)]
        if isinstance(request[-1], ModelResponse):  # OpenAI goes on from a reply; Pydantic AI not
            request.append(ModelRequest([]))
        last = cast(ModelRequest, request[-1])
        instructions = getattr(call.messages[-1], "instructions", None)
        added = self._added(call.messages, held)
        request[-1] = replace(last, parts=[*last.parts, *added], instructions=instructions)
        first = cast(ModelRequest, request[0])  # it may be the last
        request[0] = replace(first, parts=[*standing, *first.parts])
        return request

    def _added(self, sent: Sequence[ModelMessage], standing: Sequence[object]) -> list[Any]:
        """What other capabilities put at the end of this one request."""
        own = [part for message in _since_reply(self.messages) for part in message.parts]
        parts = (part for message in _since_reply(sent) for part in message.parts)
        return [part for part in parts if part not in own and part not in standing]


def _since_reply(history: Sequence[ModelMessage]) -> Sequence[ModelMessage]:
    start = len(history)
    while start and isinstance(history[start - 1], ModelRequest):
        start -= 1
    return history[start:]


def _last_reply(history: Sequence[ModelMessage]) -> object:
    end = len(history) - len(_since_reply(history))
    return history[end - 1].parts if end else None


def _identity(message: ModelMessage) -> object:
    """Survives the copies that Pydantic AI and history processors make of a message."""
    calls = tuple(getattr(part, "tool_call_id", None) for part in message.parts[:1])
    return message.kind, message.timestamp or id(message), calls
