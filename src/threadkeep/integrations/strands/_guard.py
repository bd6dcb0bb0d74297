"""Tool middleware for the calls that an invocation resumes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from strands.interrupt import InterruptException
from strands.middleware import ExecuteToolContext, ToolResultEvent

from threadkeep.integrations.adapter._guard import Wanted
from threadkeep.integrations.adapter._link import Link


class Guard:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._finished: set[str] | None = None  # a hook may have one of them tried again

    def watch(self, is_resuming: bool) -> None:
        """An invocation may be resuming until it first calls the model."""
        self._finished = set() if is_resuming else None

    async def around(self, call: ExecuteToolContext, run: Any) -> AsyncGenerator[Any, None]:
        hop, resumed, id = self._link.hop, self._link.resumed, call.tool_use["toolUseId"]
        if (finished := self._finished) is None:
            async with aclosing(run(call)) as events:
                async for event in events:
                    yield event
            return
        if instead := await hop(lambda: resumed.start(Wanted(id), retry=id in finished)):
            yield ToolResultEvent(
                {"toolUseId": id, "status": "error", "content": [{"text": instead}]}
            )
            return
        try:
            async with aclosing(run(call)) as events:
                async for event in events:
                    if "tool_interrupt_event" in event:  # Strands reads no further
                        await hop(lambda: resumed.pause(id))
                    yield event
        except InterruptException:
            await hop(lambda: resumed.pause(id))
            raise
        await hop(lambda: resumed.finish(id))
        finished.add(id)
