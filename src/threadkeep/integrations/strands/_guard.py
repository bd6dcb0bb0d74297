"""Tool middleware for the calls that an invocation resumes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from strands.interrupt import InterruptException
from strands.middleware import ExecuteToolContext, ToolResultEvent

from threadkeep.integrations.adapter import SessionLink


class ResumeGuard:
    """Keeps an approval that is delivered again from running its tool again.

    Strands runs a call that is already in the history only when it resumes after an interrupt or a
    checkpoint, so only such calls have their start logged.
    """

    def __init__(self, link: SessionLink) -> None:
        self._link = link
        self._finished: set[str] | None = None  # a hook may have one of them tried again

    def watch(self, is_resuming: bool) -> None:
        """An invocation may be resuming until it first calls the model."""
        self._finished = set() if is_resuming else None

    async def around(self, call: ExecuteToolContext, run: Any) -> AsyncGenerator[Any, None]:
        offload, id = self._link.offload, call.tool_use["toolUseId"]
        if (finished := self._finished) is None:
            async with aclosing(run(call)) as events:
                async for event in events:
                    yield event
            return
        guarded, is_retry = self._link.guard(id), id in finished
        if skip := await offload(
            lambda: guarded.start(rerun_after=("finished", "edited") if is_retry else ())
        ):
            yield ToolResultEvent(
                {"toolUseId": id, "status": "error", "content": [{"text": skip.text}]}
            )
            return
        try:
            async with aclosing(run(call)) as events:
                async for event in events:
                    if "tool_interrupt_event" in event:  # Strands reads no further
                        await offload(guarded.pause)
                    yield event
        except InterruptException:
            await offload(guarded.pause)
            raise
        await offload(guarded.finish)
        finished.add(id)
