"""Our context for each model call of an agent or a plain node, and the guard round its tools."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ToolStrategy
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from langgraph.prebuilt.tool_node import ToolCallRequest

from threadkeep import AsyncStore, InputError, ModelProfile, Policy, Store
from threadkeep.integrations._langgraph_rows.borrowed import require_names, require_text, run_sync
from threadkeep.integrations.adapter import calling
from threadkeep.integrations.langgraph._bounds import ConfigKeys
from threadkeep.integrations.langgraph._middleware.conversation import steady
from threadkeep.integrations.langgraph._middleware.model_call import ChatCall, ChatInput
from threadkeep.integrations.langgraph._middleware.runs import BLOCKING, NodeRuns, Way, at_once
from threadkeep.integrations.langgraph._middleware.tool_guard import ToolGuard
from threadkeep.integrations.langgraph._middleware.tools import IDEMPOTENT, messages_in, read_back

Handler = Callable[[Any], Any]
AsyncHandler = Callable[[Any], Awaitable[Any]]


class ThreadkeepMiddleware(AgentMiddleware[Any, Any, Any]):
    """Builds each request from the thread's session, and never changes the graph's state.

    A tool that a crash cut off is not run again: the model is told that its outcome is unknown.
    `idempotent` names the tools that may simply run again. `model` stands in for the chat
    model's name, which picks the window and the cache rules. `allow` lists the application's
    own types that messages may hold, where the checkpointer is not a ThreadkeepSaver.
    The config keys are those of ThreadkeepSaver.
    """

    def __init__(
        self,
        store: Store | AsyncStore,
        *,
        policy: Policy | None = None,
        idempotent: Iterable[str] = (),
        model: str | ModelProfile | None = None,
        allow: Iterable[type] = (),
        user_key: str = "user_id",
        app_key: str | None = "app_id",
        private_key: str | None = "private",
    ) -> None:
        super().__init__()
        keys = ConfigKeys(require_text(user_key, "user_key"), app_key, private_key)
        self._runs = NodeRuns(store, keys, policy, model, allow)
        self._idempotent = frozenset(require_names(idempotent, "idempotent"))
        self.tools = [read_back(self._runs)]

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        """Call the model with the session's request. Raises BudgetError if none fits."""
        return run_sync(self._model_call(BLOCKING, request, _awaitable(handler)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: AsyncHandler
    ) -> ModelResponse[Any]:
        """`wrap_model_call`, for `ainvoke`."""
        return await self._model_call(self._runs.awaiting, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        """Run a tool, unless the log shows that this call has run or was cut off."""
        return run_sync(self._tool_call(BLOCKING, request, _awaitable(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncHandler) -> Any:
        """`wrap_tool_call`, for `ainvoke`."""
        return await self._tool_call(self._runs.awaiting, request, handler)

    def wrap(self, model: Runnable[Any, Any]) -> Runnable[LanguageModelInput, Any]:
        """For a plain node: the chat model, with any bound tools, behind the same context."""
        chat, settings = _unwrapped(model)

        async def call(way: Way, given: Any, config: RunnableConfig, send: AsyncHandler) -> Any:
            listed = isinstance(given, list | tuple)
            messages = steady(given) if listed else chat._convert_input(given).to_messages()
            tools = settings.get("tools") or ()
            return await ChatCall(self._runs, chat, messages, tools, settings).make(
                way, config, lambda request: send([*filter(None, request[:1]), *request[1]])
            )

        def invoke(given: Any, config: RunnableConfig) -> Any:
            send = _awaitable(lambda messages: model.invoke(messages, config))
            return run_sync(call(BLOCKING, given, config, send))

        async def ainvoke(given: Any, config: RunnableConfig) -> Any:
            return await call(
                self._runs.awaiting, given, config, lambda messages: model.ainvoke(messages, config)
            )

        return RunnableLambda(invoke, ainvoke, name="threadkeep")

    async def _model_call(
        self, way: Way, request: ModelRequest[Any], handler: AsyncHandler
    ) -> ModelResponse[Any]:
        # With no other tool there is no result to read back, and the model may take no tools.
        alone = len(request.tools) == 1 and request.tools[0] is self.tools[0]
        tools = [] if alone else request.tools

        def send(built: ChatInput) -> Awaitable[Any]:
            messages: Any = built[1]
            return handler(
                request.override(system_message=built[0], messages=messages, tools=tools)
            )

        counted = [*tools, *_output_schemas(request.response_format)]
        call = ChatCall(
            self._runs,
            request.model,
            request.messages,
            counted,
            request.model_settings,
            request.system_message,
        )
        response: ModelResponse[Any] = await call.make(way, ensure_config(), send)
        return response

    async def _tool_call(self, way: Way, request: ToolCallRequest, handler: AsyncHandler) -> Any:
        is_marked = (getattr(request.tool, "metadata", None) or {}).get(IDEMPOTENT)
        is_guarded = not is_marked and request.tool_call["name"] not in self._idempotent
        messages = messages_in(request.state) if is_guarded else []
        run = self._runs.run(request.runtime.config, messages)

        async def tool() -> Any:
            with calling(run.as_caller()):
                return await handler(request)

        if not is_guarded:
            return await tool()
        await run.wait_for_checkpoint(way)
        return await ToolGuard(run, messages, request.tool_call).around(way, tool)


def _awaitable(handler: Handler) -> AsyncHandler:
    return lambda request: at_once(lambda: handler(request))


def _unwrapped(model: Any) -> tuple[BaseChatModel, dict[str, Any]]:
    """The chat model inside bindings, retries, fallbacks and parsers, and what is bound to it."""
    settings: dict[str, Any] = {}
    while not isinstance(model, BaseChatModel):
        fields = getattr(model, "__dict__", {})
        settings = {**fields.get("kwargs", {}), **settings}
        inner = fields.get("bound") or fields.get("runnable") or fields.get("first")
        if (model := inner or fields.get("steps__", {}).get("raw")) is None:
            raise InputError(
                "wrap() takes a chat model, or what its bind_tools or with_structured_output "
                "gave. In a chain, wrap only the model: prompt | middleware.wrap(model)."
            )
    return model, settings


def _output_schemas(response_format: Any) -> list[Any]:
    """A structured answer's schema takes room in the request, as a tool's does."""
    if isinstance(response_format, AutoStrategy):
        response_format = ToolStrategy(response_format.schema)
    specs = getattr(response_format, "schema_specs", None) or [
        getattr(response_format, "schema_spec", None)
    ]
    return [
        {"type": "function", "function": {"name": f"output_{i}", "parameters": spec.json_schema}}
        for i, spec in enumerate(filter(None, specs))
    ]
