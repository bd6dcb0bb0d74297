"""Tool hooks that let an approved call run only once."""

import asyncio
from typing import Any

from agents import RunContextWrapper

from threadkeep._errors import ConflictError
from threadkeep.integrations._link import Link
from threadkeep.integrations._resuming import Wanted

_GATHERING = 0.01  # seconds for the calls that start together to arrive


class Guard:
    """A hook can only fail the whole step, so the step's calls start together or not at all."""

    def __init__(self, link: Link) -> None:
        self._link = link
        # By their run, whose contexts share one Usage.
        self._steps: dict[int, tuple[list[Wanted], asyncio.Task[None]]] = {}

    async def start(self, context: RunContextWrapper[Any], tool: object) -> None:
        if wanted := _wanted(context, tool):
            if (run := id(context.usage)) not in self._steps:
                self._steps[run] = [], asyncio.create_task(self._start_step(run))
            calls, starting = self._steps[run]
            calls.append(wanted)
            await starting

    async def finish(self, context: RunContextWrapper[Any], tool: object) -> None:
        if wanted := _wanted(context, tool):
            await self._link.hop(lambda: self._link.resumed.finish(wanted.id))

    async def _start_step(self, run: int) -> None:
        try:
            await asyncio.sleep(_GATHERING)
        finally:
            calls, _ = self._steps.pop(run)
        if await self._link.hop(lambda: self._link.resumed.start(*calls)):
            raise ConflictError(
                "This state approves a call that has already begun, so none of its calls was run. "
                "Resume a newer state, or go on with a new run. session.pending() lists any call "
                "with no known outcome."
            )


def _wanted(context: RunContextWrapper[Any], tool: object) -> Wanted | None:
    call_id = getattr(context, "tool_call_id", None)
    if not (call_id and getattr(tool, "needs_approval", False)):
        return None
    return Wanted(call_id, getattr(context, "tool_arguments", None) or None)
