"""Tells the user's words from what Strands, its plugins or another agent write in their role."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from strands.hooks import AfterInvocationEvent, BeforeInvocationEvent, BeforeModelCallEvent
from strands.middleware import ExecuteToolContext
from strands.types.content import Message

_IN_TOOL: ContextVar[bool] = ContextVar("threadkeep_strands_tool", default=False)
_STARTED: WeakSet[object] = WeakSet()  # the requests that began with a user's prompt


async def within_tool(call: ExecuteToolContext, run: Any) -> AsyncGenerator[Any, None]:
    """Tool middleware, by which an agent knows that a tool is calling it."""
    async with aclosing(run(call)) as events:
        while True:
            # Step by step, or the variable would stay set for whoever reads the events.
            token = _IN_TOOL.set(True)
            try:
                event = await anext(events)
            except StopAsyncIteration:
                return
            finally:
                _IN_TOOL.reset(token)
            yield event


class Authorship:
    """The user's words are an invocation's prompt: what it adds before it first calls the model."""

    def __init__(self) -> None:
        self._is_subagent = False
        self._is_prompting = False
        self._resumed: object = None  # the request whose next prompt a hook has given
        self._heard: set[str | None] = set()

    def begin(self, event: BeforeInvocationEvent) -> None:
        request = event.invocation_context
        # A request that is under way, and that no user began here, is some other agent's.
        joins = request is not None and request not in _STARTED and request.usage["turns_taken"] > 0
        self._is_subagent = joins or _IN_TOOL.get()
        if request is not None and not self._is_subagent:
            _STARTED.add(request)
        self._is_prompting = bool(event.messages) and request is not self._resumed
        self._resumed, self._heard = None, set()

    def call_model(self, event: BeforeModelCallEvent) -> None:
        self._is_prompting = False
        self._heard = self._heard or {m.get("tracking_id") for m in event.agent.messages}

    def end(self, event: AfterInvocationEvent) -> None:
        self._is_prompting = self._is_subagent = False
        self._resumed = None if event.resume is None else event.invocation_context

    def is_frameworks(self, message: Message) -> bool:
        """Call it for each message that Strands announces."""
        if self._heard:
            self._heard.add(message.get("tracking_id"))
        if self._is_subagent:
            return True
        has_words = any("toolResult" not in block for block in message["content"])
        return message["role"] == "user" and has_words and not self._is_prompting

    def unannounced(self, messages: Sequence[Message]) -> list[Message]:
        """What was put at the end with no event, as an intervention's guidance is."""
        found: list[Message] = []
        for message in reversed(messages):
            id = message.get("tracking_id")
            if message["role"] != "user" or id is None or id in self._heard:
                break
            found.insert(0, message)
        return found
