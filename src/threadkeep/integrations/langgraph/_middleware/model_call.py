"""One model call: its request is built from the session, and its reply reaches the log."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar, cast

from langchain_core import exceptions
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig

from threadkeep._api.sessions.lost_calls import note_lost_calls
from threadkeep._errors import InputError
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._providers.errors import is_overflow
from threadkeep._storage.database import attempts
from threadkeep.integrations.langgraph._middleware import requests
from threadkeep.integrations.langgraph._middleware.conversation import is_system
from threadkeep.integrations.langgraph._middleware.runs import Place, Run, Runs, Way

T = TypeVar("T")
Request = tuple[SystemMessage | None, list[BaseMessage]]


@dataclass
class ModelCall:
    runs: Runs
    model: Any
    messages: Sequence[Any]
    tools: Sequence[Any]
    settings: Mapping[str, Any]
    system: SystemMessage | None = None

    async def make(
        self, way: Way, config: RunnableConfig, send: Callable[[Request], Awaitable[T]]
    ) -> T:
        leading: list[Any] = convert_to_messages(takewhile(is_system, self.messages))
        prompt, messages = [*filter(None, [self.system]), *leading], self.messages[len(leading) :]
        if not messages:
            raise InputError("The model was given no message besides its system prompt. Add one.")
        run = self.runs.run(config, messages)
        await run.settled(way)
        prepare = partial(self._prepare, run, prompt, messages)
        request, place = await way.hop(prepare)
        try:
            response = await send(request)
        except Exception as error:
            if not _is_overflow(error):
                raise
            response = await send((await way.hop(lambda: prepare(overflowed=True)))[0])
        replies = _replies(response)
        saver_will_log = run.saver and not run.subgraph and place.link.session.id == run.id
        if replies and not saver_will_log:
            await way.hop(lambda: run.place([*messages, *replies]))
        return response

    def _prepare(
        self,
        run: Run,
        prompt: list[SystemMessage],
        messages: Sequence[Any],
        overflowed: bool = False,
    ) -> tuple[Request, Place]:
        format = requests.format_of(self.model, {**self.settings, "tools": self._bound_tools()})
        system, tools = requests.system_of(prompt, format), requests.definitions(self.tools)
        name = requests.name_of(self.model)
        for _ in attempts(run.id):
            place = run.place(messages)
            session = place.link.session
            # A crash can take a reply out of the graph's state after its tool began.
            note_lost_calls(session, quote_arguments=True)
            built = place.link.request(
                cast(Any, format.name), system, tools, name, overflowed=overflowed
            )
            # A parallel branch may have put its own messages there in between.
            if not session._log.read(partial(_changed_after, place.upto), built.context.head):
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


def _changed_after(seq: int, reader: Reader) -> bool:
    return any(
        e.kind is Kind.MESSAGE or e.index is EntryIndex.EDITS for e in reader.entries(seq + 1)
    )


def _replies(response: Any) -> list[BaseMessage]:
    if isinstance(response, AIMessage):
        return [response]
    return list(getattr(response, "result", ()))
