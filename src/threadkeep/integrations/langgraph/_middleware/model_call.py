"""One model call: its request is built from the session, and its reply reaches the log."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from langchain_core import exceptions
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig

from threadkeep import InputError
from threadkeep.integrations._langgraph_rows.borrowed import attempts, is_overflow
from threadkeep.integrations.adapter import SessionSnapshot
from threadkeep.integrations.langgraph._middleware import requests
from threadkeep.integrations.langgraph._middleware.conversation import is_system
from threadkeep.integrations.langgraph._middleware.runs import NodeRun, NodeRuns, Place, Way

T = TypeVar("T")
ChatInput = tuple[SystemMessage | None, list[BaseMessage]]


@dataclass
class ChatCall:
    """One call of a chat model, whose request is built from the session."""

    runs: NodeRuns
    model: Any
    messages: Sequence[Any]
    tools: Sequence[Any]
    settings: Mapping[str, Any]
    system: SystemMessage | None = None

    async def make(
        self, way: Way, config: RunnableConfig, send: Callable[[ChatInput], Awaitable[T]]
    ) -> T:
        leading: list[Any] = convert_to_messages(takewhile(is_system, self.messages))
        prompt, messages = [*filter(None, [self.system]), *leading], self.messages[len(leading) :]
        if not messages:
            raise InputError("The model was given no message besides its system prompt. Add one.")
        run = self.runs.run(config, messages)
        await run.wait_for_checkpoint(way)
        prepare = partial(self._prepare, run, prompt, messages)
        request, place = await way.offload(prepare)
        try:
            response = await send(request)
        except Exception as error:
            if not _is_overflow(error):
                raise
            response = await send((await way.offload(lambda: prepare(overflowed=True)))[0])
        replies = _replies(response)
        saver_will_log = run.saver and not run.subgraph and place.link.session.id == run.id
        if replies and not saver_will_log:
            await way.offload(lambda: run.place([*messages, *replies]))
        return response

    def _prepare(
        self,
        run: NodeRun,
        prompt: list[SystemMessage],
        messages: Sequence[Any],
        overflowed: bool = False,
    ) -> tuple[ChatInput, Place]:
        format = requests.format_of(self.model, {**self.settings, "tools": self._bound_tools()})
        system, tools = requests.system_of(prompt, format), requests.definitions(self.tools)
        name = requests.name_of(self.model)
        for _ in attempts(run.id):
            place = run.place(messages)
            # A crash can take a reply out of the graph's state after its tool began.
            place.link.note_lost_calls()
            built = place.link.request(format, system, tools, name, overflowed=overflowed)
            # A parallel branch may have put its own messages there in between.
            if not place.stored.read(partial(_changed, place.upto + 1, built.context.head)):
                originals = {slot.origins[0]: slot.items[0].message for slot in place.slots}
                return requests.to_langchain(built, format, originals), place
        raise AssertionError("attempts() ends by raising")

    def _bound_tools(self) -> list[Any]:
        """Enough of each for ChatOpenAI to choose its API by."""
        return [tool if isinstance(tool, dict) else {"type": "function"} for tool in self.tools]


def _is_overflow(error: Exception) -> bool:
    """LangChain knows fewer of the providers' wordings than we do."""
    status = getattr(error, "status_code", None)
    worded = status in (400, 413) and is_overflow(str(error), status)
    return worded or isinstance(error, exceptions.ContextOverflowError)


def _changed(first: int, last: int, snapshot: SessionSnapshot) -> bool:
    return any(snapshot.messages(first, last))


def _replies(response: Any) -> list[BaseMessage]:
    if isinstance(response, AIMessage):
        return [response]
    return list(getattr(response, "result", ()))
